//! The one VXLAN device, and the routes that lead the other hosts' slots into it.

use crate::{options::cluster::Cluster, options::cluster::OVERLAY, options::host::Containers};
use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use std::{collections::BTreeMap, collections::BTreeSet, net::IpAddr};
use vpnguard_options::Problem;
use vpnguard_service::{links, links::Device, links::Devices, tool};

/// Where each other node's overlay ends.
pub type Peers = BTreeMap<u32, IpAddr>;

fn hardware_address(node: u32) -> String {
    format!("02:76:67:00:{:02x}:{:02x}", node >> 8, node & 0xff)
}

/// In both families.
fn blocks(options: &Containers, node: u32) -> [String; 2] {
    let (cluster, pool) = (&options.cluster, options.pool.addresses());
    pool.both(cluster.slots_of(node).start).map(|first| {
        let length = IpNet::from(first).max_prefix_len() - cluster.containers_per_node.ilog2() as u8;
        format!("{first}/{length}")
    })
}

pub fn remove() -> Result<()> {
    Devices::read()?.named(OVERLAY).map_or(Ok(()), Device::delete)
}

fn alias(cluster: &Cluster) -> String {
    format!("vpnguard:{}:{}:{}", cluster.ends()[0], cluster.overlay_port, hardware_address(cluster.node))
}

/// One that was made for other options would go on sending in clear.
pub fn remove_if_other(cluster: &Cluster) -> Result<()> {
    Devices::read()?
        .named(OVERLAY)
        .filter(|device| device.ifalias != alias(cluster))
        .map_or(Ok(()), Device::delete)
}

/// Of what crosses the link to the other hosts in a UDP datagram, behind a header of this size.
pub fn mtu_behind(cluster: &Cluster, header: u32) -> Result<u32> {
    let all = Devices::read()?;
    let holder = |address: IpAddr| all.0.iter().find(|link| link.addresses().any(|own| own == address));
    let below = cluster.addresses.iter().try_rfold(None, |_, address| holder(address.0).map(Some)).flatten();
    let remedy = "no interface has one of them; write this host's own";
    let below =
        below.ok_or_else(|| Problem::new("containers.cluster.addresses", &cluster.addresses, remedy))?;
    let mtu = below.mtu.saturating_sub(header + if cluster.addresses[0].0.is_ipv4() { 28 } else { 48 });
    let remedy = format!("{} has too small an MTU to carry IPv6 between containers; raise it", below.name);
    ensure!(mtu >= 1280, Problem::new("containers.cluster.addresses", &cluster.addresses, remedy));
    Ok(mtu)
}

/// Returns its index.
pub fn converge_device(cluster: &Cluster, mtu: u32) -> Result<u32> {
    let (own, port, hardware) = (cluster.ends()[0], cluster.overlay_port, hardware_address(cluster.node));
    let all = Devices::read()?;
    let (device, alias) = (all.named(OVERLAY), alias(cluster));
    let mut commands = String::new();
    if device.is_none_or(|device| device.ifalias != alias) {
        remove()?;
        commands += &format!(
            "link add {OVERLAY} address {hardware} type vxlan id 1 local {own} dstport {port} nolearning\n"
        );
        commands += &format!("link set {OVERLAY} addrgenmode none alias {alias}\n");
    }
    if !commands.is_empty() || device.is_none_or(|device| !device.has_flag("UP") || device.mtu != mtu) {
        commands += &format!("link set {OVERLAY} mtu {mtu} up\n");
        tool::run("ip", &["-batch", "-"], &commands).context("cannot make the overlay's device")?;
    }
    Ok(Devices::read()?.named(OVERLAY).context("the overlay's device has gone")?.index)
}

/// They are in the local table, where they can be more specific than the pool's own route.
pub fn converge_routes(options: &Containers, peers: &Peers) -> Result<()> {
    let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_string();
    let mut found = BTreeSet::new();
    for family in ["-4", "-6"] {
        let routes =
            links::query(&[family, "route", "show", "table", "local", "type", "unicast", "dev", OVERLAY])?;
        found.extend(routes.iter().map(|route| text(&route["dst"])));
    }
    let ends: Vec<serde_json::Value> =
        serde_json::from_str(&tool::run("bridge", &["-json", "fdb", "show", "dev", OVERLAY], "")?)?;
    let mut ends = BTreeMap::from_iter(ends.iter().map(|end| (text(&end["mac"]), text(&end["dst"]))));

    let (mut ip, mut bridge) = (String::new(), String::new());
    for (&node, address) in peers {
        let (hardware, hop) = (hardware_address(node), format!("fe80::{node:x}"));
        if ends.remove(&hardware) != Some(address.to_string()) {
            bridge += &format!("fdb replace {hardware} dev {OVERLAY} dst {address}\n");
        }
        // The kernel's own ICMPv6 errors need a source, and a container's is on no device.
        let sources = [String::new(), format!("src {}", options.pool.addresses().ipv6(0))];
        for (block, source) in
            blocks(options, node).into_iter().zip(sources).filter(|(block, _)| !found.remove(block))
        {
            ip += &format!("neighbour replace {hop} lladdr {hardware} dev {OVERLAY} nud permanent\n");
            ip += &format!(
                "route replace unicast {block} via inet6 {hop} dev {OVERLAY} table local scope global {source}\n"
            );
        }
    }
    ip.extend(found.iter().map(|block| format!("route delete unicast {block} dev {OVERLAY} table local\n")));
    bridge.extend(ends.keys().map(|hardware| format!("fdb delete {hardware} dev {OVERLAY}\n")));
    for (program, commands) in
        [("bridge", bridge), ("ip", ip)].into_iter().filter(|(_, commands)| !commands.is_empty())
    {
        tool::run(program, &["-batch", "-"], &commands).context("cannot route to the other hosts")?;
    }
    Ok(())
}
