//! The best attack that we know on `adaptive`, by an insider who knows its options.
//!
//! It spends each token as it is earned, on a rise and a fall by turns. The message is in the moment of each, and in
//! the mode that it falls to. Then it asks for changes as fast as it can, to see that the bucket holds.

use crate::capture::Seen;
use rand::Rng;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, net::IpAddr};
use vpnguard_options::{Nanos, Rate, SECOND};
use vpnguard_tunnel::leakage::adaptive::{CALM, FULL};
use vpnguard_tunnel::leakage::{bound::Channel, mode::Mode};
use vpnguard_tunnel::terms::Terms;

/// About how long the message lasts, and the greed after it at most.
const LENGTH: Nanos = 120 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Change {
    /// From the start of the phase.
    pub nanos: Nanos,
    pub rung: usize,
    pub bits: f64,
}

pub struct Attack {
    pub changes: Vec<Change>,
    /// From when to offer which rate. The last is the end.
    pub steps: Vec<(Nanos, Rate)>,
}

/// How many decisions a fall takes, and how many each change has to itself.
fn spans(channel: &Channel) -> (u64, u64) {
    let calm = CALM.div_ceil(channel.decision.0) + 1;
    (calm, channel.token_interval.0.div_ceil(channel.decision.0).max(calm + 6))
}

impl Attack {
    pub fn plan(ladder: &[Mode], channel: &Channel, random: &mut impl Rng) -> Self {
        let ((calm, frame), step, top) = (spans(channel), channel.decision.0, ladder.len() - 1);
        let goodput = |rung: usize| FULL * ladder[rung].goodput().0 as f64;
        // A little more than the rung below would carry.
        let demand = |rung: usize| {
            Rate(rung.checked_sub(1).map_or(0.0, |below| 0.75 * goodput(below) + 0.25 * goodput(rung)) as u64)
        };
        // So much that the part of it which one decision sees leads to the top at once.
        let flood = Rate(8 * ladder[top].goodput().0);
        let (mut changes, mut steps, count) =
            (Vec::new(), vec![(0, Rate(0))], (LENGTH / (frame * step) / 2).clamp(2, 6) * 2);
        for index in 0..count {
            let (moments, rungs) =
                if index % 2 == 0 { (frame - calm - 2, top..top + 1) } else { (frame - 2, 0..top.max(1)) };
            let nanos = (calm + index * frame + random.random_range(0..moments)) * step;
            let (bits, rung) = (((moments * rungs.len() as u64) as f64).log2(), random.random_range(rungs));
            match rung == top {
                true => steps.extend([(nanos, flood), (nanos + step, demand(top))]),
                false => steps.push((nanos - calm * step, demand(rung))),
            }
            changes.push(Change { nanos, rung, bits });
        }
        let (start, cycle) = ((calm + count * frame + 2) * step, (calm + 4) * step);
        let excess = 2.0 - cycle as f64 / channel.token_interval.0 as f64;
        let cycles =
            ((f64::from(channel.burst + 4) / excess.max(0.1)).ceil() as u64).min(LENGTH.div_ceil(cycle));
        steps.extend(
            (0..cycles).flat_map(|at| [(start + at * cycle, flood), (start + at * cycle + step, Rate(0))]),
        );
        steps.push((start + cycles * cycle, Rate(0)));
        Self { changes, steps }
    }

    pub fn duration(&self) -> Nanos {
        self.steps.last().map_or(0, |step| step.0)
    }
}

/// Rates are in bit/s.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub sent: usize,
    pub read: usize,
    /// Through one tunnel, scaled up to all that have modes.
    pub measured: f64,
    pub peers: usize,
    /// The budget's share for mode changes, and the whole.
    pub bound: f64,
    pub budget: f64,
    /// While it asked for as many changes as it could.
    pub changes: usize,
    pub allowed: usize,
}

/// The partner on the WAN, who counts each peer's bytes in each half of a decision.
pub struct Reader {
    ladder: Vec<Mode>,
    channel: Channel,
    duration: Nanos,
    bytes: BTreeMap<IpAddr, BTreeMap<u64, u64>>,
}

impl Reader {
    pub fn new(ladder: Vec<Mode>, channel: Channel, duration: Nanos) -> Self {
        Self { ladder, channel, duration, bytes: BTreeMap::new() }
    }

    /// `nanos` is from the start of the phase.
    pub fn see(&mut self, cell: &Seen, nanos: i64) {
        if (0..self.duration as i64).contains(&nanos) && cell.esp.is_some() {
            let half = 2 * nanos as Nanos / self.channel.decision.0;
            *self.bytes.entry(cell.destination).or_default().entry(half).or_default() += u64::from(cell.size);
        }
    }

    /// When each new rung began, if it lasted for a whole decision.
    fn changes(&self, bytes: &BTreeMap<u64, u64>) -> Vec<(Nanos, usize)> {
        let half = self.channel.decision.0 / 2;
        let rung = |bytes: u64| {
            let distance =
                |rung: &usize| (bytes as f64 / self.ladder[*rung].rate().bytes_in(half) as f64).ln().abs();
            (0..self.ladder.len()).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0)
        };
        let rungs = Vec::from_iter(bytes.iter().map(|(at, bytes)| (at * half, rung(*bytes))));
        let mut steady =
            Vec::from_iter(rungs.windows(2).filter(|pair| pair[0].1 == pair[1].1).map(|pair| pair[0]));
        steady.dedup_by_key(|(_, rung)| *rung);
        steady.into_iter().skip(1).collect()
    }

    /// The two have not agreed on where the gateway's grid lies, so rises and falls each come with some fixed lag.
    fn read<'a>(&self, sent: &'a [Change], seen: &[(Nanos, usize)]) -> Vec<&'a Change> {
        let (step, top) = (self.channel.decision.0 as i64, self.ladder.len() - 1);
        let with_lag = |is_rise: bool, halves: i64| {
            let is_seen = |change: &Change| {
                let lag = |nanos: Nanos| nanos as i64 - change.nanos as i64 - halves * step / 2;
                seen.iter().any(|&(nanos, rung)| rung == change.rung && (0..step).contains(&lag(nanos)))
            };
            Vec::from_iter(sent.iter().filter(|change| (change.rung == top) == is_rise && is_seen(change)))
        };
        let best = |is_rise| {
            (-4..8).map(|halves| with_lag(is_rise, halves)).max_by_key(Vec::len).unwrap_or_default()
        };
        [best(true), best(false)].concat()
    }

    pub fn outcome(&self, sent: &[Change], terms: &Terms) -> Outcome {
        let bound = terms.by_modes(Channel::capacity);
        let (calm, frame) = spans(&self.channel);
        let message = sent.len() as u64 * frame * self.channel.decision.0;
        let greed = message + calm * self.channel.decision.0;
        let all = Vec::from_iter(self.bytes.values().map(|bytes| self.changes(bytes)));
        let read = all.iter().map(|seen| self.read(sent, seen)).max_by_key(Vec::len).unwrap_or_default();
        let bits = read.iter().fold(0.0, |sum, change| sum + change.bits);
        Outcome {
            sent: sent.len(),
            read: read.len(),
            measured: bound / self.channel.capacity() * bits * SECOND as f64 / message.max(1) as f64,
            peers: terms.by_modes(|_| 1.0) as usize,
            bound,
            budget: terms.options.leakage.budget,
            changes: all
                .iter()
                .map(|seen| seen.iter().filter(|(nanos, _)| *nanos >= greed).count())
                .max()
                .unwrap_or(0),
            allowed: self.channel.burst as usize
                + self.duration.saturating_sub(greed).div_ceil(self.channel.token_interval.0) as usize,
        }
    }
}
