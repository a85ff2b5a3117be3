//! The options of a backup line and of a standby gateway.

use super::values::Ipv4;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use vpnguard_options::{Host, Interface, Rate, SECOND, Span};

pub const HOLD_DOWN: Span = Span(10 * SECOND);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Backup {
    pub interface: Interface,
    /// What `interface` is a VLAN of.
    pub port: Option<Interface>,
    /// For all tunnels together.
    pub send_rate: Option<Rate>,
    pub receive_rate: Option<Rate>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a set of options")]
pub struct Standby {
    /// A link to the partner that carries nothing else, and the two addresses on it.
    pub interface: Interface,
    pub address: Ipv4,
    pub partner: Ipv4,
    /// By LAN link, the addresses that the leader has.
    pub shared: BTreeMap<Interface, Vec<Host>>,
}

impl Standby {
    /// 1 or 2. Two gateways that took the same would push each other out, so a mistyped `partner` has no say.
    pub fn member(&self) -> u8 {
        2 - self.address.0.octets()[3] % 2
    }
}
