//! Tells a monitor what is new about each host.

use super::census::Census;
use crate::status::Host;
use std::{collections::BTreeMap, collections::HashSet, path::Path, sync::Mutex, thread, time::Duration};
use vpnguard_service::findings::{self, Finding, Kind};
use vpnguard_service::lifecycle::lock;

/// In seconds, between two findings of one kind about one host.
const PAUSE: u64 = 60;
/// In that time. A host can make up any number of names.
const MOST: usize = 120;

/// Each is told when its figure changes.
fn measures(host: &Host) -> [(Kind, u64, String); 5] {
    let counted = |kind, count: u64, what| (kind, count, format!("{count} {what} so far"));
    [
        counted(Kind::Forged, host.refused.forged, "packets with a forged source"),
        counted(Kind::WanAddress, host.refused.wan_address, "packets for the WAN address"),
        counted(Kind::Rationed, if host.rationed { host.tokens } else { 0 }, "tokens spent"),
        counted(Kind::Flooded, host.missed_deadlines, "deadlines missed under its flood"),
        (
            Kind::Limited,
            host.limit_bits_per_second.map_or(0, |bits| bits + 1),
            host.limit().unwrap_or_default(),
        ),
    ]
}

pub fn run(census: &Mutex<Census>, runtime: &Path) {
    // The figure that was told last, and the second of that.
    let mut told = BTreeMap::<(String, Kind), (u64, u64)>::new();
    for second in 0.. {
        thread::sleep(Duration::from_secs(1));
        let (hosts, mut found) = (lock(census).status(true), Vec::new());
        let names = HashSet::<_>::from_iter(hosts.iter().map(|host| &host.host));
        told.retain(|(name, _), (_, at)| second < *at + PAUSE || names.contains(name));
        let room = MOST.saturating_sub(told.values().filter(|(_, at)| second < at + PAUSE).count());
        let mut all = Vec::from_iter(hosts.iter().flat_map(|host| measures(host).map(|one| (host, one))));
        all.sort_by_key(|(_, (kind, ..))| *kind != Kind::WanAddress);
        for (host, (kind, figure, text)) in all {
            let key = (host.host.clone(), kind);
            let is_new = told.get(&key).is_none_or(|&(old, at)| figure != old && second >= at + PAUSE);
            if is_new && figure == 0 {
                told.remove(&key);
            } else if is_new && found.len() < room {
                told.insert(key, (figure, second));
                found.push(Finding::new(kind, host.address, format!("{}: {text}", host.host)));
            }
        }
        findings::tell(runtime, &found);
    }
}
