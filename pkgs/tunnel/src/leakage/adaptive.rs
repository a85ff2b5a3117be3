//! The adaptive policy for one peer: rise early and far, fall with a token in hand, and pay one for either.
//!
//! - Demand that fills the mode raises it at the next decision. The fewer tokens are left, the further.
//! - Demand that has fitted a lower mode for `CALM` lowers it, if a token stays for the next rise.
//! - Nothing more is decided until the pacer has made the last change.

use super::{bound::Channel, bucket::Bucket, mode::Mode};
use crate::REVIEW_INTERVAL;
use vpnguard_options::{Nanos, Rate, SECOND};

/// Demand is read this long before a change is due, which leaves time to write the state.
pub const DECIDE_AHEAD: Nanos = 2 * REVIEW_INTERVAL;
/// Demand above this share of a mode counts as filling it.
pub const FULL: f64 = 0.9;
/// How long demand must stay low before the rate follows it down.
pub const CALM: Nanos = 3 * SECOND;
/// The scarcer tokens are, the more room a fall leaves: bursts' height once more for each such time between them.
const CAUTION: Nanos = 4 * SECOND;
const MOST_CAUTIOUS: f64 = 8.0;

#[derive(Clone, Debug)]
pub struct Manager {
    ladder: Vec<Mode>,
    channel: Channel,
    bucket: Bucket,
    rung: usize,
    /// A change is paid for, but the pacer has not made it yet.
    pending: bool,
    calm: Option<Calm>,
    last: Option<Change>,
    /// Tokens that are kept for other hosts than the one which is spending them.
    pub reserve: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Rise(Nanos),
    Fall,
}

/// Demand, since it has fitted a lower mode.
#[derive(Clone, Copy, Debug)]
struct Calm {
    since: Nanos,
    peak: f64,
    sum: f64,
    count: f64,
}

impl Calm {
    fn new(since: Nanos) -> Self {
        Self { since, peak: 0.0, sum: 0.0, count: 0.0 }
    }

    fn with(self, demand: f64) -> Self {
        Self { peak: self.peak.max(demand), sum: self.sum + demand, count: self.count + 1.0, ..self }
    }

    /// Steady demand needs no room to spare. Bursts will come that are higher than those seen.
    fn forecast(self, caution: f64) -> f64 {
        self.peak + caution * (self.peak - self.sum / self.count.max(1.0))
    }
}

impl Manager {
    /// Starts in the lowest mode that has at least `rate`.
    pub fn new(ladder: Vec<Mode>, channel: Channel, bucket: Bucket, rate: Rate) -> Self {
        let rung = ladder.iter().position(|mode| mode.rate() >= rate).unwrap_or(ladder.len() - 1);
        Self { ladder, channel, bucket, rung, pending: false, calm: None, last: None, reserve: 0 }
    }

    pub fn mode(&self) -> Mode {
        self.ladder[self.rung]
    }

    /// A change's share of the bound, which counts its timing too.
    pub fn bits_per_token(&self) -> f64 {
        self.channel.capacity() * self.channel.token_interval.seconds()
    }

    /// The bucket, with all that it has earned until `now`.
    pub fn bucket(&self, now: Nanos) -> Bucket {
        Bucket { tokens: self.bucket.level(&self.channel, now), at: now.max(self.bucket.at) }
    }

    /// Earns nothing up to `now`.
    pub fn rest(&mut self, now: Nanos) {
        (self.bucket.at, self.calm) = (self.bucket.at.max(now), None);
    }

    pub fn has_token(&self, now: Nanos) -> bool {
        self.bucket.level(&self.channel, now) >= 1.0
    }

    /// Decides for the grid instant `at`, from the rate that the LAN offered and the mode on the wire.
    pub fn decide(&mut self, at: Nanos, demand: Rate, on_wire: Mode) -> Option<Mode> {
        if self.pending {
            if on_wire != self.mode() {
                // A change that comes late must still leave the bucket one token short.
                self.bucket.settle(&self.channel, at, self.channel.burst - 1);
                return None;
            }
            self.pending = false;
        }
        let (demand, tokens) =
            (demand.0 as f64, self.bucket.level(&self.channel, at).floor() - f64::from(self.reserve));
        let needed = self.rung_for(demand / FULL);
        // The first low reading may hold the end of a burst.
        self.calm = (needed < self.rung).then(|| self.calm.map_or(Calm::new(at), |calm| calm.with(demand)));
        let target = match self.calm {
            Some(calm) => self.fall(at, calm, tokens)?,
            None if needed > self.rung => self.rise(at, demand, tokens).max(needed),
            None => return None,
        };
        self.bucket.spend(&self.channel, at).then(|| {
            self.last = Some(if target > self.rung { Change::Rise(at) } else { Change::Fall });
            (self.rung, self.pending, self.calm) = (target, true, None);
            self.mode()
        })
    }

    fn rise(&self, at: Nanos, demand: f64, tokens: f64) -> usize {
        let top = self.ladder[self.ladder.len() - 1].goodput().0 as f64;
        match self.last {
            // What has filled one rise at once will fill the next, and each would cost a token.
            Some(Change::Rise(then)) if at - then <= CALM => self.rung_for(top),
            // The fewer tokens are left, the further each must go; the last one reaches the top.
            _ => self.rung_for(demand + (top - demand) / tokens.max(1.0)),
        }
    }

    fn fall(&mut self, at: Nanos, calm: Calm, tokens: f64) -> Option<usize> {
        let interval = self.channel.token_interval.0;
        // A second fall saves less than the first, so it must not use up the bucket.
        let wait = if self.last == Some(Change::Fall) { CALM.max(interval / 2 * 3) } else { CALM };
        // One token is kept for the rise that may follow.
        if at - calm.since < wait || tokens < self.channel.burst.min(2).into() {
            return None;
        }
        let target =
            self.rung_for(calm.forecast((interval as f64 / CAUTION as f64).min(MOST_CAUTIOUS)) / FULL);
        // An old peak must not hold the rate up for ever.
        self.calm = self.calm.filter(|_| target < self.rung);
        self.calm.map(|_| target)
    }

    fn rung_for(&self, goodput: f64) -> usize {
        self.ladder.partition_point(|mode| (mode.goodput().0 as f64) < goodput).min(self.ladder.len() - 1)
    }
}
