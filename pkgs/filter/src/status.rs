//! What the filter's daemon says. The CLI only renders it.

use crate::options::XdpMode;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use vpnguard_options::Network;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub pid: u32,
    /// Every listed interface has the filter, and every list was read.
    pub healthy: bool,
    pub monitor_only: bool,
    pub interfaces: BTreeMap<String, Interface>,
    pub passed: BTreeMap<String, Tally>,
    /// Under `monitorOnly`, those that would have been.
    pub dropped: BTreeMap<String, Tally>,
    /// By the kernel, and not by hand.
    pub bans_made: u64,
    pub cookies: Cookies,
    pub bans: Usage,
    pub clients: Usage,
    /// The entries in each.
    pub lists: BTreeMap<String, usize>,
    pub memory_bytes: u64,
    pub warnings: Vec<String>,
}

/// SYN cookies.
#[derive(Deserialize, Serialize)]
pub struct Cookies {
    pub sent: u64,
    pub returned: u64,
}

#[derive(Deserialize, Serialize)]
pub struct Interface {
    /// `None` while it has no filter.
    pub mode: Option<XdpMode>,
    /// Why it is not native.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Tally {
    pub packets: u64,
    pub bytes: u64,
}

#[derive(Deserialize, Serialize)]
pub struct Usage {
    /// Those in force.
    pub entries: usize,
    pub capacity: usize,
    /// Times that a new one found no room.
    pub refused: u64,
}

#[derive(Default, Serialize)]
pub struct Listing {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sources: Option<Vec<Source>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bans: Option<Vec<Ban>>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub source: Network,
    pub packets_per_second: u64,
    pub bits_per_second: u64,
    pub packets: u64,
    pub dropped: u64,
    pub idle_seconds: u64,
    /// On its last packet.
    pub verdict: String,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ban {
    pub source: Network,
    pub reason: String,
    pub offences: u32,
    pub seconds: u64,
    pub seconds_left: u64,
    /// It is not under `monitorOnly`.
    pub enforced: bool,
}
