//! Bans by hand, listing bans, and tidying the two tables that never evict.

use crate::program::types::{ban, listing, reason as Reason};
use crate::{keys, options::LONGEST_BAN, program::Tables, status};
use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use vpnguard_bpf::tunnels::types::{tunnel_key, tunnel_kind};
use vpnguard_bpf::{Plain, Table, tunnels};
use vpnguard_options::{Nanos, Network, SECOND, Span};

fn words(reason: Reason) -> &'static str {
    match reason {
        Reason::MANUAL => "manual",
        Reason::FLOOD => "flood",
        Reason::SYN_SCAN => "SYN scan",
        Reason::ACK_SCAN => "ACK scan",
        Reason::FIN_SCAN => "FIN scan",
        Reason::NULL_SCAN => "NULL scan",
        Reason::XMAS_SCAN => "Xmas scan",
        Reason::UDP_SCAN => "UDP scan",
        Reason::PROTOCOL_SCAN => "protocol scan",
        _ => "sweep",
    }
}

/// Those in force, newest first, each with its start.
pub fn list(tables: &Tables, now: Nanos) -> Result<Vec<(Nanos, status::Ban)>> {
    let sources = tables.bans.entries()?.map(|(key, ban)| (tunnels::of_source(key), ban));
    let blocks = tables.blocks.entries()?.map(|(key, ban)| (keys::of_network(key), ban));
    let describe = |(source, ban): (IpNet, ban)| {
        let (seconds, seconds_left) = ((ban.until - ban.since) / SECOND, (ban.until - now).div_ceil(SECOND));
        (
            ban.since,
            status::Ban {
                source: Network(source),
                reason: words(ban.reason).into(),
                offences: ban.offences,
                seconds,
                seconds_left,
                enforced: true,
            },
        )
    };
    let mut all = Vec::from_iter(sources.chain(blocks).filter(|(_, ban)| ban.until > now).map(describe));
    all.sort_by_key(|(since, ban)| (std::cmp::Reverse(*since), ban.source));
    Ok(all)
}

/// One IPv6 address stands for its /64.
fn widened(Network(prefix): Network) -> IpNet {
    if prefix.prefix_len() == 128 { tunnels::of_source(tunnels::source(prefix.addr())) } else { prefix }
}

pub fn ban(tables: &Tables, source: Network, time: Span, now: Nanos) -> Result<String> {
    ensure!(
        (Span(SECOND)..=LONGEST_BAN).contains(&time),
        "--for {time}: choose from 1s to {LONGEST_BAN}, or use filter.deny"
    );
    if tables.trusted.get(&keys::network(source.0))?.is_some() {
        bail!(
            "{source} is in filter.allow or filter.protect, or is a peer or link-local; take it off that list first"
        );
    }
    let (prefix, key) = (widened(source), tunnels::source(source.0.addr()));
    let offences =
        tables.bans.get(&key)?.filter(|_| tunnels::of_source(key) == prefix).map_or(0, |old| old.offences)
            + 1;
    let ban = ban { since: now, until: now + time.0, offences, reason: Reason::MANUAL, spared: 0 };
    if tunnels::of_source(key) != prefix || tables.bans.set(&key, &ban).is_err() {
        let full = || {
            format!(
                "{} prefixes are banned already; put long lists in filter.denyFiles",
                tables.blocks.capacity()
            )
        };
        tables.blocks.set(&keys::network(prefix), &ban).with_context(full)?;
    }
    Ok(format!("banned {} for {time}\n", Network(prefix)))
}

pub fn unban(tables: &Tables, source: Network, now: Nanos) -> Result<String> {
    let (prefix, mut lifted) = (widened(source), 0);
    for (key, ban) in
        Vec::from_iter(tables.bans.entries()?.filter(|(key, _)| prefix.contains(&tunnels::of_source(*key))))
    {
        lifted += usize::from(tables.bans.remove(&key)? && ban.until > now);
        tables.sources.remove(&key)?;
    }
    for (key, ban) in
        Vec::from_iter(tables.blocks.entries()?.filter(|(key, _)| prefix.contains(&keys::of_network(*key))))
    {
        lifted += usize::from(tables.blocks.remove(&key)? && ban.until > now);
    }
    let wider = tables
        .blocks
        .entries()?
        .find(|(key, ban)| ban.until > now && keys::of_network(*key).contains(&prefix));
    let still = match wider {
        Some((key, _)) => Some(format!("it lies in the banned prefix {}; unban that", keys::of_network(key))),
        None => tables
            .denied
            .get(&keys::network(source.0))?
            .filter(|&found| found == listing::DENIED)
            .map(|_| "it is on a deny list; take it off, or add it to filter.allow".into()),
    };
    match (lifted, still) {
        (0, still) => {
            bail!("{source} has no ban of its own{}", still.map(|why| format!(": {why}")).unwrap_or_default())
        }
        (_, still) => Ok(format!(
            "lifted {lifted} ban(s){}\n",
            still.map(|why| format!(", but {why}")).unwrap_or_default()
        )),
    }
}

/// Removes the entries that are not kept, and returns how many are left.
fn sweep<K: Plain, V: Plain>(table: &Table<K, V>, keep: impl Fn(&K, &V) -> bool) -> Result<usize> {
    let (kept, stale): (Vec<_>, Vec<_>) = table.entries()?.partition(|(key, value)| keep(key, value));
    for (key, _) in stale {
        // The kernel may have renewed it meanwhile.
        if table.get(&key)?.is_some_and(|value| !keep(&key, &value)) {
            table.remove(&key)?;
        }
    }
    Ok(kept.len())
}

/// If there are over `most` entries, removes those that are not live. Returns how many are left.
pub fn fit<V: Plain>(table: &Table<u64, V>, most: usize, is_live: impl Fn(&V) -> bool) -> Result<usize> {
    let count = table.entries()?.count();
    if count > most { sweep(table, |_, value| is_live(value)) } else { Ok(count) }
}

/// A ban that has ended would hide a wider one.
pub fn tidy_blocks(tables: &Tables, now: Nanos) -> Result<()> {
    sweep(&tables.blocks, |_, ban| ban.until > now).map(drop)
}

/// Forgets old offences and clients, and lifts the bans of sources that are now trusted.
pub fn tidy(tables: &Tables, forget: Span, now: Nanos) -> Result<()> {
    let is_peer = |value: u64| {
        matches!(tables.tunnels.get(&tunnel_key { kind: tunnel_kind::PEER, unused: 0, value }), Ok(Some(_)))
    };
    let is_trusted =
        |key: u64| matches!(tables.trusted.get(&keys::network(tunnels::of_source(key))), Ok(Some(_)));
    sweep(&tables.bans, |&key, ban| {
        now < ban.until + forget.0 && !is_trusted(key) && (ban.reason == Reason::MANUAL || !is_peer(key))
    })?;
    // Room for new bans matters more than the record of old ones.
    fit(&tables.bans, tables.bans.capacity() * 9 / 10, |ban| ban.until > now)?;
    sweep(&tables.clients, |_, client| client.until > now).map(drop)
}
