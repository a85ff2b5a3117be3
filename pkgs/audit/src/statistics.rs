//! How much a feature says about the bits, and how much it would seem to by chance.
//!
//! Each phase's slots are ranked among themselves, and only sums are kept. The bits were shuffled at random, so what
//! chance can do follows from the ranks alone, however the traffic behaves.

use std::f64::consts::{LN_2, TAU};

const BINS: usize = 4;
/// The share of clean audits that may report a leak.
pub const FALSE_ALARMS: f64 = 0.001;
/// The normal distribution's 99th percentile.
const Z_99: f64 = 2.33;
/// About how many of one channel's tests have anything to go on.
const TESTS_EACH: usize = 90;

/// At least the chance that any of these tests reaches a z by luck.
pub fn chance(tests: usize, z: f64) -> f64 {
    (tests as f64 * 2.0 * (-z * z / 2.0).exp() / (z * TAU.sqrt()).max(1.0)).min(1.0)
}

/// The z that any of these tests reaches by luck with this chance at most.
pub fn threshold(tests: usize, luck: f64) -> f64 {
    (1..).map(|step| f64::from(step) / 100.0).find(|&z| chance(tests.max(1), z) <= luck).unwrap_or(0.0)
}

/// The bits that a faint signal has carried, if it reaches this z.
fn bits(z: f64) -> f64 {
    z.max(0.0).powi(2) / 2.0 / LN_2
}

/// How long a clean channel takes to show a limit in bit/s, 19 times in 20.
pub fn seconds_for(limit: f64) -> f64 {
    bits(threshold(TESTS_EACH, 0.05) + Z_99) / limit
}

/// From 0 to 1. Equal values share their mean rank.
fn ranked(mut slots: Vec<(f64, bool)>) -> Vec<(f64, bool)> {
    slots.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (all, mut below) = (slots.len() as f64, 0.0);
    for tied in slots.chunk_by_mut(|a, b| a.0 == b.0) {
        let count = tied.len() as f64;
        tied.iter_mut().for_each(|slot| slot.0 = (below + count / 2.0) / all);
        below += count;
    }
    slots
}

/// How far some scores lean towards the ones, and the variance of that under shuffling.
#[derive(Clone, Copy, Default)]
struct Lean {
    sum: f64,
    variance: f64,
}

impl Lean {
    fn add(&mut self, scores: impl Iterator<Item = (f64, bool)> + Clone) {
        let (all, ones) =
            (scores.clone().count() as f64, scores.clone().filter(|slot| slot.1).count() as f64);
        let mean = scores.clone().map(|slot| slot.0).sum::<f64>() / all;
        let squares: f64 = scores.clone().map(|slot| (slot.0 - mean).powi(2)).sum();
        if all > 1.0 && squares > 1e-12 {
            self.sum += scores.filter(|slot| slot.1).map(|slot| slot.0 - mean).sum::<f64>();
            self.variance += squares * ones * (all - ones) / all / (all - 1.0);
        }
    }

    fn z(self) -> Option<f64> {
        (self.variance > 0.0).then(|| self.sum.abs() / self.variance.sqrt())
    }
}

/// All that is kept of one feature.
#[derive(Clone, Default)]
pub struct Tally {
    /// Whether the ones rank higher, whether they rank further out, and whether the rare extremes are theirs.
    leans: [Lean; 3],
    /// The zeroes and the ones in each quarter of the ranks.
    counts: [[f64; 2]; BINS],
}

/// In bits, over all slots.
pub struct Estimate {
    /// With chance's usual share taken off.
    pub measured: f64,
    /// One-sided 99% limits.
    pub lower: f64,
    pub upper: f64,
    /// What a leak must beat.
    pub control: f64,
}

impl Tally {
    /// Takes one phase. A slot whose value is NaN has nothing to say.
    pub fn add(&mut self, values: &[f64], bits: &[bool]) {
        let slots = ranked(
            values.iter().copied().zip(bits.iter().copied()).filter(|slot| !slot.0.is_nan()).collect(),
        );
        self.leans[0].add(slots.iter().copied());
        self.leans[1].add(slots.iter().map(|&(rank, bit)| ((rank - 0.5).abs(), bit)));
        self.leans[2].add(slots.iter().map(|&(rank, bit)| (f64::from((rank - 0.5).abs() > 0.49), bit)));
        slots
            .iter()
            .for_each(|&(rank, bit)| self.counts[(rank * BINS as f64) as usize][usize::from(bit)] += 1.0);
    }

    /// None if the feature never varied.
    pub fn tests(&self) -> usize {
        self.leans.iter().filter_map(|lean| lean.z()).count()
    }

    pub fn z(&self) -> f64 {
        self.leans.iter().filter_map(|lean| lean.z()).fold(0.0, f64::max)
    }

    /// The mutual information between the quarter and the bit, summed over all slots.
    fn shared(&self) -> f64 {
        let log = |count: f64| count * count.max(1.0).log2();
        let entropy = |[zeroes, ones]: [f64; 2]| log(zeroes + ones) - log(zeroes) - log(ones);
        let all = [0, 1].map(|bit| self.counts.iter().map(|counts| counts[bit]).sum());
        (entropy(all) - self.counts.into_iter().map(entropy).sum::<f64>()).max(0.0)
    }

    /// It is the best of its channel's `tests`, and a leak if its z is above `bar`.
    pub fn estimate(&self, tests: usize, bar: f64) -> Estimate {
        // z falls short for a strong signal. The root of the G statistic does not, but it is noisier.
        let root = if self.z() > bar { self.z().max((2.0 * LN_2 * self.shared()).sqrt()) } else { self.z() };
        Estimate {
            measured: (bits(root) - bits(threshold(tests, 0.7))).max(0.0),
            lower: bits(root - threshold(tests, 0.01)),
            upper: bits(root + Z_99),
            control: bits(bar) - bits(threshold(tests, 0.7)),
        }
    }
}
