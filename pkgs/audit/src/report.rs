//! An audit's result, as JSON and in words. Its rates are in bit/s.

use crate::record::{Channel, Direction};
use crate::{attack, testimony::Gateway};
use serde::Serialize;
use std::{collections::BTreeMap, process::ExitCode};
use vpnguard_service::text::spaced;

/// On the whole run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    NoLeak = 0,
    Leak = 3,
    Inconclusive = 4,
}

/// On one channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// No more than chance gives.
    Nothing,
    WithinBound,
    OverBudget,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub channel: Channel,
    pub slots: usize,
    pub measured: f64,
    /// One-sided 99% confidence limits.
    pub lower: f64,
    pub upper: f64,
    pub control: f64,
    /// `None` if nothing bounds it.
    pub bound: Option<f64>,
    /// The feature that says the most, and its rank test.
    pub feature: String,
    pub z: f64,
    pub verdict: Verdict,
    /// For each slot of its first phase: the bit, the feature's value, and the bytes captured.
    #[serde(skip)]
    pub series: Vec<(bool, f64, f64)>,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub passed: bool,
    pub detail: String,
}

#[derive(Debug, Serialize)]
pub struct Question {
    pub kind: String,
    pub asked: u64,
    pub answered: u64,
    /// The highest, and the channel that gave it.
    pub z: Option<f64>,
    pub channel: Option<Channel>,
    pub found: bool,
}

#[derive(Debug, Serialize)]
pub struct Clear {
    pub frames: u64,
    pub first: String,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    /// When the run began.
    pub date: String,
    pub seconds: u64,
    pub analyser_version: String,
    pub sender_version: String,
    /// As the witness found it.
    pub gateway: Option<Gateway>,
    /// Of each file that was read.
    pub sha256: BTreeMap<&'static str, String>,
    /// What gives this report again from those files.
    pub command: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub verdict: Outcome,
    /// What leaked, or why nothing can be said.
    pub reasons: Vec<String>,
    /// The upper limit on any leak. If it is that of `all`, the next is the highest of the other channels.
    pub limit: Option<f64>,
    pub limit_alone: Option<f64>,
    /// The operator has named the channels.
    pub is_partial: bool,
    pub direction: Direction,
    pub over_budget: bool,
    pub identity: Identity,
    pub checks: Vec<Check>,
    pub packets: u64,
    pub slot_seconds: f64,
    /// How far the capture's clock was taken to be ahead of the sender's.
    pub clock_offset_seconds: f64,
    /// How many were made, the z that makes one a leak, and the chance of the highest z in a clean run.
    pub tests: usize,
    pub threshold: f64,
    pub chance: f64,
    pub channels: Vec<Finding>,
    pub questions: Vec<Question>,
    pub modes: Option<attack::Outcome>,
    pub clear: Option<Clear>,
    pub tried: Vec<String>,
    pub not_tried: Vec<String>,
    pub notes: Vec<String>,
}

/// Headings, and rows that each say whether they are bad news.
pub struct Table(pub &'static [&'static str], pub Vec<(bool, Vec<String>)>);

/// Rounded up to three digits, since most are limits.
pub fn figure(rate: f64) -> String {
    let scale = 10_f64.powi((2.0 - rate.max(1e-4).log10().floor()).max(0.0) as i32);
    ((rate * scale - 1e-6).ceil().abs() / scale).to_string()
}

pub fn time(nanos: i64) -> String {
    jiff::Timestamp::from_millisecond(nanos / 1_000_000).unwrap_or_default().to_string()
}

impl Outcome {
    pub fn status(self) -> ExitCode {
        (self as u8).into()
    }
}

impl Verdict {
    pub fn words(self) -> &'static str {
        match self {
            Self::Nothing => "nothing found",
            Self::WithinBound => "within bound",
            Self::OverBudget => "OVER BUDGET",
        }
    }
}

impl Table {
    fn lines(&self) -> Vec<String> {
        let headings = Vec::from_iter(self.0.iter().map(|heading| heading.to_string()));
        let rows =
            || [&headings].into_iter().filter(|row| !row.is_empty()).chain(self.1.iter().map(|(_, row)| row));
        let width = |column: usize| rows().map(|row| row[column].len()).max().unwrap_or(0);
        let line = |row: &Vec<String>| {
            let cells = row.iter().enumerate().map(|(at, text)| format!("{text:0$}", width(at)));
            Vec::from_iter(cells).join("  ").trim_end().to_string()
        };
        if self.1.is_empty() { Vec::new() } else { rows().map(line).collect() }
    }
}

impl Report {
    pub fn headline(&self) -> String {
        let way = if self.direction == Direction::Outbound { "LAN to WAN" } else { "WAN to LAN" };
        match self.verdict {
            Outcome::Leak => format!("{way}: LEAK"),
            Outcome::Inconclusive => format!("{way}: INCONCLUSIVE"),
            Outcome::NoLeak => {
                let scope = if self.is_partial { ", in the channels that were chosen" } else { "" };
                format!("{way}: no leak above {} bit/s{scope}", figure(self.limit.unwrap_or_default()))
            }
        }
    }

    /// The lines under the headline.
    pub fn summary(&self) -> Vec<String> {
        let alone = self.limit_alone.filter(|_| self.verdict == Outcome::NoLeak).map(|alone| {
            format!(
                "That is with every signal at once. Tried alone, none carried over {} bit/s.",
                figure(alone)
            )
        });
        let modes = self.modes.iter().map(|modes| {
            let [measured, bound, budget] = [modes.measured, modes.bound, modes.budget].map(figure);
            let scaled = if modes.peers > 1 { format!(", counted for all {} peers", modes.peers) } else { String::new() };
            format!(
                "The attack on mode changes got {measured} bit/s out{scaled}. Their share is {bound} of the budget of \
                 {budget}. Asked for all that it would give, the gateway made {} changes of the {} that it may.",
                modes.changes, modes.allowed
            )
        });
        let unbounded = self.identity.gateway.iter().filter_map(|gateway| gateway.unbounded.as_ref());
        let unbounded = unbounded.map(|why| format!("The gateway itself claims no bound: {why}."));
        self.reasons.iter().cloned().chain(alone).chain(modes).chain(unbounded).collect()
    }

    pub fn scale(&self) -> String {
        format!(
            "{} packets. Figures are in bit/s, and the signal had {} bit/s. With {} tests, a leak needs z above {:.1}.",
            self.packets,
            figure(1.0 / self.slot_seconds),
            self.tests,
            self.threshold
        )
    }

    pub fn instruments(&self) -> Table {
        let row = |check: &Check| {
            vec![check.name.into(), if check.passed { "yes" } else { "NO" }.into(), check.detail.clone()]
        };
        Table(&[], self.checks.iter().map(|check| (!check.passed, row(check))).collect())
    }

    pub fn findings(&self) -> Table {
        let row = |one: &Finding| {
            vec![
                one.channel.to_string(),
                one.slots.to_string(),
                figure(one.measured),
                format!("{} to {}", figure(one.lower), figure(one.upper)),
                figure(one.control),
                one.bound.map_or("none".into(), figure),
                one.verdict.words().into(),
                format!("{} (z = {:.1})", one.feature, one.z),
            ]
        };
        let headings =
            &["channel", "slots", "measured", "99% limits", "control", "bound", "verdict", "best feature"];
        Table(
            headings,
            self.channels.iter().map(|one| (one.verdict == Verdict::OverBudget, row(one))).collect(),
        )
    }

    pub fn answers(&self) -> Table {
        let row = |one: &Question| {
            let found = if one.found { ", FOUND" } else { "" };
            let worst = one.z.zip(one.channel).map(|(z, channel)| format!("{z:.1} under {channel}{found}"));
            vec![one.kind.clone(), one.asked.to_string(), one.answered.to_string(), worst.unwrap_or_default()]
        };
        Table(
            &["question", "asked", "answered", "highest z"],
            self.questions.iter().map(|one| (one.found, row(one))).collect(),
        )
    }

    pub fn scope(&self) -> Table {
        let lists = [("tried", &self.tried), ("not tried", &self.not_tried), ("note", &self.notes)];
        let rows = lists
            .into_iter()
            .flat_map(|(name, all)| all.iter().map(move |what| (false, vec![name.into(), what.clone()])));
        Table(&[], rows.collect())
    }

    pub fn facts(&self) -> Table {
        let Identity { date, seconds, analyser_version, sender_version, gateway, sha256, command } =
            &self.identity;
        let sender = if sender_version.is_empty() { "an earlier release" } else { sender_version };
        let mut rows = vec![
            ("run".to_string(), format!("{date}, for {seconds} s")),
            ("vpnguard".into(), format!("sent by {sender}, analysed by {analyser_version}")),
        ];
        match gateway {
            Some(Gateway { version, policy, config_sha256, hardware, .. }) => {
                rows.push(("gateway".into(), format!("vpnguard {version}, policy {policy}")));
                rows.extend(
                    hardware.iter().map(|(name, fact)| (spaced(name).replace("wan", "WAN"), fact.clone())),
                );
                rows.push(("configuration SHA-256".into(), config_sha256.clone()));
            }
            None => rows.push(("gateway".into(), "not known, since there was no witness".into())),
        }
        rows.extend(sha256.iter().map(|(file, digest)| (format!("{file} SHA-256"), digest.clone())));
        rows.push(("to recompute".into(), command.clone()));
        Table(&[], rows.into_iter().map(|(name, fact)| (false, vec![name, fact])).collect())
    }

    pub fn text(&self) -> String {
        let findings = self.channels.first().map(|_| self.scale()).into_iter().chain(self.findings().lines());
        let parts = [
            [vec![self.headline()], self.summary()].concat(),
            self.instruments().lines(),
            findings.collect(),
            self.answers().lines(),
            self.scope().lines(),
            self.facts().lines(),
        ];
        let part = |lines: &Vec<String>| {
            String::from_iter(lines.iter().map(|line| line.replace(char::is_control, " ") + "\n"))
        };
        Vec::from_iter(parts.iter().filter(|lines| !lines.is_empty()).map(part)).join("\n")
    }
}
