//! The options under `gateway.leakage`.

use serde::{Deserialize, Serialize};
use std::fmt;
use vpnguard_options::{MILLISECOND, Rate, Size, Span, Text, choices, options, text_serde};

choices! {
    Policy: "\"constant\", \"schedule\", \"adaptive\" or \"unshaped\"",
        Constant = "constant", Schedule = "schedule", Adaptive = "adaptive", Unshaped = "unshaped";
}

/// Seconds since midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeOfDay(pub u32);

impl Text for TimeOfDay {
    const EXPECTED: &'static str = "a time of day from \"00:00\" to \"23:59\", with seconds if you need them";
    fn parse(text: &str) -> Option<Self> {
        let fields: Vec<u8> = text.split(':').map(|field| field.parse().ok()).collect::<Option<_>>()?;
        let (hour, minute, second) = match fields[..] {
            [hour, minute] => (hour, minute, 0),
            [hour, minute, second] => (hour, minute, second),
            _ => return None,
        };
        (hour < 24 && minute < 60 && second < 60)
            .then(|| Self(u32::from(hour) * 3600 + u32::from(minute) * 60 + u32::from(second)))
    }
}

impl fmt::Display for TimeOfDay {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:02}:{:02}", self.0 / 3600, self.0 / 60 % 60)?;
        match self.0 % 60 {
            0 => Ok(()),
            second => write!(f, ":{second:02}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Zone(pub jiff::tz::TimeZone);

impl Text for Zone {
    const EXPECTED: &'static str = "an IANA time zone, such as \"Europe/Berlin\" or \"UTC\"";
    fn parse(text: &str) -> Option<Self> {
        jiff::tz::TimeZone::get(text).ok().filter(|zone| !zone.is_unknown()).map(Self)
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.0.iana_name().unwrap_or("UTC"))
    }
}

text_serde!(TimeOfDay, Zone);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Leakage {
    pub policy: Policy,
    /// Has no default, since only the operator knows the line.
    pub max_rate: Option<Rate>,
    pub min_rate: Option<Rate>,
    pub budget: f64,
    pub cell_size: Size,
    pub modes: u32,
    pub decision_interval: Span,
    pub tokens: Tokens,
    pub schedule: Vec<Period>,
    pub time_zone: Zone,
    /// The budgets of all other gateways whose tunnels this site's traffic can reach, a hub's among them.
    pub others_budget: Option<f64>,
}

impl Default for Leakage {
    fn default() -> Self {
        Self {
            policy: Policy::Adaptive,
            max_rate: None,
            min_rate: None,
            budget: 1.0,
            // Fits PPPoE and most carrier tunnels.
            cell_size: Size(1400),
            modes: 8,
            decision_interval: Span(200 * MILLISECOND),
            tokens: Tokens::default(),
            schedule: Vec::new(),
            time_zone: Zone(jiff::tz::TimeZone::UTC),
            others_budget: None,
        }
    }
}

options! {
    PeerLeakage {
        policy: Option<Policy> = None,
        max_rate: Option<Rate> = None,
        min_rate: Option<Rate> = None,
        schedule: Option<Vec<Period>> = None,
        /// Its weight among the peers that spend the budget.
        share: f64 = 1.0,
    }
}

impl PeerLeakage {
    /// What it does not set is the gateway's, as far as that fits its own `max_rate`.
    pub fn over(&self, common: &Leakage) -> Leakage {
        let (policy, most) = (self.policy.unwrap_or(common.policy), self.max_rate.unwrap_or(Rate(u64::MAX)));
        let periods =
            common.schedule.iter().filter(|_| self.policy.is_none_or(|own| own == Policy::Schedule));
        let periods = periods.map(|period| Period { rate: period.rate.min(most), ..*period });
        Leakage {
            policy,
            max_rate: self.max_rate.or(common.max_rate),
            min_rate: self.min_rate.or(common.min_rate.filter(|&least| least < most)),
            schedule: self.schedule.clone().unwrap_or_else(|| periods.collect()),
            ..common.clone()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a set of options")]
pub struct Tokens {
    pub interval: Option<Span>,
    pub burst: u32,
}

impl Default for Tokens {
    fn default() -> Self {
        Self { interval: None, burst: 10 }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a set with `from` and `rate`")]
pub struct Period {
    pub from: TimeOfDay,
    pub rate: Rate,
}
