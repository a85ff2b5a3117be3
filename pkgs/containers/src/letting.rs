//! Granting podman's leases, and ending them.

use crate::kernel::{cgroup, cgroup::top_of, nat, policies};
use crate::leases::{Guest, Lease};
use crate::options::tenant::Published;
use crate::{
    agent::Agent, cluster::node, messages::Started, requests::upstream, roster::Roster, values::Label,
};
use anyhow::{Context, Result, bail, ensure};
use std::{collections::HashMap, fs, net::IpAddr};
use vpnguard_options::{Problem, SECOND};
use vpnguard_sys::now;

/// For a container to start, once it has its lease.
const PATIENCE: u64 = 300 * SECOND;
const MAX_PUBLISHED: usize = 1 << 16;
const MAX_GUESTS: usize = 64;

fn check_ports(roster: &Roster, lease: &Lease) -> Result<()> {
    let mut taken = HashMap::<_, Vec<_>>::new();
    for (tenant, name, one) in roster.published().filter(|_| !lease.publish.is_empty()) {
        taken.entry((one.protocol.number(), one.port)).or_default().push((tenant, name, one.address));
    }
    ensure!(
        taken.len() + lease.publish.len() <= MAX_PUBLISHED,
        "keep the host to {MAX_PUBLISHED} published ports"
    );
    for &Published { port, protocol, address, .. } in &lease.publish {
        let others = taken.entry((protocol.number(), port)).or_default();
        if let Some((tenant, name, _)) =
            others.iter().find(|other| other.2.zip(address).is_none_or(|(one, other)| one == other))
        {
            bail!("-p {port}: {tenant}/{name} has that port; choose another");
        }
        let is_node_port = roster.node_ports.iter().any(|one| (one.protocol, one.port) == (protocol, port));
        ensure!(!is_node_port, "-p {port}: a Kubernetes Service has that node port; choose another");
        others.push((&lease.tenant, &lease.name, address));
        if roster.options().cluster().is_some_and(|cluster| cluster.uses(port)) {
            bail!("-p {port}: the cluster's hosts use that port between them; choose another");
        }
    }
    Ok(())
}

/// Tells the kernel and the folder. With `None`, the container's lease ends.
fn set(agent: &mut Agent, (tenant, name): (&Label, &Label), new: Option<Lease>) -> Result<()> {
    new.as_ref().map(|lease| lease.write(&agent.leases)).transpose()?;
    let (shared, tables) = (agent.state.shared.clone(), &mut agent.state.records);
    let mut roster = shared.roster();
    let old = roster.leases.remove(tenant, name);
    let ports = |lease: &Option<Lease>| lease.as_ref().map(|lease| lease.publish.clone()).unwrap_or_default();
    let has_other_ports = ports(&old) != ports(&new);
    if let Some(old) = old.filter(|old| new.as_ref().is_none_or(|new| new.id != old.id)) {
        let _ = fs::remove_file(Lease::path(&agent.leases, &old.id));
    }
    new.into_iter().for_each(|lease| roster.leases.insert(lease));
    roster.named(tenant, name).map(|slot| tables.index(&roster, slot)).transpose()?;
    if has_other_ports {
        policies::set_published(&tables.tables, &roster)?;
        let rules = nat::ruleset(&roster);
        drop(roster);
        agent.translation.set(rules)?;
    }
    Ok(())
}

fn is_running(roster: &Roster, lease: &Lease) -> bool {
    let entry = roster.named(&lease.tenant, &lease.name).and_then(|slot| roster.entry(slot));
    entry.and_then(|entry| entry.run.as_ref()).is_some_and(|run| run.id == lease.id)
}

pub fn grant(agent: &mut Agent, lease: Lease, address: Option<IpAddr>) -> Result<Started> {
    let (tenant, name) = (lease.tenant.clone(), lease.name.clone());
    agent.reclaim_named(&tenant, &name)?;
    let roster = agent.state.roster();
    // As after `podman network reload`.
    if let Some(slot) = roster.named(&tenant, &name).filter(|_| is_running(&roster, &lease)) {
        return Agent::started(&roster, slot);
    }
    roster.offer(&tenant, &name, now())?;
    drop(roster);
    if !agent.ended.is_empty() {
        tidy(agent)?;
    }
    set(agent, (&tenant, &name), None)?;
    check_ports(&agent.state.roster(), &lease)?;
    let offer = node::claim(&mut agent.state, agent.member.as_deref(), &tenant, &name, false)?;
    if let Some(address) =
        address.filter(|&address| offer.entry.subnets.number(address) != Some(offer.entry.number))
    {
        let remedy = "addresses are given out here; set this option to it, and leave out --ip";
        bail!(Problem::new(
            &format!("containers.tenants.{tenant}.containers.{name}.address"),
            &address,
            remedy
        ));
    }
    let slot = agent.state.change(|roster| roster.reserve(offer, now()))?;
    set(agent, (&tenant, &name), Some(lease))?;
    Agent::started(&agent.state.roster(), slot)
}

pub fn release(agent: &mut Agent, lease: &Lease) -> Result<()> {
    agent.stop(&lease.id)?;
    let roster = agent.state.roster();
    ensure!(!is_running(&roster, lease), "a running container cannot leave its tenant; stop it");
    let is_held = roster.leases.get(&lease.tenant, &lease.name).is_some_and(|held| held.id == lease.id);
    drop(roster);
    if is_held { set(agent, (&lease.tenant, &lease.name), None) } else { Ok(()) }
}

/// Of a running container. One that podman has not asked about gets an empty one.
fn lease_of(roster: &Roster, slot: u32) -> Option<Lease> {
    let entry = roster.entry(slot).filter(|entry| entry.number != 0 && !roster.is_pod(entry))?;
    let new = Lease::new(entry.run.as_ref()?.id.clone(), entry.tenant.clone(), entry.name.clone());
    Some(roster.lease(entry).cloned().unwrap_or(new))
}

fn renew(agent: &mut Agent, lease: Lease) -> Result<()> {
    set(agent, (&lease.tenant.clone(), &lease.name.clone()), Some(lease))
}

pub fn share(agent: &mut Agent, cgroups: &[u64], guest: Guest, above: &[u64]) -> Result<Started> {
    let remedy = "the container whose network it joins is in no tenant, or has stopped; start that first";
    let slot = agent.slot_with_cgroup(cgroups).context(remedy)?;
    let mut lease = lease_of(&agent.state.roster(), slot).context(remedy)?;
    ensure!(
        agent.slot_with_cgroup(above).is_none(),
        "its cgroup {} lies in another container's; give it its own",
        guest.cgroup_path
    );
    lease.guests.retain(|old| !cgroup::is_gone(old.cgroup, &old.cgroup_path));
    ensure!(lease.guests.len() < MAX_GUESTS, "keep a pod to {MAX_GUESTS} containers");
    agent.links.cover(
        *above.first().unwrap_or(&guest.cgroup),
        &top_of(&guest.cgroup_path),
        &agent.state.records.tables,
    )?;
    lease.guests.push(guest);
    renew(agent, lease)?;
    Agent::started(&agent.state.roster(), slot)
}

pub fn set_nameservers(agent: &mut Agent, id: &str, nameservers: Vec<IpAddr>) -> Result<()> {
    let roster = agent.state.roster();
    // A guest has its host's.
    let Some(lease) = agent.slot_with_id(id).and_then(|slot| lease_of(&roster, slot)) else { return Ok(()) };
    for &server in &nameservers {
        let is_listed = roster
            .options()
            .tenants
            .get(&lease.tenant)
            .is_some_and(|tenant| tenant.nameservers.iter().any(|host| host.0 == server));
        if !is_listed
            && (upstream::is_local(server)
                || !upstream::may_ask(&roster, &lease.tenant, &lease.name, server, false))
        {
            let remedy =
                format!("--dns {server} is not allowed; add it here, or let outbound reach its port 53");
            bail!(Problem::at(&format!("containers.tenants.{}.nameservers", lease.tenant), remedy));
        }
    }
    drop(roster);
    renew(agent, Lease { nameservers, ..lease })
}

/// Ends the leases whose containers have stopped, or never started.
pub fn tidy(agent: &mut Agent) -> Result<()> {
    let roster = agent.state.roster();
    let is_waiting = |lease: &Lease| {
        let entry = roster.named(&lease.tenant, &lease.name).and_then(|slot| roster.entry(slot));
        entry.is_some_and(|entry| entry.run.is_none() && now() < entry.since + PATIENCE)
            && !agent.ended.contains(&lease.id)
    };
    let over = roster.leases.all().filter(|lease| !is_running(&roster, lease) && !is_waiting(lease));
    let over = Vec::from_iter(over.map(|lease| (lease.tenant.clone(), lease.name.clone())));
    drop(roster);
    agent.ended.clear();
    over.iter().try_for_each(|(tenant, name)| set(agent, (tenant, name), None))
}
