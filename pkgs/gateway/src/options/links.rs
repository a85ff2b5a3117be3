//! The options of the gateway's links: the WAN, and those of the LAN.

use super::failover::{Backup, HOLD_DOWN};
use super::values::{AddressRange, Domain, Endpoint, Ipv4, Mac, PppWord};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use vpnguard_options::{FilePath, Interface, Network, SECOND, Span, Subnet, Text, options};

/// The device of a PPPoE session.
pub const PPP: &str = "vpnguard-ppp";
pub const MAX_LINKS: usize = 128;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Wan {
    pub interface: Interface,
    /// What `interface` is a VLAN of.
    pub port: Option<Interface>,
    pub pppoe: Option<Pppoe>,
    pub backup: Option<Backup>,
    /// How long a better way to a peer must work before its tunnel moves back.
    #[serde(default = "hold_down")]
    pub hold_down: Span,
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

fn hold_down() -> Span {
    HOLD_DOWN
}

impl Wan {
    /// The interfaces that frames leave by, each with its option.
    pub fn uplinks(&self) -> impl Iterator<Item = (&'static str, &Interface)> + Clone {
        let backup = self.backup.iter().map(|backup| ("wan.backup.interface", &backup.interface));
        std::iter::once(("wan.interface", &self.interface)).chain(backup)
    }

    /// For each uplink, the interface that has its addresses.
    pub fn devices(&self) -> Vec<Interface> {
        std::iter::once(self.device())
            .chain(self.backup.iter().map(|backup| backup.interface.clone()))
            .collect()
    }

    pub fn is_shared(&self) -> bool {
        self.shared == Some(true)
    }

    /// The interface that has the WAN's addresses. Frames leave by `interface` either way.
    pub fn device(&self) -> Interface {
        self.pppoe.as_ref().and_then(|_| Interface::parse(PPP)).unwrap_or_else(|| self.interface.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Pppoe {
    pub user: PppWord,
    pub password_file: FilePath,
    pub service: Option<PppWord>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a set of options")]
pub struct Lan {
    pub interface: Interface,
    /// All of the site's. `interface` has those that no link claims.
    pub subnets: Vec<Subnet>,
    pub port: Option<Interface>,
    #[serde(default)]
    pub bond: Vec<Interface>,
    #[serde(default)]
    pub dhcp: Dhcp,
    #[serde(default)]
    pub links: BTreeMap<Interface, Link>,
}

options! {
    Link {
        subnets: Vec<Network> = Vec::new(),
        /// What it is a VLAN of.
        port: Option<Interface> = None,
        /// The ports that it joins.
        bond: Vec<Interface> = Vec::new(),
        dhcp: Dhcp = Dhcp::default(),
    }
    Dhcp {
        range: Option<AddressRange> = None,
        relay: Option<Ipv4> = None,
        dns: Vec<Ipv4> = Vec::new(),
        ntp: Vec<Ipv4> = Vec::new(),
        domain: Option<Domain> = None,
        lease_time: Span = Span(12 * 3600 * SECOND),
        reservations: BTreeMap<Mac, Ipv4> = BTreeMap::new(),
    }
}

impl Dhcp {
    pub fn is_on(&self) -> bool {
        self.range.is_some() || self.relay.is_some()
    }
}

/// `lan.interface`, or one of `lan.links`.
pub struct LanLink<'a> {
    pub name: &'a Interface,
    /// Of its options, below `gateway`.
    pub path: String,
    pub port: Option<&'a Interface>,
    pub bond: &'a [Interface],
    pub dhcp: &'a Dhcp,
}

impl LanLink<'_> {
    /// The option that names it.
    pub fn option(&self) -> String {
        if self.path == "lan" { "lan.interface".into() } else { self.path.clone() }
    }
}

/// What is left of `nets` without `holes`.
pub fn without(nets: &[IpNet], holes: &[IpNet]) -> Vec<IpNet> {
    let left = |net: &IpNet| {
        let inside = Vec::from_iter(holes.iter().copied().filter(|hole| net.contains(hole)));
        match net.subnets(net.prefix_len().saturating_add(1)) {
            _ if holes.iter().any(|hole| hole.contains(net)) => Vec::new(),
            Ok(halves) if !inside.is_empty() => without(&Vec::from_iter(halves), &inside),
            _ => vec![*net],
        }
    };
    nets.iter().flat_map(left).collect()
}

impl Lan {
    pub fn all(&self) -> impl Iterator<Item = LanLink<'_>> {
        let (name, port) = (&self.interface, self.port.as_ref());
        let first = LanLink { name, path: "lan".into(), port, bond: &self.bond, dhcp: &self.dhcp };
        std::iter::once(first).chain(self.links.iter().map(|(name, link)| LanLink {
            name,
            path: format!("lan.links.{name}"),
            port: link.port.as_ref(),
            bond: &link.bond,
            dhcp: &link.dhcp,
        }))
    }

    pub fn names(&self) -> impl Iterator<Item = &Interface> + Clone {
        std::iter::once(&self.interface).chain(self.links.keys())
    }

    /// The site's addresses that are behind one link. A default route stands for all that the site has not listed.
    pub fn behind(&self, name: &Interface) -> Vec<IpNet> {
        let listed = Vec::from_iter(self.subnets.iter().map(|subnet| subnet.0));
        let specific = Vec::from_iter(listed.iter().copied().filter(|net| net.prefix_len() > 0));
        let claimed = |link: &Link| {
            let each = |net: &Network| {
                if net.0.prefix_len() == 0 { without(&[net.0], &specific) } else { vec![net.0] }
            };
            Vec::from_iter(link.subnets.iter().flat_map(each))
        };
        IpNet::aggregate(&match self.links.get(name) {
            Some(link) => claimed(link),
            None => without(&listed, &Vec::from_iter(self.links.values().flat_map(claimed))),
        })
    }
}
