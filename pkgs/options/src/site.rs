//! All that another part may know of a gateway on the same machine: its links and its subnets.

use crate::addresses::{Host, Network, Subnet};
use crate::{file::File, names::Interface, problem::Problem, text::Text};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The device that leads into the tunnels.
pub const TUN: &str = "vpnguard0";

/// Values that the gateway would refuse are left out. It is for the gateway to say so.
#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    /// Its uplinks.
    pub wans: Vec<Interface>,
    pub lan: Option<Interface>,
    /// Its further LAN links, each with its subnets.
    pub links: Vec<(Interface, Vec<Network>)>,
    pub lan_subnets: Vec<Subnet>,
    pub peer_subnets: Vec<Subnet>,
    /// Those of the peers' endpoints that are addresses.
    pub peer_addresses: Vec<Host>,
    /// Whether it hides the timing of its frames.
    pub keeps_time: bool,
    /// Whether other programs may answer on the WAN.
    pub shares_wan: bool,
}

fn valid<T: DeserializeOwned>(list: &Value) -> impl Iterator<Item = T> {
    list.as_array().into_iter().flatten().filter_map(|item| T::deserialize(item).ok())
}

impl Site {
    /// `None` if there is no gateway. It fails only if there may be one, and its WAN is not known.
    pub fn of(file: &File) -> Result<Option<Self>, Problem> {
        // A section with a WAN may be the gateway's, under a misspelt name.
        if !file.is_enabled("gateway") && !file.unknown().any(|(_, section)| section["wan"].is_object()) {
            return Ok(None);
        }
        let unknown = || Problem::at("gateway.wan.interface", "other parts must know the WAN; name it");
        let peers: Map<String, Value> = file.peek("/gateway/peers").unwrap_or_default();
        let addresses = |peer: &Value| {
            let first = serde_json::from_value(peer["endpoint"].clone()).ok();
            Vec::from_iter(first.into_iter().chain(valid(&peer["moreEndpoints"])))
        };
        let wan = file.peek("/gateway/wan/interface").ok_or_else(unknown)?;
        let links: Map<String, Value> = file.peek("/gateway/lan/links").unwrap_or_default();
        let link = |(name, link): (&String, &Value)| {
            Some((Interface::parse(name)?, valid(&link["subnets"]).collect()))
        };
        let common = file.peek::<String>("/gateway/leakage/policy").unwrap_or_default();
        let is_unshaped = |peer: &Value| {
            peer["leakage"]["policy"].as_str().unwrap_or(&common).eq_ignore_ascii_case("unshaped")
        };
        let leaks =
            if peers.is_empty() { is_unshaped(&Value::Null) } else { peers.values().any(is_unshaped) };
        Ok(Some(Self {
            links: links.iter().filter_map(link).collect(),
            wans: [wan].into_iter().chain(file.peek("/gateway/wan/backup/interface")).collect(),
            lan: file.peek("/gateway/lan/interface"),
            lan_subnets: valid(&file.peek("/gateway/lan/subnets").unwrap_or_default()).collect(),
            peer_subnets: peers.values().flat_map(|peer| valid(&peer["subnets"])).collect(),
            keeps_time: file.peek("/gateway/pacer/waiveTiming") != Some(true) && !leaks,
            shares_wan: file.peek("/gateway/wan/shared") == Some(true),
            peer_addresses: peers.values().flat_map(addresses).collect(),
        }))
    }

    pub fn is_lan(&self, name: &str) -> bool {
        self.lans().any(|lan| lan.as_str() == name)
    }

    pub fn lans(&self) -> impl Iterator<Item = &Interface> {
        self.lan.iter().chain(self.links.iter().map(|(name, _)| name))
    }

    /// The link that leads to one of the site's own addresses.
    pub fn link_to(&self, address: Host) -> Option<&Interface> {
        let subnets =
            self.links.iter().flat_map(|(name, subnets)| subnets.iter().map(move |subnet| (subnet.0, name)));
        let best = subnets
            .filter(|(subnet, _)| subnet.contains(&address.0))
            .max_by_key(|(subnet, _)| subnet.prefix_len());
        best.map(|(_, name)| name).or(self.lan.as_ref())
    }
}
