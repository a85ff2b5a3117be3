//! What the agent is asked, and what a runtime is told.

use crate::{leases::Guest, leases::Lease, roster::Run, values::EtcFile, values::Label};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    List,
    /// May a container with no annotation have the host's network?
    Unlabelled,
    /// The hook has refused one by itself, for this reason.
    Refused(String),
    Start(Box<Start>),
    /// The answer is null if Kubernetes has yet to tell of it, unless the caller has waited for that already.
    Pod(Box<Pod>, bool),
    /// podman is about to start a container on one of our networks, perhaps at this address.
    Lease(Box<Lease>, Option<IpAddr>),
    /// podman is done with this container's network.
    Release(Box<Lease>),
    /// A container joins the one that has any of the first cgroups. The last are those above its own.
    Share(Vec<u64>, Guest, Vec<u64>),
    /// The container with this id is to ask these name servers.
    Nameservers(String, Vec<IpAddr>),
    /// Is one of these cgroups an isolated pod's?
    Join(Vec<u64>),
    /// Is the pod with this id isolated?
    Check(String),
    /// With the container's id.
    Stop(String),
    /// With a node's number.
    Forget(u32),
}

#[derive(Deserialize, Serialize)]
pub struct Start {
    pub tenant: Label,
    pub name: Label,
    pub run: Run,
    /// The ids of the cgroups above its own, from the top, without the root.
    pub above: Vec<u64>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub run: Run,
    pub above: Vec<u64>,
}

/// What the hook needs to write the container's files.
#[derive(Deserialize, Serialize)]
pub struct Started {
    pub addresses: [IpAddr; 2],
    /// Of the IPv4 subnet.
    pub prefix: u8,
    pub name: Label,
    pub gateway: IpAddr,
    pub domain: String,
    pub files: Vec<EtcFile>,
}
