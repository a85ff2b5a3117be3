//! All that another part may know of a gateway on the same machine: its links and its subnets.

use crate::addresses::{Host, Subnet};
use crate::{file::File, names::Interface, problem::Problem};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The device that leads into the tunnels.
pub const TUN: &str = "vpnguard0";

/// Values that the gateway would refuse are left out. It is for the gateway to say so.
#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub wan: Interface,
    pub lan: Option<Interface>,
    pub lan_subnets: Vec<Subnet>,
    pub peer_subnets: Vec<Subnet>,
    /// Of the peers whose endpoint is an address.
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
        let address = |peer: &Value| serde_json::from_value(peer["endpoint"].clone()).ok();
        Ok(Some(Self {
            wan: file.peek("/gateway/wan/interface").ok_or_else(unknown)?,
            lan: file.peek("/gateway/lan/interface"),
            lan_subnets: valid(&file.peek("/gateway/lan/subnets").unwrap_or_default()).collect(),
            peer_subnets: peers.values().flat_map(|peer| valid(&peer["subnets"])).collect(),
            keeps_time: file.peek("/gateway/pacer/waiveTiming") != Some(true)
                && file.peek::<String>("/gateway/leakage/policy").is_none_or(|policy| policy != "unshaped"),
            shares_wan: file.peek("/gateway/wan/shared") == Some(true),
            peer_addresses: peers.values().filter_map(address).collect(),
        }))
    }

    pub fn is_lan(&self, name: &str) -> bool {
        self.lan.as_ref().is_some_and(|lan| lan.as_str() == name)
    }
}
