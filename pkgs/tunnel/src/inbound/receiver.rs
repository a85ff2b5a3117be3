//! One peer's cells on their way in: opened, put in order, counted for its reports, and delivered.

use super::order::{Next, Stale, Window};
use super::{delivery::Defences, delivery::Delivery};
use crate::failover::members::Members;
use crate::selectors::{Owners, PeerId, Selectors};
use crate::wire::esp::{self, Key, Reject};
use crate::wire::report::Report;
use crate::{counters::Received, path::listener::Listener, wire::cell, wire::ip, wire::ip::Packet};
use std::sync::Arc;
use vpnguard_options::Nanos;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Dropped,
    /// Authentic, but overtaken by another cell.
    Overtaken,
    /// Authentic and the newest yet, so its source is where the peer is.
    Newest,
}

/// What the kernel says of a datagram. Nothing here depends on when it was read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    pub at: Nanos,
    /// Changes whenever the socket has had to drop something.
    pub overflows: u32,
    /// Its outer DS or ECN bits were set.
    pub marked: bool,
}

#[derive(Clone, Copy, Default)]
struct Note {
    arrived: Nanos,
    /// `None` if it is too late to be re-timed.
    due: Option<Nanos>,
    /// What is missing before it was dropped by this machine.
    excused: bool,
}

struct Sa {
    key: Key,
    member: u8,
    window: Window<Note>,
}

pub struct Inbound {
    sas: Vec<Sa>,
    overflows: u32,
    ordered: Ordered,
}

/// All that comes after the reorder windows.
struct Ordered {
    listener: Listener,
    delivery: Delivery,
    members: Members,
    counters: Arc<Received>,
}

impl Inbound {
    pub fn new(
        peer: PeerId,
        defences: Defences,
        listener: Listener,
        counters: Arc<Received>,
        seed: u64,
    ) -> Self {
        let delivery = Delivery::new(peer, defences, counters.clone(), seed);
        Self {
            sas: Vec::new(),
            overflows: 0,
            ordered: Ordered { listener, delivery, members: Members::default(), counters },
        }
    }

    pub fn set_defences(&mut self, defences: Defences) {
        self.ordered.delivery.set_defences(defences);
    }

    pub fn listener(&mut self) -> &mut Listener {
        &mut self.ordered.listener
    }

    pub fn add(&mut self, key: Key, member: u8, selectors: Selectors) {
        self.ordered.delivery.add(key.spi, selectors);
        self.sas.push(Sa { key, member, window: Window::new(self.ordered.delivery.defences().window) });
    }

    pub fn remove(&mut self, spi: u32) {
        self.sas.retain(|sa| sa.key.spi != spi);
        self.ordered.delivery.remove(spi);
    }

    pub fn receive(&mut self, spi: u32, packet: &mut [u8], arrival: Arrival) -> Verdict {
        self.expire(arrival.at);
        let (ordered, now) = (&mut self.ordered, arrival.at);
        let counters = &ordered.counters;
        let Some(index) = self.sas.iter().position(|sa| sa.key.spi == spi) else { return Verdict::Dropped };
        let (older, [Sa { key, member, window }, ..]) = self.sas.split_at_mut(index) else {
            return Verdict::Dropped;
        };
        if packet.len() < esp::OVERHEAD {
            counters.dropped_truncated.add(1);
            return Verdict::Dropped;
        }
        let sequence = window.expand(ip::be32(packet, 4));
        if let Err(stale) = window.check(sequence) {
            if stale == Stale::Late { &counters.dropped_late } else { &counters.dropped_replayed }.add(1);
            return Verdict::Dropped;
        }
        let cell = match key.open(packet, sequence) {
            Err(Reject::Forged) => {
                counters.dropped_forged.add(1);
                return Verdict::Dropped;
            }
            // Both take their place in the order: one as a cell that fails to parse, one as padding.
            Err(Reject::Malformed) => &[][..],
            Ok([]) => &[0; cell::HEADER],
            Ok(cell) => cell,
        };
        let newest = sequence > window.highest();
        counters.cells.add(1);
        counters.reordered.add(usize::from(!newest));
        counters.marked.add(usize::from(arrival.marked));
        if ordered.members.hear(*member, now) {
            counters.member.set((*member).into());
            ordered.delivery.forget_clock();
        }
        let is_heeded = ordered.members.active == *member;
        if is_heeded {
            ordered.delivery.heed(spi);
            // Shuffled blocks run on across SAs, so cells that wait behind a loss on the last one would come too late.
            let is_shuffled = ordered.delivery.defences().block.is_some();
            for old in older.iter_mut().filter(|_| is_shuffled) {
                old.window.expire(Nanos::MAX, &mut |next| ordered.take((old.key.spi, old.member), next, now));
            }
        }
        let (due, deadline) = if is_heeded { ordered.delivery.schedule(cell, now) } else { (None, now) };
        if due.is_some() {
            ordered.delivery.mend(cell, now);
        }
        let excused = std::mem::replace(&mut self.overflows, arrival.overflows) != arrival.overflows;
        window.accept(sequence, cell, Note { arrived: now, due, excused }, deadline, &mut |next| {
            ordered.take((spi, *member), next, now)
        });
        if newest { Verdict::Newest } else { Verdict::Overtaken }
    }

    /// Runs the timers. All that arrived until `now` must have been received.
    pub fn expire(&mut self, now: Nanos) {
        for Sa { key, member, window } in &mut self.sas {
            while let Some(deadline) = window.deadline().filter(|&deadline| deadline <= now) {
                window.expire(deadline, &mut |next| self.ordered.take((key.spi, *member), next, deadline));
            }
        }
        self.ordered.listener.expire(now);
        self.ordered.delivery.expire(now);
    }

    /// Delivers the packets that end in one cell, and returns whether a cell was due.
    pub fn deliver(&mut self, now: Nanos, owners: &Owners, out: &mut impl FnMut(Packet)) -> bool {
        self.ordered.delivery.deliver(now, owners, out)
    }

    /// When to call `expire` and `deliver` again.
    pub fn deadline(&self) -> Option<Nanos> {
        let others = [self.ordered.listener.deadline(), self.ordered.delivery.deadline()];
        self.sas.iter().map(|sa| sa.window.deadline()).chain(others).flatten().min()
    }
}

impl Ordered {
    fn take(&mut self, (spi, member): (u32, u8), next: Next<Note>, now: Nanos) {
        match next {
            _ if member != self.members.active => {
                self.counters.dropped_second_leader.add(matches!(next, Next::Cell(..)).into())
            }
            Next::Lost(count) => {
                self.counters.lost.add(count as usize);
                self.listener.lost(count);
                self.delivery.lost(spi);
            }
            Next::Cell(cell, note) => {
                let report = Report::read(cell);
                if note.excused {
                    self.listener.excuse();
                }
                match note.due {
                    Some(due) => self.delivery.take(spi, cell, report.as_ref(), due, now),
                    // It counts as congestion, so that the sender keeps the WAN's queues short enough.
                    None => {
                        self.counters.dropped_late.add(1);
                        self.listener.lost(1);
                        self.delivery.lost(spi);
                    }
                }
                self.listener.cell(cell, report, note.arrived, now);
            }
        }
    }
}
