//! The options under `services.vpnguard.gateway`. Those that shape a tunnel are in `vpnguard_tunnel`.

use super::identity::Identity;
use super::values::{Endpoint, KeyExchange, PeerName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use vpnguard_options::{FilePath, Findings, Interface, Management, Metrics, SECOND, Span, Subnet};
use vpnguard_tunnel::outbound::options::{Pacer, Queue};
use vpnguard_tunnel::path::options::{Congestion, PathMtu};
use vpnguard_tunnel::{
    inbound::options::Inbound, leakage::options::Leakage, leakage::options::Policy, terms, terms::Terms,
};

/// Of each kind.
pub const MAX_THREADS: u32 = 64;
/// IKEv2 counts them in one byte.
pub const MAX_SUBNETS: usize = 250;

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
    pub inbound: Inbound,
    #[serde(default)]
    pub path_mtu: PathMtu,
    #[serde(default)]
    pub congestion: Congestion,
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
    /// Any other link may be the management link, since that option cannot be read.
    #[serde(skip)]
    pub seals_all: bool,
}

impl Gateway {
    pub(super) fn for_tunnels(&self) -> terms::Options {
        terms::Options {
            lan: self.lan.subnets.clone(),
            peers: self.peers.values().map(|peer| peer.subnets.clone()).collect(),
            relay: self.relay,
            leakage: self.leakage.clone(),
            queue: self.queue.clone(),
            pacer: self.pacer.clone(),
            inbound: self.inbound.clone(),
            path_mtu: self.path_mtu.clone(),
            congestion: self.congestion.clone(),
        }
    }

    /// Why these options have no bound, on any machine.
    pub fn unbounded(&self) -> Option<&'static str> {
        let causes = [
            (self.leakage.policy == Policy::Unshaped, "the WAN sees the size and timing of LAN traffic"),
            (self.pacer.waive_timing, "pacer.waiveTiming lets the LAN's load show in the timing of frames"),
            (self.wan.is_shared(), "wan.shared lets the WAN time this machine's answers"),
            (
                !self.wan.forward_from.is_empty(),
                "hosts behind wan.forwardFrom can time this machine, and tell the WAN",
            ),
        ];
        causes.into_iter().find_map(|(applies, cause)| applies.then_some(cause))
    }

    /// The names that may be looked up on the WAN, in lower case.
    pub fn names(&self) -> Vec<String> {
        let names = self.peers.values().flat_map(|peer| &peer.endpoint).chain(&self.wan.lookups);
        names.map(|name| name.as_str().trim_end_matches('.').to_lowercase()).collect()
    }

    /// Of options that have been checked.
    pub fn terms(&self) -> Terms {
        Terms::new(self.for_tunnels(), &mut Findings::default()).expect("the options were checked")
    }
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
    /// Whether this machine's other programs may use the WAN freely.
    #[serde(default)]
    pub shared: Option<bool>,
    /// Host names that it may look up on the WAN, besides the peers' endpoints.
    #[serde(default)]
    pub lookups: Vec<Endpoint>,
}

impl Wan {
    pub fn is_shared(&self) -> bool {
        self.shared == Some(true)
    }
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
    /// Without it, the key is in `cert_file`.
    pub key_file: Option<FilePath>,
    pub password_file: Option<FilePath>,
    pub ca_file: FilePath,
    pub crl_file: Option<FilePath>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Ike {
    pub key_exchange: KeyExchange,
    pub rekey_interval: Span,
    pub rekey_grace: Span,
    /// Unset, it depends on what has changed.
    pub rotation_grace: Option<Span>,
    /// Take calls from any address, with no knock.
    pub answer_strangers: bool,
}

impl Default for Ike {
    fn default() -> Self {
        Self {
            key_exchange: KeyExchange::Hybrid,
            rekey_interval: Span(3600 * SECOND),
            rekey_grace: Span(300 * SECOND),
            rotation_grace: None,
            answer_strangers: false,
        }
    }
}
