//! What NetworkPolicies permit.

use crate::{kubernetes::options, seeded};
use proptest::prelude::*;
use serde_json::{Value, json};
use std::net::{Ipv4Addr, SocketAddr};
use vpnguard_containers::kubernetes::{api::Api, api::Kind, objects::Object, policy::Policies};

const TCP: u8 = 6;
const UDP: u8 = 17;
const AGENT: &str = "240.0.0.0:753";

fn pod(namespace: &str, app: &str, ip: &str, http: u16, phase: &str) -> Value {
    json!({
        "metadata": { "namespace": namespace, "name": ip, "labels": { "app": app } },
        "spec": { "containers": [{ "ports": [{ "name": "http", "containerPort": http, "protocol": "TCP" }] }] },
        "status": { "phase": phase, "podIPs": [{ "ip": ip }] },
    })
}

fn api(spec: Value) -> Api {
    let namespace = |name: &str| json!({ "metadata": { "name": name, "labels": { "is": name } } });
    let metadata =
        json!({ "namespace": "bank", "name": "db", "labels": { "kubernetes.io/service-name": "db" } });
    let pods = vec![
        pod("shop", "own", "240.0.0.2", 80, "Running"),
        pod("shop", "web", "240.0.0.3", 81, "Running"),
        pod("shop", "web", "240.0.0.4", 82, "Running"),
        pod("shop", "web", "240.0.0.5", 81, "Succeeded"),
        pod("bank", "web", "240.0.0.6", 81, "Running"),
        pod("bank", "db", "10.244.0.7", 5432, "Running"),
    ];
    let service = json!({ "clusterIPs": ["10.96.0.7"], "ports": [{ "port": 70, "protocol": "TCP" }] });
    let slice = json!({ "metadata": metadata, "ports": [{ "port": 5432 }], "endpoints": [{ "addresses": ["10.244.0.7"] }] });
    let mut api = Api::new("a".into());
    for (kind, objects) in [
        (Kind::Namespaces, ["shop", "bank", "kube-system"].map(namespace).into()),
        (Kind::Pods, pods),
        (Kind::Services, vec![json!({ "metadata": metadata, "spec": service })]),
        (Kind::EndpointSlices, vec![slice]),
        (
            Kind::NetworkPolicies,
            vec![json!({ "metadata": { "namespace": "shop", "name": "p" }, "spec": spec })],
        ),
    ] {
        api.replace(kind, objects.iter().map(Object::read).collect());
    }
    api
}

/// Those of `ends` that the pod at 240.0.0.2 is open to. For ingress, each port is the pod's own.
fn open<'a>(spec: Value, is_egress: bool, protocol: u8, ends: &[&'a str]) -> Vec<&'a str> {
    let (api, options) = (api(spec), options());
    let mut policies = Policies::new(&api, &options);
    let fence = policies.fence(api.get(Kind::Pods, "shop", "240.0.0.2").unwrap());
    let is_open = |end: SocketAddr| {
        !fence.is_closed[usize::from(is_egress)]
            || fence
                .permits
                .iter()
                .any(|one| one.is_egress == is_egress && policies.permits(one, protocol, end))
    };
    ends.iter().copied().filter(|end| is_open(end.parse().unwrap())).collect()
}

fn egress<'a>(rule: Value, protocol: u8, ends: &[&'a str]) -> Vec<&'a str> {
    open(json!({ "policyTypes": ["Egress"], "egress": [rule] }), true, protocol, ends)
}

#[test]
fn a_policy_closes_only_its_own_pods_and_directions() {
    let (ends, closed) = (["240.0.0.3:80"], json!({ "policyTypes": ["Ingress"] }));
    assert!(open(closed.clone(), false, TCP, &ends).is_empty());
    assert_eq!(open(closed, true, TCP, &ends), ends);
    for (operator, values, is_selected) in [
        ("In", json!(["own"]), true),
        ("NotIn", json!(["own"]), false),
        ("Exists", json!([]), true),
        ("DoesNotExist", json!([]), false),
    ] {
        let selector =
            json!({ "matchExpressions": [{ "key": "app", "operator": operator, "values": values }] });
        let spec = json!({ "policyTypes": ["Ingress"], "podSelector": selector });
        assert_eq!(open(spec, false, TCP, &ends).is_empty(), is_selected, "{operator}");
    }
}

#[test]
fn selectors_name_pods_that_run() {
    let ends = ["240.0.0.3:80", "240.0.0.5:80", "240.0.0.6:80", "10.244.0.7:80", "240.0.0.3:81"];
    let from = |peers: Value| {
        let rule = json!({ "from": peers, "ports": [{ "port": "http" }] });
        open(json!({ "policyTypes": ["Ingress"], "ingress": [rule] }), false, TCP, &ends)
    };
    let (web, bank) =
        (json!({ "matchLabels": { "app": "web" } }), json!({ "matchLabels": { "is": "bank" } }));
    assert_eq!(from(json!([{ "podSelector": web }])), [ends[0]]);
    assert_eq!(from(json!([{ "podSelector": web, "namespaceSelector": bank }])), [ends[2]]);
    assert_eq!(
        from(json!([{ "podSelector": web }, { "namespaceSelector": bank }])),
        [ends[0], ends[2], ends[3]]
    );
    assert_eq!(from(json!([])), ends[..4]);
}

#[test]
fn a_ports_name_means_each_pods_own_number() {
    let ends = ["240.0.0.3:81", "240.0.0.4:82", "240.0.0.3:82", "240.0.0.6:81"];
    let rule = json!({ "to": [{ "podSelector": {} }], "ports": [{ "port": "http" }] });
    assert_eq!(egress(rule.clone(), TCP, &ends), ends[..2]);
    assert!(egress(rule, UDP, &ends).is_empty());
    assert_eq!(egress(json!({ "ports": [{ "port": 82, "endPort": 90 }] }), TCP, &ends), ends[1..3]);
    assert!(egress(json!({ "ports": [{ "protocol": "SCTP" }] }), TCP, &ends).is_empty());
}

#[test]
fn the_agent_answers_names_where_the_clusters_server_would() {
    let system = json!({ "namespaceSelector": { "matchLabels": { "is": "kube-system" } } });
    let port = |port: Value| json!([{ "protocol": "UDP", "port": port }]);
    for (rule, answers) in [
        (json!({ "ports": port(json!(53)) }), true),
        (json!({ "to": [system], "ports": port(json!("dns")) }), true),
        (json!({ "to": [{ "ipBlock": { "cidr": "10.96.0.10/32" } }] }), true),
        (json!({ "to": [system], "ports": [{ "port": 53 }] }), false),
        (json!({ "to": [{ "podSelector": {} }] }), false),
    ] {
        assert_eq!(!egress(rule.clone(), UDP, &[AGENT]).is_empty(), answers, "{rule}");
    }
}

#[test]
fn an_ordinary_pods_service_is_open_where_its_pods_are() {
    let to = |app: &str, port: u16| {
        let peer = json!({ "namespaceSelector": {}, "podSelector": { "matchLabels": { "app": app } } });
        egress(json!({ "to": [peer], "ports": [{ "port": port }] }), TCP, &["10.96.0.7:70"]).len()
    };
    assert_eq!([to("db", 5432), to("db", 70), to("web", 5432)], [1, 0, 0]);
}

#[test]
fn a_tenant_with_too_many_addresses_loses_only_its_own_rule() {
    let policy = |namespace: &str, count: u8| {
        let blocks = (0..count).map(|at| json!({ "ipBlock": { "cidr": format!("192.0.2.{}/32", 2 * at) } }));
        let spec = json!({ "policyTypes": ["Ingress"], "ingress": [{ "from": Vec::from_iter(blocks) }] });
        Object::read(&json!({ "metadata": { "namespace": namespace, "name": "p" }, "spec": spec }))
    };
    let (mut api, options) = (api(json!({})), options());
    api.replace(Kind::NetworkPolicies, vec![policy("shop", 9), policy("bank", 5)]);
    let mut policies = Policies::new(&api, &options);
    let [greedy, modest] = [("shop", "240.0.0.2"), ("bank", "240.0.0.6")]
        .map(|(namespace, name)| api.get(Kind::Pods, namespace, name).unwrap())
        .map(|pod| (pod, policies.fence(pod)));
    let fences = [("red", greedy.0, &greedy.1), ("blue", modest.0, &modest.1)];
    let (kept, warnings) = policies.afford(&fences, 10);
    assert_eq!(kept, [modest.1.permits.first().unwrap().set]);
    assert!(
        matches!(&warnings[..], [one] if one.contains("in shop takes tenant red past 5")),
        "{warnings:?}"
    );
    assert_eq!(policies.afford(&fences, 18).0.len(), 2);
}

#[test]
fn all_of_ipv6_holds_none_of_ipv4() {
    let ends = ["[2001:db8::1]:1", "192.0.2.1:1"];
    assert_eq!(egress(json!({ "to": [{ "ipBlock": { "cidr": "::/0" } }] }), TCP, &ends), [ends[0]]);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn blocks_hold_all_but_their_exceptions(blocks in prop::collection::vec(prop::collection::vec((any::<u8>(), 24..=32_u8), 1..4), 1..4)) {
        let network = |&(last, length): &(u8, u8)| ipnet::Ipv4Net::new_assert(Ipv4Addr::new(192, 0, 2, last), length);
        let peers = blocks.iter().map(|block| {
            let except = Vec::from_iter(block[1..].iter().map(|one| network(one).to_string()));
            json!({ "ipBlock": { "cidr": network(&block[0]).to_string(), "except": except } })
        });
        let all = Vec::from_iter((0..=255).map(|last| Ipv4Addr::new(192, 0, 2, last)));
        let holds = |address: &&Ipv4Addr| blocks.iter().any(|block| {
            network(&block[0]).contains(*address) && !block[1..].iter().any(|one| network(one).contains(*address))
        });
        let [expected, ends] = [Vec::from_iter(all.iter().filter(holds)), all.iter().collect()]
            .map(|addresses| Vec::from_iter(addresses.iter().map(|address| format!("{address}:1"))));
        let ends = Vec::from_iter(ends.iter().map(String::as_str));
        prop_assert_eq!(egress(json!({ "to": Vec::from_iter(peers) }), TCP, &ends), expected);
    }
}
