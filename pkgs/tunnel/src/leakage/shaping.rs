//! From the leakage options to the modes, the tokens and the bound that follows.

use super::mode::{self, MAX_CELL, MIN_CELL, Mode};
use super::{
    bound::Channel, deadlines, options::Leakage, options::Policy, schedule::Schedule, watch::WINDOW,
};
use crate::REVIEW_INTERVAL;
use serde::{Deserialize, Serialize};
use vpnguard_options::{Findings, MILLISECOND, Problem, Rate, SECOND, Size, Span};

const MAX_RATE: Rate = Rate(10_000_000_000);
const MAX_TOKEN_INTERVAL: Span = Span(720 * 3600 * SECOND);
const MAX_PERIODS: usize = 288;
pub const MONTH: u64 = 30 * 86_400 * SECOND;

#[derive(Clone, Debug, PartialEq)]
pub enum Shaping {
    Constant,
    Schedule(Schedule),
    Adaptive { ladder: Vec<Mode>, channel: Channel },
    Unshaped,
}

/// The most bits that the WAN can learn from all of this gateway's tunnels together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Bound {
    pub bits_per_second: f64,
    pub bits_per_hour: f64,
    pub bits_per_day: f64,
}

impl Bound {
    /// Takes the sum of a measure over all channels.
    pub fn of(sum: impl Fn(&dyn Fn(&Channel) -> f64) -> f64) -> Self {
        Self {
            bits_per_second: sum(&Channel::capacity),
            bits_per_hour: sum(&|channel| channel.bits_in(Span(3600 * SECOND))),
            bits_per_day: sum(&|channel| channel.bits_in(Span(86_400 * SECOND))),
        }
    }
}

impl Shaping {
    /// With the top mode.
    pub fn of(leakage: &Leakage, peers: usize) -> Result<(Self, Mode), Vec<Problem>> {
        let mut found = Findings::of("gateway");
        shape(leakage, peers as f64, &mut found).filter(|_| found.errors.is_empty()).ok_or(found.errors)
    }

    pub fn is_padded(&self) -> bool {
        *self != Self::Unshaped
    }

    /// What pays for its mode changes.
    pub fn channel(&self) -> Option<&Channel> {
        match self {
            Self::Adaptive { channel, .. } => Some(channel),
            _ => None,
        }
    }
}

/// Missed deadlines get what mode changes leave of the budget.
pub fn deadlines(budget: f64, spent: f64, is_bounded: bool, found: &mut Findings) -> Channel {
    let interval = deadlines::channel(Span(0)).interval_for(budget - spent, MAX_TOKEN_INTERVAL);
    if interval.is_none() && is_bounded {
        let remedy = "this leaves too little for the deadlines that any machine misses now and then; \
                      raise it, or remove both it and leakage.tokens.interval";
        found.refuse("leakage.budget", &budget, remedy);
    }
    deadlines::channel(interval.unwrap_or(MAX_TOKEN_INTERVAL).max(Span(WINDOW)))
}

fn slowest(cell_size: usize) -> Rate {
    Rate(cell_size as u64 * 8 * mode::MIN_CELLS_PER_SECOND)
}

fn check_rate(path: &str, rate: Rate, cell_size: usize, most: Rate, found: &mut Findings) {
    let least = slowest(cell_size);
    if rate < least {
        let other = if cell_size > MIN_CELL { ", or lower leakage.cellSize" } else { "" };
        found.refuse(path, &rate, format!("that is under ten cells a second; choose {least} or more{other}"));
    } else {
        found.within(path, rate, least..=most);
    }
}

/// The tunnel gets the part of the budget that one of so many equal `peers` would.
pub fn shape(leakage: &Leakage, peers: f64, found: &mut Findings) -> Option<(Shaping, Mode)> {
    let before = found.errors.len();
    let Size(cell_size) = leakage.cell_size;
    if !(MIN_CELL..=MAX_CELL).contains(&cell_size) || !cell_size.is_multiple_of(4) {
        let remedy = format!("choose a multiple of 4 from {MIN_CELL}B to {MAX_CELL}B, within the path's MTU");
        found.refuse("leakage.cellSize", &leakage.cell_size, remedy);
    }
    let decision = leakage.decision_interval;
    if !(100 * MILLISECOND..=60 * SECOND).contains(&decision.0) || !decision.0.is_multiple_of(REVIEW_INTERVAL)
    {
        let remedy = format!("choose a multiple of {} from 100ms to 1min", Span(REVIEW_INTERVAL));
        found.refuse("leakage.decisionInterval", &decision, remedy);
    }
    if leakage.budget < 0.0 {
        found.refuse("leakage.budget", &leakage.budget, "write the bit/s that may leak, more than 0");
    }
    if leakage.policy != Policy::Schedule && !leakage.schedule.is_empty() {
        found.warn(
            "leakage.policy",
            &leakage.policy,
            "leakage.schedule is ignored; write \"schedule\" to use it",
        );
    }
    let Some(max) = leakage.max_rate else {
        found.require("leakage.maxRate", "set it to the most that one tunnel may send, such as \"200Mbit\"");
        return None;
    };
    check_rate("leakage.maxRate", max, MIN_CELL, MAX_RATE, found);
    if found.errors.len() > before {
        return None;
    }
    // A slow tunnel has smaller cells, so that it sends enough of them.
    let top = Mode::new(max, cell_size.min(max.bytes_in(SECOND / mode::MIN_CELLS_PER_SECOND) / 4 * 4));
    let shaping = match leakage.policy {
        Policy::Constant => Shaping::Constant,
        Policy::Schedule => schedule(leakage, top, found)?,
        Policy::Adaptive => adaptive(leakage, top, peers, found)?,
        Policy::Unshaped => {
            let remedy = "this LEAKS the size and timing of LAN traffic, and no budget applies; \
                          choose another policy to seal the WAN";
            found.warn("leakage.policy", &leakage.policy, remedy);
            Shaping::Unshaped
        }
    };
    Some((shaping, top))
}

fn schedule(leakage: &Leakage, top: Mode, found: &mut Findings) -> Option<Shaping> {
    let periods = &leakage.schedule;
    if !(1..=MAX_PERIODS).contains(&periods.len()) {
        let remedy = format!(
            "list from 1 to {MAX_PERIODS} periods such as {{ from = \"08:00\"; rate = \"50Mbit\"; }}"
        );
        found.refuse("leakage.schedule", periods, remedy);
        return None;
    }
    for (index, period) in periods.iter().enumerate() {
        let path = |option: &str| format!("leakage.schedule[{index}].{option}");
        if period.rate > top.rate() {
            let remedy = format!("this is over leakage.maxRate, {}; lower it or raise that", top.rate());
            found.refuse(&path("rate"), &period.rate, remedy);
        } else {
            check_rate(&path("rate"), period.rate, top.cell_size, top.rate(), found);
        }
        if periods[..index].iter().any(|earlier| earlier.from == period.from) {
            found.refuse(&path("from"), &period.from, "another period starts then; remove one");
        }
    }
    Some(Shaping::Schedule(Schedule::new(periods.clone(), leakage.time_zone.clone())))
}

fn adaptive(leakage: &Leakage, top: Mode, peers: f64, found: &mut Findings) -> Option<Shaping> {
    let before = found.errors.len();
    let (tokens, decision, budget) = (&leakage.tokens, leakage.decision_interval, leakage.budget);
    let min = leakage.min_rate.unwrap_or(Rate(top.rate().0 / 128).max(slowest(MIN_CELL)));
    if min >= top.rate() {
        let remedy = format!("keep it under leakage.maxRate, {}, or use the policy \"constant\"", top.rate());
        found.refuse("leakage.minRate", &min, remedy);
    } else {
        check_rate("leakage.minRate", min, MIN_CELL, top.rate(), found);
    }
    found.within("leakage.modes", leakage.modes, 2..=4096);
    found.within("leakage.tokens.burst", tokens.burst, 1..=1000);
    if let Some(interval) = tokens.interval {
        found.within("leakage.tokens.interval", interval, decision..=MAX_TOKEN_INTERVAL);
    }
    if found.errors.len() > before {
        return None;
    }

    let mut channel =
        Channel { modes: leakage.modes, decision, token_interval: decision, burst: tokens.burst };
    let Some(shortest) = channel.interval_for((1.0 - deadlines::SHARE) * budget / peers, MAX_TOKEN_INTERVAL)
    else {
        let remedy = "this buys less than one mode change a month; raise it";
        found.refuse("leakage.budget", &budget, remedy);
        return None;
    };
    channel.token_interval = tokens.interval.unwrap_or(shortest);
    let leak = channel.capacity() * peers;
    if leak > budget {
        let remedy = format!(
            "with {peers} peer(s) this leaks {leak:.3} bit/s, over leakage.budget = {budget}; \
             write \"{shortest}\" or longer, leave it unset, or raise the budget"
        );
        found.refuse("leakage.tokens.interval", &channel.token_interval, remedy);
    }
    let hour = channel.bits_in(Span(3600 * SECOND)) * peers;
    if hour > 2.0 * 3600.0 * budget {
        let remedy = format!(
            "a full bucket lets {hour:.0} bits leave in an hour, over twice the budget's share; lower it"
        );
        found.warn("leakage.tokens.burst", &tokens.burst, remedy);
    }
    Some(Shaping::Adaptive { ladder: mode::ladder(min, top.rate(), leakage.modes, top.cell_size), channel })
}
