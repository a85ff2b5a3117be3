//! Which container has which slot and address.
//!
//! A declared container keeps both while it is stopped, so that its published ports and its neighbours'
//! sockets need no change. Any other keeps them for the quarantine, in case it comes back.
//!
//! In a cluster each host gives out a block of the slots, and learns the others' from etcd. A name and an
//! address then move to the host on which their container starts.

use crate::{generated::SLOT_BITS, options::host::Containers, options::tenant::Tenant, subnets::Subnets};
use crate::{leases::Lease, leases::Leases, options::tenant::Published, services::Names, services::NodePort};
use crate::{subnets::stable_id, values::Label, values::Verdict};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::net::IpAddr;
use vpnguard_options::{Nanos, Problem};

/// What the OCI hook knows of a container.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Run {
    pub id: String,
    /// 0 for a pod, which has no first process.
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
    /// The nodes whose lease has run out. Their containers' names may be taken.
    pub lapsed: HashSet<u32>,
    /// `None` until Kubernetes has been heard from.
    pub service_names: Option<Names>,
    pub node_ports: Vec<NodePort>,
    pub leases: Leases,
    /// Those that the host itself asks, beyond any on the host.
    pub hosts_nameservers: Vec<IpAddr>,
}

/// A place for a container, which in a cluster etcd must confirm.
pub struct Offer {
    pub slot: u32,
    pub entry: Entry,
    /// The slots that must give up their name or address for it.
    pub displaces: Vec<u32>,
}

impl Network {
    fn of(name: &Label, tenant: &Tenant) -> Self {
        let subnets = tenant.subnets();
        let reserved = tenant.containers.values().filter_map(|one| subnets.number(one.address?.0)).collect();
        Self { id: subnets.network_id(name), subnets, reserved, last_given: 0 }
    }
}

impl Roster {
    /// `slots` is what an earlier agent has left, if anything.
    pub fn new(options: Containers, mut slots: Vec<Slot>, now: Nanos) -> Self {
        slots.resize(options.pool.slots() as usize, Slot::default());
        let (mut by_name, mut by_number, mut free) = (HashMap::new(), HashMap::new(), VecDeque::new());
        for (at, slot) in (0..).zip(&mut slots).skip(1) {
            slot.zone |= at;
            match &slot.entry {
                None => free.extend(options.own_slots().contains(&at).then_some(at)),
                Some(Entry { number: 0, .. }) => {}
                Some(entry) => {
                    by_name.insert((entry.tenant.clone(), entry.name.clone()), at);
                    by_number.insert((entry.network, entry.number), at);
                }
            }
        }
        let (networks, changed, lapsed, service_names, node_ports, leases, hosts_nameservers) =
            Default::default();
        let mut roster = Self {
            options: options.clone(),
            slots,
            networks,
            by_name,
            by_number,
            free,
            changed,
            lapsed,
            service_names,
            node_ports,
            leases,
            hosts_nameservers,
        };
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
        // In a cluster, nobody knows yet where it will run.
        let declared = self.options.declared().filter(|_| !self.options.cluster.enable);
        let declared = declared.map(|(tenant, name, _)| (tenant.clone(), name.clone()));
        for (tenant, name) in Vec::from_iter(declared.filter(|key| !self.by_name.contains_key(key))) {
            // It will be told why when it tries to start.
            let _ = self.offer(&tenant, &name, now).map(|offer| self.place(offer, now));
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

    /// This host's.
    pub fn entries(&self) -> impl Iterator<Item = (u32, &Entry)> {
        self.options.own_slots().filter_map(|at| Some((at, self.entry(at)?)))
    }

    /// Every host's.
    pub fn all(&self) -> impl Iterator<Item = (u32, &Entry)> {
        (0..).zip(&self.slots).filter_map(|(at, slot)| Some((at, slot.entry.as_ref()?)))
    }

    pub fn is_own(&self, slot: u32) -> bool {
        self.options.own_slots().contains(&slot)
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

    /// Unless it is for another run of that name.
    pub fn lease(&self, entry: &Entry) -> Option<&Lease> {
        let lease = self.leases.get(&entry.tenant, &entry.name).filter(|_| entry.number != 0)?;
        entry.run.as_ref().is_none_or(|run| run.id == lease.id).then_some(lease)
    }

    /// Whether it keeps its slot and its address while it is stopped.
    fn is_kept(&self, entry: &Entry) -> bool {
        self.is_declared(entry) || self.lease(entry).is_some()
    }

    /// By the options and by podman, each with its tenant and its container's name.
    pub fn published(&self) -> impl Iterator<Item = (&Label, &Label, &Published)> {
        let declared =
            self.options.declared().map(|(tenant, name, container)| (tenant, name, &container.publish));
        let leased = self.leases.all().map(|lease| (&lease.tenant, &lease.name, &lease.publish));
        declared.chain(leased).flat_map(|(tenant, name, all)| all.iter().map(move |one| (tenant, name, one)))
    }

    pub fn is_pod(&self, entry: &Entry) -> bool {
        entry.subnets.0 == self.options.pool.addresses().0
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
        let is_current = match self.is_pod(entry) {
            true => self.options.pod_network(&entry.tenant).is_some_and(|(id, _)| id == entry.network),
            false => self.networks.get(&entry.tenant).is_some_and(|one| one.id == entry.network && fits(one)),
        };
        entry.number != 0 && !is_current
    }

    fn change(&mut self, slot: u32) -> &mut Slot {
        self.changed.insert(slot);
        &mut self.slots[slot as usize]
    }

    /// It gives up its name and its address.
    pub fn retire(&mut self, slot: u32, now: Nanos) {
        let Some(entry) = self.change(slot).entry.as_mut().filter(|entry| entry.number != 0) else { return };
        entry.since = now;
        let number = (entry.network, std::mem::take(&mut entry.number));
        let name = (entry.tenant.clone(), entry.name.clone());
        // Another host has taken them while it runs, so it must reach nobody.
        if entry.run.is_some() {
            entry.network = stable_id(&format!("slot {slot}"));
        }
        self.by_name.remove(&name);
        self.by_number.remove(&number);
    }

    /// Its container, unless that has stopped or its host has lapsed.
    fn holder(&self, slot: u32) -> Option<&Entry> {
        let has_lapsed = !self.is_own(slot) && self.lapsed.contains(&self.options.cluster.node_of(slot));
        self.entry(slot).filter(|entry| entry.run.is_some() && !has_lapsed)
    }

    fn unused_number(&self, network: &Network) -> Option<u32> {
        let (id, numbers) = (network.id, network.subnets.numbers());
        let next = (network.last_given + 1).max(*numbers.start());
        let mut in_turn = (next..=*numbers.end()).chain(*numbers.start()..next);
        let is_unused =
            |number: &u32| !network.reserved.contains(number) && self.numbered(id, *number).is_none();
        in_turn.find(is_unused).or_else(|| {
            // Within a tenant, an address needs no quarantine.
            let stopped = |entry: &Entry| entry.network == id && entry.number != 0 && entry.run.is_none();
            let spare = self.all().filter(|(_, entry)| stopped(entry) && !self.is_kept(entry));
            spare.min_by_key(|(_, entry)| entry.since).map(|(_, entry)| entry.number)
        })
    }

    fn free_slot(&self, fits: impl Fn(&u32) -> bool) -> Result<u32, Problem> {
        let remedy = "every address is in use or in quarantine; widen it, or shorten containers.quarantine";
        self.free.iter().copied().find(fits).ok_or_else(|| match self.options.cluster() {
            Some(cluster) => {
                Problem::new("containers.cluster.containersPerNode", &cluster.containers_per_node, remedy)
            }
            None => Problem::new("containers.pool.ipv4", &self.options.pool.ipv4, remedy),
        })
    }

    fn check_name(&self, tenant: &Label, name: &Label, path: &str) -> Result<(), Problem> {
        let Some(options) = self.options.tenants.get(tenant) else {
            return Err(Problem::at(path, "there is no such tenant; declare it, or correct the name"));
        };
        if options.undeclared == Verdict::Refuse && !options.containers.contains_key(name) {
            let remedy = format!("declare containers.{name} there, or correct the name");
            return Err(Problem::new(&format!("{path}.undeclared"), &options.undeclared, remedy));
        }
        let Some((slot, run)) =
            self.named(tenant, name).and_then(|slot| Some((slot, self.holder(slot)?.run.as_ref()?)))
        else {
            return Ok(());
        };
        let place = match self.is_own(slot) {
            true => format!("as {}", run.id),
            false => format!("on node {}", self.options.cluster.node_of(slot)),
        };
        let remedy = format!("it is already running, {place}; stop that, or choose another name");
        Err(Problem::at(&format!("{path}.containers.{name}"), remedy))
    }

    pub fn offer(&self, tenant: &Label, name: &Label, now: Nanos) -> Result<Offer, Problem> {
        let path = format!("containers.tenants.{tenant}");
        self.check_name(tenant, name, &path)?;
        let last = self.named(tenant, name).and_then(|slot| Some((slot, self.entry(slot)?)));
        if let Some((slot, entry)) = last.filter(|&(slot, _)| self.is_own(slot)) {
            return Ok(Offer { slot, entry: entry.clone(), displaces: Vec::new() });
        }
        let (slot, network) = (self.free_slot(|_| true)?, &self.networks[tenant]);
        let kept = last.filter(|(_, entry)| !self.is_outdated(entry)).map(|(_, entry)| entry.number);
        let number = self.declared_number(tenant, name).or(kept).or_else(|| self.unused_number(network));
        let number = number.ok_or_else(|| {
            let subnet = network.subnets.0.to_string();
            Problem::new(&format!("{path}.subnet"), &subnet, "every address is in use; widen it")
        })?;
        let numbered = self.numbered(network.id, number);
        if let Some(holder) = numbered.and_then(|slot| self.holder(slot)) {
            let remedy = format!("{tenant}/{} still runs at this address; restart it", holder.name);
            return Err(Problem::new(
                &format!("{path}.containers.{name}.address"),
                &network.subnets.ipv4(number),
                remedy,
            ));
        }
        let displaces = BTreeSet::from_iter(numbered.into_iter().chain(last.map(|(slot, _)| slot)));
        let (tenant, name, Network { id, subnets, .. }) = (tenant.clone(), name.clone(), network);
        let entry = Entry { tenant, name, subnets: *subnets, network: *id, number, run: None, since: now };
        Ok(Offer { slot, entry, displaces: displaces.into_iter().collect() })
    }

    pub fn offer_pod(&self, tenant: &Label, name: &Label, now: Nanos) -> Result<Offer, Problem> {
        self.check_name(tenant, name, &format!("containers.tenants.{tenant}"))?;
        let (network, subnets) = self.options.pod_network(tenant).expect("the tenant has been checked");
        let last = self.named(tenant, name);
        let kept = last.filter(|&slot| self.is_own(slot) && self.numbered(network, slot) == Some(slot));
        let slot = kept.map_or_else(|| self.free_slot(|slot| subnets.numbers().contains(slot)), Ok)?;
        let (tenant, name) = (tenant.clone(), name.clone());
        let entry = Entry { tenant, name, subnets, network, number: slot, run: None, since: now };
        Ok(Offer { slot, entry, displaces: last.filter(|&last| last != slot).into_iter().collect() })
    }

    /// Whoever else has its name or its address loses both.
    fn insert(&mut self, slot: u32, entry: Entry, now: Nanos) {
        let (name, number) = ((entry.tenant.clone(), entry.name.clone()), (entry.network, entry.number));
        for other in [Some(slot), self.by_name.get(&name).copied(), self.by_number.get(&number).copied()] {
            other.inspect(|&other| self.retire(other, now));
        }
        self.by_name.insert(name, slot);
        self.by_number.insert(number, slot);
        self.change(slot).entry = Some(entry);
    }

    fn place(&mut self, Offer { slot, entry, .. }: Offer, now: Nanos) {
        if self.entry(slot).is_none() {
            self.free.iter().position(|&free| free == slot).map(|at| self.free.remove(at));
            let network = self.networks.get_mut(&entry.tenant).filter(|network| network.id == entry.network);
            network.into_iter().for_each(|network| network.last_given = entry.number);
        }
        self.insert(slot, entry, now);
    }

    /// For a container that is about to start.
    pub fn reserve(&mut self, mut offer: Offer, now: Nanos) -> u32 {
        let slot = offer.slot;
        offer.entry.since = now;
        self.place(offer, now);
        slot
    }

    /// Takes what another host has in one of its slots.
    pub fn learn(&mut self, slot: u32, entry: Option<Entry>, now: Nanos) {
        let known = |entry: &Entry| Entry { since: 0, ..entry.clone() };
        if self.is_own(slot) || self.entry(slot).map(known) == entry.as_ref().map(known) {
            return;
        }
        self.retire(slot, now);
        self.change(slot).entry = None;
        entry.into_iter().for_each(|entry| self.insert(slot, entry, now));
    }

    /// Sockets that outlive a run must not pass for the next one's.
    fn next_zone(&mut self, slot: u32) -> &mut Slot {
        let slot = self.change(slot);
        slot.zone = slot.zone.wrapping_add(1 << SLOT_BITS) & i32::MAX as u32;
        slot
    }

    /// Nothing may have changed since the offer.
    pub fn accept(&mut self, offer: Offer, run: Run, now: Nanos) -> u32 {
        let slot = offer.slot;
        self.place(offer, now);
        if let Some(entry) = &mut self.next_zone(slot).entry {
            (entry.run, entry.since) = (Some(run), now);
        }
        slot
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
            .filter(|(_, entry)| is_over(entry) && !self.is_kept(entry))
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
