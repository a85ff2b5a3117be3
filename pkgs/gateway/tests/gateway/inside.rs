//! The options of links, DHCP, rules and administrators, and each peer's own terms.

use crate::options::{check, example, peer_c, read, terms};
use ipnet::IpNet;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use vpnguard_gateway::options::links::without;

fn two_links() -> Vec<(&'static str, Value)> {
    vec![("lan.subnets", json!(["10.1.0.0/16"])), ("lan.links.lan1.subnets", json!(["10.1.9.0/24"]))]
}

#[test]
fn a_refusal_names_the_option_and_the_remedy() {
    let rule = |rule: Value| json!([rule]);
    let pair = |link: &str, own: &str, shared: &str| json!({ "interface": link, "address": own, "partner": "172.31.0.2", "shared": { "lan0": [shared] } });
    let cases = [
        ("lan.links.wan0", json!({}), "lan.links.wan0", "an interface of its own"),
        ("lan.links.lan0", json!({}), "lan.links.lan0", "move its options there"),
        ("lan.links.lan2.subnets", json!(["10.9.0.0/24"]), "lan2.subnets[0]", "add it to lan.subnets"),
        (
            "lan.links.lan2.subnets",
            json!(["10.1.9.128/25"]),
            "lan2.subnets[0]",
            "overlaps 10.1.9.0/24 on lan1",
        ),
        ("lan.dhcp.range", json!("10.1.9.5-10.1.9.9"), "lan.dhcp.range", "not in this link's subnets"),
        ("lan.dhcp.range", json!("10.1.0.9-10.1.0.5"), "lan.dhcp.range", "the first and the last"),
        ("lan.dhcp.relay", json!("198.51.100.1"), "lan.dhcp.relay", "at no site"),
        ("lan.dhcp.dns", json!(["10.1.0.53"]), "lan.dhcp.range", "only for leases from here"),
        ("lan.dhcp.domain", json!("a,option:router,1.1.1.1"), "lan.dhcp.domain", "a DNS name"),
        ("rules", rule(json!({ "from": ["lan7"], "to": ["b"] })), "rules[0].from", "any, lan, lan0, lan1, b"),
        ("rules", rule(json!({ "from": ["lan"] })), "rules[0].to", "or \"any\""),
        ("rules", rule(json!({ "from": ["b } accept"], "to": ["b"] })), "rules[0].from[0]", "an address"),
        (
            "rules",
            rule(json!({ "from": ["lan"], "to": ["b"], "protocols": ["icmp"], "ports": [1] })),
            "rules[0].protocols",
            "have ports",
        ),
        (
            "rules",
            rule(json!({ "from": ["lan"], "to": ["10.2.0.5/24"] })),
            "rules[0].to[0]",
            "its first address",
        ),
        ("wan.backup", json!({ "interface": "lan1" }), "wan.backup.interface", "lan.links.lan1 has this too"),
        (
            "wan.backup",
            json!({ "interface": "wan1", "sendRate": "9kbit" }),
            "wan.backup.sendRate",
            "need 112kbit",
        ),
        ("peers.b.moreEndpoints", json!(["10.2.0.7"]), "peers.b.moreEndpoints", "address on the WAN"),
        ("standby", pair("lan0", "172.31.0.1", "10.1.0.1"), "standby.interface", "a link of its own"),
        ("standby", pair("hb0", "10.1.5.1", "10.1.0.1"), "standby.address", "that no site has"),
        ("standby", pair("hb0", "172.31.0.2", "10.1.0.1"), "standby.partner", "the other gateway's"),
        (
            "standby",
            pair("hb0", "172.31.0.1", "10.1.9.1"),
            "standby.shared.lan0",
            "not in this link's subnets",
        ),
        ("repair.maxShare", json!(0.9), "repair.maxShare", "0.5"),
        ("peers.b.port", json!(0), "peers.b.port", "the forwarded port"),
        ("peers.b.leakage.maxRate", json!("1kbit"), "peers.b.leakage.maxRate", "or more"),
        ("peers.b.leakage.share", json!(0), "peers.b.leakage.share", "0.001"),
        ("rollback.timeout", json!("1s"), "rollback.timeout", "10s"),
        ("wan.pppoe", json!({ "user": "a\nb", "passwordFile": "/run/p" }), "wan.pppoe.user", "one line"),
    ];
    check(&two_links()).unwrap();
    for (path, value, option, remedy) in cases {
        let error = check(&[two_links(), vec![(path, value)]].concat()).err().unwrap_or_default();
        assert!(error.contains(option) && error.contains(remedy), "{path}: {error}");
    }
}

#[test]
fn administrators_need_a_link_to_themselves_or_another_site() {
    let judge = |admins: &str| {
        let mut tree = example(&two_links());
        tree["management"] = json!({ "admins": [admins] });
        read(tree.to_string().as_bytes()).err().unwrap_or_default()
    };
    assert_eq!([judge("10.1.9.0/24"), judge("10.2.0.7")], ["", ""]);
    assert!(judge("10.1.9.7").contains("other hosts on lan1 could take these addresses"));
    assert!(judge("10.1.0.0/28").contains("other hosts on lan0"));
    assert!(judge("0.0.0.0/0").contains("everyone") && judge("198.51.100.0/24").contains("not within"));
}

#[test]
fn peers_spend_the_budget_by_their_shares_and_a_constant_one_spends_none() {
    let leaks = |own: Value| {
        let terms = terms(&[peer_c(), ("peers.c.leakage", own), ("leakage.othersBudget", json!(2))]).unwrap();
        assert!((2.999..=3.0).contains(&terms.site_bound(terms.bound()).unwrap()));
        [0, 1].map(|peer| terms.tunnels[peer].shaping.channel().map_or(0.0, |channel| channel.capacity()))
    };
    let ([b, c], [alone, none]) = (leaks(json!({ "share": 3 })), leaks(json!({ "policy": "constant" })));
    assert!((c / b - 3.0).abs() < 0.01 && (alone - b - c).abs() < 0.001 && none == 0.0);
    let unshaped = check(&[peer_c(), ("peers.c.leakage.policy", json!("unshaped"))]).unwrap().options;
    assert!(unshaped.terms().bound().is_none() && unshaped.unbounded().is_some());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_left_of_subnets_has_just_the_addresses_outside_the_holes(
        nets in prop::collection::vec((any::<u8>(), 24..=32u8), 2..8),
    ) {
        let all = Vec::from_iter(nets.iter().map(|&(last, length)| IpNet::new([10, 0, 0, last].into(), length).unwrap().trunc()));
        let (nets, holes) = all.split_at(2);
        let left = without(nets, holes);
        for last in 0..=255 {
            let has = |some: &[IpNet]| some.iter().any(|net| net.contains(&std::net::IpAddr::from([10, 0, 0, last])));
            prop_assert_eq!(has(&left), has(nets) && !has(holes));
        }
    }
}
