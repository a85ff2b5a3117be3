//! The `services.vpnguard` tree, as JSON. Every default lives here.

pub mod cluster;
pub mod containers;
mod criteria;
pub mod filter;
pub mod kubernetes;
pub mod monitor;
mod read;
mod rules;
pub mod tap;
mod values;
pub mod wan;

pub use criteria::*;
pub use read::{MAX_FILE, Problem, read};
pub(crate) use rules::{Findings, check};
pub use values::*;

use crate::units::{Rate, Size, Span};
use crate::{MICROSECOND, MILLISECOND, SECOND};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Sets of options in which each has a default.
macro_rules! options {
    ($($name:ident { $($field:ident: $kind:ty = $default:expr),* $(,)? })*) => {$(
        #[derive(Clone, Debug, PartialEq, serde::Deserialize, serde::Serialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
        pub struct $name { $(pub $field: $kind),* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default),* }
            }
        }
    )*};
}
pub(crate) use options;

/// Of each kind.
pub const MAX_THREADS: u32 = 64;
pub const MAX_PEERS: usize = 256;
/// IKEv2 counts them in one byte.
pub const MAX_SUBNETS: usize = 250;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a set of options")]
pub struct Config {
    /// Each part is `None` unless it is enabled.
    pub gateway: Option<Gateway>,
    pub filter: Option<filter::Filter>,
    pub tap: Option<tap::Tap>,
    pub monitor: Option<monitor::Monitor>,
    pub containers: Option<containers::Containers>,
    #[serde(default)]
    pub management: Management,
    #[serde(default)]
    pub metrics: Metrics,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a set of options")]
pub struct Management {
    pub interface: Option<Interface>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a set of options")]
pub struct Metrics {
    pub enable: bool,
    pub port: u16,
    pub interval: Span,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { enable: false, port: 9100, interval: Span(10 * SECOND) }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Gateway {
    pub enable: bool,
    pub wan: Wan,
    pub lan: Lan,
    pub leakage: Leakage,
    pub id: Option<Identity>,
    pub certificate: Option<Certificate>,
    #[serde(default)]
    pub ike: Ike,
    #[serde(default)]
    pub queue: Queue,
    #[serde(default)]
    pub pacer: Pacer,
    #[serde(default)]
    pub inbound: wan::Inbound,
    #[serde(default)]
    pub path_mtu: wan::PathMtu,
    #[serde(default)]
    pub congestion: wan::Congestion,
    #[serde(default)]
    pub peers: BTreeMap<PeerName, Peer>,
    /// Pass packets from one peer to another, as a hub does.
    #[serde(default)]
    pub relay: bool,
    /// How many threads read the LAN, and how many the WAN.
    #[serde(default = "one")]
    pub workers: u32,
    /// Copies of the machine-wide options that the firewall must know.
    #[serde(skip)]
    pub management: Management,
    #[serde(skip)]
    pub metrics: Metrics,
}

fn one() -> u32 {
    1
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Wan {
    pub interface: Interface,
    /// Other interfaces whose packets may be forwarded to the WAN in clear.
    #[serde(default)]
    pub forward_from: Vec<Interface>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a set of options")]
pub struct Lan {
    pub interface: Interface,
    pub subnets: Vec<Subnet>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Peer {
    pub endpoint: Option<Endpoint>,
    pub subnets: Vec<Subnet>,
    pub psk_file: Option<FilePath>,
    pub id: Option<Identity>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Certificate {
    pub cert_file: FilePath,
    pub key_file: FilePath,
    pub ca_file: FilePath,
}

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

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Ike {
    pub key_exchange: KeyExchange,
    pub rekey_interval: Span,
    pub rekey_grace: Span,
    pub rotation_grace: Span,
}

impl Default for Ike {
    fn default() -> Self {
        Self {
            key_exchange: KeyExchange::Hybrid,
            rekey_interval: Span(3600 * SECOND),
            rekey_grace: Span(300 * SECOND),
            rotation_grace: Span(3600 * SECOND),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a set of options")]
pub struct Queue {
    pub delay: Span,
}

impl Default for Queue {
    fn default() -> Self {
        Self { delay: Span(100 * MILLISECOND) }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Pacer {
    pub cpu: Option<u16>,
    /// Each has another pacer.
    pub more_cpus: Vec<u16>,
    pub tick: Span,
    pub spin: Span,
    pub jitter: Option<Span>,
    pub turn: Span,
}

impl Pacer {
    pub fn cpus(&self) -> impl Iterator<Item = u16> {
        self.cpu.into_iter().chain(self.more_cpus.iter().copied())
    }

    /// Even on a core of its own, the kernel sends a microsecond later under load. This drowns that.
    pub fn jitter(&self) -> Span {
        self.jitter.unwrap_or(Span(self.tick.0 / 5 * 4))
    }
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            cpu: None,
            more_cpus: Vec::new(),
            tick: Span(500 * MICROSECOND),
            spin: Span(100 * MICROSECOND),
            jitter: None,
            turn: Span(60 * MICROSECOND),
        }
    }
}
