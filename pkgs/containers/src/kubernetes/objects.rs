//! The fields that matter of Kubernetes' objects, of whatever kind.

use serde::Deserialize;
use serde_json::Value;
use std::{collections::BTreeMap, net::IpAddr, net::Ipv4Addr};

pub type Labels = BTreeMap<String, String>;

/// Each takes its default for a field that is left out.
macro_rules! objects {
    ($($(#[$about:meta])* $name:ident { $($(#[$how:meta])* $field:ident: $kind:ty),* $(,)? })*) => {$(
        $(#[$about])*
        #[derive(Debug, Default, Deserialize, PartialEq)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$how])* pub $field: $kind),* }
    )*};
}

objects! {
    Object {
        metadata: Metadata,
        spec: Spec,
        status: Status,
        ports: Option<Vec<Port>>,
        endpoints: Option<Vec<Endpoint>>,
        /// Why no more than its metadata is known.
        #[serde(skip)]
        unreadable: Option<String>,
    }
    Metadata { namespace: String, name: String, uid: String, labels: Labels }
    Spec {
        // A Service's.
        #[serde(rename = "type")]
        kind: String,
        #[serde(rename = "clusterIPs")]
        cluster_ips: Vec<String>,
        ports: Vec<Port>,
        session_affinity: String,
        internal_traffic_policy: String,
        external_traffic_policy: String,
        external_name: String,
        // A pod's.
        node_name: String,
        host_network: bool,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        // A NetworkPolicy's.
        pod_selector: Selector,
        policy_types: Vec<String>,
        ingress: Vec<Rule>,
        egress: Vec<Rule>,
    }
    Status {
        phase: String,
        #[serde(rename = "podIPs")]
        pod_ips: Vec<PodIp>,
        #[serde(rename = "hostIPs")]
        host_ips: Vec<PodIp>,
    }
    PodIp { ip: String }
    Container { ports: Vec<Port> }
    Port {
        name: String,
        #[serde(alias = "containerPort")]
        port: u16,
        protocol: String,
        node_port: u16,
        host_port: u16,
    }
    Endpoint { addresses: Vec<String>, conditions: Conditions, hostname: Option<String>, node_name: String }
    Conditions { ready: Option<bool> }
    Selector { match_labels: Labels, match_expressions: Vec<Expression> }
    Expression { key: String, operator: String, values: Vec<String> }
    Rule {
        #[serde(alias = "from", alias = "to")]
        peers: Vec<Peer>,
        ports: Vec<RulePort>,
    }
    Peer { pod_selector: Option<Selector>, namespace_selector: Option<Selector>, ip_block: Option<Block> }
    Block { cidr: String, except: Vec<String> }
    /// Its port is a number, a name, or left out for all.
    RulePort { protocol: Option<String>, port: Value, end_port: Option<u16> }
}

impl Object {
    /// One that cannot be read offers nothing. As a NetworkPolicy, it closes its whole namespace.
    pub fn read(value: &Value) -> Self {
        Self::deserialize(value).unwrap_or_else(|error| Self {
            metadata: Metadata::deserialize(&value["metadata"]).unwrap_or_default(),
            spec: Spec { policy_types: vec!["Ingress".into(), "Egress".into()], ..Spec::default() },
            unreadable: Some(error.to_string()),
            ..Self::default()
        })
    }

    pub fn key(&self) -> (String, String) {
        (self.metadata.namespace.clone(), self.metadata.name.clone())
    }

    /// Of a slice, with each one's IPv4 address.
    pub fn ready(&self) -> impl Iterator<Item = (Ipv4Addr, &Endpoint)> {
        let ready = self.endpoints.iter().flatten().filter(|one| one.conditions.ready != Some(false));
        ready.filter_map(|one| Some((one.addresses.first()?.parse().ok()?, one)))
    }

    /// Of a pod. One that has ended still lists those that others may have by now.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let has_any = !self.spec.host_network && !["Succeeded", "Failed"].contains(&&*self.status.phase);
        self.status.pod_ips.iter().filter(move |_| has_any).filter_map(|one| one.ip.parse().ok())
    }

    /// Of a pod.
    pub fn port_named(&self, name: &str, protocol: &str) -> Option<u16> {
        let mut ports =
            self.spec.containers.iter().chain(&self.spec.init_containers).flat_map(|one| &one.ports);
        ports.find(|one| one.name == name && one.protocol == protocol).map(|one| one.port)
    }
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        let holds = |Expression { key, operator, values }: &Expression| match (&**operator, labels.get(key)) {
            ("In", Some(value)) => values.contains(value),
            ("NotIn", value) => value.is_none_or(|value| !values.contains(value)),
            ("Exists", Some(_)) | ("DoesNotExist", None) => true,
            _ => false,
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}

impl RulePort {
    pub fn protocol(&self) -> &str {
        self.protocol.as_deref().unwrap_or("TCP")
    }

    /// `pod` is the one that is dialled.
    pub fn numbers(&self, pod: Option<&Object>) -> Option<(u16, u16)> {
        if self.port.is_null() {
            return Some((0, u16::MAX));
        }
        let first = match self.port.as_str() {
            Some(name) => pod?.port_named(name, self.protocol())?,
            None => self.port.as_u64()?.try_into().ok()?,
        };
        Some((first, self.end_port.unwrap_or(first)))
    }
}
