//! Puts the firewall and the routes in the kernel, where they outlive the daemon.

use super::routes;
use crate::{log, tool};
use anyhow::{Context, Result};
use std::fs;
use vpnguard_core::config::Gateway;
use vpnguard_core::firewall::{self, TABLE};

pub struct Confinement {
    gateway: Gateway,
    /// The table as the kernel listed it just after loading.
    listing: String,
}

fn listing() -> Result<String> {
    tool::run("nft", &["--stateless", "list", "table", "inet", TABLE], "")
}

/// Only once the firewall stands: until then, the kernel's default keeps the LAN in.
fn enable_forwarding() -> Result<()> {
    let ipv6 = routes::has_ipv6().then_some("/proc/sys/net/ipv6/conf/all/forwarding");
    for switch in std::iter::once("/proc/sys/net/ipv4/ip_forward").chain(ipv6) {
        if fs::read_to_string(switch)?.trim() == "0" {
            fs::write(switch, "1").with_context(|| format!("cannot switch on {switch}"))?;
        }
    }
    Ok(())
}

impl Confinement {
    pub fn impose(gateway: &Gateway) -> Result<Self> {
        tool::run("nft", &["-f", "-"], &firewall::ruleset(gateway)).context("cannot load the firewall")?;
        let listing = listing()?;
        routes::converge(gateway)?;
        enable_forwarding()?;
        Ok(Self { gateway: gateway.clone(), listing })
    }

    pub fn gateway(&self) -> &Gateway {
        &self.gateway
    }

    /// On failure, the old rules are back in force.
    pub fn replace(&mut self, gateway: &Gateway) -> Result<()> {
        if *gateway != self.gateway {
            *self = Self::impose(gateway).inspect_err(|_| drop(self.mend()))?;
        }
        Ok(())
    }

    /// Whether the kernel still has the firewall, unchanged.
    pub fn holds(&self) -> bool {
        listing().is_ok_and(|listing| listing == self.listing)
    }

    pub fn mend(&mut self) -> Result<()> {
        if self.holds() {
            return routes::converge(&self.gateway);
        }
        log!("warning: something else changed or removed the nftables table {TABLE}; loading it again");
        *self = Self::impose(&self.gateway)?;
        Ok(())
    }
}
