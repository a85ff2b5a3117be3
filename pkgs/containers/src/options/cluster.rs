//! The options of a container host that is one of several.

use super::pool::{Pool, check_subnet, known, overlap};
use crate::{generated::ALIASES, subnets::Subnets, values::Label, values::Server};
use std::{net::IpAddr, ops::Range};
use vpnguard_options::{FilePath, Findings, Host, SECOND, Span, Subnet, Text, options, secret::Certificate};

const MAX_ENDPOINTS: usize = 9;

options! {
    Cluster {
        enable: bool = false,
        node: u32 = 0,
        addresses: Vec<Host> = Vec::new(),
        containers_per_node: u32 = 128,
        overlay_port: u16 = 8473,
        fast_path: FastPath = FastPath::default(),
        encryption: Encryption = Encryption::default(),
        etcd: Etcd = Etcd::default(),
    }
    Encryption {
        enable: bool = true,
        port: u16 = 8474,
        subnet: Subnet = known("240.255.0.0/16"),
        subnet6: Subnet = known("fd76:706e:6776::/96"),
    }
    FastPath { enable: bool = true, first_port: u16 = 13_000, ports_per_container: u32 = 128 }
    Etcd {
        endpoints: Vec<Server> = Vec::new(),
        certificate: Option<Certificate> = None,
        user: Option<String> = None,
        password_file: Option<FilePath> = None,
        name: Label = Label::parse("default").expect("it is a label"),
        lease: Span = Span(15 * SECOND),
    }
}

impl Cluster {
    pub fn slots_of(&self, node: u32) -> Range<u32> {
        node * self.containers_per_node..(node + 1) * self.containers_per_node
    }

    pub fn node_of(&self, slot: u32) -> u32 {
        slot / self.containers_per_node
    }

    /// Those that every node keeps for its containers.
    pub fn ports(&self) -> Range<u32> {
        let first = u32::from(self.fast_path.first_port);
        first
            ..first
                .saturating_add(self.containers_per_node.saturating_mul(self.fast_path.ports_per_container))
    }

    /// Whether the hosts talk to each other on this port.
    pub fn uses(&self, port: u16) -> bool {
        self.ports().contains(&port.into())
            || port == self.overlay_port
            || self.encryption.enable && port == self.encryption.port
    }

    /// Where each node has the address with its number, if they talk through WireGuard.
    pub fn inner_subnets(&self) -> Option<Subnets> {
        Subnets::new(self.encryption.subnet.0, self.encryption.subnet6.0).filter(|_| self.encryption.enable)
    }

    /// This host's addresses on both paths. The overlay has the first.
    pub fn ends(&self) -> Vec<IpAddr> {
        let declared = || self.addresses.iter().map(|host| host.0).collect();
        self.inner_subnets().map_or_else(declared, |inner| inner.both(self.node).into())
    }

    /// `taken` are the subnets that have another use.
    fn check_encryption(&self, taken: &[Subnet], found: &mut Findings) {
        let Encryption { port, subnet, subnet6, .. } = self.encryption;
        for (option, subnet, is_ipv4, length) in
            [("subnet", subnet, true, 16), ("subnet6", subnet6, false, 96)]
        {
            let path = format!("cluster.encryption.{option}");
            let is_used = taken.iter().any(|other| overlap(other.0, subnet.0))
                || self.addresses.iter().any(|host| subnet.0.contains(&host.0));
            if check_subnet(&path, subnet, is_ipv4, (length, length), found) && is_used {
                found.refuse(
                    &path,
                    &subnet,
                    "the pool, a tenant or this host has addresses in it; choose another",
                );
            }
        }
        found.within("cluster.encryption.port", port, 1..=u16::MAX);
        if port == self.overlay_port {
            found.refuse("cluster.encryption.port", &port, "it is cluster.overlayPort; choose another");
        }
    }

    fn check_sizes(&self, slots: u32, found: &mut Findings) {
        let per_container = self.fast_path.ports_per_container;
        let sizes = [
            ("containersPerNode", self.containers_per_node, 2),
            ("fastPath.portsPerContainer", per_container, 2 * ALIASES as u32),
        ];
        for (option, size, least) in sizes {
            if !size.is_power_of_two() || size < least {
                let remedy = format!("choose a power of two, from {least}");
                return found.refuse(&format!("cluster.{option}"), &size, remedy);
            }
        }
        let last = (slots / self.containers_per_node).saturating_sub(1);
        if !(1..=last).contains(&self.node) {
            let remedy =
                format!("give each host a number of its own, from 1 to {last}; a wider pool has more");
            found.refuse("cluster.node", &self.node, remedy);
        }
        found.within("cluster.fastPath.firstPort", self.fast_path.first_port, 1024..=u16::MAX);
        if self.ports().end > 1 << 16 {
            let remedy = "with containersPerNode and firstPort, it goes past port 65535; lower one of them";
            found.refuse("cluster.fastPath.portsPerContainer", &per_container, remedy);
        }
    }

    pub(super) fn check(
        &self,
        pool: &Pool,
        published: impl Iterator<Item = (String, u16)>,
        tenants: impl Iterator<Item = Subnet>,
        found: &mut Findings,
    ) {
        self.check_sizes(pool.slots(), found);
        if self.encryption.enable {
            self.check_encryption(&Vec::from_iter(tenants.chain([pool.ipv4, pool.ipv6])), found);
        }
        let families = Vec::from_iter(self.addresses.iter().map(|host| host.0.is_ipv4()));
        let is_taken = |Host(address): &Host| {
            address.is_loopback() || [pool.ipv4, pool.ipv6].iter().any(|pool| pool.0.contains(address))
        };
        if !matches!(families[..], [_] | [true, false] | [false, true]) || self.addresses.iter().any(is_taken)
        {
            let remedy =
                "write where the other hosts reach this one: an IPv4 address, an IPv6 address or both";
            found.refuse("cluster.addresses", &self.addresses, remedy);
        }

        let (ports, overlay) = (self.ports(), self.overlay_port);
        let reserved =
            format!("ports {} to {} are the fast path's; choose another", ports.start, ports.end - 1);
        found.within("cluster.overlayPort", overlay, 1..=u16::MAX);
        if ports.contains(&overlay.into()) {
            found.refuse("cluster.overlayPort", &overlay, &reserved);
        }
        for (path, port) in published {
            if ports.contains(&port.into()) {
                found.refuse(&path, &port, &reserved);
            } else if port == overlay {
                found.refuse(&path, &port, "it is cluster.overlayPort; choose another");
            } else if port == self.encryption.port && self.encryption.enable {
                found.refuse(&path, &port, "it is cluster.encryption.port; choose another");
            }
        }

        if !(1..=MAX_ENDPOINTS).contains(&self.etcd.endpoints.len()) {
            let remedy = format!("list 1 to {MAX_ENDPOINTS} of etcd's members");
            found.refuse("cluster.etcd.endpoints", &self.etcd.endpoints, remedy);
        }
        if self.etcd.certificate.is_none() {
            found.require(
                "cluster.etcd.certificate",
                "set its certFile, keyFile and caFile; etcd is only asked by TLS",
            );
        }
        if self.etcd.user.is_some() != self.etcd.password_file.is_some() {
            found.require("cluster.etcd.passwordFile", "set both user and passwordFile, or neither");
        }
        found.within("cluster.etcd.lease", self.etcd.lease, Span(3 * SECOND)..=Span(3600 * SECOND));
    }
}

/// The VXLAN device.
pub const OVERLAY: &str = "vgoverlay";
/// The WireGuard device.
pub const TUNNEL: &str = "vgnodes";
