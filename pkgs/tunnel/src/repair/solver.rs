//! Works missing symbols out from repairs, by Gaussian elimination as they come.

use super::{field::Factor, field::Sum, format};
use std::collections::{BTreeMap, VecDeque};

/// More would mean a loss that no repair makes up for.
const MOST_EQUATIONS: usize = 64;
/// The most work that can be saved up, in steps of about 30 ns. A sum of symbols takes a few.
const MOST_CREDIT: isize = 100_000;
const STEPS_FOR_A_SUM: usize = 6;

/// The oldest of its unknowns has the factor 1, and is in no other equation.
struct Equation {
    factors: BTreeMap<u64, u16>,
    sum: Sum,
}

impl Equation {
    fn pivot(&self) -> Option<u64> {
        self.factors.keys().next().copied()
    }

    /// Takes the other's pivot out of this one, and returns the steps that this took.
    fn eliminate(&mut self, other: &Self, scratch: &mut Sum) -> usize {
        let Some(factor) = other.pivot().and_then(|pivot| Factor::of(*self.factors.get(&pivot)?)) else {
            return 1;
        };
        for (&number, &element) in &other.factors {
            *self.factors.entry(number).or_default() ^= factor.times(element);
        }
        self.factors.retain(|_, element| *element != 0);
        scratch.clone_from(&other.sum);
        scratch.scale(factor);
        self.sum.add(scratch);
        other.factors.len() + self.factors.len() + STEPS_FOR_A_SUM
    }
}

/// A run of numbered symbols.
#[derive(Default)]
pub struct Solver {
    first: u64,
    /// An empty one is missing.
    symbols: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
    equations: Vec<Equation>,
    scratch: Sum,
    /// The steps that have been taken, and not earned yet. They keep a hostile peer from taking up the thread.
    debt: isize,
    /// Those that have been worked out. The owner empties it.
    pub solved: Vec<u64>,
}

impl Solver {
    pub fn first(&self) -> u64 {
        self.first
    }

    pub fn end(&self) -> u64 {
        self.first + self.symbols.len() as u64
    }

    pub fn get(&self, number: u64) -> Option<&[u8]> {
        let symbol = self.symbols.get(number.checked_sub(self.first)? as usize)?;
        (!symbol.is_empty()).then_some(symbol)
    }

    /// Called for each cell that comes. An honest sender's repairs take far less.
    pub fn earn(&mut self, bytes: usize) {
        self.debt = (self.debt - bytes as isize).max(0);
    }

    pub fn restart(&mut self, first: u64) {
        self.forget_before(self.end());
        self.first = first;
    }

    pub fn forget_before(&mut self, number: u64) {
        while self.first < number
            && let Some(mut symbol) = self.symbols.pop_front()
        {
            symbol.clear();
            self.spare.push(symbol);
            self.first += 1;
        }
        self.equations.retain(|equation| equation.pivot() >= Some(self.first));
    }

    pub fn extend_to(&mut self, end: u64) {
        while self.end() < end {
            self.symbols.push_back(self.spare.pop().unwrap_or_default());
        }
    }

    /// Takes one that is within the run, and missing.
    pub fn know(&mut self, number: u64, symbol: &[u8]) {
        self.symbols[(number - self.first) as usize].extend_from_slice(symbol);
        let touched = self.equations.extract_if(.., |equation| equation.factors.contains_key(&number));
        for mut equation in Vec::from_iter(touched) {
            let mut known =
                Equation { factors: [(number, Factor::of_row(0).element())].into(), sum: Sum::default() };
            known.sum.add_bytes(symbol);
            equation.eliminate(&known, &mut self.scratch);
            self.insert(equation);
        }
    }

    /// Takes the repair of the symbols from `start` to `end`, which is within the run.
    pub fn repair(&mut self, start: u64, end: u64, row: u8, bytes: &[u8]) {
        let missing = (start..end).filter(|&number| self.get(number).is_none());
        let factor = |number: u64| (number, Factor::of_row(row).power(end - 1 - number).element());
        if start < self.first
            || missing.clone().next().is_none()
            || self.equations.len() >= MOST_EQUATIONS
            || self.debt > MOST_CREDIT
        {
            return;
        }
        let mut equation = Equation { factors: missing.map(factor).collect(), sum: Sum::default() };
        equation.sum.combine((start..end).map(|number| self.get(number).unwrap_or_default()), row);
        equation.sum.add_bytes(bytes);
        self.debt += (STEPS_FOR_A_SUM * (end - start) as usize) as isize;
        self.insert(equation);
    }

    fn insert(&mut self, mut new: Equation) {
        self.equations.iter().for_each(|old| self.debt += new.eliminate(old, &mut self.scratch) as isize);
        let Some(lead) = new.factors.values().next().and_then(|&lead| Factor::of(lead)) else { return };
        new.factors.values_mut().for_each(|element| *element = lead.inverse().times(*element));
        new.sum.scale(lead.inverse());
        self.equations
            .iter_mut()
            .for_each(|old| self.debt += old.eliminate(&new, &mut self.scratch) as isize);
        self.equations.push(new);
        for done in self.equations.extract_if(.., |equation| equation.factors.len() == 1) {
            let Some(number) = done.pivot() else { continue };
            let symbol = &mut self.symbols[(number - self.first) as usize];
            symbol.resize(done.sum.length(), 0);
            done.sum.write(symbol);
            // A peer's faulty repair leaves it missing.
            symbol.truncate(format::symbol(symbol).map_or(0, <[u8]>::len));
            self.solved.extend((!symbol.is_empty()).then_some(number));
        }
    }

    /// Whether a missing one could still be worked out from repairs that cover nothing before `floor`.
    pub fn has_hope(&self, number: u64, floor: u64) -> bool {
        let own = self.equations.iter().find(|equation| equation.pivot() == Some(number));
        own.map_or(number, |own| own.factors.keys().nth(1).copied().unwrap_or(number)) >= floor
    }
}
