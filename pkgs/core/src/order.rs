//! Replay protection and in-order delivery, which are one window.

use crate::{MILLISECOND, Nanos};

/// How many cells may overtake a missing one.
pub const WINDOW: u64 = 256;
/// How long cells wait for a missing one.
pub const HOLD: Nanos = 10 * MILLISECOND;

#[derive(Debug, PartialEq, Eq)]
pub enum Stale {
    Replayed,
    /// Not seen before, but already given up on.
    Late,
}

pub enum Next<'a> {
    Cell(&'a [u8]),
    Lost(u64),
}

#[derive(Default)]
struct Entry {
    /// The last sequence number accepted at this place.
    sequence: u64,
    arrived: Nanos,
    /// Keeps its capacity, so a place allocates once.
    cell: Vec<u8>,
}

pub struct Window {
    next: u64,
    highest: u64,
    entries: Vec<Entry>,
    deadline: Option<Nanos>,
}

impl Default for Window {
    fn default() -> Self {
        Self { next: 1, highest: 0, entries: (0..WINDOW).map(|_| Entry::default()).collect(), deadline: None }
    }
}

impl Window {
    /// The 64-bit sequence number nearest to the expected one that has these low bits.
    pub fn expand(&self, low: u32) -> u64 {
        let ahead = low.wrapping_sub(self.next as u32) as i32;
        self.next.checked_add_signed(ahead.into()).unwrap_or(low.into())
    }

    pub fn highest(&self) -> u64 {
        self.highest
    }

    pub fn deadline(&self) -> Option<Nanos> {
        self.deadline
    }

    fn entry(&self, sequence: u64) -> Option<&Entry> {
        Some(&self.entries[(sequence % WINDOW) as usize]).filter(|entry| entry.sequence == sequence)
    }

    pub fn check(&self, sequence: u64) -> Result<(), Stale> {
        if sequence == 0 || self.entry(sequence).is_some() || sequence + WINDOW <= self.highest {
            Err(Stale::Replayed)
        } else if sequence < self.next {
            Err(Stale::Late)
        } else {
            Ok(())
        }
    }

    /// Takes an authentic cell that passed `check`.
    pub fn accept(&mut self, sequence: u64, cell: &[u8], now: Nanos, out: &mut impl FnMut(Next)) {
        if sequence >= self.next + WINDOW {
            self.release(sequence + 1 - WINDOW, out);
        }
        self.highest = self.highest.max(sequence);
        let entry = &mut self.entries[(sequence % WINDOW) as usize];
        entry.sequence = sequence;
        if sequence == self.next {
            out(Next::Cell(cell));
            self.next += 1;
            self.release(self.next, out);
        } else {
            cell.clone_into(&mut entry.cell);
            entry.arrived = now;
            self.deadline.get_or_insert(now + HOLD);
        }
    }

    /// Gives up on cells that have been missing too long.
    pub fn expire(&mut self, now: Nanos, out: &mut impl FnMut(Next)) {
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            let overdue = self.waiting().filter(|entry| entry.arrived + HOLD <= now).last();
            self.release(overdue.map_or(self.next, |entry| entry.sequence), out);
            self.deadline = self.waiting().map(|entry| entry.arrived + HOLD).min();
        }
    }

    fn waiting(&self) -> impl Iterator<Item = &Entry> {
        (self.next..=self.highest).filter_map(|sequence| self.entry(sequence))
    }

    /// Moves past everything before `until`, then delivers the run that follows.
    fn release(&mut self, until: u64, out: &mut impl FnMut(Next)) {
        loop {
            match self.entry(self.next) {
                Some(entry) => {
                    out(Next::Cell(&entry.cell));
                    self.next += 1;
                }
                None if self.next < until => {
                    let lost = if self.next > self.highest { until - self.next } else { 1 };
                    out(Next::Lost(lost));
                    self.next += lost;
                }
                None => break,
            }
        }
        if self.next > self.highest {
            self.deadline = None;
        }
    }
}
