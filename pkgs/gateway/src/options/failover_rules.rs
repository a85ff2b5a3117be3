//! Rules about a backup line, a peer's endpoints and a standby gateway.

use super::{failover::Standby, sets::Gateway, sets::Peer};
use std::{collections::BTreeSet, net::IpAddr};
use vpnguard_options::{Findings, Host, Interface, Rate, SECOND, Span};

const MAX_MORE_ENDPOINTS: usize = 3;
const MAX_SHARED: usize = 8;

/// Each of the machine's links and ports that something has a use for, with the option that says so.
fn uses(gateway: &Gateway) -> Vec<(String, &Interface)> {
    let mut all = Vec::from_iter(gateway.wan.uplinks().map(|(option, name)| (option.to_string(), name)));
    for link in gateway.lan.all() {
        all.extend(
            [link.name].into_iter().chain(link.port).chain(link.bond).map(|name| (link.option(), name)),
        );
    }
    all.extend(gateway.management.interface.iter().map(|name| ("management.interface".into(), name)));
    all.extend(gateway.wan.forward_from.iter().map(|name| ("wan.forwardFrom".into(), name)));
    all.extend(gateway.standby.iter().map(|standby| ("standby.interface".into(), &standby.interface)));
    all
}

fn own_link(gateway: &Gateway, option: &str, name: &Interface, found: &mut Findings) {
    if let Some((other, _)) = uses(gateway).iter().find(|(other, used)| *used == name && other != option) {
        found.refuse(option, name, format!("{other} has this too; give it a link of its own"));
    } else if super::inside_rules::is_reserved(name.as_str()) {
        found.refuse(option, name, "this name is reserved; name a network port");
    }
}

pub fn check(gateway: &Gateway, found: &mut Findings) {
    found.within("wan.holdDown", gateway.wan.hold_down, Span(SECOND)..=Span(86_400 * SECOND));
    for (name, peer) in &gateway.peers {
        let (option, more) = (format!("peers.{name}.moreEndpoints"), &peer.more_endpoints);
        if more.len() > MAX_MORE_ENDPOINTS {
            found.refuse(&option, more, format!("list at most {MAX_MORE_ENDPOINTS}"));
        } else if BTreeSet::from_iter(peer.endpoints()).len() < peer.endpoints().count() {
            found.refuse(&option, more, "an endpoint is there twice; list each once");
        } else if peer.endpoint.is_none() && !more.is_empty() {
            found.refuse(&option, more, "these follow its endpoint; write the first there");
        }
    }
    if let Some(backup) = &gateway.wan.backup {
        own_link(gateway, "wan.backup.interface", &backup.interface, found);
        // Each tunnel sends at least ten cells a second.
        let ten_cells = 80 * gateway.leakage.cell_size.0 as u64;
        let top =
            |peer: &Peer| peer.leakage.max_rate.or(gateway.leakage.max_rate).map_or(u64::MAX, |rate| rate.0);
        let least = Rate(gateway.peers.values().map(|peer| top(peer).min(ten_cells)).sum());
        for (option, rate) in [("sendRate", backup.send_rate), ("receiveRate", backup.receive_rate)] {
            if let Some(rate) = rate.filter(|&rate| rate < least) {
                found.refuse(
                    &format!("wan.backup.{option}"),
                    &rate,
                    format!("the tunnels need {least}; raise it"),
                );
            }
        }
    }
    gateway.standby.iter().for_each(|standby| pair(gateway, standby, found));
}

fn pair(gateway: &Gateway, standby: &Standby, found: &mut Findings) {
    own_link(gateway, "standby.interface", &standby.interface, found);
    if standby.address == standby.partner {
        found.refuse(
            "standby.partner",
            &standby.partner,
            "that is standby.address; write the other gateway's",
        );
    } else if standby.address.0.to_bits() % 2 == standby.partner.0.to_bits() % 2 {
        found.refuse(
            "standby.partner",
            &standby.partner,
            "one of the two addresses must be odd, and the other even; change one",
        );
    }
    for (option, address) in [("standby.address", standby.address), ("standby.partner", standby.partner)] {
        if let Some(net) =
            gateway.subnets().find(|net| net.prefix_len() > 0 && net.contains(&IpAddr::V4(address.0)))
        {
            found.refuse(
                option,
                &address,
                format!("it lies in the site subnet {net}; take one that no site has"),
            );
        }
    }
    if standby.shared.values().all(Vec::is_empty) {
        found.require(
            "standby.shared",
            "the LAN's hosts need a router address that both gateways can have; list one",
        );
    }
    for (link, addresses) in &standby.shared {
        let (option, behind) = (format!("standby.shared.{link}"), gateway.lan.behind(link));
        let is_here = |address: &&Host| {
            matches!(address.0, IpAddr::V6(address) if address.is_unicast_link_local())
                || behind.iter().any(|net| {
                    net.contains(&address.0) && (net.prefix_len() > 30 || net.broadcast() != address.0)
                })
        };
        if gateway.lan.names().all(|name| name != link) {
            found.refuse(
                &option,
                addresses,
                "there is no such LAN link; name lan.interface, or one of lan.links",
            );
        } else if addresses.len() > MAX_SHARED {
            found.refuse(&option, addresses, format!("list at most {MAX_SHARED}"));
        } else if let Some(stray) = addresses.iter().find(|address| !is_here(address)) {
            found.refuse(
                &option,
                stray,
                "it is not in this link's subnets, or no host can have it; correct one",
            );
        }
    }
    for link in gateway.lan.all() {
        let Some(range) = link.dhcp.range else { continue };
        let shared = standby.shared.get(link.name).into_iter().flatten();
        let remedy = match shared
            .filter_map(|one| if let IpAddr::V4(one) = one.0 { Some(one) } else { None })
            .next()
        {
            None => format!(
                "its leases would name no lasting router; add an address to standby.shared.{}",
                link.name
            ),
            Some(router) if (range.0..=range.1).contains(&router) => {
                format!("it holds the shared {router}; leave that out")
            }
            Some(_) if range.0 == range.1 => "each gateway of a pair leases half of it; widen it".into(),
            Some(_) => continue,
        };
        found.refuse(&format!("{}.dhcp.range", link.path), &range, remedy);
    }
}
