//! The options under `services.vpnguard.gateway`. Those that shape a tunnel are in `vpnguard_tunnel`.

use super::access::{Party, Rule};
use super::failover::Standby;
use super::identity::Identity;
use super::links::{Lan, Wan, without};
use super::values::{Endpoint, KeyExchange, PeerName};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, net::IpAddr};
use vpnguard_options::{FilePath, Findings, Interface, Management, Metrics, SECOND, Span, Subnet, options};
use vpnguard_tunnel::leakage::options::PeerLeakage;
use vpnguard_tunnel::outbound::options::{Pacer, Queue};
use vpnguard_tunnel::path::options::{Congestion, PathMtu};
use vpnguard_tunnel::repair::options::Repair;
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
    pub repair: Repair,
    #[serde(default)]
    pub peers: BTreeMap<PeerName, Peer>,
    /// Pass packets from one peer to another, as a hub does.
    #[serde(default)]
    pub relay: bool,
    /// With none, all may reach all.
    #[serde(default)]
    pub rules: Vec<Rule>,
    #[serde(default)]
    pub rollback: Rollback,
    pub standby: Option<Standby>,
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
        let peer = |(name, peer): (&PeerName, &Peer)| terms::Peer {
            name: name.to_string(),
            subnets: peer.subnets.clone(),
            leakage: peer.leakage.clone(),
        };
        // Both of a pair may come to send at once.
        let gateways = if self.standby.is_some() { 2.0 } else { 1.0 };
        terms::Options {
            lan: self.lan.subnets.clone(),
            peers: self.peers.iter().map(peer).collect(),
            relay: self.relay,
            is_paired: self.standby.is_some(),
            leakage: Leakage { budget: self.leakage.budget / gateways, ..self.leakage.clone() },
            queue: self.queue.clone(),
            pacer: self.pacer.clone(),
            inbound: self.inbound.clone(),
            path_mtu: self.path_mtu.clone(),
            congestion: self.congestion.clone(),
            repair: self.repair.clone(),
        }
    }

    pub(super) fn has_unshaped(&self) -> bool {
        let is_unshaped = |own: Option<Policy>| own.unwrap_or(self.leakage.policy) == Policy::Unshaped;
        self.peers.values().any(|peer| is_unshaped(peer.leakage.policy))
            || self.peers.is_empty() && is_unshaped(None)
    }

    /// Why these options have no bound, on any machine.
    pub fn unbounded(&self) -> Option<&'static str> {
        let causes = [
            (self.has_unshaped(), "the WAN sees the size and timing of LAN traffic"),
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
        let names = self.peers.values().flat_map(Peer::endpoints).chain(&self.wan.lookups);
        names.map(|name| name.as_str().trim_end_matches('.').to_lowercase()).collect()
    }

    /// This site's subnets, and those of all peers.
    pub fn subnets(&self) -> impl Iterator<Item = IpNet> + Clone {
        self.lan
            .subnets
            .iter()
            .chain(self.peers.values().flat_map(|peer| &peer.subnets))
            .map(|subnet| subnet.0)
    }

    /// Those of the LAN, and the ports that carry their VLANs, whose untagged frames must get nowhere.
    pub fn inside_links(&self) -> Vec<&Interface> {
        let taken = [
            Some(&self.wan.interface),
            self.wan.port.as_ref(),
            self.wan.backup.as_ref().and_then(|backup| backup.port.as_ref()),
            self.management.interface.as_ref(),
        ];
        let trunks = self.lan.all().filter_map(|link| link.port).filter(|&port| !taken.contains(&Some(port)));
        Vec::from_iter(std::collections::BTreeSet::from_iter(self.lan.names().chain(trunks)))
    }

    pub fn is_shared_address(&self, address: IpAddr) -> bool {
        self.standby
            .iter()
            .flat_map(|standby| standby.shared.values().flatten())
            .any(|shared| shared.0 == address)
    }

    /// The servers to which DHCP is relayed.
    pub fn dhcp_servers(&self) -> impl Iterator<Item = IpAddr> {
        self.lan.all().filter_map(|link| Some(link.dhcp.relay?.0.into()))
    }

    /// The addresses of a rule's party, or `None` for a name that nothing has.
    pub fn addresses_of(&self, party: &Party) -> Option<Vec<IpNet>> {
        let nets = |subnets: &[Subnet]| Vec::from_iter(subnets.iter().map(|subnet| subnet.0));
        let listed = match party {
            Party::Net(net) => vec![*net],
            Party::Named(name) if name == "any" => {
                return ["0.0.0.0/0", "::/0"].iter().map(|all| all.parse().ok()).collect();
            }
            Party::Named(name) if name == "lan" => nets(&self.lan.subnets),
            Party::Named(name) => match self.lan.names().find(|link| link.as_str() == name) {
                Some(link) if self.subnets().all(|net| net.prefix_len() > 0) => self.lan.behind(link),
                Some(link) => {
                    let far = self.peers.values().flat_map(|peer| nets(&peer.subnets));
                    return Some(without(
                        &self.lan.behind(link),
                        &Vec::from_iter(far.filter(|net| net.prefix_len() > 0)),
                    ));
                }
                None => nets(&self.peers.iter().find(|(peer, _)| peer.as_str() == name)?.1.subnets),
            },
        };
        // As elsewhere, a default route has only what no other subnet claims.
        let claimed = || Vec::from_iter(self.subnets().filter(|net| net.prefix_len() > 0));
        let each = |net: IpNet| if net.prefix_len() == 0 { without(&[net], &claimed()) } else { vec![net] };
        Some(listed.into_iter().flat_map(each).collect())
    }

    /// Of options that have been checked.
    pub fn terms(&self) -> Terms {
        Terms::new(self.for_tunnels(), &mut Findings::default()).expect("the options were checked")
    }
}

fn one() -> u32 {
    1
}

options! {
    Rollback {
        enable: bool = true,
        timeout: Span = Span(300 * SECOND),
        /// Unset, it is whether there are `management.admins`.
        confirm: Option<bool> = None,
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Peer {
    pub endpoint: Option<Endpoint>,
    /// Its other lines, or the other gateway of its pair.
    #[serde(default)]
    pub more_endpoints: Vec<Endpoint>,
    /// Where a router at `endpoint` forwards to the peer's port 4500.
    pub port: Option<u16>,
    #[serde(default)]
    pub leakage: PeerLeakage,
    pub subnets: Vec<Subnet>,
    pub psk_file: Option<FilePath>,
    pub id: Option<Identity>,
}

impl Peer {
    /// The best first.
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoint.iter().chain(&self.more_endpoints)
    }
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
