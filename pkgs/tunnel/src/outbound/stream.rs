//! The pacer's half of one tunnel: which cells are due, and sealing them.
//!
//! The LAN decides only what is inside a cell. Nothing here allocates or locks.
//!
//! - With no SA, nothing is sent, and what waited is dropped.
//! - With one, the cells that are due at a tick follow from the clock and the rate alone.
//! - The rate is the least of the mode's, the WAN's ceiling, the line's and the machine's. The size is cut to the path's MTU.
//! - A new mode waits for a decision instant. A new ceiling or MTU waits for a review.
//! - A new SA takes over after exactly `DRAIN` more cells, however full they are. Coded cells need none.
//! - Under `unshaped` none of this holds: cells leave when packets wait, up to the rate.

use super::turns::{Demand, Fit, LONGEST_PERIOD};
use crate::counters::{Counter, PathGauges, Sent};
use crate::leakage::mode::{self, MIN_CELL, MIN_CELLS_PER_SECOND, Mode};
use crate::path::governor::{self, Governor};
use crate::repair::coder::{Budget, Coder};
use crate::repair::shuffle::Shuffler;
use crate::wire::esp::{self, Key};
use crate::wire::report::{self, CellOrder, Report, Stamp};
use crate::{
    LAN_MTU, path::listener::Listener, selectors::PeerId, wire::cell::Framer, wire::outer::Header,
    wire::outer::Path,
};
use rand::{Rng, SeedableRng, rngs::StdRng};
use rtrb::Consumer;
use std::{ops::Range, sync::Arc};
use vpnguard_options::{Nanos, Rate, SECOND};

/// Linux's EMSGSIZE.
pub const TOO_BIG: i32 = 90;

/// The data in the smallest cell of any mode.
const MIN_PAYLOAD: usize = mode::payload(MIN_CELL, true);
/// Cells sent on an old SA after a new one arrives: enough to finish any packet. Switching at the
/// first packet boundary instead would show the WAN where that boundary was.
pub const DRAIN: usize = LAN_MTU.div_ceil(MIN_PAYLOAD);

/// The most that the kernel takes as one burst, before Linux 6.9.
const BURST_BYTES: usize = 65_487;
const BURST_CELLS: usize = 64;

/// An idle unshaped tunnel sends an empty cell this often, to carry its reports.
const KEEPALIVE: Nanos = SECOND / MIN_CELLS_PER_SECOND;
pub const KEEPALIVE_RATE: Rate =
    Rate(8 * MIN_CELLS_PER_SECOND * (mode::outer_headers(false) + esp::sealed_length(report::HEADER)) as u64);

/// An outbound SA. It keeps its own count, so no sequence number repeats however it is passed around.
pub struct Sealer {
    pub key: Key,
    /// IKE has agreed on our extension, so the peer takes our own sub-types.
    pub is_extended: bool,
    pub cells: Counter,
    pub bytes: Counter,
}

impl Sealer {
    pub fn new(key: Key, is_extended: bool) -> Arc<Self> {
        Arc::new(Self { key, is_extended, cells: Counter::default(), bytes: Counter::default() })
    }

    fn seal(&self, buffer: &mut [u8], payload: usize, noise: u32) -> usize {
        self.cells.add(1);
        let length = self.key.seal(buffer, payload, self.cells.get(), noise);
        self.bytes.add(length);
        length
    }
}

/// What the pacer publishes about one stream.
#[derive(Debug, Default)]
pub struct Gauges {
    pub sent: Sent,
    pub path: PathGauges,
    mode: Counter,
    wire: Counter,
    /// The time between bursts.
    pub(crate) period: Counter,
    /// The errno of the last send, or 0.
    pub error: Counter,
}

/// The rate and the cell size in one word, so that no reader sees half a change.
fn pack(mode: Mode) -> u64 {
    mode.bits_per_second << 16 | mode.cell_size as u64
}

fn unpack(word: u64) -> Option<Mode> {
    (word != 0).then(|| Mode::new(Rate(word >> 16), word as u16 as usize))
}

impl Gauges {
    /// What the policy has chosen.
    pub fn mode(&self) -> Option<Mode> {
        unpack(self.mode.get())
    }

    /// What the WAN leaves of it.
    pub fn wire(&self) -> Option<Mode> {
        unpack(self.wire.get())
    }
}

/// Sealed cells, back to back. Only under `unshaped` may the last one be shorter than `segment`.
pub struct Burst<'a> {
    pub header: &'a Header,
    pub segment: usize,
    pub bytes: &'a [u8],
}

pub struct Stream {
    pub peer_id: PeerId,
    size: Dimensions,
    mode: Mode,
    /// The mode within the congestion ceiling. It sets when cells leave, whatever their size.
    pace: Mode,
    cell_size: usize,
    /// A change of mode, and the earliest time for it.
    change: Option<(Mode, Nanos)>,
    framer: Framer,
    governor: Governor,
    shuffler: Shuffler,
    coder: Coder,
    budget: Budget,
    /// The last cell was an MTU probe.
    probed: bool,
    header: Option<Header>,
    /// That of the last header.
    path: Option<Path>,
    /// The most that a backup line at either end can take.
    pub(crate) line: Option<Rate>,
    /// The most that this machine can send on time.
    limit: Rate,
    /// Its ticks are this far apart, and one of them is at `phase`.
    period: Nanos,
    phase: Nanos,
    /// For the IVs of the next cells.
    pub(crate) noise: u32,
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

fn own_tick(time: Nanos, period: Nanos, phase: Nanos) -> Nanos {
    time.saturating_sub(phase).next_multiple_of(period) + phase
}

impl Stream {
    pub(crate) fn new(
        peer_id: PeerId,
        size: Dimensions,
        mode: Mode,
        ring: Consumer<u8>,
        gauges: Arc<Gauges>,
        seed: u64,
    ) -> (Self, Listener) {
        let (governor, listener) = governor::governed(size.path, size.top, size.padded);
        let mut random = StdRng::seed_from_u64(seed);
        let stream = Self {
            peer_id,
            size,
            mode,
            pace: mode,
            cell_size: mode.cell_size,
            change: None,
            framer: Framer::new(ring),
            governor,
            shuffler: Shuffler::new(size.top.cell_size, random.random()),
            coder: Coder::new(size.top, random.random()),
            budget: Budget::new(size.top.cell_size),
            probed: false,
            header: None,
            path: None,
            line: None,
            limit: Fit::FREE.limit,
            period: size.tick,
            phase: 0,
            noise: 0,
            sealer: None,
            successor: None,
            due: 0,
            // Not zeroes, so that the pages exist before the pacer first touches them.
            buffer: vec![1; size.burst_bytes() + 3 * size.top.cell_size],
            sealed: (0, 0),
            gauges,
        };
        (stream, listener)
    }

    /// Takes up the schedule after the instant `now`.
    pub(crate) fn start(&mut self, now: Nanos) {
        let most = self
            .line
            .map_or(self.limit, |line| line.min(self.limit))
            .0
            .max(8 * MIN_CELLS_PER_SECOND * self.mode.cell_size as u64);
        self.pace =
            self.governor.limit(Mode { bits_per_second: self.mode.bits_per_second.min(most), ..self.mode });
        self.cell_size = self.mode.cell_size.min(self.governor.mtu().size());
        self.coder.set_pace(self.pace);
        self.budget.share = self.governor.repair_share(self.pace);
        self.gauges.path.repair_share.set_share(self.budget.share);
        self.gauges.mode.set(pack(self.mode));
        self.gauges.wire.set(pack(self.pace.resized(self.cell_size)));
        if self.size.padded {
            let served = self.own_tick(now + 1).saturating_sub(self.period);
            self.due = self.own_tick(self.pace.next_cell(served));
        }
    }

    /// The first one from `time` on.
    fn own_tick(&self, time: Nanos) -> Nanos {
        own_tick(time, self.period, self.phase)
    }

    /// Streams with different numbers take different ticks, as far as there are any.
    pub(crate) fn give_way(&mut self, fit: Fit, number: usize, now: Nanos) {
        let stride = self.demand().map_or(1, |demand| demand.stride(fit));
        (self.period, self.phase) = (stride * self.size.tick, number as u64 % stride * self.size.tick);
        self.limit = fit.limit;
        self.gauges.period.set(self.period);
        self.start(now);
    }

    /// Called at each review: follows what the WAN allows. Returns whether it has sealed an MTU probe.
    pub(crate) fn review(&mut self, review_time: Nanos) -> bool {
        self.governor.review(review_time, self.sealer.as_ref().map(|_| self.pace), &self.gauges.path);
        self.shuffler.set_block(self.governor.block(review_time));
        self.start(review_time);
        let (Some(sealer), Some(header)) = (&self.sealer, self.header) else { return false };
        let Some((number, size)) = self.governor.mtu().probe(review_time) else { return false };
        if size > header.port.mtu {
            self.governor.mtu().refused(Some(size - 1));
            return false;
        }
        let payload = report::HEADER + mode::payload(size, header.is_ipv6());
        let cell = &mut self.buffer[esp::HEADER..][..payload];
        cell.fill(0);
        let stamp = Stamp::new(review_time, Some(number));
        self.governor
            .report(review_time, stamp, self.pace.time_of(1), CellOrder::InOrder, true, sealer.is_extended)
            .write(cell);
        let length = sealer.seal(&mut self.buffer, payload, self.noise);
        (self.probed, self.sealed) = (true, (length, length));
        true
    }

    /// Takes the probe that `review` has sealed.
    pub(crate) fn probe(&mut self) -> Option<Burst<'_>> {
        let (segment, _) = std::mem::take(&mut self.sealed);
        Some(Burst { header: self.header.as_ref()?, segment, bytes: &self.buffer[..segment] })
    }

    pub(crate) fn set_header(&mut self, header: Option<Header>, now: Nanos) {
        self.header = header;
        if header.is_some_and(|new| self.path.replace(new.path).is_some_and(|old| old != new.path)) {
            self.governor.change_path(now);
        }
    }

    /// The caller keeps its own reference to each SA, so that none is freed here.
    pub(crate) fn set_sealer(&mut self, sealer: Option<Arc<Sealer>>) {
        match sealer {
            Some(same) if self.sealer.as_ref().is_some_and(|now| Arc::ptr_eq(now, &same)) => {
                self.successor = None
            }
            Some(next) if self.sealer.is_some() => {
                let drain = if self.is_coded(&next) { 0 } else { DRAIN };
                self.successor = Some((next, self.successor.as_ref().map_or(drain, |(_, left)| *left)));
            }
            _ => {
                (self.sealer, self.successor) = (sealer, None);
                self.framer.clear();
                self.coder.forget();
            }
        }
    }

    fn is_coded(&self, sealer: &Sealer) -> bool {
        sealer.is_extended && self.size.padded && self.size.path.repair.is_some()
    }

    pub(crate) fn request_mode(&mut self, mode: Mode, from: Nanos) {
        self.change = Some((mode, from));
    }

    /// Called on the decision grid only. Returns whether it has changed, which `give_way` must follow.
    pub(crate) fn change_mode(&mut self, now: Nanos) -> bool {
        let change = self.change.take_if(|(_, from)| *from <= now).filter(|(mode, _)| *mode != self.mode);
        if let Some((mode, _)) = change {
            self.mode = mode;
            self.gauges.sent.mode_changes.add(1);
        }
        change.is_some()
    }

    /// The next tick with cells, for a stream that is padded and keyed.
    pub(crate) fn next_tick(&self) -> Option<Nanos> {
        (self.size.padded && self.sealer.is_some()).then_some(self.due)
    }

    fn longest_burst(&self) -> u64 {
        (BURST_BYTES / self.size.top.cell_size).min(BURST_CELLS) as u64
    }

    pub(crate) fn demand(&self) -> Option<Demand> {
        let demand = Demand { mode: self.mode, tick: self.size.tick, longest_burst: self.longest_burst() };
        self.size.padded.then_some(demand)
    }

    /// Takes the cells that are due at a tick off the schedule, as even bursts of their numbers.
    pub(crate) fn bursts(&mut self, tick: Nanos) -> impl Iterator<Item = Range<u64>> + use<> {
        let (mut first, mut count) = (0, 0);
        if self.next_tick() == Some(tick) {
            first = self.pace.cells_by(tick.saturating_sub(self.period)) + 1;
            count = self.pace.cells_by(tick) + 1 - first;
            self.due = self.own_tick(self.pace.next_cell(tick));
        }
        let bursts = count.div_ceil(self.longest_burst());
        (0..bursts).map(move |at| first + count * at / bursts..first + count * (at + 1) / bursts)
    }

    pub(crate) fn bytes_in(&self, cells: &Range<u64>) -> usize {
        (cells.end - cells.start) as usize * self.cell_size
    }

    pub(crate) fn seal(&mut self, tick: Nanos, cells: Range<u64>) {
        // One burst has one size, and shuffled cells keep the size that they were cut for.
        let size = self.cell_size.max(self.shuffler.held_size());
        self.budget.begin_burst((cells.end - cells.start) as usize);
        cells.take(self.buffer.len() / size).for_each(|number| self.seal_cell(tick, number, size));
    }

    /// For an unshaped stream: seals what waits, within the rate, and returns when to look again.
    pub(crate) fn seal_waiting(&mut self, now: Nanos, noise: impl FnOnce() -> u32) -> Option<Nanos> {
        // A probe may be waiting for its turn, in the same buffer.
        if self.size.padded || self.sealer.is_none() || self.header.is_none() || self.sealed.1 > 0 {
            return None;
        }
        let ready =
            |stream: &Self| if stream.framer.is_empty() { stream.due + KEEPALIVE } else { stream.due };
        if now >= ready(self) {
            self.noise = noise();
            loop {
                self.seal_cell(now, 0, self.cell_size);
                let (segment, total) = self.sealed;
                let short = segment == 0 || !total.is_multiple_of(segment);
                let is_full =
                    total + segment > self.buffer.len() || self.sealed_cells() as u64 >= self.longest_burst();
                if short || self.framer.is_empty() || is_full {
                    break;
                }
            }
            let spent = self
                .line
                .map_or(self.mode.rate(), |line| line.min(self.mode.rate()))
                .time_for(self.wire_bytes());
            self.due = self.due.max(now.saturating_sub(self.size.tick)) + spent;
        }
        Some(ready(self))
    }

    fn seal_cell(&mut self, now: Nanos, number: u64, size: usize) {
        let at_boundary = !self.size.padded && self.framer.between_packets();
        let (period, phase) = (self.period, self.phase);
        if let Some((next, _)) = self.successor.take_if(|(_, left)| *left == 0 || at_boundary) {
            self.sealer = Some(next);
            self.gauges.sent.rekeys.add(1);
        }
        let (Some(sealer), Some(header)) = (&self.sealer, self.header) else { return };
        let (capacity, is_coded) = (mode::payload(size, header.is_ipv6()), self.is_coded(sealer));
        let room = match &mut self.successor {
            // The mode may change before the drain ends, so count on the smallest cells.
            Some((_, left)) => {
                *left -= 1;
                capacity + *left * MIN_PAYLOAD
            }
            None => usize::MAX,
        };
        let buffer = &mut self.buffer[self.sealed.1..];
        let cell = &mut buffer[esp::HEADER..][..report::HEADER + capacity];
        let (stamp, sent) = (Stamp::new(now, None), &self.gauges.sent);
        let (used, order) = match self.shuffler.block() {
            Some(block) => {
                let ends = own_tick(self.pace.time_of(number + self.shuffler.left() as u64), period, phase);
                let (size, ends) = (self.cell_size, Stamp::new(ends, None));
                let (cut, budget) =
                    ((size, mode::payload(size, header.is_ipv6())), is_coded.then_some(&mut self.budget));
                (
                    self.shuffler.exchange(&mut self.framer, cut, ends, budget, cell, sent),
                    CellOrder::Shuffled(block),
                )
            }
            None if is_coded => {
                (self.coder.fill(&mut self.framer, &mut self.budget, stamp, cell, sent), CellOrder::InOrder)
            }
            None => {
                let order = if self.size.padded { CellOrder::InOrder } else { CellOrder::Unshaped };
                (self.framer.fill(cell, report::HEADER, room), order)
            }
        };
        let probed = std::mem::take(&mut self.probed);
        let report =
            self.governor.report(now, stamp, self.pace.time_of(1), order, probed, sealer.is_extended);
        Report { is_coded, ..report }.write(cell);
        let data = if self.size.padded { capacity } else { used };
        let length = sealer.seal(buffer, report::HEADER + data, self.noise);
        self.gauges.sent.data_bytes.add(used);
        self.gauges.sent.padding_bytes.add(data - used);
        self.sealed = (esp::sealed_length(report::HEADER + capacity), self.sealed.1 + length);
    }

    fn sealed_cells(&self) -> usize {
        self.sealed.1.div_ceil(self.sealed.0.max(1))
    }

    fn wire_bytes(&self) -> usize {
        let ipv6 = self.header.is_some_and(|header| header.is_ipv6());
        self.sealed.1 + self.sealed_cells() * mode::outer_headers(ipv6)
    }

    /// Hands what is sealed to `send`, which fails with an errno.
    pub(crate) fn send(&mut self, send: impl FnOnce(Burst) -> Result<(), i32>) {
        let (Some(header), (segment, total @ 1..)) = (&self.header, self.sealed) else { return };
        // The kernel does not check the pieces of a burst.
        let fits = segment.min(total) + mode::outer_headers(header.is_ipv6()) <= header.port.mtu;
        let result =
            if fits { send(Burst { header, segment, bytes: &self.buffer[..total] }) } else { Err(TOO_BIG) };
        let sent = &self.gauges.sent;
        match result {
            Ok(()) => {
                sent.cells.add(self.sealed_cells());
                sent.bytes.add(self.wire_bytes());
            }
            Err(errno) => {
                sent.failed.add(self.sealed_cells());
                if errno == TOO_BIG {
                    self.governor.mtu().refused(None);
                }
            }
        }
        self.gauges.error.set(result.err().unwrap_or(0) as u64);
        self.sealed = (0, 0);
    }
}

/// What a tunnel's buffers are sized by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dimensions {
    pub top: Mode,
    pub tick: Nanos,
    pub queue_delay: Nanos,
    pub padded: bool,
    pub path: governor::Settings,
}

impl Dimensions {
    /// The most that one burst can hold.
    pub(crate) fn burst_bytes(&self) -> usize {
        self.top.rate().bytes_in(if self.padded { LONGEST_PERIOD } else { self.tick }).min(BURST_BYTES)
    }
}
