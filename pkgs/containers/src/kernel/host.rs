//! The host's share: routes that make the pool local, and address translation.

use super::nat::{self, NODE_PORTS, TABLE};
use crate::options::pool::Pool;
use anyhow::{Context, Result, ensure};
use std::{collections::HashSet, io::ErrorKind, net::IpAddr, net::UdpSocket};
use vpnguard_service::{links, log, tool};

/// Marks our routes.
const PROTOCOL: &str = "148";

/// The family's flag, the prefix and the source of each.
fn our_routes() -> Result<Vec<(&'static str, String, String)>> {
    let mut found = Vec::new();
    for family in ["-4", "-6"] {
        for route in links::query(&[family, "route", "show", "table", "local", "proto", PROTOCOL])? {
            let [prefix, source] =
                ["dst", "prefsrc"].map(|key| route[key].as_str().unwrap_or_default().to_string());
            found.push((family, prefix, source));
        }
    }
    Ok(found)
}

/// With no pool, it removes them.
pub fn converge_routes(pool: Option<&Pool>) -> Result<()> {
    let wanted = Vec::from_iter(pool.into_iter().flat_map(|pool| {
        let [ipv4, ipv6] = pool.addresses().both(0).map(|gateway| gateway.to_string());
        [("-4", pool.ipv4.to_string(), ipv4), ("-6", pool.ipv6.to_string(), ipv6)]
    }));
    let (found, mut commands) = (our_routes()?, String::new());
    for (family, prefix, source) in found.iter().filter(|route| !wanted.contains(route)) {
        commands += &format!("route delete local {prefix} dev lo table local\n");
        if *family == "-6" && !source.is_empty() {
            commands += &format!("address delete {source}/128 dev lo\n");
        }
    }
    for (family, prefix, source) in wanted.iter().filter(|route| !found.contains(route)) {
        // A route's IPv6 source must be on a device. Deprecated, it is chosen for nothing else.
        if *family == "-6" {
            commands += &format!("address replace {source}/128 dev lo nodad noprefixroute preferred_lft 0\n");
        }
        commands +=
            &format!("route replace local {prefix} dev lo src {source} proto {PROTOCOL} table local\n");
    }
    if !commands.is_empty() {
        tool::run("ip", &["-batch", "-"], &commands)
            .context("cannot route the pool; lo must be up, with IPv6")?;
    }
    Ok(())
}

/// The kernel takes LSM programs even when it will never run them.
pub fn require_lsm(pool: &Pool) -> Result<()> {
    let refused = UdpSocket::bind((pool.addresses().ipv4(1), 0))
        .is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable);
    ensure!(refused, "the kernel does not run BPF LSM programs; add bpf to the lsm= boot parameter");
    Ok(())
}

#[derive(Default)]
pub struct Translation {
    rules: String,
    /// As the kernel listed them just after loading.
    listing: Option<String>,
}

fn listing(rules: &str) -> Option<String> {
    // nft fails on two such commands in one call.
    let list = |family, table| tool::run("nft", &["--stateless", "list", "table", family, table], "").ok();
    let more =
        if rules.contains(&format!("{NODE_PORTS} {{")) { list("ip", NODE_PORTS)? } else { String::new() };
    Some(list("ip", TABLE)? + &list("ip6", TABLE)? + &more)
}

impl Translation {
    pub fn holds(&self) -> bool {
        self.listing.is_some() && listing(&self.rules) == self.listing
    }

    pub fn set(&mut self, rules: String) -> Result<()> {
        if rules != self.rules {
            tool::run("nft", &["-f", "-"], &rules).context("cannot load the address translation")?;
            *self = Self { listing: listing(&rules), rules };
        }
        Ok(())
    }

    pub fn mend(&mut self, rules: String) -> Result<()> {
        if rules == self.rules && !self.holds() {
            log!("warning: something else changed or removed the nftables table {TABLE}; loading it again");
            self.rules.clear();
        }
        self.set(rules)
    }

    pub fn remove() -> Result<()> {
        let commands =
            ["ip", "ip6"].map(|family| format!("table {family} {TABLE}\ndelete table {family} {TABLE}\n"));
        tool::run("nft", &["-f", "-"], &(commands.concat() + &nat::node_ports(&[]))).map(drop)
    }
}

/// Answers to an address's last owner must not reach the next.
pub fn forget_connections(addresses: impl Iterator<Item = IpAddr>) -> Result<()> {
    // Each deletion walks the whole table, and most containers have left nothing there.
    let listed = tool::run("conntrack", &["--dump"], "")?;
    let sources = listed.split_whitespace().filter_map(|word| word.strip_prefix("src=")?.parse().ok());
    let sources = HashSet::<IpAddr>::from_iter(sources);
    let line = |address| format!("-D --orig-src {address}\n-D --reply-src {address}\n");
    match String::from_iter(addresses.filter(|address| sources.contains(address)).map(line)) {
        none if none.is_empty() => Ok(()),
        lines => tool::run("conntrack", &["--load-file", "/proc/self/fd/0"], &lines).map(drop),
    }
}
