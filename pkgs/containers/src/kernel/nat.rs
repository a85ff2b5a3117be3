//! The nftables rules that publish ports and let containers out. They allow nothing: the guard decides.

use crate::{options::cluster::OVERLAY, options::host::Containers, roster::Roster};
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
        for (tenant, name, container) in options.declared() {
            let Some(slot) = roster.named(tenant, name).filter(|&slot| roster.is_own(slot)) else { continue };
            for one in &container.publish {
                let entry = format!(
                    "{} . {} : {} . {}",
                    one.protocol,
                    one.port,
                    real(slot),
                    one.to.unwrap_or(one.port)
                );
                match one.address.map(|host| host.0) {
                    None => anywhere.push(entry),
                    Some(address) if IpAddr::is_ipv4(&address) == gateway.is_ipv4() => {
                        addressed.push(format!("{address} . {entry}"))
                    }
                    Some(_) => {}
                }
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
    text
}
