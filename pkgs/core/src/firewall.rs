//! The nftables rules that confine the LAN. They need no daemon and no connection tracking.

use crate::config::{Gateway, Subnet};

/// The device that leads into the tunnels.
pub const TUN: &str = "vpnguard0";
pub const TABLE: &str = "vpnguard";

/// One set for each family. Subnets never overlap, save that a default route contains the rest.
fn sets<'a>(name: &str, subnets: impl Iterator<Item = &'a Subnet> + Clone) -> String {
    let family = |(version, ipv6): (u8, bool)| {
        let of_family = subnets.clone().filter(move |subnet| subnet.0.addr().is_ipv6() == ipv6);
        let members: Vec<String> = match of_family.clone().find(|subnet| subnet.is_default()) {
            Some(default) => vec![default.to_string()],
            None => of_family.map(Subnet::to_string).collect(),
        };
        let elements = if members.is_empty() {
            String::new()
        } else {
            format!(" elements = {{ {} }};", members.join(", "))
        };
        format!("\tset {name}{version} {{ type ipv{version}_addr; flags interval;{elements} }}\n")
    };
    [(4, false), (6, true)].map(family).concat()
}

/// A script for `nft -f` that replaces the table in one transaction.
pub fn ruleset(gateway: &Gateway) -> String {
    let local = gateway.lan.subnets.iter();
    let remote = gateway.peers.values().flat_map(|peer| &peer.subnets);
    let inner = local.clone().chain(remote.clone()).filter(|subnet| !subnet.is_default());
    let far = remote.clone().filter(|subnet| !subnet.is_default());
    let sets =
        [sets("local", local), sets("remote", remote), sets("far", far), sets("inner", inner)].concat();
    let (lan, wan, management) =
        (&gateway.lan.interface, &gateway.wan.interface, &gateway.management.interface);

    let mut forward = String::new();
    forward.extend(gateway.relay.then(|| format!("\t\tiifname \"{TUN}\" oifname \"{TUN}\" accept\n")));
    forward.extend(
        management
            .iter()
            .flat_map(|name| ["i", "o"].map(|way| format!("\t\t{way}ifname \"{name}\" counter drop\n"))),
    );
    // Metrics describe LAN traffic, whichever address the exporter listens on.
    let trusted = management.iter().fold("\"lo\"".to_string(), |names, name| format!("{names}, \"{name}\""));
    let input = gateway
        .metrics
        .enable
        .then(|| format!("\t\ttcp dport {} iifname != {{ {trusted} }} counter drop\n", gateway.metrics.port));
    let input = input.unwrap_or_default();
    format!(
        include_str!("firewall.nft"),
        table = TABLE,
        sets = sets,
        lan = lan,
        wan = wan,
        tun = TUN,
        forward = forward,
        input = input
    )
}
