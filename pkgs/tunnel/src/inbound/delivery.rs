//! From one peer's ordered cells to the packets that may enter the LAN, and when.

use super::{backlog::Backlog, retime::Clock, retime::Retiming};
use crate::repair::shuffle::{Amplifier, Outcome, Shuffled};
use crate::repair::{format::Coded, format::DATA, mender::Limits, mender::Mender};
use crate::selectors::{Owner, Owners, PeerId, Selectors};
use crate::wire::cell::{self, Reassembler};
use crate::wire::report::{CellOrder, Report, Stamp};
use crate::{counters::Received, wire::ip::Packet};
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::sync::Arc;
use vpnguard_options::{Nanos, SECOND};

/// Shuffled cells, and coded ones, form one stream across SAs. No SA has this SPI.
const JOINED: u32 = 0;
const MAX_BACKLOG: usize = 4 << 20;
const MAX_RETIMED_BACKLOG: usize = 64 << 20;

struct Lane {
    spi: u32,
    selectors: Selectors,
    reassembler: Reassembler,
    /// A cell was lost since the last one that joined the backlog.
    broken: bool,
}

/// The sender's last move from one SA to another.
#[derive(Clone, Copy, Default)]
struct Handover {
    from: u32,
    to: u32,
    stamp: Stamp,
    /// Until then, the new SA's cells wait for the old one's stragglers.
    until: Nanos,
}

struct Lanes {
    lanes: Vec<Lane>,
    backlog: Backlog,
    most_bytes: usize,
    counters: Arc<Received>,
}

pub struct Delivery {
    peer: PeerId,
    defences: Defences,
    clock: Option<Clock>,
    amplifier: Option<Amplifier>,
    mender: Mender,
    carrier: u32,
    handover: Handover,
    lanes: Lanes,
    counters: Arc<Received>,
    random: StdRng,
}

impl Lanes {
    fn lane(&mut self, spi: u32) -> Option<&mut Lane> {
        self.lanes.iter_mut().find(|lane| lane.spi == spi)
    }

    fn lose(&mut self, spi: u32) {
        if let Some(lane) = self.lane(spi) {
            lane.broken = true;
        }
    }

    fn push(&mut self, spi: u32, cell: &[u8], due: Nanos, now: Nanos, before: Option<u32>) {
        if cell::is_padding(cell) {
            return;
        }
        if !self.backlog.has_room(now, self.most_bytes) {
            self.counters.dropped_overload.add(1);
            return self.lose(spi);
        }
        let after_gap = self.lane(spi).is_some_and(|lane| std::mem::take(&mut lane.broken));
        self.backlog.push(spi, due.max(now), after_gap, cell, before);
    }

    fn joined(&mut self, outcome: Outcome, now: Nanos) {
        match outcome {
            Outcome::Cell(cell, due) => return self.push(JOINED, cell, due, now, None),
            Outcome::Amplified => self.counters.dropped_amplified.add(1),
            Outcome::Repaired => return self.counters.repaired.add(1),
            Outcome::Unrepaired => self.counters.unrepaired.add(1),
            Outcome::Lost => {}
        }
        self.lose(JOINED);
    }
}

impl Delivery {
    pub fn new(peer: PeerId, defences: Defences, counters: Arc<Received>, seed: u64) -> Self {
        let mut delivery = Self {
            peer,
            defences: Defences { retiming: None, block: None, ..defences },
            clock: None,
            amplifier: None,
            carrier: JOINED,
            mender: Mender::new(defences.limits()),
            handover: Handover::default(),
            counters: counters.clone(),
            lanes: Lanes { lanes: Vec::new(), backlog: Backlog::default(), most_bytes: 0, counters },
            random: StdRng::seed_from_u64(seed),
        };
        delivery.set_defences(defences);
        delivery
    }

    pub fn defences(&self) -> &Defences {
        &self.defences
    }

    pub fn set_defences(&mut self, new: Defences) {
        let old = std::mem::replace(&mut self.defences, new);
        if new.retiming != old.retiming {
            self.clock = new.retiming.map(Clock::new);
        }
        if new.block != old.block {
            self.amplifier = new.block.map(|block| Amplifier::new(block, self.random.random()));
        }
        self.mender.limits = new.limits();
        self.lanes.most_bytes = if new.retiming.is_some() { MAX_RETIMED_BACKLOG } else { MAX_BACKLOG };
    }

    /// The other gateway of a pair has a clock of its own.
    pub fn forget_clock(&mut self) {
        self.clock = self.defences.retiming.map(Clock::new);
    }

    pub fn add(&mut self, spi: u32, selectors: Selectors) {
        let lane = |spi| Lane {
            spi,
            selectors: selectors.clone(),
            reassembler: Reassembler::default(),
            broken: false,
        };
        if self.lanes.lane(JOINED).is_none() {
            self.lanes.lanes.push(lane(JOINED));
            self.carrier = spi;
        }
        self.lanes.lanes.push(lane(spi));
    }

    /// The joined stream has the selectors of the SA that now carries it.
    pub fn heed(&mut self, spi: u32) {
        if std::mem::replace(&mut self.carrier, spi) != spi
            && let Some(selectors) = self.lanes.lane(spi).map(|lane| lane.selectors.clone())
            && let Some(joined) = self.lanes.lane(JOINED)
        {
            joined.selectors = selectors;
        }
    }

    pub fn remove(&mut self, spi: u32) {
        self.lanes.lanes.retain(|lane| lane.spi != spi);
    }

    /// For a cell that has just arrived: when it is due, unless it is too late, and how long it may
    /// wait for earlier ones.
    pub fn schedule(&mut self, cell: &[u8], now: Nanos) -> (Option<Nanos>, Nanos) {
        let held = now + self.defences.hold;
        let stamped = self.clock.as_mut().and_then(|clock| Some((clock, Report::read(cell)?.stamp)));
        let Some((clock, stamp)) = stamped else { return (Some(now), held) };
        self.lanes.counters.retime_moves.add(clock.observe(stamp, now).into());
        let due = clock.due(stamp, now).filter(|&due| due < now + 2 * SECOND);
        (due, due.unwrap_or(now))
    }

    /// Takes a coded cell as it arrives. In its turn, it could be too late to repair one that is re-timed.
    pub fn mend(&mut self, cell: &[u8], now: Nanos) {
        let is_wanted = |report: &Report| report.is_coded && report.order == CellOrder::InOrder;
        let Some(report) = Report::read(cell).filter(is_wanted).filter(|_| self.amplifier.is_none()) else {
            return;
        };
        let Some(coded) = Coded::read(cell) else { return self.lanes.counters.dropped_malformed.add(1) };
        let due = |stamp| self.clock.as_ref().map_or(Some(now), |clock| clock.due(stamp, now));
        let (counters, lanes) = (&self.counters, &mut self.lanes);
        self.mender
            .take((&coded, report.stamp), due, now, counters, &mut |outcome| lanes.joined(outcome, now));
    }

    pub fn lost(&mut self, spi: u32) {
        self.lanes.lose(spi);
    }

    pub fn take(&mut self, spi: u32, cell: &[u8], report: Option<&Report>, due: Nanos, now: Nanos) {
        let lanes = &mut self.lanes;
        let Some(report) = report else { return lanes.push(spi, cell, due, now, None) };
        match (&mut self.amplifier, report.order) {
            (None, CellOrder::InOrder) if report.is_coded => {}
            (None, CellOrder::InOrder) | (_, CellOrder::Unshaped) => {
                self.in_order(spi, cell, report.stamp, due, now)
            }
            (Some(amplifier), CellOrder::Shuffled(block)) if block == amplifier.block() => {
                let Some(cell) = Shuffled::read(cell, report.is_coded) else {
                    return lanes.counters.dropped_malformed.add(1);
                };
                // The block's end is the same in each of its cells, whichever of them the WAN let through.
                let due = self.clock.as_ref().map(|clock| clock.due(cell.ends, now).unwrap_or(due));
                let taken = amplifier.take(&cell, due, &mut |outcome| lanes.joined(outcome, now));
                lanes.counters.dropped_late.add(usize::from(!taken));
            }
            // The peer has not heard what we want yet, and the WAN could keep it so.
            _ => {
                let has_data = if report.is_coded { cell[3] == DATA } else { !cell::is_padding(cell) };
                lanes.counters.dropped_unshuffled.add(has_data.into());
                lanes.lose(spi);
            }
        }
    }

    /// Each SA has a window of its own, so the order between two needs keeping here.
    fn in_order(&mut self, spi: u32, cell: &[u8], stamp: Stamp, due: Nanos, now: Nanos) {
        let Handover { from, to, until, .. } = self.handover;
        if spi == from && stamp.since(self.handover.stamp) <= 0 {
            if now >= until {
                self.lanes.counters.dropped_late.add(1);
                return self.lanes.lose(spi);
            }
            return self.lanes.push(spi, cell, due, now, Some(to));
        }
        if spi != to {
            let until = if self.clock.is_some() || to == 0 { due } else { now + self.defences.hold };
            self.handover = Handover { from: to, to: spi, stamp, until };
        }
        self.lanes.push(spi, cell, due.max(self.handover.until), now, None);
    }

    pub fn deadline(&self) -> Option<Nanos> {
        let block = self.amplifier.as_ref().and_then(Amplifier::deadline);
        self.lanes.backlog.deadline().into_iter().chain(block).chain(self.mender.deadline()).min()
    }

    pub fn expire(&mut self, now: Nanos) {
        while let Some(deadline) = self.mender.deadline().filter(|&deadline| deadline <= now) {
            self.mender.expire(deadline, &mut |outcome| self.lanes.joined(outcome, deadline));
        }
        if let Some(amplifier) =
            self.amplifier.as_mut().filter(|a| a.deadline().is_some_and(|due| due <= now))
        {
            amplifier.close(&mut |outcome| self.lanes.joined(outcome, now));
        }
    }

    pub fn deliver(&mut self, now: Nanos, owners: &Owners, out: &mut impl FnMut(Packet)) -> bool {
        let Lanes { lanes, backlog, counters, .. } = &mut self.lanes;
        backlog.pop(now, |waiting| {
            let Some(lane) = lanes.iter_mut().find(|lane| lane.spi == waiting.lane) else { return };
            if waiting.after_gap {
                lane.reassembler.reset();
            }
            let parsed = lane.reassembler.push(&waiting.cell, &mut |packet| {
                let (source, destination) = packet.addresses();
                if owners.of(source) == Some(Owner::Peer(self.peer))
                    && owners.is_behind_us(destination, self.peer)
                    && lane.selectors.allow(destination, source)
                {
                    counters.packets.add(1);
                    counters.data_bytes.add(packet.bytes().len());
                    out(packet);
                } else {
                    counters.dropped_selector.add(1);
                }
            });
            counters.dropped_malformed.add(usize::from(parsed.is_err()));
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Defences {
    /// For SAs that are added from now on.
    pub window: usize,
    pub hold: Nanos,
    pub retiming: Option<Retiming>,
    /// The block size for drop amplification.
    pub block: Option<usize>,
}

impl Defences {
    fn limits(&self) -> Limits {
        Limits { window: self.window, hold: self.hold, is_retimed: self.retiming.is_some() }
    }
}
