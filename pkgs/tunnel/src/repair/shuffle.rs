//! Drop amplification. The sender shuffles each block of cells, so the WAN cannot aim its drops.
//! The receiver rounds a block's losses up to a power of two, and puts the rest back in order.
//!
//! A block has its data first. Where cells are coded, the rest of it repairs that data, and only what cannot be
//! repaired counts as lost.

use crate::repair::format::{self, Coded, DATA, NUMBER, PADDING, SYMBOL_HEADER};
use crate::wire::{cell::Framer, ip::be16, ip::be32, report, report::Stamp};
use crate::{counters::Sent, repair::coder::Budget, repair::solver::Solver};
use rand::{Rng, SeedableRng, rngs::StdRng, seq::SliceRandom};
use vpnguard_options::Nanos;

pub const MIN_BLOCK: usize = 4;
pub const MAX_BLOCK: usize = 128;
/// After the report: the cell's true number, when its block ends, and its data's length.
pub const HEADER: usize = 10;
/// In a coded cell, the number and the end are followed by a symbol.
const CODED_HEADER: usize = NUMBER + 4 + SYMBOL_HEADER;

/// The bits that drops can carry in each cell: a block loses 0, 2, 4, ... or all of its cells.
pub fn bits_per_cell(block: usize) -> f64 {
    f64::from(block.ilog2() + 1).log2() / block as f64
}

/// Fills one block while it sends the last.
pub struct Shuffler {
    block: usize,
    number: u32,
    /// Two blocks of symbols, `stride` bytes apart.
    storage: Vec<u8>,
    stride: usize,
    /// How many each block has.
    filled: [usize; 2],
    /// The largest size that a cell in each block was cut for.
    sizes: [usize; 2],
    order: [u8; MAX_BLOCK],
    random: StdRng,
}

impl Shuffler {
    pub fn new(largest_cell: usize, seed: [u8; 32]) -> Self {
        Self {
            block: 0,
            number: 0,
            storage: vec![0; 2 * MAX_BLOCK * largest_cell],
            stride: largest_cell,
            filled: [0; 2],
            sizes: [0; 2],
            order: [0; _],
            random: StdRng::from_seed(seed),
        }
    }

    pub fn block(&self) -> Option<usize> {
        (self.block > 0).then_some(self.block)
    }

    /// A change drops the cells that wait.
    pub fn set_block(&mut self, block: Option<usize>) {
        if block != self.block() {
            self.block = block.unwrap_or(0);
            self.number = self.random.random::<u32>() & !(2 * MAX_BLOCK as u32 - 1);
            (self.filled, self.sizes, self.order) = ([0; 2], [0; 2], std::array::from_fn(|at| at as u8));
        }
    }

    /// Cells on the wire may not shrink below this yet.
    pub fn held_size(&self) -> usize {
        self.sizes[0].max(self.sizes[1])
    }

    /// How many cells of this block will follow the next one.
    pub fn left(&self) -> usize {
        self.block - 1 - self.number as usize % self.block
    }

    /// Takes from the framer what a cell of `size`, with `room` after its report, can hold. Fills `out` with a cell
    /// of the block before, which is coded if there is a budget. Returns how many of its bytes are data.
    pub fn exchange(
        &mut self,
        framer: &mut Framer,
        (size, room): (usize, usize),
        ends: Stamp,
        mut budget: Option<&mut Budget>,
        out: &mut [u8],
        sent: &Sent,
    ) -> usize {
        let (at, half) = (self.number as usize % self.block, self.number as usize / self.block % 2);
        let capacity = room - if budget.is_some() { CODED_HEADER } else { HEADER };
        (self.sizes[half], self.filled[half]) =
            if at == 0 { (size, 0) } else { (self.sizes[half].max(size), self.filled[half]) };
        if budget.as_mut().is_some_and(|budget| budget.is_owed()) || framer.is_empty() {
            budget.iter_mut().for_each(|budget| budget.pay());
        } else {
            let place = (half * MAX_BLOCK + self.filled[half]) * self.stride;
            format::cut(framer, Stamp::default(), &mut self.storage[place..][..SYMBOL_HEADER + capacity]);
            self.filled[half] += 1;
        }

        self.order.swap(at, self.random.random_range(at..self.block));
        let number = (self.number - at as u32).wrapping_sub(self.block as u32) + u32::from(self.order[at]);
        self.number = self.number.wrapping_add(1);
        let stored = |at: usize| {
            format::symbol(&self.storage[((1 - half) * MAX_BLOCK + at) * self.stride..]).unwrap_or_default()
        };
        let (count, at) = (self.filled[1 - half], usize::from(self.order[at]));
        let symbol = if at < count { stored(at) } else { &[0; SYMBOL_HEADER] };
        let (header, body) = out.split_at_mut(report::HEADER + NUMBER + 4);
        header[report::HEADER + NUMBER..].copy_from_slice(&ends.0.to_be_bytes());
        let Some(budget) = budget else {
            let (length, data) = body.split_at_mut(2);
            let used = copy(&symbol[SYMBOL_HEADER..], data);
            format::write(header, number, symbol[4].into(), symbol[5]);
            length.copy_from_slice(&(used as u16).to_be_bytes());
            return used;
        };
        let row = if at < count { DATA } else { budget.repair((0..count).map(stored), body, sent) };
        format::write(header, number, count, row);
        if at < count { copy(symbol, body) - SYMBOL_HEADER } else { 0 }
    }
}

/// A move to IPv6 leaves less room than a waiting cell was cut for.
fn copy(from: &[u8], to: &mut [u8]) -> usize {
    let length = from.len().min(to.len());
    to[..length].copy_from_slice(&from[..length]);
    to[length..].fill(0);
    length
}

/// A cell as the shuffler wrote it.
pub struct Shuffled<'a> {
    number: u32,
    pub ends: Stamp,
    /// How many cells of its block have data. Where that is not said, all count.
    count: Option<usize>,
    row: u8,
    /// Together they are a symbol, or a sum of them.
    parts: [&'a [u8]; 3],
}

impl<'a> Shuffled<'a> {
    pub fn read(cell: &'a [u8], is_coded: bool) -> Option<Self> {
        let Coded { number, count, row, body } = Coded::read(cell)?;
        let (ends, rest) = body.split_at_checked(4)?;
        let (count, row, parts) = match is_coded {
            true => (
                Some(count.into()),
                row,
                [&[][..], &[], if row == DATA { format::symbol(rest)? } else { rest }],
            ),
            false => {
                let data = rest.get(2..)?.get(..be16(rest, 0).into())?;
                (None, DATA, [&body[2..6], &cell[2..4], data])
            }
        };
        Some(Self { number, ends: Stamp(be32(ends, 0)), count, row, parts })
    }
}

pub enum Outcome<'a> {
    /// A plain cell, and when it is due.
    Cell(&'a [u8], Nanos),
    Lost,
    /// A data cell that no repair has brought back.
    Unrepaired,
    /// One that a repair has. Its cell follows in its turn.
    Repaired,
    /// It came, but is dropped to hide how many did not.
    Amplified,
}

/// Collects one block at a time.
pub struct Amplifier {
    /// Each with its row. An empty one is missing, and each keeps its capacity.
    cells: Vec<(u8, Vec<u8>)>,
    /// The number of the block's first cell.
    first: u32,
    present: usize,
    /// How many of the block's cells have data.
    count: usize,
    /// When a re-timed block is due.
    due: Option<Nanos>,
    solver: Solver,
    room: Vec<u8>,
    random: StdRng,
}

impl Amplifier {
    pub fn new(block: usize, seed: [u8; 32]) -> Self {
        let (first, present, count, due, solver, room) = Default::default();
        let (cells, random) = (vec![Default::default(); block], StdRng::from_seed(seed));
        Self { cells, first, present, count, due, solver, room, random }
    }

    pub fn block(&self) -> usize {
        self.cells.len()
    }

    pub fn deadline(&self) -> Option<Nanos> {
        self.due
    }

    /// Returns false for a cell whose block has gone.
    pub fn take(&mut self, cell: &Shuffled, due: Option<Nanos>, out: &mut impl FnMut(Outcome)) -> bool {
        let (block, ahead) = (self.block() as u32, cell.number.wrapping_sub(self.first));
        // Anything further back is a sender that has started again.
        if ahead.wrapping_neg().wrapping_sub(1) < 16 * block {
            return false;
        }
        if ahead >= block {
            self.close(out);
            if self.first != cell.number - cell.number % block {
                out(Outcome::Lost);
                self.first = cell.number - cell.number % block;
            }
        }
        let (row, place) = &mut self.cells[(cell.number % block) as usize];
        if place.is_empty() {
            cell.parts.iter().for_each(|part| place.extend_from_slice(part));
            self.solver.earn(place.len());
            (*row, self.present) = (cell.row, self.present + 1);
        }
        (self.due, self.count) = (due, cell.count.unwrap_or(MAX_BLOCK).min(self.block()));
        if self.present == self.block() {
            self.close(out);
        }
        true
    }

    /// Gives up on the rest of the block.
    pub fn close(&mut self, out: &mut impl FnMut(Outcome)) {
        if self.present == 0 {
            return;
        }
        let (solver, count) = (&mut self.solver, self.count as u64);
        solver.restart(0);
        solver.extend_to(count);
        // Data comes first in a block.
        for (at, (row, cell)) in (0..).zip(&self.cells).filter(|(_, (_, cell))| !cell.is_empty()) {
            match *row {
                DATA if at < count => solver.know(at, cell),
                row if at >= count && row != DATA && row != PADDING => solver.repair(0, count, row, cell),
                _ => {}
            }
        }
        solver.solved.drain(..).for_each(|_| out(Outcome::Repaired));
        let mut kept: [u8; MAX_BLOCK] = [0; _];
        let whole = (0..count).filter(|&at| solver.get(at).is_some());
        let whole = kept.iter_mut().zip(whole).map(|(place, at)| *place = at as u8).count();
        let lost = self.count - whole;
        let extra = if lost == 0 { 0 } else { lost.next_power_of_two().max(2) - lost };
        let (doomed, _) = kept[..whole].partial_shuffle(&mut self.random, extra);
        let doomed = doomed.iter().fold(0_u128, |set, &at| set | 1 << at);
        let due = self.due.take().unwrap_or(0);
        for at in 0..count {
            out(match solver.get(at) {
                None => Outcome::Unrepaired,
                _ if doomed >> at & 1 == 1 => Outcome::Amplified,
                Some(symbol) => Outcome::Cell(format::plain(symbol, &mut self.room), due),
            });
        }
        self.cells.iter_mut().for_each(|(_, cell)| cell.clear());
        (self.present, self.first) = (0, self.first.wrapping_add(self.block() as u32));
    }
}
