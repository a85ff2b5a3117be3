//! The monitor's status, options and times, as people read them.

use crate::{options::Feed, options::Monitor, status::Status};
use jiff::{Timestamp, tz::TimeZone};
use std::net::{IpAddr, SocketAddr};
use vpnguard_service::text::{bytes, part, printable};

/// A time in nanoseconds since 1970, as Suricata writes it.
pub fn stamp(time: u64) -> String {
    let time = Timestamp::from_nanosecond(time.into()).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system()).strftime("%FT%T%.6f%z").to_string()
}

pub fn time(timestamp: &str) -> String {
    printable(&timestamp.get(..19).unwrap_or(timestamp).replace('T', " "))
}

pub fn end(address: Option<IpAddr>, port: Option<u16>) -> String {
    match (address, port.filter(|&port| port != 0)) {
        (Some(address), Some(port)) => SocketAddr::new(address, port).to_string(),
        (address, _) => address.map_or("-".into(), |address| address.to_string()),
    }
}

pub fn arrives(feed: &Feed) -> String {
    match (&feed.interface, feed.vlan) {
        (Some(link), Some(vlan)) => format!("on {link} in VLAN {vlan}"),
        (Some(link), None) => format!("on {link}"),
        (None, _) => format!("as VNI {}", feed.vni.unwrap_or_default()),
    }
}

pub fn status(status: &Status) -> String {
    let mut lines = Vec::from_iter(status.sensor.iter().map(|sensor| {
        format!(
            "Suricata   {}, {} rules; {} packets, {} dropped",
            sensor.version, sensor.rules, sensor.packets, sensor.dropped
        )
    }));
    let (all, gravest) = (status.alerts.values().sum::<u64>(), status.alerts["1"]);
    lines.push(format!(
        "alerts     {all}, {gravest} of severity 1; the logs hold {}",
        bytes(status.log_bytes)
    ));
    let (history, packets) = (&status.history, &status.history.packets);
    lines.push(format!(
        "history    {} of {}; {} packets saved, {} dropped",
        bytes(history.bytes),
        bytes(history.room_bytes),
        packets.saved,
        packets.dropped
    ));
    lines.extend(status.forward.iter().map(|forward| {
        let state = if forward.connected { "connected" } else { "NOT connected" };
        let waiting = bytes(forward.waiting_bytes);
        format!(
            "SIEM       {}, {state}; {} records sent, {waiting} waiting, {} gaps",
            forward.to, forward.sent, forward.gaps
        )
    }));
    let trouble = status.forward.iter().flat_map(|forward| &forward.problem);
    lines.extend(trouble.map(|problem| format!("  problem    {problem}")));
    for (name, feed) in &status.feeds {
        let state = if feed.silent {
            format!("SILENT for {:.0} s", feed.quiet_seconds)
        } else {
            format!("quiet for {:.0} s", feed.quiet_seconds)
        };
        lines.push(format!("feed {name}: {}, {state}", feed.arrives));
        lines.push(format!(
            "  received   {} packets, {}; {} duplicate, {} truncated",
            feed.packets,
            bytes(feed.bytes),
            feed.duplicate,
            feed.truncated
        ));
        lines.extend(
            (feed.refused > 0).then(|| {
                format!("  warning    {} came from senders that are not in its `from`", feed.refused)
            }),
        );
        lines.extend(feed.problem.iter().map(|problem| format!("  problem    {problem}")));
    }
    lines.extend(
        (status.unknown_vni > 0)
            .then(|| format!("warning    {} VXLAN packets had the VNI of no feed", status.unknown_vni)),
    );
    lines.extend(status.problems.iter().map(|problem| format!("problem    {problem}")));
    part("monitor", status.healthy, lines, &status.warnings)
}

pub fn options(options: &Monitor) -> String {
    let feeds = String::from_iter(
        options.feeds.iter().map(|(name, feed)| format!("  {name:10} {}\n", arrives(feed))),
    );
    format!("monitor: {} feed(s), logs of up to {}\n{feeds}", options.feeds.len(), options.logs.max_size)
}
