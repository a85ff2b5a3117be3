//! The agent's status, read from the kernel.

use crate::status::{Container, Counts, Status, Totals};
use crate::{agent::Agent, cluster::node, kernel::cgroup, kernel::nat::TABLE, kernel::policies};
use crate::{kubernetes::follower::Follower, options::policy::HostPorts, roster::Entry, roster::Roster};
use crate::{state::State, values::Label};
use anyhow::Result;
use std::sync::atomic::Ordering::Relaxed;
use vpnguard_options::{SECOND, Text};

/// From the roster alone, which is locked meanwhile.
fn describe(roster: &Roster, slot: u32, entry: &Entry, now: u64) -> Container {
    let tenant = roster.options().tenants.get(&entry.tenant);
    let own = tenant.and_then(|tenant| tenant.containers.get(&entry.name));
    let both = own
        .map(|one| (&one.outbound, &one.host_ports))
        .into_iter()
        .chain(tenant.map(|one| (&one.outbound, &one.host_ports)));
    let (mut outbound, mut host_ports, run) = (Vec::new(), HostPorts::default(), entry.run.as_ref());
    let (local, running) = (roster.is_own(slot), run.is_some());
    let run = run.filter(|_| local);
    for (rules, ports) in both {
        outbound.extend(rules.iter().cloned());
        host_ports.tcp.extend(&ports.tcp);
        host_ports.udp.extend(&ports.udp);
    }
    let outdated = match entry.number {
        0 if roster.is_pod(entry) => {
            Some("cut off: its namespace has left the tenant; delete the pod".into())
        }
        0 => Some("cut off: another host has taken its name or address; stop it".into()),
        _ => (local && roster.is_outdated(entry))
            .then(|| "its tenant or address has changed or gone; restart it".into()),
    };
    Container {
        tenant: entry.tenant.to_string(),
        name: entry.name.to_string(),
        declared: own.is_some(),
        pod: None,
        node: roster.options().cluster().map(|cluster| cluster.node_of(slot)),
        local,
        listeners: Vec::new(),
        running,
        seconds: now.saturating_sub(entry.since) / SECOND,
        id: run.map(|run| run.id.clone()),
        pid: run.map(|run| run.pid).filter(|&pid| pid != 0),
        cgroup: run.map(|run| run.cgroup_path.clone()),
        hostname: run.map(|run| run.hostname.clone()).filter(|name| !name.is_empty()),
        addresses: entry.subnets.both(entry.number),
        real_addresses: roster.options().pool.addresses().both(slot),
        publish: own
            .iter()
            .flat_map(|one| &one.publish)
            .chain(roster.lease(entry).iter().flat_map(|lease| &lease.publish))
            .cloned()
            .collect(),
        outbound,
        host_ports,
        counts: Counts::default(),
        problems: outdated.into_iter().collect(),
    }
}

pub fn list(state: &State, follower: Option<&Follower>) -> Result<Vec<Container>> {
    let (roster, now, tables) = (state.roster(), vpnguard_sys::now(), &state.records.tables);
    let named =
        roster.all().filter(|&(slot, entry)| entry.number != 0 || roster.is_own(slot) && entry.run.is_some());
    let mut all = Vec::from_iter(
        named.map(|(slot, entry)| (slot, entry.run.clone(), describe(&roster, slot, entry, now))),
    );
    drop(roster);
    let api = follower.map(|follower| follower.watcher.state());
    let pods = api.as_ref().map(|state| state.api.local_pods()).unwrap_or_default();
    for (slot, run, container) in &mut all {
        let pod = Label::parse(&container.name).and_then(|name| pods.get(&name));
        container.pod = pod.map(|pod| format!("{}/{}", pod.metadata.namespace, pod.metadata.name));
        let ports = tables.ports.get(slot)?.filter(|_| container.node.is_some()).unwrap_or_default();
        container
            .listeners
            .extend(ports.listeners.iter().filter(|&&port| port != 0).map(|&port| port as u16));
        let Some(run) = run.as_ref().filter(|_| container.local) else { continue };
        let Some(record) = tables.containers.get(slot)? else { continue };
        container.counts = Counts {
            sent_bytes: record.sent[1].bytes,
            received_bytes: record.received[1].bytes,
            refused: record.refused,
            throttled: record.throttled,
            fast_path: ports.shortcuts,
            overlay: ports.detours,
        };
        container.problems.extend(cgroup::strayed_to(run).map(|now| {
            format!(
                "it has no network: its hooks are for the cgroup {}, but it runs in {now}; restart it",
                run.cgroup_path
            )
        }));
        if tables.cgroups.get(&run.cgroup)? != Some(*slot) {
            container
                .problems
                .push("it has no network: the kernel does not know its cgroup; restart the agent".into());
        }
    }
    all.sort_by_key(|(.., one)| one.full_name());
    Ok(all.into_iter().map(|(.., container)| container).collect())
}

pub fn status(
    agent: &Agent,
    follower: Option<&Follower>,
    setup_problems: Vec<String>,
    warnings: impl Iterator<Item = String>,
) -> Result<Status> {
    let (containers, hooks) = (list(&agent.state, follower)?, agent.links.describe());
    let mut problems = Vec::from_iter(
        containers
            .iter()
            .flat_map(|one| one.problems.iter().map(|problem| format!("{}: {problem}", one.full_name()))),
    );
    let lacking = hooks.iter().filter(|(_, hook)| !hook.missing.is_empty());
    problems
        .extend(lacking.map(|(name, hook)| format!("{name} is not attached to {}", hook.missing.join(", "))));
    problems.extend(
        (!agent.translation.holds()).then(|| format!("the nftables table {TABLE} is not as it was loaded")),
    );
    problems.extend(setup_problems);
    let cluster = agent.member.as_ref().map(|member| node::status(&agent.state, member, &mut problems));
    let kubernetes = follower.map(|follower| follower.status(&mut problems));
    let ping_groups = std::fs::read_to_string("/proc/sys/net/ipv4/ping_group_range").unwrap_or_default();
    let no_ping = ping_groups.split_whitespace().eq(["1", "0"]);
    let shared = &agent.state.shared;
    let tenants = Vec::from_iter(shared.roster().options().tenants.keys().cloned());
    let tracked =
        |tenant: &Label| Ok((tenant.to_string(), policies::tracked(&agent.state.records.tables, tenant)?));
    Ok(Status {
        tracked_connections: tenants.iter().map(tracked).collect::<Result<_>>()?,
        pid: std::process::id(),
        healthy: problems.is_empty(),
        hooks,
        cluster,
        kubernetes,
        containers: containers
            .iter()
            .filter(|one| one.running && one.local)
            .map(|one| (one.full_name(), one.counts))
            .collect(),
        free_addresses: shared.roster().free_slots(),
        totals: Totals {
            netlink_requests: shared.netlink_requests.load(Relaxed),
            dns_requests: shared.dns_requests.load(Relaxed),
            dropped_requests: shared.dropped_requests.load(Relaxed),
            ..agent.totals
        },
        problems,
        warnings: warnings
            .chain(follower.iter().flat_map(|follower| follower.warnings.clone()))
            .chain(no_ping.then(|| "containers cannot ping; set net.ipv4.ping_group_range".into()))
            .collect(),
    })
}
