//! What the agent answers to containers. `make test-vm` asks with real programs.

use crate::{roster::judge, roster::start, seeded};
use proptest::prelude::*;
use serde_json::json;
use simple_dns::{CLASS, Name, Packet, Question, RCODE, TYPE, rdata::RData};
use vpnguard_containers::requests::dns::{self, Outcome};
use vpnguard_containers::requests::netlink::{self, View};
use vpnguard_containers::roster::Roster;

/// With the slots of red/web and blue/db.
fn roster() -> (Roster, [u32; 2]) {
    let options = judge(json!({ "tenants": { "red": {}, "blue": { "nameservers": ["192.0.2.53"] } } }));
    let mut roster = Roster::new(options.unwrap(), Vec::new(), 0);
    let slots =
        [("red", "web"), ("blue", "db")].map(|(tenant, name)| start(&mut roster, tenant, name, 0).unwrap());
    (roster, slots)
}

pub fn query(name: &str, kind: TYPE) -> Vec<u8> {
    let mut packet = Packet::new_query(7);
    packet.questions.push(Question::new(Name::new_unchecked(name), kind.into(), CLASS::IN.into(), false));
    packet.build_bytes_vec().unwrap()
}

#[test]
fn a_name_is_known_only_in_its_tenant() {
    let (roster, [red, blue]) = roster();
    let ask =
        |slot, name, kind| match dns::answer(&roster, roster.entry(slot).unwrap(), &query(name, kind), false)
            .unwrap()
        {
            Outcome::Forward(onward) => format!("ask {}", onward.servers[0]),
            Outcome::Reply(reply) => {
                let reply = Packet::parse(&reply).unwrap();
                match (reply.rcode(), reply.answers.first().map(|record| &record.rdata)) {
                    (RCODE::NoError, Some(RData::A(record))) => {
                        std::net::Ipv4Addr::from(record.address).to_string()
                    }
                    (RCODE::NoError, Some(RData::PTR(name))) => name.0.to_string(),
                    (code, _) => format!("{code:?}"),
                }
            }
        };
    for (slot, name, kind, expected) in [
        (red, "web", TYPE::A, "10.88.0.2"),
        (red, "WEB.Red.internal", TYPE::A, "10.88.0.2"),
        (red, "web", TYPE::MX, "NoError"),
        (red, "2.0.88.10.in-addr.arpa", TYPE::PTR, "web.red.internal"),
        (blue, "2.0.88.10.in-addr.arpa", TYPE::PTR, "db.blue.internal"),
        (blue, "web", TYPE::A, "NameError"),
        (blue, "web.red.internal", TYPE::A, "NameError"),
        (red, "host.containers.internal", TYPE::A, "10.88.0.1"),
        (red, "example.org", TYPE::A, "Refused"),
        (blue, "example.org", TYPE::A, "ask 192.0.2.53"),
    ] {
        assert_eq!(ask(slot, name, kind), expected, "{name}");
    }
}

fn answers(datagram: &[u8]) -> Vec<Vec<u8>> {
    let (roster, [slot, _]) = roster();
    let view =
        View { subnets: roster.entry(slot).unwrap().subnets, number: 2, mtu: 1500, traffic: [[0; 4]; 2] };
    netlink::answer(&view, 0, 9, datagram)
}

fn request(kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
    [&(16 + body.len() as u32).to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body]
        .concat()
}

#[test]
fn every_change_is_refused() {
    for kind in (16..128).filter(|kind| kind % 4 != 2) {
        assert_eq!(answers(&request(kind, 1, &[0; 16]))[0][16..20], (-1_i32).to_ne_bytes(), "{kind}");
    }
}

#[test]
fn a_batch_costs_a_bounded_answer() {
    let replies = answers(&request(18, 0x301, &[]).repeat(512));
    assert!(replies.len() == 17 && replies.iter().all(|reply| reply.len() <= 4096));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_netlink_request_gets_whole_messages(kind in 16..40_u16, flags: u16, body in prop::collection::vec(0..24_u8, 0..48)) {
        let replies = answers(&request(kind, flags | 5, &body));
        prop_assert!(!replies.is_empty());
        for reply in replies {
            let mut rest = &reply[..];
            while let Some(length) = rest.first_chunk() {
                prop_assert_eq!(&rest[12..16], 9_u32.to_ne_bytes());
                rest = &rest[u32::from_ne_bytes(*length) as usize..];
            }
        }
    }

    #[test]
    fn a_damaged_query_gets_its_own_id_or_nothing(changes in prop::collection::vec((2..34_usize, any::<u8>()), 1..4)) {
        let ((roster, [slot, _]), mut bytes) = (roster(), query("web.red.internal", TYPE::A));
        changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        if let Some(Outcome::Reply(reply)) = dns::answer(&roster, roster.entry(slot).unwrap(), &bytes, false) {
            prop_assert_eq!(&reply[..2], [0, 7]);
        }
    }
}
