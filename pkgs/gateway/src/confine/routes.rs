//! The TUN device, its routes and the rules that select them. Only what differs is changed.
//!
//! There is no `throw` route and no `suppress_prefixlength`, which the port lock's IPv6 lookups would not follow.

use super::route_tables::{self, Route, UNICAST};
use crate::options::sets::Gateway;
use anyhow::{Context, Result};
use ipnet::IpNet;
use serde_json::Value;
use std::{collections::BTreeSet, fs, net::IpAddr};
use vpnguard_options::{Subnet, TUN};
use vpnguard_service::links::{self, Device, Devices, has_ipv6, query};
use vpnguard_service::{log, tool};
use vpnguard_tunnel::LAN_MTU;

/// For peers' subnets, and for a site's default route, which the gateway's own traffic must not take.
pub const TABLES: [u32; 2] = [30311, 30310];
/// Rule priorities: the LAN's subnets skip ours, peers' subnets for everyone, their default routes for the LAN,
/// the LAN's subnets, and a dead end.
const RULES: [u64; 5] = [30308, 30310, 30311, 30312, 30315];
/// Of packets between the LAN and the tunnels, and of the ICMP errors that quote them. Those have no source when
/// they are routed, so with a default route at either end of a tunnel they would take the gateway's own.
pub const INSIDE_MARK: u32 = 0x3000_0036;

/// By which the device is known after a rename.
const ALIAS: &str = "vpnguard-tunnels";

type Lines = BTreeSet<String>;

fn batch(family: &[&str], commands: &str) -> Result<()> {
    if !commands.is_empty() {
        tool::run("ip", &[family, &["-batch", "-"]].concat(), commands)
            .context("cannot set up the routes")?;
    }
    Ok(())
}

/// Adds before it deletes, so that what stays is never missing.
fn difference(object: &str, add: &str, present: &Lines, wanted: &Lines) -> String {
    let added = wanted.difference(present).map(|line| format!("{object} {add} {line}\n"));
    added.chain(present.difference(wanted).map(|line| format!("{object} delete {line}\n"))).collect()
}

pub fn make_device(gateway: &Gateway) -> Result<()> {
    let mut devices = Devices::read()?;
    // The daemon holds the device itself, whatever it is called.
    if let Some(renamed) = devices.0.iter().find(|device| device.ifalias == ALIAS && device.name != TUN) {
        log!("warning: something else renamed {TUN}; giving it its name back");
        devices.named(TUN).map_or(Ok(()), Device::delete)?;
        links::set(&renamed.name, &["down"])?;
        links::set(&renamed.name, &["name", TUN])?;
        devices = Devices::read()?;
    }
    batch(&[], &device(gateway, &devices))?;
    // Its routes need IPv6, even where that is off for every other interface.
    let setting = format!("/proc/sys/net/ipv6/conf/{TUN}/disable_ipv6");
    if fs::read_to_string(&setting).is_ok_and(|value| value.trim() == "1") {
        fs::write(&setting, "0").with_context(|| format!("cannot write {setting}"))?;
    }
    batch(&[], &addresses(gateway, &Devices::read()?))
}

/// Our addresses on the LAN's links.
pub fn own<'a>(gateway: &'a Gateway, devices: &'a Devices) -> impl Iterator<Item = IpAddr> {
    let all = gateway.lan.names().flat_map(|link| devices.addresses(link.as_str()));
    all.filter(|address| gateway.lan.subnets.iter().any(|subnet| subnet.0.contains(address)))
}

/// The one from which we speak into the tunnels. It must fit their selectors, and an administrator's opens most doors.
fn speaker(gateway: &Gateway, devices: &Devices, ipv6: bool) -> Option<IpAddr> {
    let management = &gateway.management;
    let rank = |address: &IpAddr| {
        (!management.is_admin(*address), management.sites.values().all(|site| site.0 != *address))
    };
    // The kernel deletes a route when its source goes, as a shared address does.
    own(gateway, devices)
        .filter(|&address| address.is_ipv6() == ipv6 && !gateway.is_shared_address(address))
        .min_by_key(rank)
}

pub fn converge(gateway: &Gateway, devices: &Devices) -> Result<()> {
    let tun = devices.named(TUN).with_context(|| format!("something has removed {TUN}"))?.index;
    for (family, ipv6) in [("-4", false), ("-6", true)].into_iter().filter(|(_, ipv6)| !ipv6 || has_ipv6()) {
        let of_family = |subnet: &&Subnet| subnet.0.addr().is_ipv6() == ipv6;
        let local: Vec<&Subnet> = gateway.lan.subnets.iter().filter(of_family).collect();
        let remote: Vec<&Subnet> =
            gateway.peers.values().flat_map(|peer| &peer.subnets).filter(of_family).collect();
        let exit = local.iter().copied().filter(|subnet| subnet.is_default());
        // Behind a peer's default route, our own packets for them would take the WAN.
        let helpers = gateway
            .management
            .admins
            .iter()
            .map(|admins| admins.0)
            .chain(gateway.dhcp_servers().map(IpNet::from));
        let is_unclaimed =
            |net: &IpNet| gateway.subnets().all(|subnet| subnet.prefix_len() == 0 || !subnet.contains(net));
        let helpers = helpers.filter(|net| remote.iter().any(|far| far.0.contains(net)) && is_unclaimed(net));
        let all = remote.iter().copied().chain(exit).map(|subnet| subnet.0).chain(helpers);
        let source = speaker(gateway, devices, false).filter(|_| !ipv6);
        let table = |to: IpNet| TABLES[usize::from(to.prefix_len() == 0)];
        let route =
            |to| Route { table: table(to), to, device: Some(tun), source, kind: UNICAST, metric: None };
        route_tables::fill(ipv6, &TABLES, &all.map(route).collect())?;
        batch(&[family], &rules(family, gateway, &local, &remote)?)?;
    }
    Ok(())
}

/// The device is persistent: with no daemon, packets routed to it are dropped.
fn device(gateway: &Gateway, links: &Devices) -> String {
    let (mut tun, mut commands, has_many_queues) = (links.named(TUN), String::new(), gateway.workers > 1);
    if tun.take_if(|tun| (tun.linkinfo["info_data"]["multi_queue"] == true) != has_many_queues).is_some() {
        commands += &format!("link delete {TUN}\n");
    }
    if tun.is_none() {
        let queues = if has_many_queues { "multi_queue" } else { "" };
        commands += &format!("tuntap add dev {TUN} mode tun vnet_hdr {queues}\n");
        commands.extend(has_ipv6().then(|| format!("link set {TUN} addrgenmode none\n")));
    }
    if tun.is_none_or(|tun| tun.mtu as usize != LAN_MTU || !tun.has_flag("UP") || tun.ifalias != ALIAS) {
        commands += &format!("link set {TUN} mtu {LAN_MTU} alias {ALIAS} up\n");
    }
    commands
}

/// It borrows an IPv6 address, since a route cannot name one that is still being probed. A DHCP relay would take a
/// device with a borrowed IPv4 address for the LAN, so the routes name that.
fn addresses(gateway: &Gateway, links: &Devices) -> String {
    let line = |address: IpAddr| format!("{} dev {TUN}", IpNet::from(address));
    let wanted = speaker(gateway, links, true).into_iter().map(line).collect();
    let present = links.addresses(TUN).map(line).collect();
    difference("address", "replace", &present, &wanted)
}

/// A prefix as `ip` prints it, which leaves out a host's length.
fn prefix(text: &str, family: &str) -> Option<IpNet> {
    match text {
        "default" | "all" => if family == "-6" { "::/0" } else { "0.0.0.0/0" }.parse().ok(),
        _ => text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from)),
    }
}

/// In the words that `rules` uses.
fn written(rule: &Value, family: &str) -> Option<String> {
    let mut line =
        format!("priority {}", rule["priority"].as_u64().filter(|priority| RULES.contains(priority))?);
    for (word, field) in [("from", "src"), ("to", "dst")] {
        if let Some(address) = rule[field].as_str().filter(|&address| address != "all") {
            let length =
                rule[format!("{field}len")].as_u64().map_or(String::new(), |length| format!("/{length}"));
            line += &format!(" {word} {}", prefix(&format!("{address}{length}"), family)?);
        }
    }
    let fields = [
        ("iif ", "iif"),
        ("fwmark ", "fwmark"),
        ("lookup ", "table"),
        ("goto ", "goto"),
        ("suppress_prefixlength ", "suppress_prefixlen"),
        ("", "action"),
    ];
    for (word, value) in
        fields.map(|(word, field)| (word, &rule[field])).into_iter().filter(|(_, value)| !value.is_null())
    {
        line += &format!(" {word}{}", value.as_str().map_or(value.to_string(), Into::into));
    }
    Some(line)
}

fn rules(family: &str, gateway: &Gateway, local: &[&Subnet], remote: &[&Subnet]) -> Result<String> {
    let ([to_lan, everyone, from_lan, within, dead_end], [subnets, defaults]) = (RULES, TABLES);
    let mut wanted = Lines::from([format!("priority {everyone} lookup {subnets}")]);
    let own = local.iter().filter(|subnet| !subnet.is_default());
    wanted.extend(own.clone().map(|subnet| format!("priority {within} to {} lookup main", subnet.0)));
    if remote.iter().chain(local).any(|subnet| subnet.is_default()) {
        wanted.extend(own.map(|subnet| format!("priority {to_lan} to {} goto {within}", subnet.0)));
        wanted.insert(format!("priority {from_lan} iif lo fwmark {INSIDE_MARK:#x} lookup {defaults}"));
    }
    if remote.iter().any(|subnet| subnet.is_default()) {
        wanted.extend(
            local.iter().map(|subnet| format!("priority {from_lan} from {} lookup {defaults}", subnet.0)),
        );
    }
    // This goes by name, so it also holds for a LAN port that is too new to have its lock.
    wanted.extend(
        gateway.inside_links().iter().map(|link| format!("priority {dead_end} iif {link} blackhole")),
    );
    let present = query(&[family, "rule", "show"])?.iter().filter_map(|rule| written(rule, family)).collect();
    Ok(difference("rule", "add", &present, &wanted))
}
