//! Rules about the inside: the LAN's links, DHCP, who may reach whom, and the administrators.

use super::access::{MAX_ENTRIES, MAX_RULES, Party};
use super::links::{LanLink, MAX_LINKS, PPP, without};
use super::{sets::Gateway, sets::MAX_SUBNETS, values::Action, values::Protocol};
use ipnet::IpNet;
use std::{collections::BTreeSet, net::IpAddr};
use vpnguard_options::{Findings, Problem, SECOND, Span, TUN};

const MAX_LEASES: u32 = 16_000;
const MAX_RESERVATIONS: usize = 4096;
/// Of the name servers, and of the time servers, in a lease.
const MAX_SERVERS: usize = 8;

pub fn check(gateway: &Gateway, found: &mut Findings) {
    let before = found.errors.len();
    interfaces(gateway, found);
    links(gateway, found);
    if found.errors.len() == before {
        gateway.lan.all().for_each(|link| dhcp(gateway, &link, found));
        rules(gateway, found);
        management(gateway, found);
    }
}

pub(super) fn is_reserved(name: &str) -> bool {
    ["lo", "all", "default", TUN, PPP].contains(&name)
}

fn interfaces(gateway: &Gateway, found: &mut Findings) {
    const RESERVED: &str = "this name is reserved; name a network port";
    let (wan, management) = (&gateway.wan, gateway.management.interface.as_ref());
    if is_reserved(wan.interface.as_str()) {
        found.refuse("wan.interface", &wan.interface, RESERVED);
    }
    for link in gateway.lan.all() {
        let remedy = match link.name {
            name if *name == wan.interface => {
                "this is also wan.interface; give the LAN an interface of its own"
            }
            name if is_reserved(name.as_str())
                || link.port.is_some_and(|port| is_reserved(port.as_str())) =>
            {
                RESERVED
            }
            name if link.path != "lan" && *name == gateway.lan.interface => {
                "this is also lan.interface; move its options there"
            }
            _ => continue,
        };
        found.refuse(&link.option(), link.name, remedy);
    }
    if let Some(name) = management {
        let mut refuse = |remedy| found.errors.push(Problem::new("management.interface", name, remedy));
        if gateway.lan.names().chain([&wan.interface]).any(|link| link == name) {
            refuse("this is also the gateway's LAN or WAN; give management an interface of its own");
        } else if is_reserved(name.as_str()) {
            refuse(RESERVED);
        }
    }
    let remedy = if gateway.inside_links().iter().any(|link| wan.forward_from.contains(link)) {
        "the LAN reaches only other sites; remove its interface"
    } else if wan.forward_from.iter().any(|name| name.as_str() == TUN) {
        "what comes from a tunnel must not leave in clear; remove it"
    } else if !wan.forward_from.is_empty() && wan.pppoe.is_some() && !wan.is_shared() {
        "PPPoE hides where a packet came from; set wan.shared too"
    } else {
        return;
    };
    found.refuse("wan.forwardFrom", &wan.forward_from, remedy);
}

fn links(gateway: &Gateway, found: &mut Findings) {
    let lan = &gateway.lan;
    let count: usize = lan.links.values().map(|link| link.subnets.len()).sum();
    if lan.links.len() > MAX_LINKS || count > 4 * MAX_SUBNETS {
        return found.require(
            "lan.links",
            format!("keep to {MAX_LINKS} links, and {} subnets on them", 4 * MAX_SUBNETS),
        );
    }
    let mut earlier: Vec<(IpNet, &str)> = Vec::new();
    for (name, link) in &lan.links {
        let is_trunk = lan.all().any(|other| other.port == Some(name));
        if link.subnets.is_empty() && !is_trunk {
            found.warn(
                &format!("lan.links.{name}.subnets"),
                &link.subnets,
                "no host on it can reach anything; list its subnets",
            );
        }
        for (index, subnet) in link.subnets.iter().enumerate() {
            let (path, net) = (format!("lan.links.{name}.subnets[{index}]"), subnet.0);
            let is_like = |other: &IpNet| (other.prefix_len() == 0) == (net.prefix_len() == 0);
            let clashes = |(other, owner): &&(IpNet, &str)| {
                *owner != name.as_str() && is_like(other) && (other.contains(&net) || net.contains(other))
            };
            if !lan.subnets.iter().any(|site| is_like(&site.0) && site.0.contains(&net)) {
                found.refuse(&path, subnet, "no other site would know of it; add it to lan.subnets");
            } else if let Some((other, owner)) = earlier.iter().find(clashes) {
                found.refuse(
                    &path,
                    subnet,
                    format!("it overlaps {other} on {owner}; give each address one link"),
                );
            }
            earlier.push((net, name.as_str()));
        }
    }
}

fn dhcp(gateway: &Gateway, link: &LanLink, found: &mut Findings) {
    const ELSEWHERE: &str = "it is not in this link's subnets; correct one";
    let (dhcp, at) = (link.dhcp, |option: &str| format!("{}.dhcp.{option}", link.path));
    let behind = if dhcp.is_on() { gateway.lan.behind(link.name) } else { Vec::new() };
    let holds = |first, last| {
        behind.iter().any(|net| net.contains(&IpAddr::V4(first)) && net.contains(&IpAddr::V4(last)))
    };
    if let Some(server) = dhcp.relay {
        if dhcp.range.is_some() {
            found.refuse(&at("relay"), &server, "a link has a range or a relay; remove one");
        } else if !gateway.subnets().any(|net| net.contains(&IpAddr::V4(server.0))) {
            found.refuse(
                &at("relay"),
                &server,
                "it is at no site; name a server that a tunnel or a link leads to",
            );
        }
    }
    let Some(range) = dhcp.range else {
        if !(dhcp.dns.is_empty()
            && dhcp.ntp.is_empty()
            && dhcp.reservations.is_empty()
            && dhcp.domain.is_none())
        {
            found.require(
                &at("range"),
                "the other DHCP options are only for leases from here; set it, or remove them",
            );
        }
        return;
    };
    if !holds(range.0, range.1) {
        found.refuse(&at("range"), &range, ELSEWHERE);
    } else if range.1.to_bits() - range.0.to_bits() >= MAX_LEASES {
        found.refuse(&at("range"), &range, format!("keep it to {MAX_LEASES} addresses"));
    }
    found.within(&at("leaseTime"), dhcp.lease_time, Span(120 * SECOND)..=Span(8760 * 3600 * SECOND));
    for (option, servers) in
        [("dns", &dhcp.dns), ("ntp", &dhcp.ntp)].into_iter().filter(|(_, all)| all.len() > MAX_SERVERS)
    {
        found.refuse(&at(option), servers, format!("list at most {MAX_SERVERS}"));
    }
    if dhcp.reservations.len() > MAX_RESERVATIONS {
        return found.require(&at("reservations"), format!("keep to {MAX_RESERVATIONS}"));
    }
    let mut taken = BTreeSet::new();
    for (mac, address) in &dhcp.reservations {
        if !holds(address.0, address.0) {
            found.refuse(&at(&format!("reservations.{mac}")), address, ELSEWHERE);
        } else if !taken.insert(address) {
            found.refuse(
                &at(&format!("reservations.{mac}")),
                address,
                "another host has it too; give each its own",
            );
        }
    }
}

fn rules(gateway: &Gateway, found: &mut Findings) {
    if gateway.rules.len() > MAX_RULES {
        return found.require("rules", format!("there are {}; keep to {MAX_RULES}", gateway.rules.len()));
    }
    if !gateway.rules.is_empty() && gateway.rules.iter().all(|rule| rule.action == Action::Deny) {
        found.warn(
            "rules[0].action",
            &Action::Deny,
            "no rule allows anything, so nothing passes; add one that does",
        );
    }
    let links = gateway.lan.names().map(|link| link.as_str());
    let names = Vec::from_iter(
        ["any", "lan"].into_iter().chain(links).chain(gateway.peers.keys().map(|peer| peer.as_str())),
    );
    for (index, rule) in gateway.rules.iter().enumerate() {
        let at = |option: &str| format!("rules[{index}].{option}");
        for (option, parties) in [("from", &rule.from), ("to", &rule.to)] {
            if !(1..=MAX_ENTRIES).contains(&parties.len()) {
                found.refuse(
                    &at(option),
                    parties,
                    format!("list from 1 to {MAX_ENTRIES} subnets or names, or \"any\""),
                );
                continue;
            }
            for party in parties {
                let name = match party {
                    Party::Named(name) => name,
                    Party::Net(net) if gateway.subnets().any(|at| at.contains(net) || net.contains(&at)) => {
                        continue;
                    }
                    Party::Net(_) => {
                        found.warn(&at(option), party, "it is at no site, so it matches nothing; correct it");
                        continue;
                    }
                };
                match names.iter().filter(|known| **known == name).count() {
                    0 => {
                        let some = names[..names.len().min(12)].join(", ");
                        found.refuse(
                            &at(option),
                            party,
                            format!("nothing has this name; write a subnet, or one such as {some}"),
                        )
                    }
                    1 => {}
                    _ => found.refuse(
                        &at(option),
                        party,
                        "two things have this name; rename one, or write its subnets",
                    ),
                }
            }
        }
        let has_ports =
            |protocol: &Protocol| matches!(protocol, Protocol::Tcp | Protocol::Udp | Protocol::Sctp);
        if rule.ports.len() > MAX_ENTRIES {
            found.refuse(&at("ports"), &rule.ports, format!("list at most {MAX_ENTRIES}"));
        } else if !rule.ports.is_empty() && !rule.protocols.iter().all(has_ports) {
            found.refuse(
                &at("protocols"),
                &rule.protocols,
                "only tcp, udp and sctp have ports; give the others a rule of their own",
            );
        }
    }
}

/// With the administrators' subnets, they fit the port lock's table of callers.
const MAX_SITES: usize = 1536;

fn management(gateway: &Gateway, found: &mut Findings) {
    let (management, mut own) = (&gateway.management, Findings::of("management"));
    own.within("share", management.share, 0.01..=0.5);
    if management.admins.len() > MAX_SUBNETS || management.sites.len() > MAX_SITES {
        own.require("admins", format!("keep to {MAX_SUBNETS} subnets, and to {MAX_SITES} management.sites"));
        return found.errors.extend(own.errors);
    }
    let admins = Vec::from_iter(management.admins.iter().map(|admins| admins.0));
    let is_known = |net: IpNet| gateway.subnets().any(|subnet| subnet.contains(&net));
    for (index, (written, net)) in management.admins.iter().zip(&admins).enumerate() {
        let overlaps = |other: &IpNet| other.contains(net) || net.contains(other);
        let is_here = gateway.lan.subnets.iter().any(|site| !site.is_default() && overlaps(&site.0));
        let is_far =
            !is_here && gateway.peers.values().flat_map(|peer| &peer.subnets).any(|far| far.0.contains(net));
        // On one cable, any host can take another's address.
        let is_shared = |link: &LanLink| {
            let behind = gateway.lan.behind(link.name);
            let others = without(&behind, &admins);
            behind.iter().any(overlaps)
                && others.iter().any(|other| other.addr().is_ipv6() == net.addr().is_ipv6())
        };
        let remedy = if net.prefix_len() == 0 {
            "that would be everyone; list the administrators' subnets".into()
        } else if !is_known(*net) {
            "it is not within one subnet of this site or of a peer; correct it".into()
        } else if let Some(link) = gateway.lan.all().filter(|_| !is_far).find(is_shared) {
            format!(
                "other hosts on {} could take these addresses; list all of that link's subnets, or give administrators one of gateway.lan.links to themselves",
                link.name
            )
        } else {
            continue;
        };
        own.refuse(&format!("admins[{index}]"), written, remedy);
    }
    for (name, address) in management.sites.iter().filter(|(_, address)| !is_known(address.0.into())) {
        own.refuse(
            &format!("sites.{name}"),
            address,
            "it is at no site; write that gateway's address on its LAN",
        );
    }
    found.errors.extend(own.errors);
}
