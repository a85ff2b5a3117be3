//! The receiver's end: it takes coded cells as they arrive, and passes their data on in order.
//!
//! What follows a missing cell waits while a repair could still bring that cell back. It never waits longer than
//! `PATIENCE`, nor past the time when re-timed delivery has it due.

use super::format::{self, Coded, DATA, PADDING};
use super::{coder::WINDOW, solver::Solver};
use crate::{counters::Received, repair::shuffle::Outcome, wire::report::Stamp};
use std::collections::VecDeque;
use vpnguard_options::{MILLISECOND, Nanos, SECOND};

const PATIENCE: Nanos = 250 * MILLISECOND;
/// After this many data cells in a row, the sender has no cell to spare, and waiting would only add delay.
const FULL: u32 = 128;
/// A number that is further back belongs to a new stream.
const STRAGGLERS: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Limits {
    /// How many cells may overtake a missing one, and for how long if no repair is coming.
    pub window: usize,
    pub hold: Nanos,
    pub is_retimed: bool,
}

pub struct Mender {
    pub limits: Limits,
    solver: Solver,
    /// The first that has not been passed on.
    next: u64,
    /// From there on: when each is due, or when it was missed. `None` if it was worked out too late.
    times: VecDeque<Option<Nanos>>,
    /// The sender repairs nothing before this any more.
    floor: u64,
    in_a_row: u32,
    heard: Option<Nanos>,
    deadline: Option<Nanos>,
    room: Vec<u8>,
}

impl Mender {
    pub fn new(limits: Limits) -> Self {
        let (solver, next, times, floor, in_a_row, heard, deadline, room) = Default::default();
        Self { limits, solver, next, times, floor, in_a_row, heard, deadline, room }
    }

    pub fn deadline(&self) -> Option<Nanos> {
        self.deadline
    }

    /// The cell's whole number, unless it is a straggler. A sender that is far off has started again.
    fn place(&mut self, low: u32, now: Nanos, out: &mut impl FnMut(Outcome)) -> Option<u64> {
        let number = self.next.wrapping_add_signed((low.wrapping_sub(self.next as u32) as i32).into());
        let span = self.limits.window.max(256) as u64;
        let is_current = self.heard.is_some_and(|heard| now < heard + SECOND);
        if is_current && number < self.solver.first() && number + STRAGGLERS > self.next {
            return None;
        }
        let is_near =
            self.heard.is_some() && (self.solver.first()..self.solver.end() + span).contains(&number);
        self.heard = Some(now);
        if is_near {
            self.release(number.saturating_sub(span), out);
            return Some(number);
        }
        self.release(self.solver.end(), out);
        out(Outcome::Lost);
        self.next = (1 << 32) + u64::from(low);
        self.floor = self.next;
        self.solver.restart(self.next);
        Some(self.next)
    }

    /// `due` says when a cell with some stamp is due, unless that has passed.
    pub fn take(
        &mut self,
        (cell, stamp): (&Coded, Stamp),
        due: impl Fn(Stamp) -> Option<Nanos>,
        now: Nanos,
        counters: &Received,
        out: &mut impl FnMut(Outcome),
    ) {
        if usize::from(cell.count) > WINDOW {
            return counters.dropped_malformed.add(1);
        }
        self.solver.earn(cell.body.len());
        let Some(number) = self.place(cell.number, now, out) else {
            return counters.dropped_late.add((cell.row == DATA).into());
        };
        let (start, end) = (number.saturating_sub(cell.count.into()), number + u64::from(cell.row == DATA));
        self.solver.extend_to(end);
        self.times.resize((self.solver.end() - self.next) as usize, Some(now));
        self.in_a_row = if cell.row == DATA { self.in_a_row.saturating_add(1) } else { 0 };
        match (cell.row, format::symbol(cell.body)) {
            (DATA, None) => counters.dropped_malformed.add(1),
            (DATA, Some(symbol)) if self.solver.get(number).is_none() => {
                self.solver.know(number, symbol);
                match number.checked_sub(self.next) {
                    Some(at) => self.times[at as usize] = due(stamp),
                    None => counters.dropped_late.add(1),
                }
            }
            (DATA | PADDING, _) => {}
            (row, _) => self.solver.repair(start, end, row, cell.body),
        }
        while let Some(solved) = self.solver.solved.pop() {
            if let Some((at, symbol)) = solved.checked_sub(self.next).zip(self.solver.get(solved)) {
                self.times[at as usize] = due(format::stamp(symbol, stamp));
                self.times[at as usize].iter().for_each(|_| out(Outcome::Repaired));
            }
        }
        self.floor = self.floor.max(start);
        self.expire(now, out);
    }

    /// Passes on all that need not wait at this time.
    pub fn expire(&mut self, now: Nanos, out: &mut impl FnMut(Outcome)) {
        self.release(self.next, out);
        self.deadline = self.patience();
        while self.deadline.is_some_and(|deadline| deadline <= now) {
            self.release(self.next + 1, out);
            self.deadline = self.patience();
        }
        self.solver.forget_before(self.next.min(self.floor));
    }

    /// Until when the first missing cell is waited for.
    fn patience(&self) -> Option<Nanos> {
        let missed = (*self.times.front()?)?;
        if self.limits.is_retimed {
            let known =
                (self.next..).zip(&self.times).filter(|(number, _)| self.solver.get(*number).is_some());
            return known.filter_map(|(_, due)| *due).next().or(Some(missed + PATIENCE));
        }
        let has_hope = self.in_a_row < FULL && self.solver.has_hope(self.next, self.floor);
        Some(missed + self.limits.hold.max(if has_hope { PATIENCE } else { 0 }))
    }

    /// Moves past everything before `until`, then passes on the run that follows.
    fn release(&mut self, until: u64, out: &mut impl FnMut(Outcome)) {
        while let Some(&time) = self.times.front() {
            match (self.solver.get(self.next), time) {
                (Some(symbol), Some(due)) => out(Outcome::Cell(format::plain(symbol, &mut self.room), due)),
                (None, _) if self.next >= until => break,
                _ => out(Outcome::Unrepaired),
            }
            self.times.pop_front();
            self.next += 1;
        }
    }
}
