//! The names that Kubernetes' DNS specification gives to Services, and the servers that are asked for others.

use crate::kubernetes::{options, services, start_pod};
use crate::{requests::query, roster::judge, roster::start};
use serde_json::{Value, json};
use simple_dns::{CLASS, Name, Packet, PacketFlag, ResourceRecord, TYPE, rdata::RData};
use std::net::Ipv4Addr;
use vpnguard_containers::requests::{dns, dns::Outcome, upstream};
use vpnguard_containers::roster::Roster;

const WEB: &str = "web.shop.svc.cluster.local";

fn ask(spec: Value, endpoints: Value, (name, kind): (&str, TYPE), is_stream: bool) -> Outcome {
    let mut options = options();
    options
        .tenants
        .values_mut()
        .for_each(|tenant| tenant.nameservers = serde_json::from_value(json!(["192.0.2.53"])).unwrap());
    let mut roster = Roster::new(options, Vec::new(), 0);
    let slot = start_pod(&mut roster, "asker").unwrap();
    roster.service_names = Some(services(spec, endpoints).names);
    dns::answer(&roster, roster.entry(slot).unwrap(), &query(name, kind), is_stream).unwrap()
}

fn shown(outcome: Outcome) -> Vec<String> {
    let Outcome::Reply(reply) = outcome else { panic!("it was forwarded") };
    let reply = Packet::parse(&reply).unwrap();
    let show = |record: &ResourceRecord| match &record.rdata {
        RData::A(one) => Ipv4Addr::from(one.address).to_string(),
        RData::SRV(one) => format!("{}:{}", one.target, one.port),
        RData::PTR(one) => one.0.to_string(),
        RData::CNAME(one) => one.0.to_string(),
        other => format!("{other:?}"),
    };
    reply
        .answers
        .iter()
        .map(show)
        .chain(reply.has_flags(PacketFlag::TRUNCATION).then(|| "more".into()))
        .collect()
}

#[test]
fn a_service_has_its_address_its_ports_and_its_reverse() {
    let pods = json!([{ "addresses": ["240.0.0.2"], "hostname": "web-0" }, { "addresses": ["240.0.0.3"] }]);
    let (plain, headless, port) = (json!({}), json!({ "clusterIPs": ["None"] }), format!("_http._tcp.{WEB}"));
    for (spec, name, kind, expected) in [
        (&plain, WEB, TYPE::A, "10.96.0.7".into()),
        (&plain, &port, TYPE::SRV, format!("{WEB}:80")),
        (&plain, "7.0.96.10.in-addr.arpa", TYPE::PTR, WEB.into()),
        (&plain, "240-0-0-3.shop.pod.cluster.local", TYPE::A, "240.0.0.3".into()),
        (&plain, "240-0-0-3.bank.pod.cluster.local", TYPE::A, String::new()),
        (&headless, WEB, TYPE::A, "240.0.0.2 240.0.0.3".into()),
        (&headless, &format!("web-0.{WEB}"), TYPE::A, "240.0.0.2".into()),
        (&headless, &port, TYPE::SRV, format!("240-0-0-3.{WEB}:8080 web-0.{WEB}:8080")),
        (&headless, "2.0.0.240.in-addr.arpa", TYPE::PTR, format!("web-0.{WEB}")),
    ] {
        assert_eq!(shown(ask(spec.clone(), pods.clone(), (name, kind), false)).join(" "), expected, "{name}");
    }
}

#[test]
fn a_headless_service_has_all_its_addresses_over_tcp() {
    let pods = Value::from_iter(
        (0..4000_u32).map(|at| json!({ "addresses": [Ipv4Addr::from_bits(0xf000_0000 + at)] })),
    );
    let ask =
        |is_stream| shown(ask(json!({ "clusterIPs": ["None"] }), pods.clone(), (WEB, TYPE::A), is_stream));
    let some = ask(false);
    assert!((20..32).contains(&some.len()) && some.ends_with(&["more".into()]), "{some:?}");
    assert_eq!(ask(true).len(), 4000);
}

#[test]
fn an_external_name_comes_with_its_targets_address_and_a_loop_ends() {
    let ask = |target| {
        ask(
            json!({ "type": "ExternalName", "externalName": target, "clusterIPs": [] }),
            Value::Null,
            (WEB, TYPE::A),
            false,
        )
    };
    let Outcome::Forward(onward) = ask("db.example.org.") else { panic!("it was not forwarded") };
    let mut answer = Packet::parse(&onward.query).unwrap().into_reply();
    assert_eq!(answer.questions[0].qname.to_string(), "db.example.org");
    let address = RData::A(Ipv4Addr::new(192, 0, 2, 7).into());
    answer.answers.push(ResourceRecord::new(Name::new_unchecked("db.example.org"), CLASS::IN, 5, address));
    let answer = answer.build_bytes_vec().ok();
    assert_eq!(shown(Outcome::Reply(onward.finish(answer))), ["db.example.org", "192.0.2.7"]);
    assert!(shown(ask(WEB)).len() < 10);
}

#[test]
fn a_service_that_has_changed_its_type_has_no_alias_any_more() {
    let changed = json!({ "type": "ClusterIP", "externalName": "db.example.org" });
    assert_eq!(shown(ask(changed, Value::Null, (WEB, TYPE::A), false)), ["10.96.0.7"]);
}

#[test]
fn the_hosts_servers_are_asked_only_where_outbound_reaches_them() {
    let (all, web) =
        (json!([{ "networks": ["0.0.0.0/0"] }]), json!([{ "networks": ["0.0.0.0/0"], "ports": [443] }]));
    let options =
        judge(json!({ "tenants": { "all": { "outbound": all }, "web": { "outbound": web }, "none": {} } }));
    let mut roster = Roster::new(options.unwrap(), Vec::new(), 0);
    roster.hosts_nameservers = ["169.254.169.254", "240.0.0.2", "::ffff:127.0.0.1", "192.0.2.53"]
        .map(|one| one.parse().unwrap())
        .into();
    for (tenant, expected) in [("all", "[192.0.2.53]"), ("web", "[]"), ("none", "[]")] {
        let slot = start(&mut roster, tenant, "asker", 0).unwrap();
        assert_eq!(format!("{:?}", upstream::servers(&roster, roster.entry(slot).unwrap(), false)), expected);
    }
}
