//! `gateway.rules`, as an nftables table of its own. It can only drop what the locks would let cross.

use super::nft::{FAMILIES, addresses, listed, names, rule};
use crate::options::access::{Party, Rule};
use crate::options::{sets::Gateway, values::Action, values::Protocol};
use ipnet::IpNet;
use vpnguard_options::{Interface, TUN};

pub const TABLE: &str = "vpnguard-rules";
/// The entries of each set.
const ROOM: usize = 1 << 18;

fn sets() -> String {
    let kinds = [
        ("flows", " . inet_proto . inet_service . inet_service", "3m"),
        ("services", " . inet_service", "5d"),
        ("others", " . inet_proto", "3m"),
        ("pairs", "", "3m"),
        ("callers", "", "3m"),
    ];
    let set = |(name, more, timeout), (version, _)| {
        let kind =
            vec![format!("ipv{version}_addr"); if name == "callers" { 1 } else { 2 }].join(" . ") + more;
        format!(
            "\tset {name}{version} {{ type {kind}; flags dynamic, timeout; timeout {timeout}; size {ROOM}; }}\n"
        )
    };
    kinds.into_iter().flat_map(|kind| FAMILIES.map(|family| set(kind, family))).collect()
}

/// Ranges that overlap are joined, since nftables refuses them.
fn ports(rule: &Rule) -> String {
    let mut ranges = Vec::from_iter(rule.ports.iter().map(|ports| (ports.0, ports.1)));
    ranges.sort();
    ranges.dedup_by(|next, kept| {
        let overlaps = next.0 <= kept.1;
        kept.1 = if overlaps { kept.1.max(next.1) } else { kept.1 };
        overlaps
    });
    listed(
        ranges
            .iter()
            .map(|(first, last)| if first == last { first.to_string() } else { format!("{first}-{last}") }),
    )
}

/// Its lines for the packets that it names, and for their answers.
fn lines(gateway: &Gateway, one: &Rule) -> [String; 2] {
    let nets = |parties: &[Party]| {
        Vec::from_iter(parties.iter().filter_map(|party| gateway.addresses_of(party)).flatten())
    };
    let (from, to, mut lines) = (nets(&one.from), nets(&one.to), [String::new(), String::new()]);
    for (version, ip) in FAMILIES {
        let Some((from, to)) = addresses(&from, version).zip(addresses(&to, version)) else { continue };
        let number = |protocol: &Protocol| match protocol {
            Protocol::Tcp => 6,
            Protocol::Udp => 17,
            Protocol::Sctp => 132,
            Protocol::Icmp => {
                if version == 6 {
                    58
                } else {
                    1
                }
            }
            Protocol::Gre => 47,
            Protocol::Esp => 50,
        };
        let protocols = std::collections::BTreeSet::from_iter(one.protocols().iter().map(number));
        let protocols =
            if protocols.is_empty() { String::new() } else { format!(" meta l4proto {}", listed(protocols)) };
        let ways = [
            ("saddr", "daddr", "dport", ["goto asked", "counter drop"]),
            ("daddr", "saddr", "sport", ["goto answered", "return"]),
        ];
        for (line, (client, server, port, verdicts)) in lines.iter_mut().zip(ways) {
            let ports =
                if one.ports.is_empty() { String::new() } else { format!(" th {port} {}", ports(one)) };
            let verdict = verdicts[usize::from(one.action == Action::Deny)];
            *line +=
                &rule(true, format!("{ip} {client} {from} {ip} {server} {to}{protocols}{ports} {verdict}"));
        }
    }
    lines
}

/// No rule can cut the administrators off from a gateway, or a host from the server that leases its address.
fn exempt(gateway: &Gateway) -> String {
    let management = &gateway.management;
    let admins = Vec::from_iter(management.admins.iter().map(|admins| admins.0));
    let gateways = Vec::from_iter(management.sites.values().map(|site| IpNet::from(site.0)));
    let mut lines = String::new();
    for (version, ip) in FAMILIES {
        if let Some((admins, gateways)) = addresses(&admins, version).zip(addresses(&gateways, version)) {
            lines += &rule(true, format!("{ip} saddr {admins} {ip} daddr {gateways} accept"));
            lines += &rule(true, format!("{ip} saddr {gateways} {ip} daddr {admins} accept"));
        }
    }
    for (link, server) in gateway.lan.all().filter_map(|link| Some((link.name, link.dhcp.relay?))) {
        lines +=
            &rule(true, format!("iifname \"{link}\" ip daddr {server} udp sport 68 udp dport 67 accept"));
        lines +=
            &rule(true, format!("oifname \"{link}\" ip saddr {server} udp sport 67 udp dport 68 accept"));
    }
    lines
}

/// For a while, any TCP segment that opens no connection may be an answer, if a rule allows its question.
pub fn admit_unseen() -> String {
    format!("flush set inet {TABLE} unseen\nadd element inet {TABLE} unseen {{ tcp timeout 10m }}\n")
}

pub fn ruleset(gateway: &Gateway) -> String {
    if gateway.rules.is_empty() {
        return format!("table inet {TABLE}\ndelete table inet {TABLE}\n");
    }
    let (forth, back): (String, String) =
        gateway.rules.iter().map(|one| lines(gateway, one)).map(|[forth, back]| (forth, back)).unzip();
    format!(
        include_str!("access.nft"),
        table = TABLE,
        sets = sets(),
        insides = names(gateway.inside_links().into_iter().map(Interface::as_str).chain([TUN])),
        exempt = exempt(gateway),
        ported = "{ 6, 17, 132 }",
        forth = forth,
        back = back,
    )
}
