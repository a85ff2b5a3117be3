//! The nftables rules that publish ports and let containers out. They allow nothing: the guard decides.

use crate::options::cluster::{OVERLAY, TUNNEL};
use crate::{options::host::Containers, roster::Roster, services::NodePort};
use std::net::IpAddr;

pub const TABLE: &str = "vpnguard_containers";

/// Neither path takes room in the table of connections.
fn between_hosts(options: &Containers, ip: &str) -> String {
    let Some(cluster) = options.cluster() else { return String::new() };
    let (ports, overlay) =
        (format!("{}-{}", cluster.ports().start, cluster.ports().end - 1), cluster.overlay_port);
    let own = cluster.ends().into_iter().find(|end| end.is_ipv4() == (ip == "ip"));
    let [incoming, outgoing] = ["daddr", "saddr"].map(|end| {
        own.map_or(String::new(), |own| {
            format!(
                "th sport {ports} th dport {ports} {ip} {end} {own} meta l4proto {{ tcp, udp }} notrack accept; \
                 udp dport {overlay} {ip} {end} {own} notrack"
            )
        })
    });
    format!(
        "chain from_hosts {{ type filter hook prerouting priority raw; iifname \"{OVERLAY}\" notrack accept; {incoming}; }}\n\
         \tchain untracked {{ {outgoing}; }}"
    )
}

pub const NODE_PORTS: &str = "vpnguard_node_ports";

/// It comes before kube-proxy, which would lead to pods on other nodes by a way that no tenant has.
pub fn node_ports(ports: &[NodePort]) -> String {
    let (mut chains, mut entries) = (String::new(), Vec::new());
    for NodePort { protocol, port, is_sticky, pods, nodes, .. } in ports {
        let near = pods.iter().map(|pod| format!("{} . {}", pod.ip(), pod.port()));
        let targets = Vec::from_iter(near.chain(nodes.iter().map(|node| format!("{node} . {port}"))));
        // The last byte of the client's port picks one, or of its address.
        let (byte, prefix) =
            if *is_sticky { ("ip saddr & 0.0.0.255", "0.0.0.") } else { ("th sport & 255", "") };
        let share = |(at, target): (usize, &String)| {
            format!(
                "{prefix}{}-{prefix}{} : {target}",
                256 * at / targets.len(),
                256 * (at + 1) / targets.len() - 1
            )
        };
        let shares = Vec::from_iter(targets.iter().enumerate().map(share)).join(", ");
        let once = if nodes.is_empty() { String::new() } else { format!("iifname \"{TUNNEL}\" drop; ") };
        let rule = if targets.is_empty() {
            "accept".into()
        } else {
            format!("{once}meta l4proto {protocol} dnat ip to {byte} map {{ {shares} }}")
        };
        chains += &format!("\tchain {protocol}_{port} {{ {rule}; }}\n");
        entries.push(format!("{protocol} . {port} : goto {protocol}_{port}"));
    }
    let (empty, entries) =
        (format!("table ip {NODE_PORTS}\ndelete table ip {NODE_PORTS}\n"), entries.join(", "));
    if ports.is_empty() {
        return empty;
    }
    empty
        + &format!(
            include_str!("node_ports.nft"),
            table = NODE_PORTS,
            tunnel = TUNNEL,
            chains = chains,
            entries = entries
        )
}

pub fn ruleset(roster: &Roster) -> String {
    let options = roster.options();
    let (pool, loopbacks, last) =
        (options.pool.addresses(), options.pool.loopbacks(), options.pool.slots() - 1);
    let families = [
        ("ip", "ipv4_addr", pool.0.to_string(), loopbacks.0.to_string(), "127.0.0.0/8"),
        ("ip6", "ipv6_addr", pool.1.to_string(), loopbacks.1.to_string(), "::1"),
    ];
    let mut text = String::new();
    for (at, (ip, kind, all, loopbacks, host_loopback)) in families.into_iter().enumerate() {
        let real = |slot| pool.both(slot)[at];
        let (gateway, containers) = (real(0), format!("{}-{}", real(1), real(last)));
        let (mut anywhere, mut addressed) = (Vec::new(), Vec::new());
        for (tenant, name, one) in roster.published() {
            let Some(slot) = roster.named(tenant, name).filter(|&slot| roster.is_own(slot)) else { continue };
            let entry =
                format!("{} . {} : {} . {}", one.protocol, one.port, real(slot), one.to.unwrap_or(one.port));
            match one.address.map(|host| host.0) {
                None => anywhere.push(entry),
                Some(address) if IpAddr::is_ipv4(&address) == gateway.is_ipv4() => {
                    addressed.push(format!("{address} . {entry}"))
                }
                Some(_) => {}
            }
        }
        let [anywhere, addressed] = [anywhere, addressed].map(|list| {
            if list.is_empty() { String::new() } else { format!("elements = {{ {} }};", list.join(", ")) }
        });
        text += &format!(
            include_str!("nat.nft"),
            table = TABLE,
            overlay = OVERLAY,
            between_hosts = between_hosts(options, ip),
            ip = ip,
            kind = kind,
            all = all,
            loopbacks = loopbacks,
            host_loopback = host_loopback,
            gateway = gateway,
            containers = containers,
            anywhere = anywhere,
            addressed = addressed,
        );
    }
    // Until Kubernetes has answered, the kernel keeps those that it has.
    if roster.service_names.is_some() || !options.kubernetes.enable {
        text += &node_ports(&roster.node_ports);
    }
    text
}
