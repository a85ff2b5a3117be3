//! One host's copy of what Kubernetes' API says, and the tenants that follow from it.

use super::objects::{Metadata, Object};
use crate::{subnets::stable_id, values::Label};
use std::{collections::BTreeMap, collections::HashMap, net::Ipv4Addr};
use vpnguard_options::Text;

/// On a namespace, it names the tenant of the pods there.
pub const TENANT_LABEL: &str = "vpnguard.tenant";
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

pub struct Api {
    /// The kubelet's name.
    pub node: String,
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

    pub fn unreadable(&self) -> impl Iterator<Item = String> {
        let all = KINDS.into_iter().flat_map(|kind| self.all(kind).map(move |object| (kind, object)));
        all.filter_map(|(kind, object)| {
            let (Metadata { namespace, name, .. }, why) =
                (&object.metadata, object.unreadable.as_ref()?.escape_debug());
            let effect =
                if kind == Kind::NetworkPolicies { "allows nothing in its namespace" } else { "is skipped" };
            Some(format!("{namespace}/{name} of the {kind:?} {effect}, since it cannot be read: {why}"))
        })
    }
}

pub fn cluster_ip(service: &Object) -> Option<Ipv4Addr> {
    service.spec.cluster_ips.iter().find_map(|text| text.parse().ok())
}
