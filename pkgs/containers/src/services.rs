//! What Kubernetes' Services mean for names and for the host's ports.

use crate::values::{Label, Transport};
use std::{collections::BTreeSet, collections::HashMap, net::IpAddr, net::Ipv4Addr, net::SocketAddrV4};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Record {
    Address(Ipv4Addr),
    /// A port, and the full name of its host.
    Port(u16, String),
    Alias(String),
    /// The full name of an address.
    Name(String),
}

#[derive(Default)]
pub struct Names {
    /// By network, and by full name.
    pub own: HashMap<(u64, String), BTreeSet<Record>>,
    /// Those outside every tenant, with each port. A pod knows one that it may reach.
    pub others: HashMap<String, (Ipv4Addr, Vec<(Transport, u16)>)>,
    pub namespaces: HashMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodePort {
    pub tenant: Label,
    pub protocol: Transport,
    pub port: u16,
    pub is_sticky: bool,
    /// This node's pods, or if it has none, the nodes that have.
    pub pods: Vec<SocketAddrV4>,
    pub nodes: Vec<IpAddr>,
}
