//! What Kubernetes' NetworkPolicies permit each pod, as ports and sets of addresses.

use super::api::{Api, DNS_PORT, Kind, cluster_ip};
use super::objects::{Block, Labels, Object, Peer, Rule};
use crate::{options::host::Containers, subnets::stable_id, values::Transport};
use ipnet::{IpNet, Ipv6Net};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::{net::IpAddr, net::SocketAddr, ops::RangeInclusive};
use vpnguard_options::Text;

const ALL_PORTS: (u16, u16) = (0, u16::MAX);
const IPV4: Ipv6Net = Ipv6Net::new_assert(std::net::Ipv4Addr::UNSPECIFIED.to_ipv6_mapped(), 96);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permit {
    pub is_egress: bool,
    pub set: u64,
    /// 0 is any.
    pub protocol: u8,
    pub ports: (u16, u16),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fence {
    /// For ingress, and for egress.
    pub is_closed: [bool; 2],
    pub permits: BTreeSet<Permit>,
}

/// A port of a Service that kube-proxy serves. The guard sees a packet before that has chosen its pod.
struct Proxied {
    address: SocketAddr,
    protocol: u8,
    backends: Vec<SocketAddr>,
}

pub struct Policies<'a> {
    api: &'a Api,
    options: &'a Containers,
    /// Stands for the cluster's name server, in whose place the agent answers.
    name_server: Object,
    proxied: Vec<Proxied>,
    by_namespace: HashMap<&'a str, Vec<&'a Object>>,
    /// By a policy's uid. It is the same for all its pods.
    egress: HashMap<&'a str, Vec<Permit>>,
    /// Those that the permits so far name, each in order. IPv4 is mapped.
    pub sets: HashMap<u64, Vec<Ipv6Net>>,
}

fn mapped(network: impl Into<IpNet>) -> Ipv6Net {
    match network.into().trunc() {
        IpNet::V4(network) => Ipv6Net::new_assert(network.addr().to_ipv6_mapped(), 96 + network.prefix_len()),
        IpNet::V6(network) => network,
    }
}

fn without(network: Ipv6Net, holes: &[Ipv6Net]) -> Vec<Ipv6Net> {
    if holes.iter().any(|hole| hole.contains(&network)) {
        return Vec::new();
    }
    let holes = Vec::from_iter(holes.iter().copied().filter(|hole| network.contains(hole)));
    match network.subnets(network.prefix_len() + 1) {
        Ok(halves) if !holes.is_empty() => halves.flat_map(|half| without(half, &holes)).collect(),
        _ => vec![network],
    }
}

/// One that cannot be read whole permits nothing.
fn networks(Block { cidr, except }: &Block) -> Option<Vec<Ipv6Net>> {
    let network: IpNet = cidr.parse().ok()?;
    let mut holes: Vec<_> =
        except.iter().map(|text| text.parse::<IpNet>().ok().map(mapped)).collect::<Option<_>>()?;
    holes.extend(network.addr().is_ipv6().then_some(IPV4));
    Some(without(mapped(network), &holes))
}

fn protocol(name: &str) -> Option<u8> {
    Transport::parse(&name.to_ascii_lowercase()).map(Transport::number)
}

fn range((first, last): (u16, u16)) -> RangeInclusive<u16> {
    first..=last
}

/// The protocols and ports at which a rule lets `pod` be dialled. With no pod, names mean nothing.
fn ports(rule: &Rule, pod: Option<&Object>) -> Vec<(u8, (u16, u16))> {
    let listed = rule.ports.iter().filter_map(|port| Some((protocol(port.protocol())?, port.numbers(pod)?)));
    listed.chain(rule.ports.is_empty().then_some((0, ALL_PORTS))).collect()
}

fn proxied(api: &Api, options: &Containers) -> Vec<Proxied> {
    let (pool, mut all) = (options.pool.addresses().0, Vec::new());
    for (service, slices) in api.with_slices() {
        all.extend(service.spec.ports.iter().filter_map(|port| {
            let backends = Vec::from_iter(slices.iter().flat_map(|slice| {
                let to = slice.ports.iter().flatten().find(|to| to.name == port.name);
                let ordinary = slice.ready().filter(|(address, _)| !pool.contains(address));
                ordinary.filter_map(move |(address, _)| Some(SocketAddr::from((address, to?.port))))
            }));
            let address = SocketAddr::from((cluster_ip(service)?, port.port));
            (!backends.is_empty()).then_some(Proxied {
                address,
                protocol: protocol(&port.protocol)?,
                backends,
            })
        }));
    }
    all
}

impl<'a> Policies<'a> {
    pub fn new(api: &'a Api, options: &'a Containers) -> Self {
        let ports = [("dns", "UDP"), ("dns-tcp", "TCP")]
            .map(|(name, protocol)| json!({ "name": name, "protocol": protocol, "port": DNS_PORT }));
        let name_server = json!({
            "metadata": { "namespace": "kube-system", "labels": { "k8s-app": "kube-dns" } },
            "spec": { "containers": [{ "ports": ports }] },
            "status": { "podIPs": [{ "ip": options.kubernetes.cluster_dns }] },
        });
        let mut by_namespace = HashMap::<_, Vec<_>>::new();
        for policy in api.all(Kind::NetworkPolicies) {
            by_namespace.entry(&*policy.metadata.namespace).or_default().push(policy);
        }
        let proxied = if by_namespace.is_empty() { Vec::new() } else { proxied(api, options) };
        let name_server = Object::read(&name_server);
        Self {
            api,
            options,
            name_server,
            proxied,
            by_namespace,
            egress: HashMap::new(),
            sets: HashMap::new(),
        }
    }

    fn selects(&self, peer: &Peer, namespace: &str, pod: &Object) -> bool {
        let labels =
            || self.api.get(Kind::Namespaces, "", &pod.metadata.namespace).map(|one| &one.metadata.labels);
        let is_there = match &peer.namespace_selector {
            Some(selector) => selector.matches(labels().unwrap_or(&Labels::new())),
            None => peer.pod_selector.is_some() && pod.metadata.namespace == namespace,
        };
        is_there && peer.pod_selector.as_ref().is_none_or(|selector| selector.matches(&pod.metadata.labels))
    }

    /// A set goes by what defines it, so it keeps its id as pods come and go.
    fn define(&mut self, name: &str, members: impl FnOnce(&Self) -> Vec<Ipv6Net>) -> u64 {
        let id = stable_id(name);
        if !self.sets.contains_key(&id) {
            self.sets.insert(id, Ipv6Net::aggregate(&members(self)));
        }
        id
    }

    fn peers(&mut self, namespace: &str, peers: &[Peer]) -> u64 {
        self.define(&format!("{namespace} {peers:?}"), |this| {
            let blocks = peers.iter().filter_map(|peer| networks(peer.ip_block.as_ref()?)).flatten();
            let pods = this
                .api
                .all(Kind::Pods)
                .filter(|pod| peers.iter().any(|peer| this.selects(peer, namespace, pod)));
            let everyone = peers.is_empty().then(Ipv6Net::default);
            blocks.chain(pods.flat_map(Object::addresses).map(mapped)).chain(everyone).collect()
        })
    }

    pub fn has(&self, set: u64, address: IpAddr) -> bool {
        let (members, address) = (&self.sets[&set], mapped(address));
        members[..members.partition_point(|one| one.addr() <= address.addr())]
            .last()
            .is_some_and(|one| one.contains(&address))
    }

    pub fn permits(&self, permit: &Permit, protocol: u8, to: SocketAddr) -> bool {
        [0, protocol].contains(&permit.protocol)
            && range(permit.ports).contains(&to.port())
            && self.has(permit.set, to.ip())
    }

    /// Permits for single addresses, with one set for each port.
    fn by_port(&mut self, name: &str, ends: Vec<(u8, SocketAddr)>) -> Vec<Permit> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        ends.into_iter().for_each(|(protocol, end)| {
            groups.entry((protocol, end.port())).or_default().push(mapped(end.ip()))
        });
        let permit = |((protocol, port), members)| {
            let set = self.define(&format!("{name} {protocol} {port}"), |_| members);
            Permit { is_egress: true, set, protocol, ports: (port, port) }
        };
        groups.into_iter().map(permit).collect()
    }

    fn egress_of(&mut self, policy: &Object) -> Vec<Permit> {
        let (namespace, uid, mut permits, mut ends) =
            (&policy.metadata.namespace, &policy.metadata.uid, Vec::new(), Vec::new());
        for rule in &policy.spec.egress {
            let set = self.peers(namespace, &rule.peers);
            permits.extend(ports(rule, None).into_iter().map(|(protocol, ports)| Permit {
                is_egress: true,
                set,
                protocol,
                ports,
            }));
            // Each pod may have another number for a name.
            for port in rule.ports.iter().filter(|port| port.port.is_string()) {
                for pod in self.api.all(Kind::Pods) {
                    let Some((protocol, (number, _))) =
                        protocol(port.protocol()).zip(port.numbers(Some(pod)))
                    else {
                        continue;
                    };
                    let addresses = pod.addresses().filter(|&address| self.has(set, address));
                    ends.extend(addresses.map(|address| (protocol, SocketAddr::new(address, number))));
                }
            }
            let server = &self.name_server;
            if server.addresses().any(|address| self.has(set, address))
                || rule.peers.iter().any(|peer| self.selects(peer, namespace, server))
            {
                let agent = SocketAddr::from((self.options.pool.addresses().ipv4(0), self.options.dns.port));
                for (allowed, _) in
                    ports(rule, Some(server)).into_iter().filter(|one| range(one.1).contains(&DNS_PORT))
                {
                    let both = [Transport::Tcp, Transport::Udp].map(Transport::number).into_iter();
                    ends.extend(
                        both.filter(|&one| [0, one].contains(&allowed)).map(|protocol| (protocol, agent)),
                    );
                }
            }
        }
        permits.extend(self.by_port(&format!("{uid} pods"), ends));
        let is_open = |protocol, to| permits.iter().any(|permit| self.permits(permit, protocol, to));
        let services = self.proxied.iter().filter(|one| {
            !is_open(one.protocol, one.address) && one.backends.iter().all(|&to| is_open(one.protocol, to))
        });
        let services = services.map(|one| (one.protocol, one.address)).collect();
        permits.extend(self.by_port(&format!("{uid} services"), services));
        permits
    }

    pub fn fence(&mut self, pod: &Object) -> Fence {
        let (namespace, mut fence) = (&*pod.metadata.namespace, Fence::default());
        let policies = self.by_namespace.get(namespace).cloned().unwrap_or_default();
        for policy in
            policies.into_iter().filter(|policy| policy.spec.pod_selector.matches(&pod.metadata.labels))
        {
            // The API fills these in where they are left out.
            let covers = |direction: &str| policy.spec.policy_types.iter().any(|one| one == direction);
            if covers("Ingress") {
                fence.is_closed[0] = true;
                for rule in &policy.spec.ingress {
                    let set = self.peers(namespace, &rule.peers);
                    let permit = |(protocol, ports)| Permit { is_egress: false, set, protocol, ports };
                    fence.permits.extend(ports(rule, Some(pod)).into_iter().map(permit));
                }
            }
            if covers("Egress") {
                fence.is_closed[1] = true;
                if !self.egress.contains_key(&*policy.metadata.uid) {
                    let permits = self.egress_of(policy);
                    self.egress.insert(&policy.metadata.uid, permits);
                }
                fence.permits.extend(&self.egress[&*policy.metadata.uid]);
            }
        }
        fence
    }

    /// The sets that fit each tenant's equal share of `room`, and a warning for each of the rest.
    pub fn afford(&self, fences: &[(&str, &Object, &Fence)], room: usize) -> (Vec<u64>, Vec<String>) {
        let share = room / HashSet::<_>::from_iter(fences.iter().map(|one| one.0)).len().max(1);
        let (mut kept, mut warnings, mut seen, mut spent) = (vec![], vec![], HashSet::new(), HashMap::new());
        for (tenant, pod, fence) in fences {
            for set in fence.permits.iter().map(|one| one.set).filter(|&set| seen.insert(set)) {
                let (size, spent) = (self.sets[&set].len(), spent.entry(tenant).or_insert(0));
                if *spent + size > share {
                    let namespace = &pod.metadata.namespace;
                    warnings.push(format!("a NetworkPolicy in {namespace} takes tenant {tenant} past {share} addresses and networks, so a rule of it permits nothing; name fewer"));
                } else {
                    *spent += size;
                    kept.push(set);
                }
            }
        }
        (kept, warnings)
    }
}
