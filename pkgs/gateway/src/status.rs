//! The snapshot that the daemon offers. The CLI only renders it.

use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, net::IpAddr, net::SocketAddr};
use vpnguard_options::Rate;
use vpnguard_tunnel::counters::{LanStrays, Lateness, Queued, Received, Sent, WanStrays};
use vpnguard_tunnel::{inbound_bound::InboundBound, leakage::mode::Mode, leakage::options::Policy};
use vpnguard_tunnel::{leakage::shaping::Bound, path::PeerKind};

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub version: String,
    pub pid: u32,
    /// Of the configuration file in force.
    pub config_sha256: String,
    /// The LAN is confined, every peer is up and being sent cells, and there are no problems.
    pub healthy: bool,
    pub problems: Vec<Trouble>,
    /// One that is on trial, or has been undone.
    pub change: Option<Change>,
    /// For one of a pair.
    pub role: Option<Role>,
    /// It has `management.admins`, whom a change could lock out.
    pub administered: bool,
    /// Of ours, or of an issuer that ends sooner.
    pub certificate: Option<Expiry>,
    /// Of the one that is first due to be replaced.
    pub revocation_list: Option<Expiry>,
    /// Both locks are in place.
    pub confined: bool,
    pub locks: Locks,
    pub policy: Policy,
    /// `None` unless it holds now.
    pub bound: Option<Bound>,
    /// In bit/s, with what the site can make other gateways send. `None` if their budgets are not known.
    pub site_bound: Option<f64>,
    /// Why there is none.
    pub unbounded: Option<String>,
    pub timing: Timing,
    /// How many frames of each kind have left beside the cells.
    pub frames: BTreeMap<String, u64>,
    pub inbound: InboundBound,
    pub charon: Option<Charon>,
    pub pacer: Pacer,
    pub lan: LanStrays,
    pub wan: WanStrays,
    pub peers: BTreeMap<String, Peer>,
    /// Those on the LAN that stand out, or all of them if they are few.
    pub hosts: Vec<Host>,
    pub warnings: Vec<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// Why, if it has been.
    pub undone: Option<String>,
    /// These three are of one that is on trial.
    pub seconds_left: Option<u64>,
    pub needs_confirmation: bool,
    /// The tunnels that have yet to return.
    pub awaited: Vec<String>,
}

impl Change {
    pub fn tunnels(&self) -> String {
        format!("the tunnel{} to {}", if self.awaited.len() == 1 { "" } else { "s" }, self.awaited.join(", "))
    }

    /// What it still lacks.
    pub fn lacks(&self) -> String {
        let tunnels = (!self.awaited.is_empty()).then(|| {
            let verb = if self.awaited.len() == 1 { "works" } else { "work" };
            format!("{} {verb}", self.tunnels())
        });
        let word = self.needs_confirmation.then(|| "`vpnguard confirm` has been run".into());
        let all = Vec::from_iter(tunnels.into_iter().chain(word));
        if all.is_empty() { "the gateway has run for a moment".into() } else { all.join(" and ") }
    }

    pub fn text(&self) -> String {
        match (&self.undone, self.seconds_left) {
            (Some(why), _) => {
                format!("the last change was undone, since {why}; the options from before it are in force")
            }
            (None, Some(left)) => {
                format!("the last change is undone in {left} s, unless {} by then", self.lacks())
            }
            (None, None) => "a change is being made, and will be on trial".into(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Leader,
    Standby,
    /// Both have led, and the peers follow the other.
    Withdrawn,
}

/// Something that keeps traffic from passing.
#[derive(Deserialize, Serialize)]
pub struct Trouble {
    pub cause: Cause,
    /// With the remedy.
    pub text: String,
}

impl Trouble {
    pub fn new(cause: Cause, text: impl ToString) -> Self {
        Self { cause, text: text.to_string() }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Interface,
    Forwarding,
    State,
    Key,
    Certificate,
    Subnets,
    Twins,
    Dhcp,
    Standby,
}

impl Cause {
    pub const ALL: [Self; 9] = [
        Self::Interface,
        Self::Forwarding,
        Self::State,
        Self::Key,
        Self::Certificate,
        Self::Subnets,
        Self::Twins,
        Self::Dhcp,
        Self::Standby,
    ];
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Expiry {
    pub subject: String,
    pub expires: String,
    /// Since 1970.
    pub expires_seconds: i64,
}

impl Expiry {
    /// For its last 30 days.
    pub fn notice(&self, now: i64) -> Option<String> {
        let is_near = (1..=30 * 86_400).contains(&(self.expires_seconds - now));
        is_near.then(|| format!("\"{}\" expires on {}; renew it", self.subject, self.expires))
    }
}

/// Its counts are since the daemon started.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    /// Its MAC address.
    pub host: String,
    pub address: Option<IpAddr>,
    /// All that it has sent to the gateway, and the bytes of those that went on to a tunnel.
    pub packets: u64,
    pub bytes: u64,
    /// Mode changes that its demand has caused.
    pub tokens: u64,
    /// While it was flooding.
    pub missed_deadlines: u64,
    /// It has lately spent its share of a bucket.
    pub rationed: bool,
    pub refused: Refused,
    /// 0 if it is cut off.
    pub limit_bits_per_second: Option<u64>,
}

/// Packets.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Refused {
    pub forged: u64,
    pub outside: u64,
    pub wan_address: u64,
    pub limited: u64,
}

impl Host {
    pub fn label(&self) -> String {
        self.address.map_or(self.host.clone(), |address| format!("{address} ({})", self.host))
    }

    pub fn limit(&self) -> Option<String> {
        self.limit_bits_per_second
            .map(|bits| if bits == 0 { "cut off".into() } else { format!("capped at {}", Rate(bits)) })
    }

    /// What it has done that an operator should know of.
    pub fn deeds(&self) -> Vec<String> {
        let counts = [
            (self.tokens, "tokens spent"),
            (self.missed_deadlines, "deadlines missed under its flood"),
            (self.refused.forged, "packets with a forged source"),
            (self.refused.wan_address, "packets for the WAN address"),
            (self.refused.outside, "packets for the outside"),
            (self.refused.limited, "packets over its limit"),
        ];
        let counts = counts
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, words)| format!("{count} {}", words.replacen("s ", " ", (count == 1).into())));
        self.limit().into_iter().chain(self.rationed.then(|| "RATIONED".into())).chain(counts).collect()
    }
}

/// What the control socket takes, beside a reload.
#[derive(Deserialize, Serialize)]
pub enum Request {
    Hosts,
    /// The text of the configuration in force.
    Config,
    /// A host as the operator has named it, and its bit/s.
    Limit(String, Option<u64>),
    /// With whether to keep the change even if tunnels have not returned.
    Confirm(bool),
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Locks {
    pub firewall: bool,
    pub ports: bool,
    /// How often one was found missing, and put back.
    pub restored: u64,
    /// By the port lock: packets from the LAN or a tunnel that were not for the other,
    pub dropped_inside: u64,
    /// those that were shed to keep the deadlines,
    pub dropped_shed: u64,
    /// and frames that may not be sent on the WAN.
    pub dropped_outside: u64,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timing {
    /// The policy is shaped, and `pacer.waiveTiming` is not set.
    pub kept: bool,
    /// Why no LAN traffic is carried.
    pub halted: Option<String>,
    /// Deadlines, since the daemon started.
    pub missed: u64,
    pub last_miss: Option<String>,
    /// How many more can be paid for.
    pub tokens: f64,
    pub bits_spent: f64,
    /// The most that this machine can send to one peer on time, if that is under `maxRate`.
    pub limit_bits_per_second: Option<u64>,
    /// While LAN work is shed.
    pub admitted_packets_per_second: Option<u64>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Charon {
    pub pid: u32,
    pub version: String,
}

#[derive(Deserialize, Serialize)]
pub struct Pacer {
    pub cpus: Vec<u16>,
    pub threads: usize,
    pub realtime: bool,
    pub lateness: Lateness,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Authentic cells are arriving.
    Up,
    /// There is an SA, but cells do not arrive, here or there.
    Silent,
    /// There is no SA.
    Down,
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Silent => "silent",
            Self::Down => "down",
        }
    }
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    pub state: State,
    /// Why it is not up.
    pub cause: Option<String>,
    pub policy: Policy,
    pub max_bits_per_second: u64,
    /// Where cells are sent.
    pub endpoint: Option<SocketAddr>,
    pub by_backup: bool,
    /// Whether it answers hails by our backup line. `None` if there is none, or that is not known yet.
    pub backup_works: Option<bool>,
    /// How often the tunnel has moved to another line or address.
    pub moves: u64,
    /// For a pair: how many of its gateways have a tunnel here.
    pub gateways: Option<usize>,
    pub last_cell_seconds: Option<f64>,
    pub mode: Option<Mode>,
    pub path: Path,
    /// Under `adaptive` only.
    pub tokens: Option<f64>,
    /// The share of the bound that mode changes have used since the daemon started.
    pub bits_spent: f64,
    /// The tunnel is from before the key or the options changed.
    pub outdated: bool,
    /// How many subnets of both ends the tunnel carries, and how many of those that are listed it does not.
    pub subnets_carried: usize,
    pub subnets_missing: usize,
    pub ike: Option<Ike>,
    /// Of the one that it has shown, or of an issuer that ends sooner.
    pub certificate: Option<Expiry>,
    pub queued: Queued,
    pub sent: Sent,
    pub received: Received,
}

/// What the WAN allows towards a peer.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Path {
    pub peer_kind: PeerKind,
    /// `None` while nothing holds the rate under `maxRate`.
    pub ceiling_bits_per_second: Option<u64>,
    pub rtt_seconds: Option<f64>,
    /// As the peer reports it.
    pub loss_event_rate: f64,
    /// The share of our cells that are lost, and the part of that which is not of our making.
    pub loss: f64,
    pub line_loss: f64,
    /// The share of cells that are kept for repair. `None` if the peer takes none.
    pub repair_share: Option<f64>,
    /// What a backup line at either end holds the rate to.
    pub line_bits_per_second: Option<u64>,
    pub breaker_tripped: bool,
    pub breaker_trips: u64,
    /// `None` while cells of `cellSize` are thought to fit.
    pub mtu: Option<usize>,
    /// ICMP or the interface named the limit; it was not found by probes alone.
    pub mtu_reported: bool,
    pub mtu_changes: u64,
}

/// What charon negotiated.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ike {
    pub key_exchange: String,
    pub cipher: String,
    pub remote_id: String,
}
