//! Pods' addresses, their Services, and their OCI configuration.

use crate::roster::{judge, label, start};
use serde_json::{Value, json};
use std::{collections::HashSet, net::Ipv4Addr};
use vpnguard_containers::kubernetes::api::{Api, Kind, pod_name};
use vpnguard_containers::kubernetes::objects::Object;
use vpnguard_containers::kubernetes::services::{ANY_NODE, Frontend, Services};
use vpnguard_containers::{options::host::Containers, roster::Roster, roster::Run, runtime::pod};
use vpnguard_options::SECOND;

pub fn options() -> Containers {
    let kubernetes = json!({ "enable": true, "server": "https://192.0.2.1:6443" });
    let tenants = json!({ "red": { "subnet": "10.0.0.0/29" }, "blue": {} });
    judge(json!({ "tenants": tenants, "pool": { "ipv4": "240.0.0.0/28" }, "kubernetes": kubernetes }))
        .unwrap()
}

pub fn start_pod(roster: &mut Roster, name: &str) -> Option<u32> {
    let offer = roster.offer_pod(&label("red"), &label(name), 0).ok()?;
    Some(roster.accept(offer, Run::default(), 0))
}

#[test]
fn kubernetes_needs_a_server_and_a_name_server_outside_the_pool() {
    let error = judge(json!({ "kubernetes": { "enable": true, "clusterDns": "240.0.0.9" } })).unwrap_err();
    assert!(
        error.contains("kubernetes.server") && error.contains("kubernetes.clusterDns = \"240.0.0.9\""),
        "{error}"
    );
}

#[test]
fn a_pod_sees_its_real_address_and_never_the_gateways() {
    let mut roster = Roster::new(options(), Vec::new(), 0);
    let slots = Vec::from_iter((0..).map_while(|count| start_pod(&mut roster, &format!("p{count}"))));
    assert_eq!(slots, Vec::from_iter(2..=14));
    assert!(
        roster
            .entries()
            .all(|(slot, entry)| entry.subnets.ipv4(entry.number).octets() == [240, 0, 0, slot as u8])
    );
    // The two that no pod can have are left for containers, whose numbers the pods have not advanced.
    for (name, slot, number) in [("a", 1, 2), ("b", 15, 3)] {
        assert_eq!(
            (start(&mut roster, "red", name, 0), roster.entry(slot).unwrap().number),
            (Ok(slot), number)
        );
    }
    roster.stop(5, 0);
    roster.adopt(options(), 0);
    assert_eq!((start_pod(&mut roster, "other"), start_pod(&mut roster, "p3")), (None, Some(5)));
    roster.stop(5, 0);
    assert_eq!(roster.expired(60 * SECOND), [5]);
}

#[test]
fn every_pod_has_a_name_of_its_own() {
    let long = "a.".repeat(126) + "a";
    let names = [("web", "1"), ("web", "2"), (&long, "1"), (&long, "2")]
        .map(|(name, uid)| pod_name(name, uid).unwrap());
    assert_eq!(HashSet::from(names).len(), 4);
}

pub fn services(spec: Value, endpoints: Value) -> Services {
    let metadata =
        json!({ "namespace": "shop", "name": "web", "labels": { "kubernetes.io/service-name": "web" } });
    let mut whole = json!({ "clusterIPs": ["fd00::1", "10.96.0.7"], "ports": [{ "name": "http", "port": 80, "protocol": "TCP" }] });
    whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    let ports = json!([{ "name": "other", "port": 9 }, { "name": "http", "port": 8080, "protocol": "TCP" }]);
    let mut api = Api::new("a".into());
    for (kind, object) in [
        (Kind::Namespaces, json!({ "metadata": { "name": "shop", "labels": { "vpnguard.tenant": "Red" } } })),
        (Kind::Services, json!({ "metadata": metadata, "spec": whole })),
        (Kind::EndpointSlices, json!({ "metadata": metadata, "ports": ports, "endpoints": endpoints })),
    ] {
        api.replace(kind, vec![Object::read(&object)]);
    }
    Services::of(&api, &options())
}

/// `None` if the tenant's pods do not have the Service.
fn backends(services: &Services, tenant: &str) -> Option<Vec<String>> {
    let (network, address) = (options().pod_network(&label(tenant))?.0, "10.96.0.7:80".parse().unwrap());
    let found = services.table.get(&Frontend { network, address, is_tcp: true })?;
    Some(found.list.iter().map(ToString::to_string).collect())
}

#[test]
fn a_service_leads_only_its_tenant_to_its_ready_pods() {
    let endpoints = json!([
        { "addresses": ["240.0.0.2"], "nodeName": "a", "hostname": "web-0" },
        { "addresses": ["240.0.0.3"], "nodeName": "b", "conditions": { "ready": true } },
        { "addresses": ["240.0.0.4"], "nodeName": "a", "conditions": { "ready": false } },
        { "addresses": ["10.244.0.5"], "nodeName": "a" },
    ]);
    let found = services(json!({}), endpoints.clone());
    assert_eq!(backends(&found, "red").unwrap(), ["240.0.0.2:8080", "240.0.0.3:8080"]);
    assert_eq!(backends(&found, "blue"), None);
    let local = services(json!({ "internalTrafficPolicy": "Local" }), endpoints.clone());
    assert_eq!(backends(&local, "red").unwrap(), ["240.0.0.2:8080"]);
    assert_eq!(backends(&services(json!({}), Value::Null), "red"), Some(Vec::new()));
    assert_eq!(backends(&services(json!({}), json!([endpoints[3]])), "red"), None);

    let headless = services(json!({ "clusterIPs": ["None"] }), endpoints);
    assert_eq!(headless.ports, 0);
}

#[test]
fn an_object_that_cannot_be_read_is_skipped_and_named() {
    let found = services(json!({}), json!([{ "addresses": 7 }]));
    assert_eq!(backends(&found, "red"), Some(Vec::new()));
    assert!(
        found.warnings[0].starts_with("shop/web of the EndpointSlices is skipped"),
        "{:?}",
        found.warnings
    );
}

#[test]
fn services_past_the_limit_are_named() {
    let ports = Vec::from_iter((1..=12_001).map(|port| json!({ "port": port, "protocol": "UDP" })));
    let found = services(json!({ "ports": ports }), Value::Null);
    assert!(found.warnings[0].contains("12001 ports; keep to 12000") && found.table.len() == 2 * 12_000 + 2);
}

#[test]
fn a_service_with_too_many_records_has_no_name_and_is_named() {
    let endpoints =
        Vec::from_iter((0..40_001_u32).map(|at| json!({ "addresses": [Ipv4Addr::from_bits(at + 1)] })));
    let found = services(json!({ "clusterIPs": ["None"] }), json!(endpoints));
    assert!(found.warnings[0].contains("past 200000 DNS records") && found.names.own.is_empty());
}

#[test]
fn node_ports_get_the_room_that_is_left_among_what_pods_dial() {
    let ports = |count| {
        let all =
            (1..=count).map(|port| json!({ "port": port, "protocol": "UDP", "nodePort": 20_000 + port }));
        services(json!({ "ports": Vec::from_iter(all) }), Value::Null)
    };
    let at_nodes = |found: &Services| found.table.keys().filter(|one| *one.address.ip() == ANY_NODE).count();
    assert_eq!(at_nodes(&ports(100)), 100);
    let crowded = ports(12_000);
    assert_eq!((crowded.table.len(), at_nodes(&crowded)), (32_768, 8766));
    assert!(crowded.warnings.iter().any(|one| one.contains("cannot dial all of the node ports")));
}

#[test]
fn a_pods_container_gets_the_empty_namespace_and_the_hook_and_cannot_name_a_tenant() {
    let linux = json!({ "namespaces": [{ "type": "pid" }, { "type": "network", "path": "/x" }], "sysctl": { "net.ipv4.ping_group_range": "0 1", "kernel.shmmax": "1" } });
    let process = json!({ "capabilities": { "bounding": ["CAP_NET_RAW", "CAP_KILL"], "ambient": null } });
    let mut config = json!({ "linux": linux, "process": process, "annotations": { "vpnguard.container": "blue" }, "hooks": { "createRuntime": [{ "path": "/theirs" }] } });
    pod::adapt(&mut config, &["/ours", "hook"]).unwrap();
    assert_eq!(
        config["linux"],
        json!({ "namespaces": [{ "type": "pid" }, { "type": "network", "path": "/run/netns/vpnguard" }], "sysctl": { "kernel.shmmax": "1" } })
    );
    assert_eq!(config["process"]["capabilities"]["bounding"], json!(["CAP_KILL"]));
    assert_eq!(
        config["hooks"]["createRuntime"],
        json!([{ "path": "/ours", "args": ["/ours", "hook"] }, { "path": "/theirs" }])
    );
    assert_eq!(config["annotations"], json!({}));
    for mut other in
        [json!({ "linux": { "namespaces": [{ "type": "pid" }] } }), json!([]), json!({ "linux": 3 })]
    {
        assert!(pod::adapt(&mut other, &["/ours"]).unwrap_err().contains("hostNetwork"));
    }
}
