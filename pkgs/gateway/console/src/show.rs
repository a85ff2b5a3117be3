//! The gateway's status, as people read it.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use std::{collections::BTreeSet, fmt::Write};
use vpnguard_gateway::status::{Expiry, Peer, Role, Status, Timing};
use vpnguard_options::Rate;
use vpnguard_service::text::{bit_rate, bytes, spaced};
use vpnguard_tunnel::leakage::{options::Policy, shaping::Bound};

pub fn leakage(bound: Option<Bound>, unbounded: Option<&str>) -> String {
    match bound {
        None => format!("unbounded: {}", unbounded.unwrap_or_default()),
        Some(Bound { bits_per_second, bits_per_hour, bits_per_day }) => {
            // Bounds round up.
            let (second, hour, day) =
                ((bits_per_second * 1e4).ceil() / 1e4, bits_per_hour.ceil(), bits_per_day.ceil());
            format!("at most {second} bit/s, {hour} bits per hour, {day} bits per day")
        }
    }
}

pub fn site(bound: f64) -> String {
    format!(
        "  site       at most {}, with what other gateways relay or answer for it\n",
        bit_rate(Some(bound))
    )
}

pub fn policies(all: impl Iterator<Item = Policy>) -> String {
    Vec::from_iter(BTreeSet::from_iter(all.map(|policy| policy.to_string()))).join(" and ")
}

/// Those of its tunnels.
pub fn policy(gateway: &Status) -> String {
    policies(
        gateway
            .peers
            .values()
            .map(|peer| peer.policy)
            .chain(gateway.peers.is_empty().then_some(gateway.policy)),
    )
}

/// Each `dropped…` counter, with its reason in words.
pub fn drop_reasons(counters: &impl Serialize) -> Vec<(String, u64)> {
    let reason =
        |(name, count): (&String, &Value)| Some((spaced(name.strip_prefix("dropped")?), count.as_u64()?));
    json!(counters).as_object().into_iter().flatten().filter_map(reason).collect()
}

fn drops(label: &str, counters: &impl Serialize) -> Option<String> {
    let reasons = drop_reasons(counters).into_iter().filter(|(_, count)| *count > 0);
    let reasons: Vec<String> = reasons.map(|(reason, count)| format!("{count} {reason}")).collect();
    (!reasons.is_empty()).then(|| format!("  dropped    {label}: {}\n", reasons.join(", ")))
}

fn expiry(certificate: &Expiry) -> String {
    format!("  expires    {}, the certificate \"{}\"\n", certificate.expires, certificate.subject)
}

pub fn gateway(gateway: &Status) -> Result<String> {
    let health = if gateway.healthy { "healthy" } else { "NOT healthy" };
    let mut out = format!("gateway: {health}, policy {}\n", policy(gateway));
    out.extend(gateway.role.map(|role| match role {
        Role::Leader => "  pair       leads, and has the shared addresses\n",
        Role::Standby => "  pair       stands by\n",
        Role::Withdrawn => "  pair       has WITHDRAWN\n",
    }));
    out.extend(gateway.change.iter().map(|change| format!("  CHANGE     {}\n", change.text())));
    if let Some(cause) = &gateway.timing.halted {
        writeln!(out, "  HALTED     no LAN traffic is carried: {cause}")?;
    }
    for problem in &gateway.problems {
        writeln!(out, "  PROBLEM    {}", problem.text)?;
    }
    writeln!(out, "  leakage    {}", leakage(gateway.bound, gateway.unbounded.as_deref()))?;
    out.extend(gateway.site_bound.map(site));
    for (lock, holds) in [("firewall ", gateway.locks.firewall), ("port lock", gateway.locks.ports)] {
        writeln!(out, "  {lock}  {}", if holds { "confines the LAN" } else { "MISSING or changed" })?;
    }
    if gateway.locks.restored > 0 {
        writeln!(
            out,
            "  warning    something removed a lock {} time(s), and it was put back; see the log",
            gateway.locks.restored
        )?;
    }
    writeln!(
        out,
        "  strongSwan {}",
        gateway.charon.as_ref().map_or("not running", |charon| &charon.version)
    )?;
    out.extend(gateway.certificate.as_ref().map(expiry));
    let (pacer, lateness) = (&gateway.pacer, &gateway.pacer.lateness);
    let cpus = Vec::from_iter(pacer.cpus.iter().map(u16::to_string));
    let place = format!(
        "on {}",
        if cpus.len() == pacer.threads { format!("cpu {}", cpus.join(" and ")) } else { "any cpu".into() }
    );
    let late = 100.0 * lateness.late_ticks.get() as f64 / lateness.ticks.get().max(1) as f64;
    let class = if pacer.realtime { "real-time" } else { "NOT real-time" };
    let unready = 100.0 * lateness.late_bursts.get() as f64 / lateness.bursts.get().max(1) as f64;
    writeln!(
        out,
        "  pacer      {place}, {class}, {late:.2}% of ticks over 50us late, {unready:.2}% of bursts late"
    )?;
    out += &deadlines(&gateway.timing)?;
    out.extend(drops("by the port lock", &gateway.locks));
    out.extend(drops("from the LAN", &gateway.lan));
    out.extend(drops("from the WAN", &gateway.wan));
    for (host, deeds) in
        gateway.hosts.iter().map(|host| (host, host.deeds())).filter(|(_, deeds)| !deeds.is_empty())
    {
        writeln!(out, "  host       {}: {}", host.label(), deeds.join(", "))?;
    }
    let is_shown = |warning: &String| gateway.problems.iter().any(|problem| problem.text == *warning);
    for warning in gateway.warnings.iter().filter(|warning| !is_shown(warning)) {
        writeln!(out, "  warning    {warning}")?;
    }
    for (name, status) in &gateway.peers {
        out += &peer(name, status)?;
    }
    Ok(out)
}

fn deadlines(timing: &Timing) -> Result<String> {
    let mut out = String::new();
    if timing.kept {
        let last = timing.last_miss.as_ref().map_or(String::new(), |cause| format!(" (last: {cause})"));
        let (missed, bits, tokens) =
            (timing.missed, timing.bits_spent.ceil(), timing.tokens.max(0.0).floor());
        writeln!(out, "  deadlines  {missed} missed{last}, for {bits} bits; {tokens} more can be paid for")?;
    }
    if let Some(limit) = timing.limit_bits_per_second {
        writeln!(
            out,
            "  warning    this machine cannot keep maxRate on time, so each peer is held to {}",
            Rate(limit)
        )?;
    }
    if let Some(packets) = timing.admitted_packets_per_second {
        writeln!(
            out,
            "  warning    to keep its deadlines, the gateway takes only {packets} packets a second for now"
        )?;
    }
    Ok(out)
}

fn peer(name: &str, peer: &Peer) -> Result<String> {
    let mut out = format!("\npeer {name}: {}\n", peer.state.word());
    if let Some(cause) = &peer.cause {
        writeln!(out, "  cause      {cause}")?;
    }
    if let Some(endpoint) = peer.endpoint {
        let heard =
            peer.last_cell_seconds.map_or("no cell yet".into(), |age| format!("last cell {age:.1} s ago"));
        let by = if peer.by_backup { " by the backup line" } else { "" };
        writeln!(out, "  endpoint   {endpoint}{by}, {heard}")?;
    }
    if let Some(ike) = &peer.ike {
        let proof = if peer.certificate.is_some() { "certificates" } else { "a shared key" };
        writeln!(out, "  keys       {}, {}, proven by {proof}", ike.key_exchange, ike.cipher)?;
    }
    out.extend(peer.certificate.as_ref().map(expiry));
    if let Some(mode) = peer.mode {
        let tokens = peer
            .tokens
            .map_or(String::new(), |tokens| format!(", {:.1} tokens", (tokens * 10.0).floor() / 10.0));
        writeln!(out, "  mode       {} in cells of {}B{tokens}", mode.rate(), mode.cell_size)?;
    }
    if let Some(rtt) = peer.path.rtt_seconds {
        writeln!(
            out,
            "  path       round trip {:.1} ms, {:.2}% loss events",
            rtt * 1e3,
            peer.path.loss_event_rate * 100.0
        )?;
    }
    if let Some(line) = peer.path.line_bits_per_second {
        writeln!(out, "  line       a backup line holds the rate to {}", Rate(line))?;
    }
    if let Some(share) = peer.path.repair_share.filter(|_| peer.path.loss >= 0.001) {
        let [loss, own, share] = [peer.path.loss, peer.path.line_loss, share].map(|share| 100.0 * share);
        writeln!(
            out,
            "  loss       {loss:.1}% of our cells, and the line's own is {own:.1}%; {share:.0}% are kept for repair"
        )?;
    }
    let (sent, received) = (&peer.sent, &peer.received);
    writeln!(
        out,
        "  sent       {} in {} cells, carrying {}",
        bytes(sent.bytes.get()),
        sent.cells.get(),
        bytes(sent.data_bytes.get())
    )?;
    writeln!(
        out,
        "  received   {} cells ({} lost; of those with data, {} repaired and {} not), carrying {}",
        received.cells.get(),
        received.lost.get(),
        received.repaired.get(),
        received.unrepaired.get(),
        bytes(received.data_bytes.get())
    )?;
    out.extend(drops("outbound", &peer.queued));
    out.extend(drops("inbound", received));
    Ok(out)
}
