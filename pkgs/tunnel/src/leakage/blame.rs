//! Whose demand has changed one peer's mode, and how many tokens that host must leave for the others.
//!
//! - A rise is charged to the host whose demand has grown the most, and a fall to the one whose has shrunk the most.
//! - A host that has lately spent some tokens must leave as many in the bucket, up to a third of it.
//! - New hosts, and changes that no host can be charged with, also share one account. So a new name gains nothing.
//! - That holds back falls alone. A rise is never refused, so a wrong charge costs padding and no speed.

use super::bound::Channel;
use std::collections::BTreeMap;
use vpnguard_options::{Nanos, SECOND};

const MOST_FOLLOWED: usize = 64;
/// How long demand takes to count as usual, and a peak to be forgotten.
const USUAL: Nanos = 3 * SECOND;
const FADES: Nanos = 60 * SECOND;
/// Bytes a second. So little moves no mode.
const TRICKLE: f64 = 2000.0;

/// In bytes a second.
#[derive(Clone, Copy, Default)]
struct Demand {
    now: f64,
    usual: f64,
    /// Since the last change.
    peak: f64,
    /// For how long it has been followed.
    age: f64,
}

pub struct Blame<H> {
    pub channel: Channel,
    demands: BTreeMap<H, Demand>,
    /// Tokens, which fade in the time that the bucket takes to fill.
    spent: BTreeMap<H, f64>,
    shared: f64,
    last: Option<H>,
    sampled: Nanos,
}

impl<H: Copy + Ord> Blame<H> {
    pub fn new(channel: Channel, now: Nanos) -> Self {
        Self {
            channel,
            demands: BTreeMap::new(),
            spent: BTreeMap::new(),
            shared: 0.0,
            last: None,
            sampled: now,
        }
    }

    /// Takes the bytes that each host has offered since the last call.
    pub fn sample(&mut self, mut offered: BTreeMap<H, u64>, now: Nanos) {
        let elapsed = (now - std::mem::replace(&mut self.sampled, now)).max(1) as f64;
        let kept = |time: Nanos| (-elapsed / time as f64).exp();
        self.demands.keys().for_each(|&host| _ = offered.entry(host).or_default());
        for (host, bytes) in offered {
            let (demand, rate) =
                (self.demands.entry(host).or_default(), bytes as f64 * SECOND as f64 / elapsed);
            demand.now = rate + (demand.now - rate) * kept(self.channel.decision.0);
            // It falls at once, or a host could hide a rise behind its own last burst.
            demand.usual = demand.now.min(rate + (demand.usual - rate) * kept(USUAL));
            demand.peak = demand.now.max(demand.peak * kept(FADES));
            demand.age += elapsed;
        }
        let mut peaks = Vec::from_iter(self.demands.values().map(|demand| demand.peak));
        peaks.sort_by(|a, b| b.total_cmp(a));
        let least = peaks.get(MOST_FOLLOWED).map_or(1.0, |peak| peak.max(1.0));
        self.demands.retain(|_, demand| demand.peak > least);
        let share = kept(self.filling());
        self.shared *= share;
        self.spent.values_mut().for_each(|tokens| *tokens *= share);
        self.spent.retain(|_, tokens| *tokens > 0.1);
    }

    fn filling(&self) -> Nanos {
        self.channel.token_interval.0 * Nanos::from(self.channel.burst)
    }

    fn shares(&self, host: Option<H>) -> bool {
        host.and_then(|host| self.demands.get(&host)).is_none_or(|demand| demand.age < self.filling() as f64)
    }

    fn foremost(&self, score: impl Fn(&Demand) -> f64) -> Option<H> {
        let scores = self.demands.iter().map(|(host, demand)| (score(demand), *host));
        scores.filter(|(score, _)| *score > TRICKLE).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, host)| host)
    }

    /// A second fall in a row still follows from the same demand.
    fn faller(&self) -> Option<H> {
        self.foremost(|demand| demand.peak - demand.now).or(self.last)
    }

    /// Charges a change that has just been decided. There may be nobody, as for traffic that a hub relays.
    pub fn charge(&mut self, is_rise: bool) -> Option<H> {
        // Demand that has waited for a token has not grown lately, so its size counts a little too.
        self.last =
            if is_rise { self.foremost(|demand| 1.05 * demand.now - demand.usual) } else { self.faller() };
        self.demands.values_mut().for_each(|demand| demand.peak = demand.now);
        self.shared += f64::from(self.shares(self.last));
        self.last.inspect(|&host| *self.spent.entry(host).or_default() += 1.0)
    }

    fn most(&self) -> u32 {
        // A fall needs two tokens beyond these.
        (self.channel.burst / 3).min(self.channel.burst.saturating_sub(2))
    }

    fn owed_by(&self, host: &H) -> u32 {
        self.spent.get(host).map_or(0, |tokens| tokens.round() as u32)
    }

    /// The tokens that the next change must leave alone.
    pub fn reserve(&self) -> u32 {
        let host = self.faller();
        let shared = if self.shares(host) { self.shared.round() as u32 } else { 0 };
        host.map_or(0, |host| self.owed_by(&host)).max(shared).min(self.most())
    }

    /// Whether it has had its share.
    pub fn is_rationed(&self, host: &H) -> bool {
        self.owed_by(host) >= self.most().max(2)
    }
}
