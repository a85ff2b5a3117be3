//! How much a feature says about the bits, and how much it would seem to by chance.

use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

const BINS: usize = 4;
/// A leak must beat them all, so one channel in ten thousand is accused falsely.
const SHUFFLES: usize = 9999;
/// The normal distribution's 99th percentile.
const Z_99: f64 = 2.33;

fn pack(flags: impl Iterator<Item = bool>, length: usize) -> Vec<u64> {
    let mut words = vec![0; length.div_ceil(64)];
    flags.enumerate().for_each(|(at, flag)| words[at / 64] |= u64::from(flag) << (at % 64));
    words
}

/// From 0 to 1. Equal values share their mean rank.
fn ranks(values: &[f64]) -> Vec<f64> {
    let key = |at: &usize| if values[*at].is_nan() { f64::NEG_INFINITY } else { values[*at] + 0.0 };
    let mut order = Vec::from_iter(0..values.len());
    order.sort_by(|a, b| key(a).total_cmp(&key(b)));
    let (mut ranks, mut below) = (vec![0.0; values.len()], 0);
    for tied in order.chunk_by(|a, b| key(a) == key(b)) {
        tied.iter()
            .for_each(|&at| ranks[at] = (below as f64 + tied.len() as f64 / 2.0) / values.len() as f64);
        below += tied.len();
    }
    ranks
}

/// A feature's slots by quartile, as sets with their sizes.
pub struct Binned(Vec<(Vec<u64>, usize)>);

impl Binned {
    pub fn new(values: &[f64]) -> Self {
        let ranks = ranks(values);
        let set = |bin| pack(ranks.iter().map(|rank| (rank * BINS as f64) as usize == bin), values.len());
        let sized =
            (0..BINS).map(set).map(|set| (set.iter().map(|word| word.count_ones() as usize).sum(), set));
        let bins = Vec::from_iter(sized.filter(|(size, _)| *size > 0).map(|(size, set)| (set, size)));
        Self(if bins.len() > 1 { bins } else { Vec::new() })
    }
}

/// The bits that were sent.
pub struct Signal {
    bits: Vec<bool>,
    packed: Vec<u64>,
    /// n log2 n, for each count.
    logs: Vec<f64>,
    ones: usize,
}

/// In bits per slot.
pub struct Estimate {
    /// The feature that says the most.
    pub best: usize,
    /// With chance's mean share taken off.
    pub measured: f64,
    /// One-sided 99% limits.
    pub lower: f64,
    pub upper: f64,
    /// The most that any shuffle of the bits scored, on the same footing as `measured`.
    pub control: f64,
    pub found: bool,
}

impl Signal {
    pub fn new(bits: Vec<bool>) -> Self {
        let logs = (0..=bits.len()).map(|n| n as f64 * (n.max(1) as f64).log2()).collect();
        let (packed, ones) =
            (pack(bits.iter().copied(), bits.len()), bits.iter().filter(|&&bit| bit).count());
        Self { bits, packed, logs, ones }
    }

    /// The mutual information between a feature's quartile and these bits, summed over all slots.
    fn shared(&self, feature: &Binned, bits: &[u64]) -> f64 {
        let entropy = |ones: usize, all: usize| self.logs[all] - self.logs[ones] - self.logs[all - ones];
        let left = feature.0.iter().map(|(set, size)| {
            entropy(set.iter().zip(bits).map(|(set, bits)| (set & bits).count_ones() as usize).sum(), *size)
        });
        if feature.0.is_empty() {
            0.0
        } else {
            (entropy(self.ones, self.bits.len()) - left.sum::<f64>()).max(0.0)
        }
    }

    pub fn information(&self, feature: &Binned) -> f64 {
        self.shared(feature, &self.packed)
    }

    pub fn estimate(&self, features: &[Binned]) -> Estimate {
        let scores = Vec::from_iter(features.iter().map(|feature| self.information(feature)));
        let raw = scores.iter().copied().fold(0.0, f64::max);
        let (mut random, mut bits) = (StdRng::seed_from_u64(1), self.bits.clone());
        let mut chance = Vec::from_iter((0..SHUFFLES).map(|_| {
            bits.shuffle(&mut random);
            let packed = pack(bits.iter().copied(), bits.len());
            features.iter().map(|feature| self.shared(feature, &packed)).fold(0.0, f64::max)
        }));
        chance.sort_by(f64::total_cmp);
        let (slots, usual) = (bits.len() as f64, chance.iter().sum::<f64>() / SHUFFLES as f64);
        // The root of the G statistic is the length of the true effect plus noise of unit variance.
        let root = |information: f64| (2.0 * std::f64::consts::LN_2 * information).sqrt();
        let per_slot = |root: f64| (root.max(0.0).powi(2) / 2.0 / std::f64::consts::LN_2 / slots).min(1.0);
        Estimate {
            best: scores.iter().position(|&score| score == raw).unwrap_or(0),
            measured: (raw - usual).max(0.0) / slots,
            lower: per_slot(root(raw) - root(chance[SHUFFLES * 99 / 100])),
            upper: per_slot(root(raw) + Z_99),
            control: (chance[SHUFFLES - 1] - usual) / slots,
            found: raw > chance[SHUFFLES - 1] + 1e-9,
        }
    }

    /// The Mann-Whitney statistic, in standard deviations.
    pub fn z(&self, values: &[f64]) -> f64 {
        let (ranks, slots, ones) = (ranks(values), self.bits.len() as f64, self.ones as f64);
        let sum: f64 =
            ranks.iter().zip(&self.bits).filter(|(_, bit)| **bit).map(|(rank, _)| rank - 0.5).sum();
        let spread: f64 = ranks.iter().map(|rank| (rank - 0.5).powi(2)).sum();
        let variance = spread * ones * (slots - ones) / slots / (slots - 1.0);
        if variance > 0.0 { sum.abs() / variance.sqrt() } else { 0.0 }
    }
}
