//! The pauses between a pacer's sends.
//!
//! A send takes longer or shorter as the LAN loads the machine, so one that followed straight after
//! another would show that. Each gets a turn, whose length depends only on options, modes and chance.
//!
//! Its random part must drown half a microsecond. Where turns would not fit, streams send larger bursts less often,
//! and then they are held to a lower rate. Pauses shrink only on a hub whose streams cannot be slowed any further,
//! and never the one after a rest, whose send has met cold caches.

use crate::{REVIEW_INTERVAL, chance::bell, leakage::mode::MIN_CELLS_PER_SECOND, leakage::mode::Mode};
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::ops::RangeInclusive;
use vpnguard_options::{MICROSECOND, MILLISECOND, Nanos, Rate, SECOND};

/// What `Timing::readying` allows.
const PER_BYTE: f64 = 0.75;
/// A real-time thread that never sleeps is throttled, and one with no slack never catches up.
const MOST_BUSY: f64 = 0.85;
/// The range of a turn's random part is as wide as there is time for, within these limits.
const PAUSE: RangeInclusive<f64> = (200 * MICROSECOND) as f64..=(400 * MICROSECOND) as f64;
/// The least that they shrink to.
const SHORTEST_PAUSE: f64 = (30 * MICROSECOND) as f64;
/// About twice what reviewing a stream takes.
const REVIEW_EACH: Nanos = MICROSECOND / 2;
/// Shrunken pauses are too short to sleep in, and the kernel stops a thread for 50 ms unless it leaves a twentieth.
const REST: Nanos = REVIEW_INTERVAL / 14;
/// Slow streams have their cells due at the same instants. More than this many take them by turns, this far apart.
const CROWD: Nanos = 16;
const APART: Nanos = 200 * MICROSECOND;
/// The time between a stream's bursts may grow by this for each stream, up to the next.
const PERIOD_EACH: Nanos = 500 * MICROSECOND;
pub const LONGEST_PERIOD: Nanos = 64 * MILLISECOND;

/// What one stream's policy asks for.
#[derive(Clone, Copy)]
pub struct Demand {
    pub mode: Mode,
    pub tick: Nanos,
    /// In cells.
    pub longest_burst: u64,
}

/// How far the streams give way, so that their turns fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    /// The time between one stream's bursts, unless they are full sooner.
    pub period: Nanos,
    /// For each stream.
    pub limit: Rate,
    /// The least period, for a stream whose cells are further apart than that.
    pub spread: Nanos,
}

impl Fit {
    pub const FREE: Self = Self { period: 0, limit: Rate(u64::MAX), spread: 0 };
}

impl Demand {
    fn cells_per_tick(self, fit: Fit) -> f64 {
        let bits = self.mode.bits_per_second.min(fit.limit.0) as f64 * self.tick as f64 / SECOND as f64;
        bits / (8 * self.mode.cell_size) as f64
    }

    /// The stream is served at one tick in this many.
    pub fn stride(self, fit: Fit) -> u64 {
        let ticks_for = |cells: u64| (cells as f64 / self.cells_per_tick(fit)) as u64;
        let least = (fit.spread / self.tick).min(ticks_for(1)).max(1);
        (fit.period / self.tick).min(ticks_for(self.longest_burst)).max(least)
    }

    /// The share of the pacer's time that its turns take without their pauses, and its sends in a nanosecond.
    fn load(self, timing: Timing, fit: Fit) -> (f64, f64) {
        let stride = self.stride(fit) as f64;
        let (cells, period) = (self.cells_per_tick(fit) * stride, stride * self.tick as f64);
        let sends = (cells / self.longest_burst as f64).ceil().min(cells);
        let busy = length(timing, sends, cells, cells * self.mode.cell_size as f64) / period;
        (busy + REVIEW_EACH as f64 / REVIEW_INTERVAL as f64, sends / period)
    }
}

pub struct Turns {
    random: StdRng,
    /// The longest pause, for a send that does not follow a rest.
    pause: f64,
    has_rested: bool,
    /// When the last turn ends.
    pub free: Nanos,
}

fn length(timing: Timing, sends: f64, cells: f64, bytes: f64) -> f64 {
    sends * timing.turn as f64 + cells * timing.cell as f64 + bytes * PER_BYTE
}

/// The least number of the range that is enough, to within 1%, or else its end.
fn least(range: RangeInclusive<u64>, is_enough: impl Fn(u64) -> bool) -> u64 {
    let (mut low, mut high) = range.into_inner();
    while high - low > low / 128 {
        let middle = low.midpoint(high);
        (low, high) = if is_enough(middle) { (low, middle) } else { (middle + 1, high) };
    }
    high
}

impl Turns {
    /// The seed must be secret, or an observer could subtract the draws.
    pub fn new(seed: [u8; 32]) -> Self {
        Self { random: StdRng::from_seed(seed), pause: *PAUSE.end(), has_rested: false, free: 0 }
    }

    /// Makes room for every stream's turns, within `limit`.
    pub fn fit(&mut self, timing: Timing, limit: Rate, demands: impl Iterator<Item = Demand> + Clone) -> Fit {
        let (mut fit, count) = (Fit { limit, ..Fit::FREE }, demands.clone().count() as Nanos);
        let top = demands.clone().map(|demand| demand.mode.bits_per_second.min(limit.0)).max();
        let Some(top) = top.filter(|_| timing.turn > 0) else { return fit };
        fit.spread = if count > CROWD { count * APART } else { 0 };
        let pause = |fit: Fit| {
            let loads = demands.clone().map(|demand| demand.load(timing, fit));
            let (busy, sends) = loads.fold((0.0, 0.0), |sums, load| (sums.0 + load.0, sums.1 + load.1));
            2.0 * (MOST_BUSY - busy) / sends
        };
        let slowest =
            demands.clone().map(|demand| 8 * MIN_CELLS_PER_SECOND * demand.mode.cell_size as u64).max();
        // With room for rates that are a little over it.
        let slowest = Fit { limit: Rate(slowest.unwrap_or(0) * 21 / 20), ..fit };
        let shortest = pause(slowest).clamp(SHORTEST_PAUSE, *PAUSE.start());
        let fits = |fit: Fit| pause(fit) >= shortest;
        if !fits(fit) {
            fit.period = (count * PERIOD_EACH).min(LONGEST_PERIOD);
            if !fits(fit) {
                let thousands =
                    least(1..=top.div_ceil(1000), |n| !fits(Fit { limit: Rate(n * 1000), ..fit }));
                fit.limit = Rate((thousands - thousands / 100 - 1).max(1) * 1000);
            }
            fit.period = least(0..=fit.period, |period| fits(Fit { period, ..fit }));
        }
        self.pause = pause(fit).clamp(shortest, *PAUSE.end());
        if self.pause < *PAUSE.start() {
            // The time for rests comes out of the pauses.
            self.pause = SHORTEST_PAUSE.max(0.6 * self.pause);
        }
        fit
    }

    /// Gives a turn to the review of so many streams.
    pub fn review(&mut self, timing: Timing, now: Nanos, streams: usize) {
        self.has_rested = self.pause < *PAUSE.start();
        let rest =
            if self.has_rested { REST + (bell(self.random.random()) * PAUSE.end()) as Nanos } else { 0 };
        if timing.turn > 0 {
            self.free = self.free.max(now) + streams as Nanos * REVIEW_EACH + rest;
        }
    }

    /// Gives a turn to a send that leaves `now`.
    pub fn take(&mut self, timing: Timing, now: Nanos, was_idle: bool, cells: u64, bytes: usize) {
        let is_rested = std::mem::take(&mut self.has_rested) || was_idle;
        let longest = if is_rested { self.pause.max(*PAUSE.start()) } else { self.pause };
        let pause = if timing.jitter == 0 { 0.0 } else { bell(self.random.random()) * longest };
        let turn = length(timing, 1.0, cells as f64, bytes as f64) + pause;
        self.free = now + if timing.turn == 0 { 0 } else { turn as Nanos };
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    pub spin: Nanos,
    pub jitter: Nanos,
    pub turn: Nanos,
    /// How long before its time a frame is handed to the kernel, where the port lock keeps it waiting.
    pub lead: Nanos,
    /// If not 0, each cell of a burst is sent at a time of its own, and makes the turn this much longer.
    pub cell: Nanos,
    /// Modes change only at multiples of this.
    pub decision: Nanos,
}

impl Timing {
    /// Half a nanosecond a byte is about twice what sealing takes with AES instructions.
    pub fn readying(self, bytes: usize) -> Nanos {
        self.lead_for(bytes) + bytes as Nanos / 2
    }

    /// Copying takes under a quarter of a nanosecond a byte.
    pub fn lead_for(self, bytes: usize) -> Nanos {
        if self.lead == 0 { 0 } else { self.lead + bytes as Nanos / 4 }
    }
}
