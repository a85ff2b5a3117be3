//! The nftables rules that confine the LAN. They need no daemon and no connection tracking.

use super::nft::{FAMILIES, Hashed, addresses, listed, names, rule, sets};
use super::{access, ports::LAN_GROUP, ports::WAN_GROUP, routes::INSIDE_MARK};
use crate::options::sets::Gateway;
use ipnet::IpNet;
use std::collections::BTreeSet;
use vpnguard_options::{Interface, TUN, copies};

pub const TABLE: &str = "vpnguard";
/// How many LAN addresses of one family may be in use on the links within two minutes.
pub const NEIGHBOURS: u32 = 16_384;

/// A host may use only the addresses of its own link.
fn sources(gateway: &Gateway) -> String {
    let line = |link: &Interface| {
        let is_lan = gateway.lan.names().any(|name| name == link);
        let behind = if is_lan { gateway.lan.behind(link) } else { Vec::new() };
        FAMILIES.map(|(version, ip)| match addresses(&behind, version) {
            Some(own) => rule(true, format!("iifname \"{link}\" {ip} saddr != {own} counter drop")),
            None => rule(true, format!("iifname \"{link}\" meta nfproto ipv{version} counter drop")),
        })
    };
    let links = gateway.inside_links();
    links.iter().filter(|_| links.len() > 1).flat_map(|link| line(link)).collect()
}

/// A client has no address yet, or one that is checked like any other when it is answered.
fn dhcp_clients(gateway: &Gateway) -> String {
    let line = |(link, is_relayed): (&Interface, bool)| {
        // A relay that has no privilege can only broadcast its answers, so the server is asked for that.
        let flag = if is_relayed { " @th,144,16 set 0x8000 udp checksum set 0" } else { "" };
        let start = format!("iifname \"{link}\" ip frag-off & 0x3fff == 0 udp dport 67");
        rule(true, format!("{start} ip daddr 255.255.255.255{flag} accept"))
            + &rule(true, format!("{start} ip daddr @local4 fib daddr . iif type local{flag} accept"))
    };
    let served = gateway.lan.all().filter(|link| link.dhcp.is_on());
    served.map(|link| (link.name, link.dhcp.relay.is_some())).map(line).collect()
}

/// A script for `nft -f` that replaces all tables in one transaction.
pub fn ruleset(gateway: &Gateway) -> String {
    let (local, management) = (gateway.lan.subnets.iter().map(|subnet| subnet.0), &gateway.management);
    let remote = gateway.peers.values().flat_map(|peer| &peer.subnets).map(|subnet| subnet.0);
    let is_specific = |net: &IpNet| net.prefix_len() > 0;
    let far = Hashed::new("far", remote.clone().filter(is_specific));
    let far4 = Hashed::new("far", remote.clone().filter(|net| is_specific(net) && net.addr().is_ipv4()));
    let (wans, onward) = (
        names(gateway.wan.devices().iter().map(Interface::as_str)),
        format!("meta mark set {INSIDE_MARK} accept"),
    );
    let exits = remote.filter(|net| !is_specific(net)).map(|all| {
        rule(true, format!("meta nfproto ipv{} {onward}", FAMILIES[usize::from(all.addr().is_ipv6())].0))
    });
    let admins = management.admins.iter().map(|admins| admins.0);
    let gateways = management.sites.values().map(|site| site.0.into());
    let lans = Vec::from_iter(gateway.inside_links().into_iter().map(Interface::as_str));
    let insides = lans.iter().copied().chain([TUN]);
    let partner = gateway.standby.iter().map(|standby| &standby.interface);
    let link = management.interface.iter().chain(partner).map(Interface::as_str);
    let guests = &gateway.wan.forward_from;
    // Metrics describe LAN traffic, whichever address the exporter listens on. From inside, only administrators get here.
    let port = gateway.metrics.enable.then_some(gateway.metrics.port);
    let trusted = names(["lo"].into_iter().chain(link.clone()).chain(insides.clone()));
    let servers = BTreeSet::from_iter(gateway.dhcp_servers());
    format!(
        include_str!("firewall.nft"),
        table = TABLE,
        copy = copies::MARK,
        inside = INSIDE_MARK,
        lan_group = LAN_GROUP,
        wan_group = WAN_GROUP,
        quiet = rule(!gateway.wan.is_shared(), "counter drop".into()),
        inner = sets("inner", local.clone().filter(is_specific).chain(admins.clone())),
        far_arp = far4.sets(),
        asks_for_far = far4.rules(|ip| format!("iifname {wans} arp daddr {ip}"), "counter drop"),
        from_far = far.rules(|ip| format!("{ip} saddr"), "counter drop"),
        to_far = far.rules(|ip| format!("{ip} daddr"), "counter drop"),
        to_peers = far.rules(|ip| format!("{ip} daddr"), &onward) + &String::from_iter(exits),
        neighbours = NEIGHBOURS,
        lans = names(lans.iter().copied()),
        insides = names(insides.clone()),
        wans = wans,
        tun = TUN,
        local = sets("local", local),
        sets = [far.sets(), sets("admins", admins), sets("gateways", gateways),].concat(),
        sources = sources(gateway),
        dhcp_clients = dhcp_clients(gateway),
        dhcp_servers = rule(
            !servers.is_empty(),
            format!(
                "ip saddr {} ip daddr @local4 ip frag-off & 0x3fff == 0 udp sport 67 udp dport 67 fib daddr type local accept",
                listed(&servers)
            )
        ),
        // A set may not be empty, and nothing listens on port 0.
        admin_ports = listed(BTreeSet::from_iter(management.ports.iter().copied().chain(port).chain([0]))),
        sealed = names(insides.chain(link)),
        relay = rule(gateway.relay, format!("iifname \"{TUN}\" oifname \"{TUN}\" accept")),
        exempt = rule(
            !guests.is_empty(),
            format!("iifname {} accept", names(guests.iter().map(Interface::as_str)))
        ),
        others = rule(gateway.seals_all, "counter drop".into()),
        metrics = port.map_or(String::new(), |port| rule(
            true,
            format!("tcp dport {port} iifname != {trusted} counter drop")
        )),
    ) + &access::ruleset(gateway)
}

/// Our tables in what `nft list ruleset` prints, less the size of each set, which newer versions note even when
/// asked for no state.
pub fn ours(listing: &str) -> String {
    let is_ours = |table: &&str| {
        let name = table.trim_start().split(' ').nth(2);
        name.is_some_and(|name| [TABLE, access::TABLE].contains(&name))
    };
    // A table that is loaded again moves to the end.
    let tables = BTreeSet::from_iter(listing.split_inclusive("\n}\n").filter(is_ours));
    let lines = tables.into_iter().flat_map(str::lines);
    lines.flat_map(|line| [line.split_once("\t# count ").map_or(line, |(rule, _)| rule), "\n"]).collect()
}
