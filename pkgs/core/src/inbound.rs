//! One inbound SA: from ESP packets to the inner packets that may enter the LAN.

use crate::cell::Reassembler;
use crate::counters::Received;
use crate::esp::{self, Key, Reject};
use crate::ip::{self, Packet};
use crate::order::{Next, Stale, Window};
use crate::selectors::{Owner, Owners, Selectors, Slot};
use crate::{Nanos, cell};
use std::sync::Arc;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Dropped,
    /// Authentic, but overtaken by another cell.
    Overtaken,
    /// Authentic and the newest yet, so its source is where the peer is.
    Newest,
}

pub struct Inbound {
    key: Key,
    window: Window,
    delivery: Delivery,
}

struct Delivery {
    peer: Slot,
    selectors: Selectors,
    reassembler: Reassembler,
    counters: Arc<Received>,
}

impl Inbound {
    pub fn new(key: Key, peer: Slot, selectors: Selectors, counters: Arc<Received>) -> Self {
        let delivery = Delivery { peer, selectors, reassembler: Reassembler::default(), counters };
        Self { key, window: Window::default(), delivery }
    }

    pub fn receive(
        &mut self,
        packet: &mut [u8],
        now: Nanos,
        owners: &Owners,
        out: &mut impl FnMut(Packet),
    ) -> Verdict {
        let counters = &self.delivery.counters;
        if packet.len() < esp::OVERHEAD {
            counters.dropped_truncated.add(1);
            return Verdict::Dropped;
        }
        let sequence = self.window.expand(ip::be32(packet, 4));
        if let Err(stale) = self.window.check(sequence) {
            if stale == Stale::Late { &counters.dropped_late } else { &counters.dropped_replayed }.add(1);
            return Verdict::Dropped;
        }
        let cell = match self.key.open(packet, sequence) {
            Err(Reject::Forged) => {
                counters.dropped_forged.add(1);
                return Verdict::Dropped;
            }
            // Both take their place in the order: one as a cell that fails to parse, one as padding.
            Err(Reject::Malformed) => &[][..],
            Ok([]) => &[0; cell::HEADER],
            Ok(cell) => cell,
        };
        counters.cells.add(1);
        let newest = sequence > self.window.highest();
        counters.reordered.add(usize::from(!newest));
        self.window.accept(sequence, cell, now, &mut |next| self.delivery.take(next, owners, out));
        if newest { Verdict::Newest } else { Verdict::Overtaken }
    }

    /// When to call `expire`.
    pub fn deadline(&self) -> Option<Nanos> {
        self.window.deadline()
    }

    pub fn expire(&mut self, now: Nanos, owners: &Owners, out: &mut impl FnMut(Packet)) {
        self.window.expire(now, &mut |next| self.delivery.take(next, owners, out));
    }
}

impl Delivery {
    fn take(&mut self, next: Next, owners: &Owners, out: &mut impl FnMut(Packet)) {
        let cell = match next {
            Next::Cell(cell) => cell,
            Next::Lost(count) => {
                self.counters.lost.add(count as usize);
                return self.reassembler.reset();
            }
        };
        let parsed = self.reassembler.push(cell, &mut |packet| {
            let (source, destination) = packet.addresses();
            if owners.of(source) == Some(Owner::Peer(self.peer))
                && owners.is_behind_us(destination, self.peer)
                && self.selectors.allow(destination, source)
            {
                self.counters.packets.add(1);
                self.counters.data_bytes.add(packet.bytes().len());
                out(packet);
            } else {
                self.counters.dropped_selector.add(1);
            }
        });
        self.counters.dropped_malformed.add(usize::from(parsed.is_err()));
    }
}
