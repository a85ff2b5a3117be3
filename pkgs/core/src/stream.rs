//! The pacer's half of one tunnel: which cells are due, and sealing them.
//!
//! The LAN decides only what is inside a cell. Nothing here allocates or locks.

use crate::cell::{self, Framer};
use crate::counters::{Counter, Sent};
use crate::esp::{self, Key};
use crate::mode::{self, MIN_CELL, Mode};
use crate::outbound::Dimensions;
use crate::selectors::Slot;
use crate::units::Rate;
use crate::{LAN_MTU, Nanos, SECOND};
use rtrb::Consumer;
use std::{net::SocketAddr, sync::Arc};

/// The data in the smallest cell of any mode.
const MIN_PAYLOAD: usize = mode::payload(MIN_CELL, true);
/// Cells sent on an old SA after a new one arrives: enough to finish any packet. Switching at the
/// first packet boundary instead would show the WAN where that boundary was.
pub const DRAIN: usize = LAN_MTU.div_ceil(MIN_PAYLOAD);

/// An idle unshaped tunnel sends an empty cell this often, to show that it is alive.
const KEEPALIVE: Nanos = SECOND;
pub const KEEPALIVE_RATE: Rate =
    Rate(8 * (mode::outer_headers(false) + esp::sealed_length(cell::HEADER)) as u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

/// An outbound SA. It keeps its own count, so no sequence number repeats however it is passed around.
pub struct Sealer {
    pub key: Key,
    pub cells: Counter,
    pub bytes: Counter,
}

impl Sealer {
    pub fn new(key: Key) -> Arc<Self> {
        Arc::new(Self { key, cells: Counter::default(), bytes: Counter::default() })
    }
}

/// What the pacer publishes about one stream.
#[derive(Debug, Default)]
pub struct Gauges {
    pub sent: Sent,
    /// The rate and the cell size in one word, so that no reader sees half a change.
    mode: Counter,
    /// The errno of the last send, or 0.
    pub error: Counter,
}

impl Gauges {
    pub fn mode(&self) -> Option<Mode> {
        let word = self.mode.get();
        (word != 0).then(|| Mode::new(Rate(word >> 16), word as u16 as usize))
    }

    fn publish(&self, mode: Mode) {
        self.mode.set(mode.bits_per_second << 16 | mode.cell_size as u64);
    }
}

/// Sealed cells, back to back. Only under `unshaped` may the last one be shorter than `segment`.
pub struct Burst<'a> {
    pub path: Path,
    pub segment: usize,
    pub bytes: &'a [u8],
}

pub struct Stream {
    pub slot: Slot,
    size: Dimensions,
    mode: Mode,
    /// A change of mode, and the earliest time for it.
    change: Option<(Mode, Nanos)>,
    framer: Framer,
    path: Option<Path>,
    sealer: Option<Arc<Sealer>>,
    /// The next SA, and how many more cells go on the current one.
    successor: Option<(Arc<Sealer>, usize)>,
    /// When the next cells may leave.
    due: Nanos,
    buffer: Vec<u8>,
    /// The size of each sealed cell in `buffer`, and of all of them.
    sealed: (usize, usize),
    gauges: Arc<Gauges>,
}

impl Stream {
    pub(crate) fn new(
        slot: Slot,
        size: Dimensions,
        mode: Mode,
        ring: Consumer<u8>,
        gauges: Arc<Gauges>,
    ) -> Self {
        // Not zeroes, so that the pages exist before the pacer first touches them.
        let buffer = vec![1; size.top.rate().bytes_in(size.tick) + 2 * size.top.cell_size];
        let (framer, due) = (Framer::new(ring), 0);
        let (change, path, sealer, successor) = (None, None, None, None);
        Self {
            slot,
            size,
            mode,
            change,
            framer,
            path,
            sealer,
            successor,
            due,
            buffer,
            sealed: (0, 0),
            gauges,
        }
    }

    /// Takes up the schedule after the instant `now`.
    pub(crate) fn start(&mut self, now: Nanos) {
        self.gauges.publish(self.mode);
        if self.size.padded {
            self.due = self.mode.next_cell(now).next_multiple_of(self.size.tick);
        }
    }

    pub(crate) fn set_path(&mut self, path: Path) {
        self.path = Some(path);
    }

    /// The caller keeps its own reference to each SA, so that none is freed here.
    pub(crate) fn set_sealer(&mut self, sealer: Option<Arc<Sealer>>) {
        match sealer {
            Some(same) if self.sealer.as_ref().is_some_and(|now| Arc::ptr_eq(now, &same)) => {
                self.successor = None
            }
            Some(next) if self.sealer.is_some() => {
                self.successor = Some((next, self.successor.as_ref().map_or(DRAIN, |(_, left)| *left)));
            }
            _ => {
                (self.sealer, self.successor) = (sealer, None);
                self.framer.clear();
            }
        }
    }

    pub(crate) fn request_mode(&mut self, mode: Mode, from: Nanos) {
        self.change = Some((mode, from));
    }

    /// Called on the decision grid only.
    pub(crate) fn change_mode(&mut self, now: Nanos) {
        if let Some((mode, _)) = self.change.take_if(|(_, from)| *from <= now)
            && mode != self.mode
        {
            self.mode = mode;
            self.gauges.sent.mode_changes.add(1);
            self.start(now);
        }
    }

    /// The next tick with cells, for a stream that is padded and keyed.
    pub(crate) fn next_tick(&self) -> Option<Nanos> {
        (self.size.padded && self.sealer.is_some()).then_some(self.due)
    }

    fn cells_in(&self, tick: Nanos) -> usize {
        (self.mode.cells_by(tick) - self.mode.cells_by(tick - self.size.tick)) as usize
    }

    /// The bytes that `seal_tick` would seal.
    pub(crate) fn bytes_in(&self, tick: Nanos) -> usize {
        if self.next_tick() == Some(tick) { self.cells_in(tick) * self.mode.cell_size } else { 0 }
    }

    pub(crate) fn seal_tick(&mut self, tick: Nanos) {
        if self.next_tick() == Some(tick) {
            (0..self.cells_in(tick)).for_each(|_| self.seal_cell());
            self.due = self.mode.next_cell(tick).next_multiple_of(self.size.tick);
        }
    }

    /// For an unshaped stream: seals what waits, within the rate, and returns when to look again.
    pub(crate) fn seal_waiting(&mut self, now: Nanos) -> Option<Nanos> {
        if self.size.padded || self.sealer.is_none() {
            return None;
        }
        let ready =
            |stream: &Self| if stream.framer.is_empty() { stream.due + KEEPALIVE } else { stream.due };
        if now >= ready(self) {
            loop {
                self.seal_cell();
                let (segment, total) = self.sealed;
                let short = segment == 0 || !total.is_multiple_of(segment);
                if short || self.framer.is_empty() || total + segment > self.buffer.len() {
                    break;
                }
            }
            let spent = self.mode.rate().time_for(self.wire_bytes());
            self.due = self.due.max(now.saturating_sub(self.size.tick)) + spent;
        }
        Some(ready(self))
    }

    fn seal_cell(&mut self) {
        let at_boundary = !self.size.padded && self.framer.between_packets();
        if let Some((next, _)) = self.successor.take_if(|(_, left)| *left == 0 || at_boundary) {
            self.sealer = Some(next);
            self.gauges.sent.rekeys.add(1);
        }
        let (Some(sealer), Some(path)) = (&self.sealer, self.path) else { return };
        let capacity = mode::payload(self.mode.cell_size, path.remote.is_ipv6());
        let room = match &mut self.successor {
            // The mode may change before the drain ends, so count on the smallest cells.
            Some((_, left)) => {
                *left -= 1;
                capacity + *left * MIN_PAYLOAD
            }
            None => usize::MAX,
        };
        let buffer = &mut self.buffer[self.sealed.1..];
        let used = self.framer.fill(&mut buffer[esp::HEADER..][..cell::HEADER + capacity], room);
        sealer.cells.add(1);
        let payload = cell::HEADER + if self.size.padded { capacity } else { used };
        let length = sealer.key.seal(buffer, payload, sealer.cells.get());
        sealer.bytes.add(length);
        self.gauges.sent.data_bytes.add(used);
        self.gauges.sent.padding_bytes.add(payload - cell::HEADER - used);
        self.sealed = (esp::sealed_length(cell::HEADER + capacity), self.sealed.1 + length);
    }

    fn sealed_cells(&self) -> usize {
        self.sealed.1.div_ceil(self.sealed.0.max(1))
    }

    fn wire_bytes(&self) -> usize {
        let ipv6 = self.path.is_some_and(|path| path.remote.is_ipv6());
        self.sealed.1 + self.sealed_cells() * mode::outer_headers(ipv6)
    }

    /// Hands what is sealed to `send`, which fails with an errno.
    pub(crate) fn send(&mut self, send: impl FnOnce(Burst) -> Result<(), i32>) {
        let (Some(path), (segment, total @ 1..)) = (self.path, self.sealed) else { return };
        let result = send(Burst { path, segment, bytes: &self.buffer[..total] });
        let sent = &self.gauges.sent;
        match result {
            Ok(()) => {
                sent.cells.add(self.sealed_cells());
                sent.bytes.add(self.wire_bytes());
            }
            Err(_) => sent.failed.add(self.sealed_cells()),
        }
        self.gauges.error.set(result.err().unwrap_or(0) as u64);
        self.sealed = (0, 0);
    }
}
