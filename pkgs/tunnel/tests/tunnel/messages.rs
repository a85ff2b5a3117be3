//! The plugin's messages, and vici.

use proptest::prelude::*;
use serde_json::json;
use vpnguard_tunnel::{ike::plugin::Notice, ike::plugin::Request, ike::vici};

const ADD: &[u8] = b"add c1a2 2001:db8::1 4500 2001:db8::2 4501 in 7 responder 10 20 plain 10.1.0.0-10.1.0.255 ::-::ff,0.0.0.0-1.0.0.0\nkey\n";

#[test]
fn an_sa_is_read_whole() {
    let Some(Request::Add(sa)) = Request::parse(ADD) else { panic!("refused") };
    assert_eq!(
        (sa.id.spi, sa.id.destination.port(), sa.peer, sa.inbound, sa.initiator),
        (0xc1a2, 4501, 7, true, false)
    );
    assert_eq!(
        (sa.rekey_seconds, sa.life_seconds, sa.selectors.remote.len(), &sa.key[..]),
        (10, 20, 2, &b"key\n"[..])
    );
}

#[test]
fn a_range_across_families_is_refused() {
    assert!(Request::parse(str::from_utf8(ADD).unwrap().replace("1.0.0.0", "::1").as_bytes()).is_none());
}

proptest! {
    #![proptest_config(crate::seeded(512))]

    #[test]
    fn damaged_messages_never_panic(at in 0..ADD.len(), byte: u8, noise in prop::collection::vec(0..8_u8, 0..40)) {
        let mut changed = ADD.to_vec();
        changed[at] = byte;
        let _ = (Request::parse(&changed), Notice::parse(&changed), vici::decode(&noise));
        prop_assert!(at > ADD.len() - 5 || Request::parse(&ADD[..at]).is_none());
    }
}

#[test]
fn vici_text_stays_text() {
    let message =
        vici::Message::new(vici::EVENT, "e").section("s", |m| m.set("k", "a\"}\n\x02").list("l", ["x", ""]));
    assert_eq!(
        vici::decode(message.bytes()),
        Some((vici::EVENT, json!({ "s": { "k": "a\"}\n\x02", "l": ["x", ""] } })))
    );
    assert_eq!(vici::decode(message.bytes().split_last().unwrap().1), None);
}
