//! One tenant, and the containers that it declares.

use super::policy::{HostPorts, Outbound, check_rules};
use super::pool::{Pool, check_subnet, known, overlap};
use crate::values::{Label, Transport, Verdict};
use crate::{generated::GATEWAY, generated::MAX_RULES, subnets::Subnets};
use std::collections::BTreeMap;
use vpnguard_options::{Findings, Host, Network, Subnet, options};

const MAX_NAMESERVERS: usize = 3;

options! {
    Tenant {
        subnet: Subnet = known("10.88.0.0/24"),
        subnet6: Subnet = known("fd88::/64"),
        containers: BTreeMap<Label, Container> = BTreeMap::new(),
        undeclared: Verdict = Verdict::Allow,
        outbound: Vec<Outbound> = Vec::new(),
        host_ports: HostPorts = HostPorts::default(),
        nameservers: Vec<Host> = Vec::new(),
        pod_clients: Vec<Network> = Vec::new(),
    }
    Container {
        address: Option<Host> = None,
        publish: Vec<Published> = Vec::new(),
        outbound: Vec<Outbound> = Vec::new(),
        host_ports: HostPorts = HostPorts::default(),
    }
    Published {
        port: u16 = 0,
        to: Option<u16> = None,
        protocol: Transport = Transport::Tcp,
        address: Option<Host> = None,
    }
}

impl Tenant {
    /// Of a tenant that has been checked.
    pub fn subnets(&self) -> Subnets {
        Subnets::new(self.subnet.0, self.subnet6.0).expect("the options were checked")
    }

    pub fn check(&self, path: &str, pool: &Pool, found: &mut Findings) {
        let at = |option: &str| format!("{path}.{option}");
        check_rules(path, &self.outbound, &self.host_ports, found);
        if self.nameservers.len() > MAX_NAMESERVERS {
            found.refuse(&at("nameservers"), &self.nameservers, format!("keep to {MAX_NAMESERVERS}"));
        }
        if self.pod_clients.len() > MAX_RULES {
            found.refuse(&at("podClients"), &self.pod_clients, format!("keep to {MAX_RULES}"));
        }
        if !(check_subnet(&at("subnet"), self.subnet, true, (16, 30), found)
            & check_subnet(&at("subnet6"), self.subnet6, false, (64, 64), found))
        {
            return;
        }
        for (option, subnet, real) in
            [("subnet", self.subnet, pool.ipv4), ("subnet6", self.subnet6, pool.ipv6)]
        {
            if overlap(subnet.0, real.0) {
                found.refuse(&at(option), &subnet, format!("it overlaps the pool, {real}; choose another"));
            }
        }
        let (subnets, mut taken) = (self.subnets(), BTreeMap::new());
        let numbers = subnets.numbers();
        if self.containers.len() > numbers.clone().count() {
            let remedy = format!("it has no room for {} containers; widen it", self.containers.len());
            found.refuse(&at("subnet"), &self.subnet, remedy);
        }
        for (name, container) in &self.containers {
            let path = at(&format!("containers.{name}"));
            check_rules(&path, &container.outbound, &container.host_ports, found);
            let Some(address) = container.address else { continue };
            let remedy = match subnets.number(address.0).filter(|number| numbers.contains(number)) {
                None => format!(
                    "choose one from {} to {}; {} is the gateway",
                    subnets.ipv4(*numbers.start()),
                    subnets.ipv4(*numbers.end()),
                    subnets.ipv4(GATEWAY)
                ),
                Some(number) => match taken.insert(number, name) {
                    Some(other) => format!("container {other} has it; choose another"),
                    None => continue,
                },
            };
            found.refuse(&format!("{path}.address"), &address, remedy);
        }
    }
}
