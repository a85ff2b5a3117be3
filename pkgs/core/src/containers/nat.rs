//! The nftables rules that publish ports and let containers out. They allow nothing: the guard decides.

use super::roster::Roster;
use std::net::IpAddr;

pub const TABLE: &str = "vpnguard_containers";

pub fn ruleset(roster: &Roster) -> String {
    let options = roster.options();
    let (pool, loopbacks, last) = (options.pool.addresses(), options.pool.loopbacks(), options.slots() - 1);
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
            let Some(slot) = roster.named(tenant, name) else { continue };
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
