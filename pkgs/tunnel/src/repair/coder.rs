//! The sender's end. It decides what is inside a cell, and never when one leaves or how long it is.
//!
//! - A cell with no data to take repairs the recent data cells. With none of those either, it is padding.
//! - On a lossy path, a share of the cells repair even while data waits.
//! - A burst's work is capped, so that it is ready in time whatever the LAN has sent.

use super::field::Sum;
use super::format::{self, DATA, NUMBER, PADDING, SYMBOL_HEADER};
use crate::wire::{cell::Framer, report, report::Stamp};
use crate::{counters::Sent, leakage::mode::Mode};

/// The most data cells that one repair covers.
pub const WINDOW: usize = 64;
/// The symbols that may be summed for a burst, and for each of its cells. One takes about 0.15 µs.
const WORK: [usize; 2] = [128, 2];

/// How many ordinary symbols one of the largest counts for.
fn weight(largest_cell: usize) -> usize {
    largest_cell.div_ceil(crate::LAN_MTU)
}

/// For how many cells one of data is covered: 80 ms, or on a slow tunnel 8 cells, but no more than 0.4 s.
fn reach(cells_per_second: f64) -> f64 {
    (0.08 * cells_per_second).max(8.0).min(0.4 * cells_per_second)
}

/// The share of cells to keep for repair: the loss, and a margin for a window that has more than its part.
/// A wider margin would cost TCP more than the loss that it prevents.
pub fn share_for(loss: f64, cells_per_second: f64) -> f64 {
    let deviation = (loss * (1.0 - loss) / reach(cells_per_second).min(WINDOW as f64)).sqrt();
    if loss < 0.001 { 0.0 } else { loss + (2.2 * deviation).min(0.045) }
}

/// Makes repairs, and keeps count of how many are owed and affordable.
pub struct Budget {
    pub share: f64,
    owed: f64,
    work: usize,
    weight: usize,
    row: u8,
    sum: Sum,
}

impl Budget {
    pub fn new(largest_cell: usize) -> Self {
        Self {
            share: 0.0,
            owed: 0.0,
            work: 0,
            weight: weight(largest_cell),
            row: 0,
            sum: Sum::with_room(largest_cell),
        }
    }

    pub fn begin_burst(&mut self, cells: usize) {
        self.work = WORK[0] / self.weight + WORK[1] * cells;
    }

    /// Called once for each cell.
    pub fn is_owed(&mut self) -> bool {
        self.owed = (self.owed + self.share).min(4.0);
        self.owed >= 1.0
    }

    /// A cell has taken no data.
    pub fn pay(&mut self) {
        self.owed = (self.owed - 1.0).max(0.0);
    }

    fn affords(&self, symbols: usize) -> bool {
        (1..=self.work).contains(&symbols)
    }

    /// Fills `out` with a repair, or else with padding, and returns its row.
    pub fn repair<'a>(
        &mut self,
        symbols: impl ExactSizeIterator<Item = &'a [u8]>,
        out: &mut [u8],
        sent: &Sent,
    ) -> u8 {
        if !self.affords(symbols.len()) {
            out.fill(0);
            return PADDING;
        }
        (self.work, self.row) = (self.work - symbols.len(), self.row % (PADDING - 1) + 1);
        self.sum.combine(symbols, self.row);
        self.sum.write(out);
        sent.repair_cells.add(1);
        self.row
    }
}

/// The recent data cells. Their numbers run on across SAs.
pub struct Coder {
    /// Symbols, `stride` bytes apart.
    storage: Vec<u8>,
    stride: usize,
    /// Each one's length, and the count of cells when it was sent.
    notes: Vec<(usize, u64)>,
    /// The numbers of those that are covered.
    first: u64,
    next: u64,
    cells: u64,
    reach: u64,
    /// The room that the last cell had.
    room: usize,
}

impl Coder {
    /// `start` is random, so that the peer can tell a new stream from the last one.
    pub fn new(top: Mode, start: u32) -> Self {
        let places = ((0.4 * top.cells_per_second()) as usize).clamp(8, WINDOW / weight(top.cell_size));
        Self {
            // Not zeroes, so that the pages exist before the pacer first touches them.
            storage: vec![1; places * top.cell_size],
            stride: top.cell_size,
            notes: vec![(0, 0); places],
            first: start.into(),
            next: start.into(),
            cells: 0,
            reach: 0,
            room: 0,
        }
    }

    pub fn set_pace(&mut self, pace: Mode) {
        self.reach = reach(pace.cells_per_second()) as u64;
    }

    pub fn forget(&mut self) {
        self.first = self.next;
    }

    fn place(&self, number: u64) -> usize {
        number as usize % self.notes.len()
    }

    /// Fills all of a cell but its report, and returns how many bytes were data.
    pub fn fill(
        &mut self,
        framer: &mut Framer,
        budget: &mut Budget,
        stamp: Stamp,
        cell: &mut [u8],
        sent: &Sent,
    ) -> usize {
        let body = &mut cell[report::HEADER + NUMBER..];
        if std::mem::replace(&mut self.room, body.len()) > body.len() {
            self.forget();
        }
        self.cells += 1;
        while self.first < self.next && self.notes[self.place(self.first)].1 + self.reach < self.cells {
            self.first += 1;
        }
        let (number, count) = (self.next, (self.next - self.first) as usize);
        if budget.is_owed() && budget.affords(count) || framer.is_empty() {
            let places = (0..count).map(|at| self.place(self.first + at as u64));
            let symbols = places.map(|place| &self.storage[place * self.stride..][..self.notes[place].0]);
            let row = budget.repair(symbols, body, sent);
            budget.pay();
            format::write(cell, number as u32, count, row);
            return 0;
        }
        let (used, place) = (format::cut(framer, stamp, body), self.place(number));
        self.storage[place * self.stride..][..SYMBOL_HEADER + used]
            .copy_from_slice(&body[..SYMBOL_HEADER + used]);
        (self.notes[place], self.next) = ((SYMBOL_HEADER + used, self.cells), number + 1);
        self.first = self.first.max(self.next.saturating_sub(self.notes.len() as u64));
        format::write(cell, number as u32, count, DATA);
        used
    }
}
