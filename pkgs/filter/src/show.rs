//! The filter's status, sources and bans, as people read them.

use crate::options::Filter as Options;
use crate::status::{Ban, Cookies, Listing, Source, Status, Tally};
use std::collections::BTreeMap;
use vpnguard_options::{SECOND, Span};
use vpnguard_service::text::{bytes, part, spaced};

/// Of bans, unless all are asked for.
const SHOWN: usize = 20;

pub fn interfaces(status: &Status) -> impl Iterator<Item = String> {
    status.interfaces.iter().map(|(name, interface)| {
        let mode = interface.mode.map_or("NOT filtered".into(), |mode| format!("{mode} XDP"));
        format!(
            "{name:10} {mode}{}",
            interface.reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default()
        )
    })
}

fn packets(verdicts: &BTreeMap<String, Tally>) -> String {
    let some = verdicts.iter().filter(|(_, tally)| tally.packets > 0);
    let some = Vec::from_iter(some.map(|(name, tally)| format!("{} {}", tally.packets, spaced(name))));
    if some.is_empty() { "nothing".into() } else { some.join(", ") }
}

pub fn status(status: &Status) -> String {
    let Status { bans, clients, lists, .. } = status;
    let mut lines = Vec::from_iter(interfaces(status));
    lines.extend([
        format!("passed     {}", packets(&status.passed)),
        format!(
            "{:10} {}",
            if status.monitor_only { "would drop" } else { "dropped" },
            packets(&status.dropped)
        ),
        format!(
            "tables     {} of {} bans, {} of {} known clients; {} in all",
            bans.entries,
            bans.capacity,
            clients.entries,
            clients.capacity,
            bytes(status.memory_bytes)
        ),
        format!(
            "lists      {} allowed, {} protected, {} denied",
            lists["allow"], lists["protect"], lists["deny"]
        ),
    ]);
    let Cookies { sent, returned } = status.cookies;
    lines.extend((sent > 0).then(|| format!("cookies    {sent} sent, {returned} returned")));
    part("filter", status.healthy, lines, &status.warnings)
}

pub fn options(options: &Options) -> String {
    let names = Vec::from_iter(options.interfaces.iter().map(|name| name.as_str()));
    let mut out = format!("filter: on {}\n", names.join(", "));
    for limit in
        options.limits.all().iter().filter(|limit| limit.name != "cookies" || options.wants_cookies())
    {
        out += &format!(
            "  {:11} {} packets/s and {}, in bursts of {}\n",
            limit.name, limit.packets_per_second, limit.rate, limit.burst
        );
    }
    let (scan, bans) = (&options.scan, &options.bans);
    if scan.enable {
        out +=
            &format!("  scans       {} ports or {} hosts within {}\n", scan.ports, scan.hosts, scan.window);
    }
    out + &format!(
        "  bans        {}, growing {} times to at most {}\n",
        bans.time, bans.growth, bans.max_time
    )
}

fn clock(seconds: u64) -> String {
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn sources(sources: &[Source]) -> String {
    let row = |s: &Source| {
        let (rate, idle) = (s.bits_per_second as f64 / 1e6, clock(s.idle_seconds));
        format!(
            "{:24} {:9} {rate:9.2} {:11} {:11} {idle:>9}  {}\n",
            s.source,
            s.packets_per_second,
            s.packets,
            s.dropped,
            spaced(&s.verdict)
        )
    };
    match sources {
        [] => "no source has been seen\n".into(),
        _ => format!(
            "{:24} packets/s    Mbit/s     packets     dropped      idle  last verdict\n{}",
            "source",
            String::from_iter(sources.iter().map(row))
        ),
    }
}

fn bans(bans: &[Ban], most: usize) -> String {
    let row = |ban: &Ban| {
        let (time, note) =
            (Span(ban.seconds * SECOND).to_string(), if ban.enforced { "" } else { " (monitor only)" });
        format!(
            "{:24} {:>9} {time:>9} {:8}  {}{note}\n",
            ban.source,
            clock(ban.seconds_left),
            ban.offences,
            ban.reason
        )
    };
    let more = bans
        .get(most..)
        .filter(|rest| !rest.is_empty())
        .map(|rest| format!("and {} more; see `vpnguard filter bans`\n", rest.len()));
    match bans {
        [] => "nobody is banned\n".into(),
        _ => format!(
            "{:24}      left        of offences  reason\n{}",
            "banned",
            String::from_iter(bans.iter().take(most).map(row).chain(more))
        ),
    }
}

pub fn listing(listing: &Listing, all_bans: bool) -> String {
    let most = if all_bans { usize::MAX } else { SHOWN };
    let parts = [listing.sources.as_deref().map(sources), listing.bans.as_deref().map(|all| bans(all, most))];
    Vec::from_iter(parts.into_iter().flatten()).join("\n")
}
