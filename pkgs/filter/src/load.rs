//! From the options and the lists to a loaded program.

use crate::program::{self, Program, types};
use crate::{bans, keys, lists::Lists, options::Filter as Options, options::Limit, routers::MAX_ROUTERS};
use anyhow::Result;
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::{fs, path::Path, sync::LazyLock};
use vpnguard_options::{Problem, SECOND};
use vpnguard_sys::now;

/// It outlasts a reload, and so do the handshakes under way.
static SECRET: LazyLock<[u64; 2]> = LazyLock::new(|| StdRng::from_os_rng().random());

/// The setting of the kernel's with which it would not take a cookie back.
pub fn cookie_obstacle() -> Option<&'static str> {
    let is_on = |name| fs::read(format!("/proc/sys/net/ipv4/{name}")).is_ok_and(|value| value != b"0\n");
    ["tcp_syncookies", "tcp_sack", "tcp_window_scaling"].into_iter().find(|&name| !is_on(name))
}

fn settings(options: &Options) -> types::settings {
    let Options { limits, scan, bans, remember, .. } = options;
    let [connections, source, prefix, unknown, cookies] =
        limits.all().map(|Limit { packets_per_second, rate, burst, .. }| types::limit {
            packet_cost: (SECOND << 16) / u64::from(packets_per_second),
            byte_cost: ((8 * SECOND) << 16) / rate.0,
            burst: burst.0,
        });
    types::settings {
        connections,
        source,
        prefix,
        unknown,
        cookies,
        secret: *SECRET,
        prefix_mask: [32 - limits.prefix.ipv4_length, 64 - limits.prefix.ipv6_length]
            .map(|host| u64::MAX << host),
        scan_window: scan.window.0,
        flood_after: bans.flood_after.0,
        ban_time: bans.time.0,
        ban_max: bans.max_time.0,
        ban_forget: bans.forget.0,
        ban_growth: bans.growth,
        client_time: remember.clients.0,
        tcp_time: remember.tcp.0,
        udp_time: remember.udp.0,
        scan_ports: if scan.enable { scan.ports } else { 0 },
        scan_hosts: if scan.enable { scan.hosts } else { 0 },
        generation: StdRng::from_os_rng().random_range(1..u32::MAX),
        monitor_only: options.monitor_only.into(),
        pass_malformed: (!options.drop_malformed).into(),
        gateway: options.has_tunnels.into(),
        syn_cookies: (options.wants_cookies() && cookie_obstacle().is_none()).into(),
        ..Default::default()
    }
}

/// A smaller table must still hold every live entry.
fn check_room(options: &Options, folder: &Path) -> Result<()> {
    let Some((bans, clients)) = program::pinned_records(folder) else { return Ok(()) };
    let (now, sizes) = (now(), &options.tables);
    let bans = bans::fit(&bans, sizes.bans as usize, |ban| ban.until > now)?;
    let clients = bans::fit(&clients, sizes.clients as usize, |client| client.until > now)?;
    for (name, size, live) in [("bans", sizes.bans, bans), ("clients", sizes.clients, clients)] {
        if live > size as usize {
            let remedy = format!("the table holds {live} that are in force; choose at least that");
            return Err(Problem::new(&format!("filter.tables.{name}"), &size, remedy).into());
        }
    }
    Ok(())
}

pub fn load(options: &Options, lists: &Lists, folder: &Path) -> Result<Program> {
    check_room(options, folder)?;
    let counts =
        [("trusted", lists.allow.len() + lists.protect.len()), ("denied", lists.deny.len() + MAX_ROUTERS)];
    let sizes = [&options.tables.all()[..], &counts.map(|(name, size)| (name, size as u32))].concat();
    let mut filter = Program::load(folder, settings(options), &sizes)?;
    let (trusted, denied) = (&filter.tables.trusted, &filter.tables.denied);
    for &prefix in &lists.allow {
        trusted.set(&keys::network(prefix), &types::listing::ALLOWED)?;
    }
    // The longest prefix wins in the table, and `allow` must.
    for key in lists.protect.iter().map(|&prefix| keys::network(prefix)) {
        if trusted.get(&key)?.is_none() {
            trusted.set(&key, &types::listing::PROTECTED)?;
        }
    }
    for &prefix in &lists.deny {
        denied.set(&keys::network(prefix), &types::listing::DENIED)?;
    }
    filter.inherit()?;
    Ok(filter)
}
