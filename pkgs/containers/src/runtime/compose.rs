//! A compose file makes a bridge of each network that its override forgets. A service there is refused.
//!
//! podman tells a runtime neither a container's labels nor its networks, so they are found by its addresses.

use super::hook;
use anyhow::{Result, bail};
use serde::Deserialize;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::{collections::HashMap, fs};

const NETWORKS: &str = "/etc/containers/networks";
const PROJECT: &str = "com.docker.compose.project";
const WAIVER: (&str, &str) = ("vpnguard.tenant", "none");

#[derive(Deserialize)]
struct Subnet {
    subnet: vpnguard_options::Network,
}

#[derive(Deserialize)]
struct Network {
    name: String,
    driver: String,
    subnets: Vec<Subnet>,
    labels: HashMap<String, String>,
}

fn strays() -> Vec<Network> {
    let files = fs::read_dir(NETWORKS).into_iter().flatten().flatten();
    let networks = files.filter_map(|file| hook::read_json::<Network>(fs::read(file.path()), "it").ok());
    let is_waived = |network: &Network| network.labels.get(WAIVER.0).is_some_and(|value| value == WAIVER.1);
    // Another driver has been chosen on purpose, and its subnet may be shared.
    let bridges = networks.filter(|network| network.driver == "bridge");
    bridges.filter(|network| network.labels.contains_key(PROJECT) && !is_waived(network)).collect()
}

/// An address in each subnet that the process is attached to.
fn attachments(pid: u32) -> Result<Vec<IpAddr>> {
    let routes = fs::read_to_string(format!("/proc/{pid}/net/route"))?;
    let ipv4 = routes.lines().filter_map(|line| {
        let [_, to, "00000000", ..] = Vec::from_iter(line.split_whitespace())[..] else { return None };
        Some(Ipv4Addr::from(u32::from_str_radix(to, 16).ok()?.to_ne_bytes()).into())
    });
    // It is missing where IPv6 is off.
    let addresses = fs::read_to_string(format!("/proc/{pid}/net/if_inet6")).unwrap_or_default();
    let ipv6 = addresses
        .lines()
        .filter_map(|line| Some(Ipv6Addr::from(u128::from_str_radix(line.get(..32)?, 16).ok()?).into()));
    Ok(ipv4.chain(ipv6).collect())
}

/// For a container that crun has made, and is about to start.
pub fn check(pid: u32) -> Result<()> {
    let strays = strays();
    if strays.is_empty() || hook::shares(pid, "net")? {
        return Ok(());
    }
    let own = attachments(pid)?;
    let is_on = |network: &&Network| {
        network.subnets.iter().any(|one| own.iter().any(|address| one.subnet.0.contains(address)))
    };
    let Some(Network { name, .. }) = strays.iter().find(is_on) else { return Ok(()) };
    bail!(
        "the compose network {name} is in no tenant; give it `driver: vpnguard` and a tenant in compose.override.yaml, \
         or the label `{}: {}` to do without one, then take the project down and run `podman network rm {name}`",
        WAIVER.0,
        WAIVER.1
    )
}
