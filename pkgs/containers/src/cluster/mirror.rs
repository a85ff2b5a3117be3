//! What the hosts of a cluster keep in etcd, and one host's copy of it.
//!
//! A host decides from its copy, and writes on condition that the tenant's keys have not changed since.
//! So of two hosts that choose one name or address, one fails and chooses again.

use crate::roster::{Entry, Offer, Roster, Run};
use crate::{
    generated::ALIASES, options::host::Containers, subnets::Subnets, values::Label, values::PublicKey,
};
use ipnet::{Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{collections::BTreeMap, collections::BTreeSet, fmt};
use vpnguard_options::{Host, Nanos, Text};

/// etcd takes 128 in one transaction.
const MAX_WRITES: usize = 100;

/// The ports that a container listens on. Each goes by the reserved port at its index, and 0 is none.
pub type Listeners = [u16; ALIASES];

/// Below the cluster's prefix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// What all hosts must agree on.
    Settings,
    /// Written once a host's containers are, and null when it has been forgotten.
    Node(u32),
    /// Lasts as long as the host's lease, and holds its boot id.
    Alive(u32),
    Container(u32, Label),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Settings => write!(f, "settings"),
            Self::Node(node) => write!(f, "nodes/{node}"),
            Self::Alive(node) => write!(f, "alive/{node}"),
            Self::Container(slot, tenant) => write!(f, "containers/{tenant}/{slot}"),
        }
    }
}

impl Key {
    /// `None` for a key of some later release.
    pub fn parse(text: &str) -> Option<Self> {
        Some(match Vec::from_iter(text.split('/'))[..] {
            ["settings"] => Self::Settings,
            ["nodes", node] => Self::Node(node.parse().ok()?),
            ["alive", node] => Self::Alive(node.parse().ok()?),
            ["containers", tenant, slot] => Self::Container(slot.parse().ok()?, Label::parse(tenant)?),
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Node {
    pub name: String,
    pub addresses: Vec<Host>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encryption: Option<Seal>,
}

/// A host's end of WireGuard.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Seal {
    pub key: PublicKey,
    pub port: u16,
    /// Those that it has within.
    pub addresses: [Host; 2],
}

#[derive(Deserialize, Serialize)]
struct Placement {
    name: Label,
    subnet: String,
    subnet6: String,
    network: String,
    number: u32,
    running: bool,
    listeners: Listeners,
}

fn placement(entry: &Entry, running: bool, listeners: Listeners) -> Value {
    let (name, Subnets(subnet, subnet6)) = (entry.name.clone(), entry.subnets);
    let [subnet, subnet6, network] =
        [subnet.to_string(), subnet6.to_string(), format!("{:x}", entry.network)];
    json!(Placement { name, subnet, subnet6, network, number: entry.number, running, listeners })
}

fn entry(tenant: &Label, value: &Value, since: Nanos) -> Option<(Entry, Listeners)> {
    let Placement { name, subnet, subnet6, network, number, running, listeners } =
        Placement::deserialize(value).ok()?;
    let subnets = Subnets(subnet.parse::<Ipv4Net>().ok()?.trunc(), subnet6.parse::<Ipv6Net>().ok()?.trunc());
    let (network, run) = (u64::from_str_radix(&network, 16).ok()?, running.then(Run::default));
    let fits = subnets.1.prefix_len() == 64 && (1..=subnets.0.hostmask().to_bits()).contains(&number);
    fits.then(|| (Entry { tenant: tenant.clone(), name, subnets, network, number, run, since }, listeners))
}

pub fn settings(options: &Containers) -> Value {
    let cluster = &options.cluster;
    json!({
        "pool.ipv4": options.pool.ipv4,
        "pool.ipv6": options.pool.ipv6,
        "cluster.containersPerNode": cluster.containers_per_node,
        "cluster.overlayPort": cluster.overlay_port,
        "cluster.fastPath.firstPort": cluster.fast_path.first_port,
        "cluster.fastPath.portsPerContainer": cluster.fast_path.ports_per_container,
        "cluster.addresses": if cluster.addresses[0].0.is_ipv4() { "IPv4 first" } else { "IPv6 first" },
    })
}

/// It happens only if no key that starts with one of `unchanged` has been written after `revision`.
#[derive(Debug, Default)]
pub struct Change {
    pub revision: u64,
    pub unchanged: Vec<String>,
    /// `None` deletes.
    pub writes: BTreeMap<Key, Option<Value>>,
}

#[derive(Default)]
pub struct Mirror {
    /// 0 until it has been read.
    pub revision: u64,
    /// With the revision that wrote each.
    values: BTreeMap<Key, (u64, Value)>,
    /// What the roster has yet to learn: some slots, or all.
    news: BTreeSet<u32>,
    all_is_news: bool,
}

impl Mirror {
    pub fn replace(&mut self, revision: u64, values: impl IntoIterator<Item = (Key, (u64, Value))>) {
        *self =
            Self { revision, values: values.into_iter().collect(), news: BTreeSet::new(), all_is_news: true };
    }

    pub fn apply(&mut self, revision: u64, key: Key, value: Option<Value>) {
        match key {
            Key::Container(slot, _) => drop(self.news.insert(slot)),
            _ => self.all_is_news = true,
        }
        self.revision = revision;
        match value {
            Some(value) => self.values.insert(key, (revision, value)),
            None => self.values.remove(&key),
        };
    }

    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.values.get(key).map(|(_, value)| value)
    }

    /// `None` for one that has been forgotten.
    pub fn nodes(&self) -> impl Iterator<Item = (u32, Option<Node>)> {
        self.values.range(Key::Node(0)..Key::Alive(0)).filter_map(|(key, (_, value))| match key {
            Key::Node(number) => Some((*number, Node::deserialize(value).ok())),
            _ => None,
        })
    }

    /// A write whose answer was lost can leave a slot in two tenants, until its host tidies up.
    fn in_slots(&self, slots: std::ops::Range<u32>) -> impl Iterator<Item = (&Key, &(u64, Value))> {
        let first = |slot| Key::Container(slot, Label::least());
        self.values.range(first(slots.start)..first(slots.end))
    }

    pub fn has_slot(&self, slot: u32) -> bool {
        self.in_slots(slot..slot + 1).next().is_some()
    }

    /// Tells the roster of the other hosts' containers. Returns the listeners of each slot that may have changed.
    pub fn teach(&mut self, roster: &mut Roster, now: Nanos) -> Vec<(u32, Listeners)> {
        let (options, mut slots) = (roster.options(), std::mem::take(&mut self.news));
        let (cluster, count) = (options.cluster.clone(), options.pool.slots());
        if std::mem::take(&mut self.all_is_news) {
            let written = self.in_slots(0..count).filter_map(|(key, _)| match key {
                Key::Container(slot, _) => Some(*slot),
                _ => None,
            });
            slots.extend(written.chain(roster.all().map(|(slot, _)| slot)));
            let nodes = self.nodes().map(|(node, _)| node);
            roster.lapsed = nodes.filter(|&node| self.get(&Key::Alive(node)).is_none()).collect();
        }
        let mut taught = Vec::new();
        for slot in Vec::from_iter(slots.into_iter().filter(|&slot| !roster.is_own(slot))) {
            let newest =
                self.in_slots(slot..slot.saturating_add(1)).max_by_key(|(_, (revision, _))| *revision);
            let found = newest.and_then(|(key, (_, value))| match key {
                Key::Container(_, tenant) => entry(tenant, value, now),
                _ => None,
            });
            // An etcd that has lost its data says nothing of a host until that host has written it all again.
            let is_known = found.is_some() || self.get(&Key::Node(cluster.node_of(slot))).is_some();
            if is_known && (cluster.containers_per_node..count).contains(&slot) {
                taught.push((slot, found.as_ref().map(|(_, listeners)| *listeners).unwrap_or_default()));
                roster.learn(slot, found.map(|(entry, _)| entry), now);
            }
        }
        taught
    }

    fn change(&self, tenant: &Label) -> Change {
        Change {
            revision: self.revision,
            unchanged: vec![format!("containers/{tenant}/")],
            ..Change::default()
        }
    }

    /// What makes an offer this host's.
    pub fn claim(&self, roster: &Roster, offer: &Offer, listeners: Listeners) -> Change {
        let (tenant, cluster) = (&offer.entry.tenant, &roster.options().cluster);
        let mut change = self.change(tenant);
        for &slot in &offer.displaces {
            change.writes.insert(Key::Container(slot, tenant.clone()), None);
            // Its host may have come back.
            change.unchanged.push(Key::Alive(cluster.node_of(slot)).to_string());
        }
        let key = Key::Container(offer.slot, tenant.clone());
        change.writes.insert(key, Some(placement(&offer.entry, true, listeners)));
        change
    }

    /// What brings etcd into line with this host's containers. The roster must have been taught.
    pub fn corrections(&self, roster: &Roster, listeners: impl Fn(u32) -> Listeners) -> Vec<Change> {
        let placed = roster.entries().filter(|(_, entry)| entry.number != 0).map(|(slot, entry)| {
            (
                Key::Container(slot, entry.tenant.clone()),
                Some(placement(entry, entry.run.is_some(), listeners(slot))),
            )
        });
        let written = self.in_slots(roster.options().own_slots()).map(|(key, _)| (key.clone(), None));
        let mut wanted = BTreeMap::from_iter(written);
        wanted.extend(placed);
        let mut changes = BTreeMap::new();
        for (key, value) in wanted.into_iter().filter(|(key, value)| self.get(key) != value.as_ref()) {
            let Key::Container(_, tenant) = &key else { continue };
            let change: &mut Change = changes.entry(tenant.clone()).or_insert_with(|| self.change(tenant));
            if change.writes.len() < MAX_WRITES {
                change.writes.insert(key, value);
            }
        }
        changes.into_values().collect()
    }

    /// The next step in freeing a lapsed host's addresses and number, if any is left.
    pub fn forgetting(&self, options: &Containers, node: u32) -> Option<Change> {
        let keys = self.in_slots(options.cluster.slots_of(node)).take(MAX_WRITES);
        let mut writes = BTreeMap::from_iter(keys.map(|(key, _)| (key.clone(), None)));
        if writes.is_empty() {
            self.get(&Key::Node(node)).filter(|value| !value.is_null())?;
            writes.insert(Key::Node(node), Some(Value::Null));
        }
        Some(Change { revision: self.revision, unchanged: vec![Key::Alive(node).to_string()], writes })
    }
}
