//! The tenants' Services: what a pod dials, the names that it knows, and the nodes' ports.

use super::api::{Api, DNS_PORT, Kind, cluster_ip};
use super::objects::{Metadata, Object, Port};
use crate::generated::{GATEWAY, MAX_BACKENDS, MAX_FRONTENDS};
use crate::services::{Names, NodePort, Record};
use crate::{options::host::Containers, values::Label, values::Transport};
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use vpnguard_options::Text;

pub const MAX_PORTS: usize = 12_000;
/// As a frontend's address, it stands for every node's.
pub const ANY_NODE: Ipv4Addr = Ipv4Addr::BROADCAST;
/// In DNS, for each tenant.
const MAX_RECORDS: usize = 200_000;

/// What a pod dials. With network 0, it is some tenant's. With port 0 too, it is a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frontend {
    pub network: u64,
    pub address: SocketAddrV4,
    pub is_tcp: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backends {
    pub list: Vec<SocketAddrV4>,
    /// Whether a pod keeps the one that it has dialled.
    pub is_sticky: bool,
}

#[derive(Default)]
pub struct Services {
    pub table: BTreeMap<Frontend, Backends>,
    pub names: Names,
    pub node_ports: Vec<NodePort>,
    /// The same as pods dial them. They get the room that is left in the table.
    at_nodes: Vec<(Frontend, Backends)>,
    /// How many of the table's are Services' ports.
    pub ports: usize,
    pub warnings: Vec<String>,
}

struct Service<'a> {
    tenant: &'a Label,
    network: u64,
    object: &'a Object,
    slices: &'a [&'a Object],
    options: &'a Containers,
}

fn transport(port: &Port) -> Option<Transport> {
    Transport::parse(&port.protocol)
}

fn full_name(Object { metadata, .. }: &Object, options: &Containers) -> String {
    format!("{}.{}.svc.{}", metadata.name, metadata.namespace, options.kubernetes.cluster_domain)
}

fn reversed(address: Ipv4Addr) -> String {
    format!("{}.in-addr.arpa", Ipv4Addr::from_bits(address.to_bits().swap_bytes()))
}

impl Service<'_> {
    fn warning(&self, words: &str) -> String {
        let Metadata { namespace, name, .. } = &self.object.metadata;
        format!("the Service {namespace}/{name} {words}")
    }

    /// How many its names come to, at most.
    fn records(&self) -> usize {
        let headless =
            |slice: &&Object| slice.ready().count() * (3 + slice.ports.as_ref().map_or(0, Vec::len));
        if cluster_ip(self.object).is_some() {
            3 + self.object.spec.ports.len()
        } else {
            1 + self.slices.iter().map(headless).sum::<usize>()
        }
    }

    /// The tenants' pods behind one of its ports, each with its node's name.
    fn pods(&self, port: &Port) -> BTreeMap<SocketAddrV4, &str> {
        let (pool, mut pods) = (self.options.pool.addresses().0, BTreeMap::new());
        for slice in self.slices {
            let Some(to) = slice.ports.iter().flatten().find(|to| to.name == port.name) else { continue };
            let ready = slice.ready().filter(|(address, _)| pool.contains(address));
            pods.extend(
                ready.map(|(address, endpoint)| (SocketAddrV4::new(address, to.port), &*endpoint.node_name)),
            );
        }
        pods
    }
}

impl Services {
    pub fn of(api: &Api, options: &Containers) -> Self {
        let place = |namespace: &str| {
            api.tenant(namespace).ok().and_then(|tenant| Some((options.pod_network(&tenant)?.0, tenant)))
        };
        let names = api.all(Kind::Namespaces).map(|object| &*object.metadata.name);
        let networks = BTreeMap::from_iter(names.filter_map(|name| Some((name, place(name)?))));
        let mut services = Self { warnings: api.unreadable().collect(), ..Self::default() };
        let mut records = BTreeMap::<u64, usize>::new();
        for (object, slices) in api.with_slices() {
            if let Some(&(network, ref tenant)) = networks.get(&*object.metadata.namespace) {
                let service = Service { tenant, network, object, slices: &slices, options };
                let (used, more) = (records.entry(network).or_default(), service.records());
                if *used + more <= MAX_RECORDS {
                    *used += more;
                    services.add_names(&service);
                } else {
                    services.warnings.push(service.warning(&format!("has no name, since it takes its tenant past {MAX_RECORDS} DNS records; name fewer ports")));
                }
                services.add_ports(&service, &api.node);
            } else if let Some(address) = cluster_ip(object) {
                let ports = object.spec.ports.iter().filter_map(|port| Some((transport(port)?, port.port)));
                services.names.others.insert(full_name(object, options), (address, ports.collect()));
            }
        }
        if services.ports > MAX_PORTS {
            let (count, remedy) = (services.ports, "those past that are not served");
            services
                .warnings
                .push(format!("tenants' Services have {count} ports; keep to {MAX_PORTS}, since {remedy}"));
        }
        for (namespace, (network, _)) in networks {
            services.names.namespaces.insert(namespace.into(), network);
            services.add_resolver(network, options);
        }
        services.add_nodes(api);
        services
    }

    /// As Kubernetes' DNS specification has them.
    fn add_names(&mut self, Service { network, object, slices, options, .. }: &Service) {
        let name = full_name(object, options);
        let mut add =
            |name: String, record| _ = self.names.own.entry((*network, name)).or_default().insert(record);
        // The field stays when the type changes.
        if object.spec.kind == "ExternalName" {
            return add(name, Record::Alias(object.spec.external_name.trim_end_matches('.').into()));
        }
        let mut add_host = |host: String, address, ports: &[Port]| {
            for port in ports.iter().filter(|port| !port.name.is_empty()) {
                add(
                    format!("_{}._{}.{name}", port.name, port.protocol.to_ascii_lowercase()),
                    Record::Port(port.port, host.clone()),
                );
            }
            add(reversed(address), Record::Name(host.clone()));
            add(name.clone(), Record::Address(address));
            add(host, Record::Address(address));
        };
        if let Some(address) = cluster_ip(object) {
            return add_host(name.clone(), address, &object.spec.ports);
        }
        for slice in *slices {
            for (address, endpoint) in slice.ready() {
                let host = endpoint.hostname.clone().unwrap_or_else(|| address.to_string().replace('.', "-"));
                add_host(format!("{host}.{name}"), address, slice.ports.as_deref().unwrap_or_default());
            }
        }
    }

    fn add_ports(&mut self, service: &Service, node: &str) {
        let (spec, pool) = (&service.object.spec, service.options.pool.addresses().0);
        let Some(address) = cluster_ip(service.object) else {
            let is_ipv6 = spec.cluster_ips.iter().any(|address| address.contains(':'));
            return self
                .warnings
                .extend(is_ipv6.then(|| service.warning("is not served, since it has no IPv4 address")));
        };
        let ready = || service.slices.iter().flat_map(|slice| slice.ready());
        // Ordinary pods' Services are kube-proxy's, and go by the outbound rules.
        if ready().next().is_some() && !ready().any(|(address, _)| pool.contains(&address)) {
            return;
        }
        for port in &spec.ports {
            let Some(protocol) = transport(port) else {
                self.warnings.push(
                    service.warning(&format!("has no port {}, since pods have only TCP and UDP", port.port)),
                );
                continue;
            };
            self.ports += 1;
            if self.ports > MAX_PORTS {
                continue;
            }
            let (pods, is_sticky) = (service.pods(port), spec.session_affinity == "ClientIP");
            let on = |only_here: bool| {
                pods.iter()
                    .filter(move |(_, own)| !only_here || **own == node)
                    .map(|(pod, _)| *pod)
                    .take(MAX_BACKENDS)
            };
            if pods.len() > MAX_BACKENDS {
                self.warnings.push(
                    service.warning(&format!("has {} pods; only {MAX_BACKENDS} are dialled", pods.len())),
                );
            }
            let frontend = Frontend {
                network: service.network,
                address: SocketAddrV4::new(address, port.port),
                is_tcp: protocol == Transport::Tcp,
            };
            self.table.insert(
                frontend,
                Backends { list: on(spec.internal_traffic_policy == "Local").collect(), is_sticky },
            );
            self.table.insert(Frontend { network: 0, ..frontend }, Backends::default());
            if port.node_port != 0 {
                let address = SocketAddrV4::new(ANY_NODE, port.node_port);
                let backends = Backends { list: on(false).collect(), is_sticky };
                self.at_nodes.push((Frontend { address, ..frontend }, backends));
                let (tenant, near) = (service.tenant.clone(), on(true).collect());
                let node_port = NodePort {
                    tenant,
                    protocol,
                    port: port.node_port,
                    is_sticky,
                    pods: near,
                    nodes: Vec::new(),
                };
                self.add_node_port(service, node_port, pods.keys());
            }
        }
    }

    fn add_node_port<'a>(
        &mut self,
        service: &Service,
        mut node_port: NodePort,
        pods: impl Iterator<Item = &'a SocketAddrV4>,
    ) {
        let (options, port, tenant) = (service.options, node_port.port, service.tenant);
        if options.tenants[tenant].pod_clients.is_empty() {
            self.warnings.push(service.warning(&format!(
                "takes no client at node port {port}; set containers.tenants.{tenant}.podClients"
            )));
        }
        let may_pass_on = node_port.pods.is_empty() && service.object.spec.external_traffic_policy != "Local";
        if let Some(cluster) = options.cluster().filter(|_| may_pass_on) {
            let slots = pods.filter_map(|pod| options.pool.addresses().number((*pod.ip()).into()));
            let nodes = BTreeSet::from_iter(
                slots.map(|slot| cluster.node_of(slot)).filter(|&node| node != 0 && node != cluster.node),
            );
            match cluster.inner_subnets() {
                Some(inner) => node_port.nodes.extend(nodes.into_iter().take(MAX_BACKENDS).map(|node| IpAddr::from(inner.ipv4(node)))),
                None if nodes.is_empty() => {}
                None => self.warnings.push(service.warning(&format!("has no pod here for node port {port}; set containers.cluster.encryption.enable to reach the others"))),
            }
        }
        self.node_ports.push(node_port);
    }

    /// A pod that dials a node port goes straight to one of its pods. The nodes are known by their pods.
    fn add_nodes(&mut self, api: &Api) {
        let hosts = api.all(Kind::Pods).flat_map(|pod| &pod.status.host_ips);
        let nodes = BTreeSet::<Ipv4Addr>::from_iter(hosts.filter_map(|one| one.ip.parse().ok()));
        let node = |address| Frontend { network: 0, address: SocketAddrV4::new(address, 0), is_tcp: true };
        let room = MAX_FRONTENDS.saturating_sub(self.table.len());
        if !self.at_nodes.is_empty() && nodes.len() + self.at_nodes.len() > room {
            self.warnings.push("pods cannot dial all of the node ports; have fewer Service ports".into());
        }
        let nodes = nodes.into_iter().map(|address| (node(address), Backends::default()));
        self.table.extend(nodes.chain(self.at_nodes.drain(..)).take(room));
    }

    /// The cluster's own name server would tell of other tenants, so the agent answers in its place.
    fn add_resolver(&mut self, network: u64, options: &Containers) {
        let IpAddr::V4(address) = options.kubernetes.cluster_dns.0 else { return };
        let list = vec![SocketAddrV4::new(options.pool.addresses().ipv4(GATEWAY), DNS_PORT)];
        for is_tcp in [false, true] {
            let frontend = Frontend { network, address: SocketAddrV4::new(address, DNS_PORT), is_tcp };
            self.table.insert(frontend, Backends { list: list.clone(), is_sticky: false });
        }
    }
}
