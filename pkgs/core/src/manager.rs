//! The adaptive policy for one peer: rise early and far, fall late, and pay a token for either.

use crate::bound::Channel;
use crate::bucket::Bucket;
use crate::mode::Mode;
use crate::units::Rate;
use crate::{Nanos, SECOND};

/// Demand above this share of a mode counts as filling it.
const FULL: f64 = 0.9;
/// How long demand must stay low before the rate follows it down.
const CALM: Nanos = 3 * SECOND;

#[derive(Clone, Debug)]
pub struct Manager {
    ladder: Vec<Mode>,
    channel: Channel,
    bucket: Bucket,
    rung: usize,
    /// A change is paid for, but the pacer has not made it yet.
    pending: bool,
    /// Since when demand has fitted a lower mode, and its peak since then.
    calm: Option<(Nanos, f64)>,
}

impl Manager {
    /// Starts in the lowest mode that has at least `rate`.
    pub fn new(ladder: Vec<Mode>, channel: Channel, bucket: Bucket, rate: Rate) -> Self {
        let rung = ladder.iter().position(|mode| mode.rate() >= rate).unwrap_or(ladder.len() - 1);
        Self { ladder, channel, bucket, rung, pending: false, calm: None }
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
        let (demand, tokens) = (demand.0 as f64, self.bucket.level(&self.channel, at).floor());
        let needed = self.rung_for(demand / FULL);
        self.calm = (needed < self.rung)
            .then(|| self.calm.map_or((at, demand), |(since, peak)| (since, peak.max(demand))));

        let target = match self.calm {
            // Keep half of the bucket for the rise that may follow.
            Some((since, peak)) if at - since >= CALM && tokens > f64::from(self.channel.burst / 2) => {
                self.rung_for(peak / FULL)
            }
            // The fewer tokens are left, the further each must go; the last one reaches the top.
            None if needed > self.rung => {
                let top = self.ladder[self.ladder.len() - 1].goodput().0 as f64;
                self.rung_for(demand + (top - demand) / tokens.max(1.0)).max(needed)
            }
            _ => return None,
        };
        self.bucket.spend(&self.channel, at).then(|| {
            (self.rung, self.pending, self.calm) = (target, true, None);
            self.mode()
        })
    }

    fn rung_for(&self, goodput: f64) -> usize {
        self.ladder.partition_point(|mode| (mode.goodput().0 as f64) < goodput).min(self.ladder.len() - 1)
    }
}
