//! What a container sends to the agent, taken as netlink and as DNS.
#![no_main]

use std::sync::LazyLock;
use vpnguard_containers::{requests::dns, requests::netlink, roster::Roster};
use vpnguard_options::File;

static ROSTER: LazyLock<Roster> = LazyLock::new(|| {
    let text = br#"{"containers": {"enable": true, "tenants": {"red": {"containers": {"web": {}}}}}}"#;
    Roster::new(File::parse(text).unwrap().section("containers").unwrap(), Vec::new(), 0)
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let asker = ROSTER.entry(1).unwrap();
    let view =
        netlink::View { subnets: asker.subnets, number: asker.number, mtu: 1500, traffic: [[0; 4]; 2] };
    assert!(
        vpnguard_containers::requests::netlink::answer(&view, 0, 1, bytes)
            .iter()
            .all(|reply| reply.len() <= 4096)
    );
    let _ = dns::answer(&ROSTER, asker, bytes, false);
});
