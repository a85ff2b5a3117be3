//! What charon can send: the plugin's messages, which then act on the SAs, and vici's.
#![no_main]

use vpnguard_options::SECOND;
use vpnguard_tunnel::ike::plugin::{Notice, Query, Request};
use vpnguard_tunnel::{ike::sas::Sas, ike::vici};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = (vici::decode(bytes), Notice::parse(bytes), Query::parse(bytes));
    let mut sas = Sas::default();
    for (now, message) in (0..).map(|step| step * SECOND).zip(bytes.split(|&byte| byte == b'|')) {
        match Request::parse(message) {
            Some(Request::Add(sa)) => drop(sas.add(&sa, now)),
            Some(Request::Move(id, source, destination)) => drop(sas.relocate(id, source, destination, now)),
            Some(Request::Query(id)) => drop(sas.usage(id, now)),
            Some(Request::Delete(id)) => sas.delete(id, now),
            Some(Request::Spi) | None => {}
        }
        let _ = (sas.poll(now), sas.forgotten(now), sas.route(7, 0, now));
    }
});
