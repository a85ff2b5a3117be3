//! What the agent says of itself. The commands only render it.

use crate::options::policy::{HostPorts, Outbound};
use crate::options::tenant::Published;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, net::IpAddr};
use vpnguard_options::Host;

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// Calls and packets.
    pub refused: u64,
    /// Netlink and DNS requests over the limit.
    pub throttled: u64,
    /// Connections and datagrams to other hosts, by each way.
    pub fast_path: u64,
    pub overlay: u64,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    pub tenant: String,
    pub name: String,
    pub declared: bool,
    /// NAMESPACE/NAME, for a pod on this host.
    pub pod: Option<String>,
    /// In a cluster.
    pub node: Option<u32>,
    /// Whether it is on this host, which otherwise knows only its name, addresses and listeners.
    pub local: bool,
    /// The ports at which the fast path reaches it.
    pub listeners: Vec<u16>,
    pub running: bool,
    /// Since it started or stopped.
    pub seconds: u64,
    pub id: Option<String>,
    pub pid: Option<u32>,
    pub cgroup: Option<String>,
    pub hostname: Option<String>,
    pub addresses: [IpAddr; 2],
    /// Where the host reaches it.
    pub real_addresses: [IpAddr; 2],
    pub publish: Vec<Published>,
    /// Its own, and then its tenant's.
    pub outbound: Vec<Outbound>,
    pub host_ports: HostPorts,
    #[serde(flatten)]
    pub counts: Counts,
    pub problems: Vec<String>,
}

impl Container {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.tenant, self.name)
    }
}

#[derive(Deserialize, Serialize)]
pub struct Hook {
    pub program: u32,
    /// Cgroups, or "host".
    pub attached: Vec<String>,
    pub missing: Vec<String>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub starts: u64,
    pub refused_starts: u64,
    /// Containers that ended with no word from their runtime.
    pub reclaimed: u64,
    pub netlink_requests: u64,
    pub dns_requests: u64,
    pub dropped_requests: u64,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub pid: u32,
    pub healthy: bool,
    pub hooks: BTreeMap<String, Hook>,
    /// The running ones, as TENANT/NAME.
    pub containers: BTreeMap<String, Counts>,
    pub free_addresses: usize,
    /// Entries in connection tracking, by tenant.
    pub tracked_connections: BTreeMap<String, u64>,
    pub cluster: Option<ClusterStatus>,
    pub kubernetes: Option<KubernetesStatus>,
    #[serde(flatten)]
    pub totals: Totals,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Node {
    pub name: String,
    pub addresses: Vec<Host>,
    /// Whether its lease stands.
    pub alive: bool,
    pub encrypted: bool,
}

#[derive(Deserialize, Serialize)]
pub struct ClusterStatus {
    pub node: u32,
    /// Whether this host reaches etcd, and holds its number there.
    pub joined: bool,
    pub revision: u64,
    pub resyncs: u64,
    pub nodes: BTreeMap<u32, Node>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KubernetesStatus {
    pub node: String,
    /// Whether the API answers.
    pub following: bool,
    pub service_ports: usize,
}
