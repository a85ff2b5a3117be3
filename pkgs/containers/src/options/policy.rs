//! Outbound access and host ports, as the list that the kernel searches.

use crate::{generated::MAX_RULES, values::Transport, values::Verdict};
use ipnet::IpNet;
use std::net::SocketAddr;
use vpnguard_options::{Findings, Network, Numbers, Ports, options};

/// Link-local addresses, and the others at which clouds hand out a machine's credentials.
#[rustfmt::skip]
pub const GUARDED: [&str; 13] = [
    "169.254.0.0/16", "64:ff9b::a9fe:0/112", // and through NAT64
    "100.100.100.200/32", "fd00:100::100:200/128", // Alibaba
    "100.96.0.96/32",                        // Volcengine
    "100.80.80.80/32",                       // UCloud
    "168.63.129.16/32",                      // Azure
    "192.0.0.192/32", "fd00:c1::a9fe:a9fe/128", // Oracle
    "fd00:ec2::/32",                         // AWS
    "fd20:ce::254/128",                      // Google
    "fd00:a9fe:a9fe::1/128",                 // Akamai
    "fd00:42::42/128",                       // Scaleway
];

pub fn guarded() -> impl Iterator<Item = IpNet> {
    GUARDED.into_iter().map(|text| text.parse().expect("it is a network"))
}

#[derive(Debug, PartialEq)]
pub struct Rule {
    /// `None` is the host, at the gateway's address.
    pub network: Option<IpNet>,
    pub protocol: Option<Transport>,
    pub ports: Ports,
    pub verdict: Verdict,
}

impl Rule {
    fn covers(&self, other: &Self) -> bool {
        self.network.zip(other.network).is_some_and(|(outer, inner)| outer.contains(&inner))
            && self.protocol.is_none_or(|protocol| Some(protocol) == other.protocol)
            && self.ports.0 <= other.ports.0
            && other.ports.1 <= self.ports.1
    }

    /// Only such a rule allows a guarded address.
    pub fn is_explicit(&self) -> bool {
        self.network.is_some_and(|network| guarded().any(|guarded| guarded.contains(&network)))
    }
}

/// What the first rule that matches says of an address beyond the host, as the kernel finds it.
pub fn judge(outbound: &[Outbound], to: SocketAddr, protocol: Transport) -> Option<Verdict> {
    let (no_ports, is_guarded) = (HostPorts::default(), guarded().any(|network| network.contains(&to.ip())));
    let asked = Rule {
        network: Some(to.ip().into()),
        protocol: Some(protocol),
        ports: Numbers(to.port(), to.port()),
        verdict: Verdict::Allow,
    };
    let counts = |rule: &Rule| {
        rule.covers(&asked) && (!is_guarded || rule.verdict == Verdict::Refuse || rule.is_explicit())
    };
    rules(outbound, &no_ports).find(counts).map(|rule| rule.verdict)
}

/// Who may reach a tenant's pods from outside.
pub fn clients(networks: &[Network]) -> impl Iterator<Item = Rule> {
    let ports = Numbers(0, u16::MAX);
    networks.iter().map(move |network| Rule {
        network: Some(network.0),
        protocol: None,
        ports,
        verdict: Verdict::Allow,
    })
}

/// It is lazy, since a short list of options can come to very many.
pub fn rules<'a>(outbound: &'a [Outbound], host: &'a HostPorts) -> impl Iterator<Item = Rule> + 'a {
    let to_host = [(Transport::Tcp, &host.tcp), (Transport::Udp, &host.udp)].into_iter().flat_map(
        |(protocol, ports)| {
            ports.iter().map(move |&ports| Rule {
                network: None,
                protocol: Some(protocol),
                ports,
                verdict: Verdict::Allow,
            })
        },
    );
    let outwards = outbound.iter().flat_map(|rule| {
        let protocols = match (&rule.protocols[..], &rule.ports[..]) {
            ([], []) => vec![None],
            ([], _) => vec![Some(Transport::Tcp), Some(Transport::Udp)],
            (named, _) => named.iter().copied().map(Some).collect(),
        };
        let ports = if rule.ports.is_empty() { &[Numbers(0, u16::MAX)] } else { &rule.ports[..] };
        protocols.into_iter().flat_map(move |protocol| {
            rule.networks.iter().flat_map(move |network| {
                ports.iter().map(move |&ports| Rule {
                    network: Some(network.0),
                    protocol,
                    ports,
                    verdict: rule.action,
                })
            })
        })
    });
    to_host.chain(outwards)
}

options! {
    Outbound {
        action: Verdict = Verdict::Allow,
        networks: Vec<Network> = Vec::new(),
        protocols: Vec<Transport> = Vec::new(),
        ports: Vec<Ports> = Vec::new(),
    }
    HostPorts { tcp: Vec<Ports> = Vec::new(), udp: Vec<Ports> = Vec::new() }
}

pub fn check_rules(path: &str, outbound: &[Outbound], host: &HostPorts, found: &mut Findings) {
    for (at, rule) in outbound.iter().enumerate() {
        if rule.networks.is_empty() {
            let remedy = "say where it applies; [ \"0.0.0.0/0\" \"::/0\" ] is everywhere";
            found.refuse(&format!("{path}.outbound[{at}].networks"), &rule.networks, remedy);
        }
        if !rule.ports.is_empty() && rule.protocols.contains(&Transport::Ping) {
            let remedy = "ping has no ports; give it a rule of its own";
            found.refuse(&format!("{path}.outbound[{at}].protocols"), &rule.protocols, remedy);
        }
    }
    if rules(outbound, host).nth(MAX_RULES).is_some() {
        let remedy = "with hostPorts, it has too many combinations of network, protocol and ports";
        found.require(&format!("{path}.outbound"), format!("{remedy}; keep to {}", MAX_RULES));
        return;
    }
    let no_ports = HostPorts::default();
    for at in (0..outbound.len()).filter(|&at| outbound[at].action == Verdict::Refuse) {
        let is_overruled = |refusal: Rule| {
            let first = rules(&outbound[..at], &no_ports).find(|earlier| earlier.covers(&refusal));
            first.is_some_and(|first| {
                first.verdict == Verdict::Allow && (first.is_explicit() || !refusal.is_explicit())
            })
        };
        if rules(&outbound[at..=at], &no_ports).any(is_overruled) {
            let remedy =
                "an earlier rule allows this, and the first that matches decides; move the refusal up";
            found.warn(&format!("{path}.outbound[{at}].networks"), &outbound[at].networks, remedy);
        }
    }
}
