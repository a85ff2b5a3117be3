//! Which container has which slot and address.
//!
//! A declared container keeps both while it is stopped, so that its published ports and its neighbours'
//! sockets need no change. Any other keeps them for the quarantine, in case it comes back.

use super::{SLOT_BITS, Subnets, stable_id};
use crate::Nanos;
use crate::config::containers::{Containers, Tenant};
use crate::config::{Label, Problem, Verdict};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

/// What the OCI hook knows of a container.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Run {
    pub id: String,
    pub pid: u32,
    /// In clock ticks since boot, which tells it from a later process with that pid.
    pub pid_started: u64,
    pub cgroup: u64,
    /// Below the root of the hierarchy.
    pub cgroup_path: String,
    /// The UTS namespace in which it must be given a host name, or 0.
    pub uts: u32,
    pub hostname: String,
    /// The host's name, if that namespace is the container's own.
    #[serde(default)]
    pub hidden_name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub tenant: Label,
    pub name: Label,
    pub subnets: Subnets,
    pub network: u64,
    /// 0 once it has given up its name and address, and only waits to be freed.
    pub number: u32,
    pub run: Option<Run>,
    /// When it last started or stopped.
    pub since: Nanos,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slot {
    pub zone: u32,
    pub entry: Option<Entry>,
}

/// What follows from a tenant's options.
struct Network {
    id: u64,
    subnets: Subnets,
    reserved: HashSet<u32>,
    last_given: u32,
}

pub struct Roster {
    options: Containers,
    slots: Vec<Slot>,
    networks: HashMap<Label, Network>,
    by_name: HashMap<(Label, Label), u32>,
    by_number: HashMap<(u64, u32), u32>,
    /// Longest unused first.
    free: VecDeque<u32>,
    changed: BTreeSet<u32>,
}

impl Network {
    fn of(name: &Label, tenant: &Tenant) -> Self {
        let subnets = tenant.subnets();
        let reserved = tenant.containers.values().filter_map(|one| subnets.number(one.address?.0)).collect();
        Self {
            id: stable_id(&format!("{name} {} {}", subnets.0, subnets.1)),
            subnets,
            reserved,
            last_given: 0,
        }
    }
}

impl Roster {
    /// `slots` is what an earlier agent has left, if anything.
    pub fn new(options: Containers, mut slots: Vec<Slot>, now: Nanos) -> Self {
        slots.resize(options.slots() as usize, Slot::default());
        let (mut by_name, mut by_number, mut free) = (HashMap::new(), HashMap::new(), VecDeque::new());
        for (at, slot) in (0..).zip(&mut slots).skip(1) {
            slot.zone |= at;
            match &slot.entry {
                None => free.push_back(at),
                Some(Entry { number: 0, .. }) => {}
                Some(entry) => {
                    by_name.insert((entry.tenant.clone(), entry.name.clone()), at);
                    by_number.insert((entry.network, entry.number), at);
                }
            }
        }
        let (networks, changed) = Default::default();
        let mut roster =
            Self { options: options.clone(), slots, networks, by_name, by_number, free, changed };
        roster.adopt(options, now);
        roster
    }

    /// The pool must be the same. Running containers keep their addresses.
    pub fn adopt(&mut self, options: Containers, now: Nanos) {
        self.networks =
            options.tenants.iter().map(|(name, tenant)| (name.clone(), Network::of(name, tenant))).collect();
        self.options = options;
        self.settle(now);
    }

    /// Gives each declared container its place, unless a running one is in the way.
    pub fn settle(&mut self, now: Nanos) {
        let stale = self.entries().filter(|(_, entry)| entry.run.is_none() && self.is_outdated(entry));
        for slot in Vec::from_iter(stale.map(|(slot, _)| slot)) {
            self.retire(slot, now);
        }
        let declared = self.options.declared().map(|(tenant, name, _)| (tenant.clone(), name.clone()));
        for (tenant, name) in Vec::from_iter(declared.filter(|key| !self.by_name.contains_key(key))) {
            // It will be told why when it tries to start.
            let _ = self.place(&tenant, &name, now);
        }
    }

    pub fn options(&self) -> &Containers {
        &self.options
    }

    pub fn slot(&self, slot: u32) -> Option<&Slot> {
        self.slots.get(slot as usize)
    }

    pub fn entry(&self, slot: u32) -> Option<&Entry> {
        self.slot(slot)?.entry.as_ref()
    }

    pub fn entries(&self) -> impl Iterator<Item = (u32, &Entry)> {
        (0..).zip(&self.slots).filter_map(|(at, slot)| Some((at, slot.entry.as_ref()?)))
    }

    pub fn named(&self, tenant: &Label, name: &Label) -> Option<u32> {
        self.by_name.get(&(tenant.clone(), name.clone())).copied()
    }

    pub fn numbered(&self, network: u64, number: u32) -> Option<u32> {
        self.by_number.get(&(network, number)).copied()
    }

    pub fn free_slots(&self) -> usize {
        self.free.len()
    }

    /// The slots that the kernel has yet to hear of.
    pub fn take_changes(&mut self) -> BTreeSet<u32> {
        std::mem::take(&mut self.changed)
    }

    pub fn is_declared(&self, entry: &Entry) -> bool {
        let tenant = self.options.tenants.get(&entry.tenant);
        entry.number != 0 && tenant.is_some_and(|tenant| tenant.containers.contains_key(&entry.name))
    }

    fn declared_number(&self, tenant: &Label, name: &Label) -> Option<u32> {
        self.networks
            .get(tenant)?
            .subnets
            .number(self.options.tenants[tenant].containers.get(name)?.address?.0)
    }

    /// Whether it has an address that the options would not give it.
    pub fn is_outdated(&self, entry: &Entry) -> bool {
        let fits = |network: &Network| match self.declared_number(&entry.tenant, &entry.name) {
            Some(number) => number == entry.number,
            None => !network.reserved.contains(&entry.number),
        };
        entry.number != 0
            && !self.networks.get(&entry.tenant).is_some_and(|one| one.id == entry.network && fits(one))
    }

    fn change(&mut self, slot: u32) -> &mut Slot {
        self.changed.insert(slot);
        &mut self.slots[slot as usize]
    }

    fn retire(&mut self, slot: u32, now: Nanos) {
        let Some(entry) = self.change(slot).entry.as_mut().filter(|entry| entry.number != 0) else { return };
        entry.since = now;
        let number = (entry.network, std::mem::take(&mut entry.number));
        let name = (entry.tenant.clone(), entry.name.clone());
        self.by_name.remove(&name);
        self.by_number.remove(&number);
    }

    fn unused_number(&mut self, tenant: &Label, now: Nanos) -> Option<u32> {
        let network = self.networks.get_mut(tenant)?;
        let (id, numbers) = (network.id, network.subnets.numbers());
        let next = (network.last_given + 1).max(*numbers.start());
        let mut in_turn = (next..=*numbers.end()).chain(*numbers.start()..next);
        if let Some(number) = in_turn
            .find(|number| !network.reserved.contains(number) && !self.by_number.contains_key(&(id, *number)))
        {
            network.last_given = number;
            return Some(number);
        }
        // Within a tenant, an address needs no quarantine.
        let stopped = |entry: &Entry| entry.network == id && entry.number != 0 && entry.run.is_none();
        let spare = self.entries().filter(|(_, entry)| stopped(entry) && !self.is_declared(entry));
        let (slot, number) =
            spare.min_by_key(|(_, entry)| entry.since).map(|(slot, entry)| (slot, entry.number))?;
        self.retire(slot, now);
        Some(number)
    }

    fn place(&mut self, tenant: &Label, name: &Label, now: Nanos) -> Result<u32, Problem> {
        let (path, Network { id: network, subnets, .. }) =
            (format!("containers.tenants.{tenant}"), &self.networks[tenant]);
        let (network, subnets) = (*network, *subnets);
        let Some(&slot) = self.free.front() else {
            let remedy =
                "every address is in use or in quarantine; widen it, or shorten containers.quarantine";
            return Err(Problem::new("containers.pool.ipv4", &self.options.pool.ipv4, remedy));
        };
        let number = self
            .declared_number(tenant, name)
            .or_else(|| self.unused_number(tenant, now))
            .ok_or_else(|| {
                Problem::new(
                    &format!("{path}.subnet"),
                    &subnets.0.to_string(),
                    "every address is in use; widen it",
                )
            })?;
        if let Some(holder) = self.numbered(network, number).and_then(|slot| self.entry(slot)) {
            let remedy = format!("{tenant}/{} still runs at this address; restart it", holder.name);
            return Err(Problem::new(
                &format!("{path}.containers.{name}.address"),
                &subnets.ipv4(number),
                remedy,
            ));
        }
        self.free.pop_front();
        self.by_name.insert((tenant.clone(), name.clone()), slot);
        self.by_number.insert((network, number), slot);
        let (tenant, name) = (tenant.clone(), name.clone());
        self.change(slot).entry =
            Some(Entry { tenant, name, subnets, network, number, run: None, since: now });
        Ok(slot)
    }

    /// Sockets that outlive a run must not pass for the next one's.
    fn next_zone(&mut self, slot: u32) -> &mut Slot {
        let slot = self.change(slot);
        slot.zone = slot.zone.wrapping_add(1 << SLOT_BITS) & i32::MAX as u32;
        slot
    }

    pub fn start(&mut self, tenant: &Label, name: &Label, run: Run, now: Nanos) -> Result<u32, Problem> {
        let path = || format!("containers.tenants.{tenant}");
        let Some(options) = self.options.tenants.get(tenant) else {
            return Err(Problem::at(
                &path(),
                "there is no such tenant; declare it, or correct the annotation",
            ));
        };
        if options.undeclared == Verdict::Refuse && !options.containers.contains_key(name) {
            let remedy = format!("declare containers.{name} there, or correct the annotation");
            return Err(Problem::new(&format!("{}.undeclared", path()), &options.undeclared, remedy));
        }
        let slot = self.named(tenant, name).map_or_else(|| self.place(tenant, name, now), Ok)?;
        if let Some(other) = self.entry(slot).and_then(|entry| entry.run.as_ref()) {
            let remedy = format!("it is already running, as {}; stop that, or choose another name", other.id);
            return Err(Problem::at(&format!("{}.containers.{name}", path()), remedy));
        }
        if let Some(entry) = &mut self.next_zone(slot).entry {
            (entry.run, entry.since) = (Some(run), now);
        }
        Ok(slot)
    }

    pub fn stop(&mut self, slot: u32, now: Nanos) {
        if let Some(entry) = &mut self.change(slot).entry {
            (entry.run, entry.since) = (None, now);
        }
        if self.entry(slot).is_some_and(|entry| self.is_outdated(entry)) {
            self.settle(now);
        }
    }

    /// The slots whose quarantine is over.
    pub fn expired(&self, now: Nanos) -> Vec<u32> {
        let is_over = |entry: &Entry| entry.run.is_none() && now >= entry.since + self.options.quarantine.0;
        self.entries()
            .filter(|(_, entry)| is_over(entry) && !self.is_declared(entry))
            .map(|(slot, _)| slot)
            .collect()
    }

    pub fn free(&mut self, slot: u32, now: Nanos) {
        self.retire(slot, now);
        if self.next_zone(slot).entry.take().is_some() {
            self.free.push_back(slot);
        }
    }
}
