//! One host's copy of what Kubernetes' API says, and the tenants and Services that follow from it.

use super::objects::{Metadata, Object};
use crate::generated::{GATEWAY, MAX_BACKENDS};
use crate::values::Transport;
use crate::{options::host::Containers, roster::Names, subnets::stable_id, values::Label};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use vpnguard_options::Text;

/// On a namespace, it names the tenant of the pods there.
pub const TENANT_LABEL: &str = "vpnguard.tenant";
pub const MAX_PORTS: usize = 12_000;
const SERVICE_LABEL: &str = "kubernetes.io/service-name";
pub const DNS_PORT: u16 = 53;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Namespaces,
    Pods,
    Services,
    EndpointSlices,
    NetworkPolicies,
}

pub const KINDS: [Kind; 5] =
    [Kind::Namespaces, Kind::Pods, Kind::Services, Kind::EndpointSlices, Kind::NetworkPolicies];

/// What a pod dials. With network 0, it is some tenant's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frontend {
    pub network: u64,
    pub address: SocketAddrV4,
    pub is_tcp: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backends {
    pub list: Vec<SocketAddrV4>,
    /// Whether a pod always gets the same one.
    pub is_sticky: bool,
}

#[derive(Default)]
pub struct Services {
    pub table: BTreeMap<Frontend, Backends>,
    pub names: Names,
    /// How many of the table's are Services' ports.
    pub ports: usize,
    pub warnings: Vec<String>,
}

pub struct Api {
    /// The kubelet's name.
    node: String,
    /// A kind is missing until it has been listed.
    objects: BTreeMap<Kind, BTreeMap<(String, String), Object>>,
    /// Counts the changes that matter.
    pub version: u64,
}

/// A pod's name within its tenant. The digest tells it from others of that name.
pub fn pod_name(name: &str, uid: &str) -> Option<Label> {
    Label::parse(&format!("{:.52}-{:010x}", name.replace('.', "-"), stable_id(uid) >> 24))
}

impl Api {
    pub fn new(node: String) -> Self {
        Self { node, objects: BTreeMap::new(), version: 0 }
    }

    pub fn replace(&mut self, kind: Kind, objects: Vec<Object>) {
        self.objects.insert(kind, objects.into_iter().map(|object| (object.key(), object)).collect());
        self.version += 1;
    }

    pub fn apply(&mut self, kind: Kind, object: Object, is_deleted: bool) {
        let Some(all) = self.objects.get_mut(&kind) else { return };
        if is_deleted {
            all.remove(&object.key());
        } else if all.get(&object.key()) == Some(&object) {
            return;
        } else {
            all.insert(object.key(), object);
        }
        self.version += 1;
    }

    pub fn is_whole(&self) -> bool {
        self.objects.len() == KINDS.len()
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.objects.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Object> {
        self.objects.get(&kind)?.get(&(namespace.into(), name.into()))
    }

    pub fn tenant(&self, namespace: &str) -> Result<Label, String> {
        let remedy = format!("run `kubectl label --overwrite namespace {namespace} {TENANT_LABEL}=TENANT`");
        let labels = self.get(Kind::Namespaces, "", namespace).map(|object| &object.metadata.labels);
        let Some(value) = labels.and_then(|labels| labels.get(TENANT_LABEL)) else {
            return Err(format!("the namespace {namespace} has no tenant; {remedy}"));
        };
        Label::parse(&value.to_ascii_lowercase())
            .ok_or_else(|| format!("{TENANT_LABEL}={value:?} is not {}; {remedy}", Label::EXPECTED))
    }

    /// Whether that very pod has been given to this node.
    pub fn has_pod(&self, namespace: &str, name: &str, uid: &str) -> bool {
        self.get(Kind::Pods, namespace, name)
            .is_some_and(|pod| pod.metadata.uid == uid && pod.spec.node_name == self.node)
    }

    /// This node's, by their names within a tenant.
    pub fn local_pods(&self) -> HashMap<Label, &Object> {
        let pods = self.all(Kind::Pods).filter(|pod| pod.spec.node_name == self.node);
        pods.filter_map(|pod| Some((pod_name(&pod.metadata.name, &pod.metadata.uid)?, pod))).collect()
    }

    /// Each Service.
    pub fn with_slices(&self) -> impl Iterator<Item = (&Object, Vec<&Object>)> {
        let mut slices = HashMap::<_, Vec<_>>::new();
        for slice in self.all(Kind::EndpointSlices) {
            let Metadata { namespace, labels, .. } = &slice.metadata;
            slices.entry((namespace, labels.get(SERVICE_LABEL))).or_default().push(slice);
        }
        self.all(Kind::Services).map(move |service| {
            let Metadata { namespace, name, .. } = &service.metadata;
            (service, slices.remove(&(namespace, Some(name))).unwrap_or_default())
        })
    }

    pub fn services(&self, options: &Containers) -> Services {
        let network = |namespace: &str| Some(options.pod_network(&self.tenant(namespace).ok()?)?.0);
        let names = self.all(Kind::Namespaces).map(|object| &*object.metadata.name);
        let networks = BTreeMap::from_iter(names.filter_map(|name| Some((name, network(name)?))));
        let mut services = Services::default();
        for (service, slices) in self.with_slices() {
            let Some(&network) = networks.get(&*service.metadata.namespace) else { continue };
            services.add_names(network, service, &slices);
            services.add_ports(network, service, &slices, options, &self.node);
        }
        if services.ports > MAX_PORTS {
            let (count, remedy) = (services.ports, "those past that are not served");
            services
                .warnings
                .push(format!("tenants' Services have {count} ports; keep to {MAX_PORTS}, since {remedy}"));
        }
        networks.into_values().for_each(|network| services.add_resolver(network, options));
        services
    }
}

pub fn cluster_ip(service: &Object) -> Option<Ipv4Addr> {
    service.spec.cluster_ips.iter().find_map(|text| text.parse().ok())
}

impl Services {
    fn add_names(&mut self, network: u64, service: &Object, slices: &[&Object]) {
        let name = format!("{}.{}", service.metadata.name, service.metadata.namespace);
        let mut add = |name: String, address| self.names.entry((network, name)).or_default().insert(address);
        if let Some(address) = cluster_ip(service) {
            add(name, address);
            return;
        }
        for (address, endpoint) in slices.iter().flat_map(|slice| slice.ready()) {
            add(name.clone(), address);
            endpoint.hostname.as_ref().map(|host| add(format!("{host}.{name}"), address));
        }
    }

    fn add_ports(
        &mut self,
        network: u64,
        service: &Object,
        slices: &[&Object],
        options: &Containers,
        node: &str,
    ) {
        let (Some(address), spec) = (cluster_ip(service), &service.spec) else { return };
        let pool = options.pool.addresses().0;
        let ready = || slices.iter().flat_map(|slice| slice.ready());
        // Ordinary pods' Services are kube-proxy's, and go by the outbound rules.
        if ready().next().is_some() && !ready().any(|(address, _)| pool.contains(&address)) {
            return;
        }
        for port in &spec.ports {
            let protocol = Transport::parse(&port.protocol.to_ascii_lowercase());
            let Some(is_tcp) = protocol.map(|protocol| protocol == Transport::Tcp) else { continue };
            self.ports += 1;
            if self.ports > MAX_PORTS {
                continue;
            }
            let mut backends = BTreeSet::new();
            for slice in slices {
                let Some(to) = slice.ports.iter().flatten().find(|to| to.name == port.name) else { continue };
                let usable = slice.ready().filter(|(address, endpoint)| {
                    pool.contains(address)
                        && (spec.internal_traffic_policy != "Local" || endpoint.node_name == node)
                });
                backends.extend(usable.map(|(address, _)| SocketAddrV4::new(address, to.port)));
            }
            if backends.len() > MAX_BACKENDS {
                let (Metadata { namespace, name, .. }, count) = (&service.metadata, backends.len());
                self.warnings.push(format!(
                    "the Service {namespace}/{name} has {count} pods; only {MAX_BACKENDS} are dialled"
                ));
            }
            let list = backends.into_iter().take(MAX_BACKENDS).collect();
            let frontend = Frontend { network, address: SocketAddrV4::new(address, port.port), is_tcp };
            self.table.insert(frontend, Backends { list, is_sticky: spec.session_affinity == "ClientIP" });
            self.table.insert(Frontend { network: 0, ..frontend }, Backends::default());
        }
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
