//! Letting containers in, and taking back what they held.

use crate::kernel::cgroup::{self, top_of};
use crate::kernel::host::{self, Translation};
use crate::status::Totals;
use crate::{cluster::member::Member, cluster::node, generated::GATEWAY, kernel::nat};
use crate::{kernel::links::Links, messages::Start, messages::Started, roster::Run, state::State};
use crate::{roster::Roster, values::Label};
use anyhow::{Context, Result, ensure};
use std::{collections::HashMap, collections::HashSet, path::PathBuf, sync::Arc};
use vpnguard_sys::now;

pub struct Agent {
    pub state: State,
    pub links: Links,
    pub translation: Translation,
    pub totals: Totals,
    pub member: Option<Arc<Member>>,
    /// The folder of the leases, and the ids of those whose containers have ended.
    pub leases: PathBuf,
    pub ended: HashSet<String>,
    /// The slots of running containers.
    by_cgroup: HashMap<u64, u32>,
    by_id: HashMap<String, u32>,
}

impl Agent {
    pub fn new(state: State, links: Links, member: Option<Arc<Member>>, leases: PathBuf) -> Self {
        let roster = state.roster();
        let runs = || roster.entries().filter_map(|(slot, entry)| Some((entry.run.as_ref()?, slot)));
        let by_cgroup = runs().map(|(run, slot)| (run.cgroup, slot)).collect();
        let by_id = runs().map(|(run, slot)| (run.id.clone(), slot)).collect();
        drop(roster);
        let (translation, totals, ended) = Default::default();
        Self { state, links, translation, totals, member, leases, ended, by_cgroup, by_id }
    }

    pub fn stop(&mut self, id: &str) -> Result<()> {
        self.by_id.get(id).copied().map(|slot| self.stop_if(slot, cgroup::has_ended)).transpose().map(drop)
    }

    pub fn confirm_pod_by_cgroup(&mut self, cgroups: &[u64]) -> Result<()> {
        self.confirm_pod(self.slot_with_cgroup(cgroups))
    }

    pub fn slot_with_cgroup(&self, cgroups: &[u64]) -> Option<u32> {
        cgroups.iter().find_map(|id| self.by_cgroup.get(id)).copied()
    }

    pub fn slot_with_id(&self, id: &str) -> Option<u32> {
        self.by_id.get(id).copied()
    }

    pub fn confirm_pod_by_id(&mut self, id: &str) -> Result<()> {
        self.confirm_pod(self.slot_with_id(id))
    }

    /// Returns whether it had ended.
    fn stop_if(&mut self, slot: u32, has_ended: fn(&Run) -> bool) -> Result<bool> {
        let run = self.state.roster().entry(slot).and_then(|entry| entry.run.clone());
        let Some(run) = run.filter(has_ended) else { return Ok(false) };
        self.by_cgroup.remove(&run.cgroup);
        self.by_id.remove(&run.id);
        self.links.forget(run.cgroup);
        let roster = self.state.roster();
        self.ended
            .extend(roster.entry(slot).and_then(|entry| roster.lease(entry)).map(|lease| lease.id.clone()));
        drop(roster);
        self.state.change(|roster| roster.stop(slot, now())).map(|()| true)
    }

    /// Its last run may have crashed.
    pub fn reclaim_named(&mut self, tenant: &Label, name: &Label) -> Result<()> {
        let roster = self.state.roster();
        let named = roster.named(tenant, name).filter(|&slot| roster.is_own(slot));
        drop(roster);
        let has_ended = named.map(|slot| self.stop_if(slot, cgroup::has_ended)).transpose()?;
        self.totals.reclaimed += u64::from(has_ended == Some(true));
        Ok(())
    }

    pub fn admit(&mut self, Start { tenant, name, run, above }: Start) -> Result<Started> {
        self.reclaim_named(&tenant, &name)?;
        // Its cgroup may be a crashed run's.
        if let Some(slot) = self.slot_with_cgroup(&[run.cgroup]) {
            self.totals.reclaimed += u64::from(self.stop_if(slot, cgroup::has_ended)?);
        }
        let holder = self.state.roster().leases.get(&tenant, &name).map(|lease| lease.id.clone());
        let is_let = holder.is_some_and(|id| id != run.id && !self.by_id.contains_key(&id));
        ensure!(!is_let, "podman is starting another container as {tenant}/{name}; choose another name");
        let is_taken = above.iter().chain([&run.cgroup]).any(|cgroup| self.by_cgroup.contains_key(cgroup));
        ensure!(!is_taken, "its cgroup {} belongs to another container; give it its own", run.cgroup_path);
        self.links.cover(
            *above.first().unwrap_or(&run.cgroup),
            &top_of(&run.cgroup_path),
            &self.state.records.tables,
        )?;

        let (cgroup, id) = (run.cgroup, run.id.clone());
        let offer = node::claim(&mut self.state, self.member.as_deref(), &tenant, &name, run.pid == 0)?;
        let slot = self.state.change(|roster| roster.accept(offer, run, now()))?;
        self.by_cgroup.insert(cgroup, slot);
        self.by_id.insert(id, slot);
        let roster = self.state.roster();
        // In a cluster, its ports have had nowhere to lead until now.
        if roster.options().cluster.enable
            && roster.entry(slot).is_some_and(|entry| roster.is_declared(entry))
        {
            self.translation.set(nat::ruleset(&roster))?;
        }
        Self::started(&roster, slot)
    }

    pub fn started(roster: &Roster, slot: u32) -> Result<Started> {
        let (entry, options) = (roster.entry(slot).context("it has no slot")?, roster.options());
        Ok(Started {
            name: entry.name.clone(),
            addresses: entry.subnets.both(entry.number),
            prefix: entry.subnets.0.prefix_len(),
            gateway: entry.subnets.ipv4(GATEWAY).into(),
            domain: format!("{}.{}", entry.tenant, options.dns.domain),
            files: options.etc_files.clone(),
        })
    }

    /// Whether a container may start in the pod that has this slot.
    fn confirm_pod(&mut self, slot: Option<u32>) -> Result<()> {
        let roster = self.state.roster();
        let pod = slot.and_then(|slot| roster.entry(slot)).filter(|entry| roster.is_pod(entry));
        let run = pod.filter(|entry| entry.number != 0).and_then(|entry| entry.run.clone());
        let remedy =
            "give the runtime handler vpnguard's CNI plugin, or if the pod has been cut off, delete it";
        let path = run.with_context(|| format!("its pod is not in a tenant; {remedy}"))?.cgroup_path;
        drop(roster);
        self.links.cover(cgroup::lineage(&path)?[0], &top_of(&path), &self.state.records.tables)
    }

    /// Takes back what crashed containers held, and frees the addresses whose quarantine is over.
    pub fn reclaim(&mut self) -> Result<()> {
        for slot in Vec::from_iter(self.by_cgroup.values().copied()) {
            self.totals.reclaimed += u64::from(self.stop_if(slot, cgroup::has_crashed)?);
        }
        let roster = self.state.roster();
        let (mut expired, pool) = (roster.expired(now()), roster.options().pool.addresses());
        drop(roster);
        if let Some(member) = self.member.clone() {
            // Its slot and ports rest once more, after the other hosts have been told.
            let (etcd, listed) = (member.state(), std::mem::take(&mut expired));
            self.state.change(|roster| {
                for slot in listed {
                    match roster.entry(slot).is_some_and(|entry| entry.number == 0) {
                        true => expired.extend(
                            (member.standing(&etcd).is_ok() && !etcd.mirror.has_slot(slot)).then_some(slot),
                        ),
                        false => roster.retire(slot, now()),
                    }
                }
            })?;
            expired
                .iter()
                .try_for_each(|slot| self.state.records.tables.ports.set(slot, &Default::default()))?;
        }
        if !expired.is_empty() {
            host::forget_connections(expired.iter().flat_map(|&slot| pool.both(slot)))?;
            self.state.change(|roster| {
                expired.iter().for_each(|&slot| roster.free(slot, now()));
                roster.settle(now());
            })?;
        }
        Ok(())
    }
}
