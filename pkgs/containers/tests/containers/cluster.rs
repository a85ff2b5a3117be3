//! Several hosts' rosters, around a model of etcd whose watches lag.

use crate::{roster::judge, roster::label, seeded};
use proptest::prelude::*;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashSet};
use vpnguard_containers::cluster::mirror::{Change, Key, Mirror};
use vpnguard_containers::{options::host::Containers, roster::Roster, roster::Run};

fn options(change: Value) -> Result<Containers, String> {
    let certificate = json!({ "certFile": "/a", "keyFile": "/b", "caFile": "/c" });
    let etcd = json!({ "endpoints": ["https://etcd.example:2379"], "certificate": certificate });
    let mut cluster = json!({ "enable": true, "node": 1, "addresses": ["192.0.2.1"], "etcd": etcd });
    cluster.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
    let red = json!({ "subnet": "10.0.0.0/29", "containers": { "c0": { "address": "10.0.0.2", "publish": [{ "port": 80 }] } } });
    judge(json!({ "cluster": cluster, "tenants": { "red": red } }))
}

#[test]
fn a_bad_option_is_refused_with_a_remedy() {
    assert!(options(json!({})).is_ok());
    for (change, expected) in [
        (json!({ "node": 0 }), "cluster.node = 0: give each host a number of its own, from 1 to 31"),
        (json!({ "node": u32::MAX }), "from 1 to 31"),
        (json!({ "containersPerNode": 0 }), "a power of two"),
        (json!({ "containersPerNode": 1_u32 << 31 }), "from 1 to 0"),
        (json!({ "addresses": [] }), "an IPv4 address, an IPv6 address or both"),
        (json!({ "addresses": ["240.0.0.9"] }), "an IPv4 address, an IPv6 address or both"),
        (json!({ "fastPath": { "portsPerContainer": 512 } }), "past port 65535"),
        (json!({ "overlayPort": 13000 }), "ports 13000 to 29383 are the fast path's"),
        (json!({ "overlayPort": 80 }), "publish[0].port = 80: it is cluster.overlayPort"),
        (json!({ "encryption": { "port": 8473 } }), "encryption.port = 8473: it is cluster.overlayPort"),
        (json!({ "encryption": { "port": 80 } }), "publish[0].port = 80: it is cluster.encryption.port"),
        (json!({ "encryption": { "subnet": "10.0.0.0/16" } }), "a tenant or this host has addresses in it"),
        (json!({ "encryption": { "subnet6": "fd01::/64" } }), "write an IPv6 subnet of /96"),
        (json!({ "etcd": { "endpoints": ["http://192.0.2.9:2379"] } }), "https://"),
        (json!({ "etcd": { "endpoints": ["https://[2001:db8::9]:2379"] } }), "only asked by TLS"),
    ] {
        let error = options(change).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[derive(Default)]
struct Etcd {
    log: Vec<(u64, Key, Option<Value>)>,
    written: BTreeMap<String, u64>,
    revision: u64,
}

impl Etcd {
    fn commit(&mut self, change: Change) -> bool {
        let is_late = |start: &String| {
            self.written.iter().any(|(key, &at)| key.starts_with(start) && at > change.revision)
        };
        if change.unchanged.iter().any(is_late) {
            return false;
        }
        self.revision += 1;
        for (key, value) in change.writes {
            match value {
                Some(_) => self.written.insert(key.to_string(), self.revision),
                None => self.written.remove(&key.to_string()),
            };
            self.log.push((self.revision, key, value));
        }
        true
    }

    fn set(&mut self, key: Key, value: Option<Value>) {
        self.commit(Change { writes: [(key, value)].into(), ..Change::default() });
    }

    fn deliver(&self, (roster, mirror): &mut (Roster, Mirror)) {
        let seen = mirror.revision;
        for (revision, key, value) in self.log.iter().filter(|event| event.0 > seen).cloned() {
            mirror.apply(revision, key, value);
        }
        mirror.teach(roster, 0);
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_name_or_address_is_given_out_twice(steps in prop::collection::vec((0..7, 0..3_usize, 0..7_u32), 1..120)) {
        let (mut etcd, red) = (Etcd::default(), label("red"));
        let mut hosts = [1, 2, 3].map(|node| {
            etcd.set(Key::Node(node), Some(json!({ "name": "host", "addresses": [] })));
            etcd.set(Key::Alive(node), Some(json!("boot")));
            let options = options(json!({ "node": node, "containersPerNode": 16 })).unwrap();
            (Roster::new(options, Vec::new(), 0), Mirror::default())
        });
        let mut has_lapsed = [false; 3];
        for (step, at, number) in steps {
            let (name, host) = (label(&format!("c{number}")), &mut hosts[at]);
            match step {
                0 | 1 => if let Ok(offer) = host.0.offer(&red, &name, 0)
                    && etcd.commit(host.1.claim(&host.0, &offer, Default::default()))
                {
                    host.0.accept(offer, Run::default(), 0);
                    etcd.deliver(host);
                },
                2 => host.0.named(&red, &name).filter(|&slot| host.0.is_own(slot)).into_iter().for_each(|slot| host.0.stop(slot, 0)),
                3 => host.1.corrections(&host.0, |_| Default::default()).into_iter().for_each(|change| _ = etcd.commit(change)),
                4 if number < 2 => {
                    has_lapsed[at] |= number == 0;
                    etcd.set(Key::Alive(at as u32 + 1), (number != 0).then(|| json!("boot")));
                }
                _ => etcd.deliver(host),
            }
            // A host that has lapsed goes on until it hears that it has been displaced.
            let (mut names, mut numbers) = (HashSet::new(), HashSet::new());
            for (at, (roster, mirror)) in hosts.iter().enumerate() {
                if !has_lapsed[at] || mirror.revision == etcd.revision {
                    for (_, entry) in roster.entries().filter(|(_, entry)| entry.run.is_some() && entry.number != 0) {
                        prop_assert!(names.insert(entry.name.clone()) && numbers.insert(entry.number));
                    }
                }
            }
        }

        for at in [0, 1, 2, 0, 1, 2] {
            etcd.deliver(&mut hosts[at]);
            hosts[at].1.corrections(&hosts[at].0, |_| Default::default()).into_iter().for_each(|change| _ = etcd.commit(change));
        }
        let views = hosts.map(|mut host| {
            etcd.deliver(&mut host);
            let placed = host.0.all().filter(|(_, entry)| entry.number != 0);
            Vec::from_iter(placed.map(|(slot, entry)| (slot, entry.name.clone(), entry.number, entry.run.is_some())))
        });
        prop_assert!(views[0] == views[1] && views[1] == views[2], "{views:?}");
    }
}
