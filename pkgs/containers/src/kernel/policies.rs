//! What the options let containers reach and be reached by, as the eBPF programs read it.

use super::{programs::Tables, records::member_id, records::to_prefix, records::words};
use crate::generated::MAX_TRACKED;
use crate::generated::types::{address, prefix, publication, rule, rules};
use crate::options::policy::{self, Rule};
use crate::values::{Label, Verdict};
use crate::{options::host::Containers, roster::Roster, services::NodePort, subnets::stable_id};
use anyhow::{Context, Result};
use ipnet::IpNet;
use std::{collections::HashMap, collections::HashSet, fs};

fn compile(list: impl Iterator<Item = Rule>) -> rules {
    let mut compiled = rules::default();
    for (place, one) in compiled.list.iter_mut().zip(list) {
        let prefix { network, mask } = to_prefix(one.network.unwrap_or(IpNet::V6(Default::default())));
        *place = rule {
            network,
            mask,
            first_port: one.ports.0,
            last_port: one.ports.1,
            protocol: one.protocol.map_or(0, |protocol| protocol.number()),
            allow: (one.verdict == Verdict::Allow).into(),
            to_host: one.network.is_none().into(),
            is_explicit: one.is_explicit().into(),
        };
        compiled.count += 1;
    }
    compiled
}

pub fn set_rules(tables: &Tables, options: &Containers) -> Result<()> {
    let members = options.declared().map(|(tenant, name, one)| {
        (member_id(tenant, name), compile(policy::rules(&one.outbound, &one.host_ports)))
    });
    let tenants = options.tenants.iter().flat_map(|(name, one)| {
        let id = stable_id(name.as_str());
        [
            (id, compile(policy::rules(&one.outbound, &one.host_ports))),
            (!id, compile(policy::clients(&one.pod_clients))),
        ]
    });
    let all = HashMap::<_, _>::from_iter(members.chain(tenants).filter(|(_, rules)| rules.count > 0));
    for owner in tables.policies.keys().into_iter().filter(|owner| !all.contains_key(owner)) {
        tables.policies.remove(&owner)?;
    }
    all.iter().try_for_each(|(owner, rules)| tables.policies.set(owner, rules))
}

pub fn set_published(tables: &Tables, roster: &Roster) -> Result<()> {
    let all = Vec::from_iter(roster.published().map(|(tenant, name, one)| publication {
        member: member_id(tenant, name),
        address: address { words: one.address.map(|host| words(host.0)).unwrap_or_default() },
        port: one.port,
        to: one.to.unwrap_or(one.port),
        protocol: one.protocol.number().into(),
    }));
    let fields = |one: &publication| (one.member, one.address.words, one.port, one.to, one.protocol);
    let kept = HashSet::<_>::from_iter(all.iter().map(fields));
    for gone in tables.published.keys().into_iter().filter(|one| !kept.contains(&fields(one))) {
        tables.published.remove(&gone)?;
    }
    all.iter().try_for_each(|one| tables.published.set(one, &0))
}

/// Tells the guard whose each node port is.
pub fn set_node_ports(tables: &Tables, ports: &[NodePort]) -> Result<()> {
    let key = |one: &NodePort| u32::from(one.protocol.number()) << 16 | u32::from(one.port);
    let all = HashMap::<_, _>::from_iter(ports.iter().map(|one| (key(one), stable_id(one.tenant.as_str()))));
    for gone in tables.node_ports.keys().into_iter().filter(|key| !all.contains_key(key)) {
        tables.node_ports.remove(&gone)?;
    }
    all.iter().try_for_each(|(key, tenant)| tables.node_ports.set(key, tenant))
}

/// How many entries of connection tracking all tenants may have. The host keeps a quarter for itself.
pub fn room() -> Result<u32> {
    let text = fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_max");
    let size: u32 = text.context("the kernel has no connection tracking")?.trim().parse()?;
    // 0 is no limit.
    Ok(if size == 0 { MAX_TRACKED } else { (size / 4 * 3).min(MAX_TRACKED) })
}

/// How many a tenant has, in both directions.
pub fn tracked(tables: &Tables, tenant: &Label) -> Result<u64> {
    let id = stable_id(tenant.as_str());
    Ok(tables.accounts.get(&id)?.unwrap_or(0).wrapping_add(tables.accounts.get(&!id)?.unwrap_or(0)))
}
