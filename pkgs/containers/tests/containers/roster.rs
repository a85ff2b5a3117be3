//! The container host's options, and what it decides from them.

use crate::seeded;
use proptest::prelude::*;
use serde_json::{Value, json};
use std::collections::HashSet;
use vpnguard_containers::runtime::oci::{Shared, Spec, State};
use vpnguard_containers::{options::host::Containers, requests::fair::Fair, roster::Roster, roster::Run};
use vpnguard_containers::{subnets::stable_id, values::Label};
use vpnguard_options::{Checked, File, SECOND, Text};

pub fn judge(mut tree: Value) -> Result<Containers, String> {
    tree["enable"] = true.into();
    let file = File::parse(json!({ "containers": tree }).to_string().as_bytes())?;
    Checked::of(&file).map(|checked| checked.options).map_err(|error| error.to_string())
}

pub fn label(text: &str) -> Label {
    Label::parse(text).unwrap()
}

pub fn start(roster: &mut Roster, tenant: &str, name: &str, now: u64) -> Result<u32, String> {
    let run = Run { id: name.into(), ..Run::default() };
    let offer = roster.offer(&label(tenant), &label(name), now).map_err(|problem| problem.to_string())?;
    Ok(roster.accept(offer, run, now))
}

#[test]
fn a_refusal_that_comes_too_late_is_pointed_out() {
    let warnings = |outbound: Value| {
        let tree =
            json!({ "containers": { "enable": true, "tenants": { "red": { "outbound": outbound } } } });
        let checked = Checked::<Containers>::of(&File::parse(tree.to_string().as_bytes()).unwrap()).unwrap();
        String::from_iter(checked.warnings.iter().map(ToString::to_string))
    };
    let (all, web) =
        (json!({ "networks": ["0.0.0.0/0"] }), json!({ "networks": ["0.0.0.0/0"], "ports": [443] }));
    let refuse = |address: &str| json!({ "networks": [address], "action": "refuse" });
    assert!(
        warnings(json!([all, refuse("192.0.2.3")]))
            .contains("outbound[1].networks = [\"192.0.2.3\"]: an earlier")
    );
    for sound in [
        json!([refuse("192.0.2.3"), all]),
        json!([web, refuse("192.0.2.3")]),
        json!([all, refuse("169.254.0.1")]),
    ] {
        assert_eq!(warnings(sound), "");
    }
}

#[test]
fn a_bad_option_is_refused_with_a_remedy() {
    let red = |tenant: Value| json!({ "tenants": { "red": tenant } });
    let web = |container: Value| red(json!({ "containers": { "web": container } }));
    let at = json!({ "address": "10.88.0.5", "publish": [{ "port": 80 }] });
    let many = Vec::from_iter(1..=65);
    for (tree, expected) in [
        (json!({ "tenants": { "a\"b": {} } }), "small letters"),
        (
            json!({ "pool": { "ipv4": "240.0.0.0/8" } }),
            "pool.ipv4 = \"240.0.0.0/8\": write an IPv4 subnet of /18",
        ),
        (json!({ "pool": { "ipv4": "127.0.0.0/20" } }), "a meaning of their own"),
        (json!({ "dns": { "port": 5353 } }), "dns.port = 5353"),
        (json!({ "sysctls": ["net.../../kernel"] }), "sysctls[0]"),
        (json!({ "sysctls": ["kernel.hostname"] }), "a name below net"),
        (red(json!({ "subnet": "10.88.0.1/24" })), "write 10.88.0.0/24"),
        (red(json!({ "subnet": "240.0.0.0/24" })), "overlaps the pool"),
        (red(json!({ "subnet6": "10.0.0.0/24" })), "write an IPv6 subnet of /64"),
        (red(json!({ "outbound": [{ "ports": [443] }] })), "outbound[0].networks = []: say where"),
        (red(json!({ "outbound": [{ "networks": ["::/0"], "ports": many }] })), "keep to 128"),
        (web(json!({ "address": "10.88.0.1" })), "choose one from 10.88.0.2 to 10.88.0.254"),
        (web(json!({ "publish": [{ "to": 80 }] })), "publish[0].port = 0"),
        (red(json!({ "containers": { "a": at, "b": at } })), "container a has it"),
        (
            json!({ "tenants": { "a": { "containers": { "a": at } }, "b": { "containers": { "b": at } } } }),
            "a/a has it",
        ),
    ] {
        let error = judge(tree).unwrap_err();
        assert!(error.starts_with("services.vpnguard.containers.") && error.contains(expected), "{error}");
    }
}

#[test]
fn running_containers_are_known_by_these_numbers() {
    // The first eight bytes of SHA-256.
    assert_eq!(stable_id("abc"), 0xba78_16bf_8f01_cfea);
}

#[test]
fn an_address_rests_before_another_tenant_gets_it() {
    let options = judge(json!({ "pool": { "ipv4": "240.0.0.0/30" }, "tenants": { "red": {}, "blue": {} } }));
    let mut roster = Roster::new(options.unwrap(), Vec::new(), 0);
    let slots = ["a", "b", "c"].map(|name| start(&mut roster, "red", name, 0).unwrap());
    assert!(start(&mut roster, "red", "a", 0).unwrap_err().contains("already running"));
    assert!(start(&mut roster, "green", "a", 0).unwrap_err().contains("no such tenant"));
    let zone = roster.slot(slots[1]).unwrap().zone;
    roster.stop(slots[1], SECOND);
    assert!(start(&mut roster, "blue", "a", SECOND).unwrap_err().contains("in quarantine"));
    assert_eq!((roster.expired(60 * SECOND), roster.expired(61 * SECOND)), (vec![], vec![slots[1]]));
    roster.free(slots[1], 61 * SECOND);
    assert_eq!(start(&mut roster, "blue", "a", 61 * SECOND), Ok(slots[1]));
    assert_ne!(roster.slot(slots[1]).unwrap().zone, zone);
}

#[test]
fn a_running_container_keeps_its_address_through_a_change() {
    let with =
        |containers: Value| judge(json!({ "tenants": { "red": { "containers": containers } } })).unwrap();
    let mut roster = Roster::new(with(json!({})), Vec::new(), 0);
    let early = start(&mut roster, "red", "early", 0).unwrap();
    roster.adopt(with(json!({ "web": { "address": "10.88.0.2" } })), 0);
    assert!(roster.is_outdated(roster.entry(early).unwrap()));
    assert!(
        start(&mut roster, "red", "web", 0).unwrap_err().contains("red/early still runs at this address")
    );
    roster.stop(early, 0);
    let web = start(&mut roster, "red", "web", 0).unwrap();
    assert_eq!(roster.entry(web).unwrap().number, 2);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn no_address_or_zone_is_given_out_twice(steps in prop::collection::vec((0..5, 0..2_usize, 0..9_u32), 1..150)) {
        let options = |last: u32| {
            let tenant = json!({ "subnet": "10.0.0.0/29", "containers": { "c0": { "address": format!("10.0.0.{last}") } } });
            judge(json!({ "pool": { "ipv4": "240.0.0.0/28" }, "tenants": { "red": tenant, "blue": tenant } })).unwrap()
        };
        let (mut roster, mut zones) = (Roster::new(options(2), Vec::new(), 0), HashSet::new());
        for (time, (step, tenant, number)) in (0..).zip(steps) {
            let (tenant, name, now) = (["red", "blue"][tenant], format!("c{number}"), time * 10 * SECOND);
            let running = |roster: &Roster| Vec::from_iter(roster.entries().filter(|(_, it)| it.run.is_some()).map(|(slot, it)| (slot, it.clone())));
            let (before, named) = (running(&roster), roster.named(&label(tenant), &label(&name)));
            match step {
                0 => if let Ok(slot) = start(&mut roster, tenant, &name, now) {
                    prop_assert!(zones.insert(roster.slot(slot).unwrap().zone));
                },
                1 => named.into_iter().for_each(|slot| roster.stop(slot, now)),
                2 => roster.expired(now).into_iter().for_each(|slot| roster.free(slot, now)),
                3 => roster.adopt(options(2 + number % 5), now),
                _ => {
                    let slots = (0..16).map(|slot| roster.slot(slot).unwrap().clone()).collect();
                    roster = Roster::new(roster.options().clone(), slots, now);
                }
            }
            let after = running(&roster);
            prop_assert!(before.iter().all(|one| after.contains(one) || step == 1 && named == Some(one.0)));
            let mut taken = HashSet::new();
            for (slot, entry) in roster.entries().filter(|(_, entry)| entry.number != 0) {
                prop_assert!(entry.subnets.numbers().contains(&entry.number) && taken.insert((entry.network, entry.number)));
                prop_assert_eq!(roster.named(&entry.tenant, &entry.name), Some(slot));
            }
            prop_assert_eq!(roster.entries().count() + roster.free_slots(), 15);
        }
    }
}

#[test]
fn a_flood_waits_its_turn() {
    let mut queue = Fair::new(100);
    assert_eq!((0..1000).filter(|&item| queue.push(1, item)).count(), 100);
    assert!(queue.push(2, 7));
    assert_eq!([queue.pop(), queue.pop(), queue.pop()], [Some((1, 0)), Some((2, 7)), Some((1, 1))]);
}

#[test]
fn an_annotation_is_read_as_people_type_it() {
    let read = |value: &str| {
        let state = json!({ "id": "0123456789abcdef", "status": "created", "annotations": { "vpnguard.container": value } });
        serde_json::from_value::<State>(state).unwrap().identity()
    };
    assert_eq!(read(" Red / Web\r\n"), Ok(Some((label("red"), label("web")))));
    assert_eq!(read("red"), Ok(Some((label("red"), label("0123456789ab")))));
    for bad in ["", "red/", "red/a/b", "red/a\"}", "../x"] {
        assert!(read(bad).unwrap_err().contains("write TENANT or TENANT/NAME"), "{bad}");
    }
}

#[test]
fn capabilities_count_only_in_the_hosts_user_namespace() {
    let spec = json!({ "process": { "capabilities": { "bounding": ["cap_net_raw"], "ambient": null } } });
    let spec: Spec = serde_json::from_value(spec).unwrap();
    assert!(spec.check(Shared { users: true, ..Shared::default() }).unwrap_err().contains("CAP_NET_RAW"));
    assert_eq!(spec.check(Shared::default()), Ok(()));
}
