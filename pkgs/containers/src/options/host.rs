//! The container host's options, and what makes them valid.

use super::pool::{Pool, check_subnet, known};
use super::tenant::{Container, Published, Tenant};
use super::{cluster::Cluster, kubernetes::Kubernetes, policy};
use crate::subnets::Subnets;
use crate::values::{Domain, EtcFile, Family, Label, Sysctl, Transport, Verdict};
use std::{collections::BTreeMap, net::SocketAddr};
use vpnguard_options::{File, Findings, MILLISECOND, SECOND, Section, Size, Span, options};

pub const MAX_TENANTS: usize = 4096;
const MAX_SYSCTLS: usize = 256;
const SYSCTLS: [&str; 14] = [
    "net.core.rmem_max",
    "net.core.somaxconn",
    "net.core.wmem_max",
    "net.ipv4.ip_default_ttl",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fastopen",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_wmem",
    "net.ipv6.bindv6only",
    "net.ipv6.conf.all.disable_ipv6",
];

options! {
    Containers {
        enable: bool = false,
        tenants: BTreeMap<Label, Tenant> = BTreeMap::new(),
        unlabelled: Verdict = Verdict::Refuse,
        pool: Pool = Pool::default(),
        quarantine: Span = Span(60 * SECOND),
        mtu: Size = Size(1500),
        unprivileged_port_start: u16 = 0,
        extra_families: Vec<Family> = Vec::new(),
        etc_files: Vec<EtcFile> = vec![EtcFile::Hostname, EtcFile::Hosts, EtcFile::Resolver],
        sysctls: Vec<Sysctl> = SYSCTLS.map(known).into(),
        dns: Dns = Dns::default(),
        requests: Requests = Requests::default(),
        cluster: Cluster = Cluster::default(),
        kubernetes: Kubernetes = Kubernetes::default(),
    }
    Dns { domain: Domain = known("internal"), port: u16 = 753 }
    Requests { per_second: u32 = 5000, burst: Span = Span(100 * MILLISECOND), timeout: Span = Span(5 * SECOND) }
}

impl Containers {
    pub fn cluster(&self) -> Option<&Cluster> {
        self.cluster.enable.then_some(&self.cluster)
    }

    pub fn kubernetes(&self) -> Option<&Kubernetes> {
        self.kubernetes.enable.then_some(&self.kubernetes)
    }

    /// The id and the subnets of a tenant's pods. A pod's number is its slot.
    pub fn pod_network(&self, tenant: &Label) -> Option<(u64, Subnets)> {
        let subnets = Subnets(self.pool.addresses().0, self.tenants.get(tenant)?.subnets().1);
        Some((subnets.network_id(tenant), subnets))
    }

    /// Whether the outbound rules let a container reach this.
    pub fn allows(&self, tenant: &Label, name: &Label, to: SocketAddr, protocol: Transport) -> bool {
        let Some(tenant) = self.tenants.get(tenant) else { return false };
        let lists =
            tenant.containers.get(name).map(|own| &own.outbound).into_iter().chain([&tenant.outbound]);
        lists.filter_map(|outbound| policy::judge(outbound, to, protocol)).next() == Some(Verdict::Allow)
    }

    /// Those that this host gives out.
    pub fn own_slots(&self) -> std::ops::Range<u32> {
        self.cluster().map_or(1..self.pool.slots(), |cluster| cluster.slots_of(cluster.node))
    }

    pub fn declared(&self) -> impl Iterator<Item = (&Label, &Label, &Container)> {
        self.tenants.iter().flat_map(|(tenant, options)| {
            options.containers.iter().map(move |(name, container)| (tenant, name, container))
        })
    }

    /// Each with its option's path, and its container's name.
    fn published(&self) -> impl Iterator<Item = (String, String, &Published)> {
        self.declared().flat_map(|(tenant, name, container)| {
            container.publish.iter().enumerate().map(move |(at, one)| {
                (format!("tenants.{tenant}.containers.{name}.publish[{at}]"), format!("{tenant}/{name}"), one)
            })
        })
    }

    fn check_published(&self, found: &mut Findings) {
        let mut taken = BTreeMap::new();
        for (path, name, one) in self.published() {
            let at = |option: &str| format!("{path}.{option}");
            found.within(&at("port"), one.port, 1..=u16::MAX);
            one.to.inspect(|&to| found.within(&at("to"), to, 1..=u16::MAX));
            if one.protocol == Transport::Ping {
                found.refuse(&at("protocol"), &one.protocol, "write \"tcp\" or \"udp\"");
            }
            let key = (one.protocol == Transport::Tcp, one.port, one.address.map(|host| host.0));
            if let Some(other) = taken.insert(key, name) {
                found.refuse(
                    &at("port"),
                    &one.port,
                    format!("{other} has it; choose another port or address"),
                );
            }
        }
    }
}

impl Section for Containers {
    const NAME: &'static str = "containers";

    fn check(&mut self, _: &File, found: &mut Findings) {
        if self.tenants.len() > MAX_TENANTS {
            found.require("tenants", format!("there are {}; keep to {MAX_TENANTS}", self.tenants.len()));
            return;
        }
        if self.tenants.is_empty() {
            found.warn(
                "tenants",
                &self.tenants,
                "no container can start; declare one, such as tenants.red = { }",
            );
        }
        check_subnet("pool.ipv6", self.pool.ipv6, false, (96, 96), found);
        let declared = self.declared().count();
        if check_subnet("pool.ipv4", self.pool.ipv4, true, (18, 30), found) {
            if declared >= self.pool.slots() as usize {
                let remedy = format!("it has no room for {declared} containers; widen it");
                found.refuse("pool.ipv4", &self.pool.ipv4, remedy);
            }
            let published = self.published().map(|(path, _, one)| (format!("{path}.port"), one.port));
            let taken = self.tenants.values().flat_map(|one| [one.subnet, one.subnet6]);
            self.cluster().inspect(|cluster| cluster.check(&self.pool, published, taken, found));
        }
        for (name, tenant) in &self.tenants {
            tenant.check(&format!("tenants.{name}"), &self.pool, found);
        }
        self.check_published(found);
        self.kubernetes().inspect(|kubernetes| kubernetes.check(&self.pool, found));
        if self.sysctls.len() > MAX_SYSCTLS {
            found.refuse("sysctls", &self.sysctls, format!("keep to {MAX_SYSCTLS}"));
        }
        if self.extra_families.contains(&Family::Vsock) {
            found.warn(
                "extraFamilies",
                &self.extra_families,
                "every container can reach the others over vsock; remove it",
            );
        }
        found.within("quarantine", self.quarantine, Span(SECOND)..=Span(3600 * SECOND));
        found.within("mtu", self.mtu, Size(1280)..=Size(65_535));
        found.within("unprivilegedPortStart", self.unprivileged_port_start, 0..=1024);
        // While the agent is down, only root may take its place.
        found.within("dns.port", self.dns.port, 1..=1023);
        found.within("requests.perSecond", self.requests.per_second, 10..=1_000_000);
        found.within("requests.burst", self.requests.burst, Span(MILLISECOND)..=Span(10 * SECOND));
        found.within("requests.timeout", self.requests.timeout, Span(100 * MILLISECOND)..=Span(60 * SECOND));
    }
}
