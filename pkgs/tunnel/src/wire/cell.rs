//! RFC 9347 framing: a stream of IP packets, cut into cells.

use super::{ip, ip::LENGTH_PREFIX, ip::Packet, report};
use rtrb::Consumer;

/// Sub-type 0: type, reserved, BlockOffset.
pub const HEADER: usize = 4;
/// The largest packet that is reassembled. Other implementations may carry jumbo frames.
const MAX_PACKET: usize = 9216;

/// Cuts cells from a ring that holds whole, valid packets back to back.
pub struct Framer {
    ring: Consumer<u8>,
    /// What is left of a packet that an earlier cell began.
    unsent: usize,
}

impl Framer {
    pub fn new(ring: Consumer<u8>) -> Self {
        Self { ring, unsent: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    pub fn between_packets(&self) -> bool {
        self.unsent == 0
    }

    /// Fills `cell` from `start` on, pads the rest, sets BlockOffset, and returns how many bytes were data.
    /// It begins no packet that would end more than `room` data bytes from here.
    pub fn fill(&mut self, cell: &mut [u8], start: usize, room: usize) -> usize {
        let (header, data) = cell.split_at_mut(start);
        header[..HEADER].copy_from_slice(&(self.unsent as u32).to_be_bytes());

        let waiting = self.ring.read_chunk(self.ring.slots()).expect("the slots are there");
        let (front, back) = waiting.as_slices();
        let byte = |at: usize| if at < front.len() { front[at] } else { back[at - front.len()] };
        let mut end = self.unsent;
        while end < data.len().min(waiting.len()) {
            let start: [u8; LENGTH_PREFIX] = std::array::from_fn(|i| byte(end + i));
            let length = ip::claimed_length(&start).expect("only valid packets enter the ring");
            if end + length > room {
                break;
            }
            end += length;
        }

        let used = end.min(data.len());
        let split = used.min(front.len());
        data[..split].copy_from_slice(&front[..split]);
        data[split..used].copy_from_slice(&back[..used - split]);
        data[used..].fill(0);
        waiting.commit(used);
        self.unsent = end - used;
        used
    }

    /// Drops everything that waits, when there is no SA to carry it.
    pub fn clear(&mut self) {
        self.ring.read_chunk(self.ring.slots()).expect("the slots are there").commit_all();
        self.unsent = 0;
    }
}

fn data(cell: &[u8]) -> Option<&[u8]> {
    match *cell.first()? {
        0 => cell.get(HEADER..),
        report::STANDARD | report::COUNTING => cell.get(report::HEADER..),
        _ => None,
    }
}

pub fn is_padding(cell: &[u8]) -> bool {
    data(cell).is_some_and(|data| ip::be16(cell, 2) == 0 && data.first().is_none_or(|first| first >> 4 == 0))
}

#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

/// Turns cells, taken in order, back into packets.
pub struct Reassembler {
    partial: Vec<u8>,
}

impl Default for Reassembler {
    fn default() -> Self {
        Self { partial: Vec::with_capacity(MAX_PACKET) }
    }
}

impl Reassembler {
    /// Forgets a begun packet, after a cell was lost.
    pub fn reset(&mut self) {
        self.partial.clear();
    }

    /// Delivers each packet that ends in this cell. A flaw costs only the packets that it touches.
    pub fn push(&mut self, cell: &[u8], deliver: &mut impl FnMut(Packet)) -> Result<(), Malformed> {
        let Some(data) = data(cell) else {
            self.reset();
            return Err(Malformed);
        };
        // An all-pad cell may sit between fragments.
        if is_padding(cell) {
            return Ok(());
        }
        let offset = usize::from(ip::be16(cell, 2));
        let (tail, blocks) = data.split_at(offset.min(data.len()));
        let resumed = self.resume(tail, offset, deliver);
        self.begin(blocks, deliver).and(resumed)
    }

    fn resume(
        &mut self,
        tail: &[u8],
        offset: usize,
        deliver: &mut impl FnMut(Packet),
    ) -> Result<(), Malformed> {
        if self.partial.is_empty() {
            return Ok(());
        }
        let total = self.partial.len() + offset;
        if total <= MAX_PACKET {
            self.partial.extend_from_slice(tail);
            let consistent =
                self.partial.len() < LENGTH_PREFIX || ip::claimed_length(&self.partial) == Some(total);
            if consistent && self.partial.len() < total {
                return Ok(());
            }
        }
        let whole = Packet::new(&self.partial).filter(|_| self.partial.len() == total).map(deliver);
        self.reset();
        whole.ok_or(Malformed)
    }

    fn begin(&mut self, mut blocks: &[u8], deliver: &mut impl FnMut(Packet)) -> Result<(), Malformed> {
        while let Some(version) = blocks.first().map(|first| first >> 4).filter(|&version| version != 0) {
            match ip::claimed_length(blocks) {
                Some(length) if length <= blocks.len() => {
                    let (packet, rest) = blocks.split_at(length);
                    deliver(Packet::new(packet).ok_or(Malformed)?);
                    blocks = rest;
                    continue;
                }
                Some(length) if length <= MAX_PACKET => {}
                None if blocks.len() < LENGTH_PREFIX && matches!(version, 4 | 6) => {}
                _ => return Err(Malformed),
            }
            self.partial.extend_from_slice(blocks);
            break;
        }
        Ok(())
    }
}
