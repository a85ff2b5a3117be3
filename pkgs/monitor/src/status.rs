//! What the monitor's daemon says. The CLI only renders it.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub pid: u32,
    /// There is no problem, and no feed is silent or has one, and nor has the SIEM.
    pub healthy: bool,
    pub feeds: BTreeMap<String, Feed>,
    /// VXLAN packets that belong to no feed.
    pub unknown_vni: u64,
    /// `None` while Suricata does not answer.
    pub sensor: Option<Sensor>,
    /// By severity, since the daemon started.
    pub alerts: BTreeMap<String, u64>,
    pub log_bytes: u64,
    pub history: History,
    pub forward: Option<Forward>,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Feed {
    pub arrives: String,
    pub silent: bool,
    /// Since its last packet, or since the daemon took it on.
    pub quiet_seconds: f64,
    pub packets: u64,
    pub bytes: u64,
    /// Of those packets: the ones that another feed had brought.
    pub duplicate: u64,
    /// Of those packets: the ones that a tap had cut, or that are over `maxFrame`.
    pub truncated: u64,
    /// From a sender that is not listed.
    pub refused: u64,
    pub problem: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sensor {
    pub version: String,
    pub packets: u64,
    /// By the kernel, since Suricata was too slow.
    pub dropped: u64,
    pub rules: u64,
    pub rules_failed: u64,
    /// They require something that this Suricata lacks.
    pub rules_skipped: u64,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// Of records and packets.
    pub bytes: u64,
    pub room_bytes: u64,
    pub packets: Packets,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Packets {
    pub saved: u64,
    /// By the kernel, since the daemon was too slow.
    pub dropped: u64,
    /// Alerts about more hosts than can be watched at once.
    pub alerts_without: u64,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forward {
    pub to: String,
    pub connected: bool,
    pub sent: u64,
    pub waiting_bytes: u64,
    /// How often records were removed before they had been sent.
    pub gaps: u64,
    pub problem: Option<String>,
}
