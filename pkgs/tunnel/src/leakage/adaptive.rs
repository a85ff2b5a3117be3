//! The adaptive policy for one peer: ride out short bursts, and rest in the mode that has lately cost the least.
//!
//! - Demand that keeps a mode full *overruns* it, the sooner the higher it is. That raises the mode.
//! - Each mode's overruns are counted, whichever is in force, so the cost of resting in each is known.
//! - A cheaper mode that has not been overrun for `CALM` is fallen to, if a token stays for the next rise.
//! - Nothing more is decided until the pacer has made the last change.
//!
//! What is learnt only picks among changes that are paid for anyway, so the bound counts all of it.

use super::{bound::Channel, bucket::Bucket, mode::Mode};
use crate::REVIEW_INTERVAL;
use vpnguard_options::{Nanos, Rate, SECOND};

/// Demand is read this long before a change is due, which leaves time to write the state.
pub const DECIDE_AHEAD: Nanos = 2 * REVIEW_INTERVAL;
/// Demand above this share of a mode counts as filling it.
pub const FULL: f64 = 0.9;
/// How long demand must stay low before the rate follows it down.
pub const CALM: Nanos = 3 * SECOND;
/// For how many seconds a mode may be just full. Twice its rate overruns it eight times as soon.
const PATIENCE: f64 = 1.4;
/// The seconds in which an overrun fades to 1/e.
const MEMORY: f64 = 120.0;
/// Fewer overruns than this teach nothing.
const FADED: f64 = 0.1;
/// What an overrun costs with a full bucket, in seconds at the top rate. It grows as tokens get scarce.
const OVERRUN: f64 = 1.25;
/// A rise passes over a mode that has had more than this share of the earlier overruns too.
const SHARED: f64 = 0.9;
/// A fall must save this share of the rate.
const WORTH: f64 = 0.1;

#[derive(Clone, Debug)]
pub struct Manager {
    ladder: Vec<Mode>,
    channel: Channel,
    bucket: Bucket,
    rung: usize,
    /// A change is paid for, but the pacer has not made it yet.
    pending: bool,
    /// One for each mode.
    records: Vec<Record>,
    /// The last decision that it was asked for.
    asked: Option<Nanos>,
    last: Option<Change>,
    /// Tokens that are kept for other hosts than the one which is spending them.
    pub reserve: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Rise(Nanos),
    Fall(Nanos),
}

/// How one mode would have fared.
#[derive(Clone, Copy, Debug, Default)]
struct Record {
    /// Seconds for which it has been full, weighed by how far over it demand was.
    strain: f64,
    /// Since when it has not been overrun.
    calm: Option<Nanos>,
    /// They fade.
    overruns: f64,
}

impl Record {
    /// `load` is the demand of the last `seconds`, as a share of what the mode carries.
    fn observe(&mut self, load: f64, seconds: f64, at: Nanos) {
        let was_calm = self.calm.is_some_and(|since| at >= since + CALM);
        self.overruns *= (-seconds / MEMORY).exp();
        let change = if load > FULL { load.powi(3) } else { -1.0 };
        self.strain = (self.strain + change * seconds).clamp(0.0, PATIENCE);
        if self.strain < PATIENCE {
            self.calm.get_or_insert(at);
        } else {
            (self.calm, self.overruns) = (None, self.overruns + f64::from(was_calm));
        }
    }
}

impl Manager {
    /// Starts in the lowest mode that has at least `rate`.
    pub fn new(ladder: Vec<Mode>, channel: Channel, bucket: Bucket, rate: Rate) -> Self {
        let rung = ladder.iter().position(|mode| mode.rate() >= rate).unwrap_or(ladder.len() - 1);
        let records = vec![Record::default(); ladder.len()];
        Self { ladder, channel, bucket, rung, pending: false, records, asked: None, last: None, reserve: 0 }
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
        (self.bucket.at, self.asked) = (self.bucket.at.max(now), None);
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
        if self.asked.replace(at).is_none() {
            self.records.fill(Record { calm: Some(at), ..Record::default() });
        }
        for (record, mode) in self.records.iter_mut().zip(&self.ladder) {
            record.observe(demand / mode.goodput().0 as f64, self.channel.decision.seconds(), at);
        }
        let target = match self.records[self.rung].calm {
            None => self.rise(at, demand, tokens).max(self.rung_for(demand / FULL)),
            Some(_) => self.fall(at, tokens)?,
        };
        (target != self.rung && self.bucket.spend(&self.channel, at)).then(|| {
            self.last = Some(if target > self.rung { Change::Rise(at) } else { Change::Fall(at) });
            (self.rung, self.pending) = (target, true);
            self.mode()
        })
    }

    fn rise(&self, at: Nanos, demand: f64, tokens: f64) -> usize {
        let (top, earlier) = (self.ladder.len() - 1, self.records[self.rung].overruns - 1.0);
        let is_spared = |rung: &usize| self.records[*rung].overruns <= SHARED * earlier;
        // The fewer tokens are left, the further each must go; the last one reaches the top.
        let least = self.rung_for(demand + (self.ladder[top].goodput().0 as f64 - demand) / tokens.max(1.0));
        match self.last {
            // What has filled one rise at once will fill the next, and each would cost a token.
            Some(Change::Rise(then)) if at - then <= CALM => top,
            _ if earlier > FADED => (least..top).find(is_spared).unwrap_or(top),
            _ => least,
        }
    }

    /// Of resting in a mode, in bit/s.
    fn cost(&self, rung: usize, tokens: f64) -> f64 {
        let top = self.ladder[self.ladder.len() - 1].bits_per_second as f64;
        let scarcity = (f64::from(self.channel.burst) / tokens).powi(2);
        let price = top * OVERRUN * scarcity;
        self.ladder[rung].bits_per_second as f64 + price * self.records[rung].overruns / MEMORY
    }

    fn fall(&self, at: Nanos, tokens: f64) -> Option<usize> {
        let is_soon = match self.last {
            Some(Change::Rise(then)) => at < then + CALM,
            // A second fall saves less than the first, so it must not use up the bucket.
            Some(Change::Fall(then)) => at < then + self.channel.token_interval.0 / 2 * 3,
            None => false,
        };
        // One token is kept for the rise that may follow.
        if is_soon || tokens < self.channel.burst.min(2).into() {
            return None;
        }
        let calm_for = |time: Nanos| {
            let is_calm = move |record: &Record| {
                record.calm.is_some_and(|since| at >= since + time) && record.strain == 0.0
            };
            (0..self.rung).filter(move |&rung| is_calm(&self.records[rung]))
        };
        calm_for(CALM).next()?;
        // The first low reading may hold the end of a burst, which the lower modes should not be judged by.
        let costs = calm_for(CALM.saturating_sub(self.channel.decision.0))
            .map(|rung| (self.cost(rung, tokens), rung));
        let (cost, rung) = costs.min_by(|one, other| one.0.total_cmp(&other.0))?;
        (self.cost(self.rung, tokens) - cost > WORTH * self.mode().bits_per_second as f64).then_some(rung)
    }

    fn rung_for(&self, goodput: f64) -> usize {
        self.ladder.partition_point(|mode| (mode.goodput().0 as f64) < goodput).min(self.ladder.len() - 1)
    }
}
