//! Puts both locks and the routes in the kernel, where they outlive the daemon, and puts back what goes missing.

use super::{firewall, firewall::TABLE, host, ports::PortLock, routes};
use crate::options::sets::Gateway;
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;
use vpnguard_service::{links::Devices, log, tool};

/// The sets of a large hub take some tenths of a second.
const QUICK_SUBNETS: usize = 1000;

pub struct Confinement {
    gateway: Gateway,
    /// The table as the kernel listed it just after loading.
    listing: String,
    pub ports: PortLock,
    /// As they were at the last change.
    pub devices: Devices,
    /// How often a lock was found missing.
    pub restored: u64,
}

/// Asked for one table, older versions of nft fetch every element of its sets.
fn listing() -> Result<String> {
    Ok(firewall::ours(&tool::run("nft", &["--stateless", "--terse", "list", "ruleset"], "")?))
}

fn load_firewall(gateway: &Gateway) -> Result<String> {
    let load = |gateway| {
        tool::run("nft", &["-f", "-"], &firewall::ruleset(gateway)).context("cannot load the firewall")
    };
    // Rules that know no peer carry nothing, so they come first only where there are none.
    let sealed = Gateway { peers: Default::default(), rules: Vec::new(), ..gateway.clone() };
    if gateway.peers.values().map(|peer| peer.subnets.len()).sum::<usize>() > QUICK_SUBNETS
        && listing().unwrap_or_default().is_empty()
    {
        load(&sealed)?;
    }
    load(gateway)?;
    let listing = listing()?;
    // Or their absence would count as the state to keep.
    let tables = listing.lines().filter(|line| line.starts_with("table ")).count();
    ensure!(
        tables >= 2 + usize::from(!gateway.rules.is_empty()),
        "something removed the firewall as it was loaded"
    );
    Ok(listing)
}

impl Confinement {
    /// `is_daemon` if this process will send what the port lock holds back.
    pub fn impose(gateway: &Gateway, pins: PathBuf, is_daemon: bool) -> Result<Self> {
        // Each lock is tried, whatever becomes of the other.
        let (listing, mut ports) = (load_firewall(gateway), PortLock::load(pins, is_daemon)?);
        let devices = converge(gateway, &mut ports)?;
        let confinement = Self { gateway: gateway.clone(), listing: listing?, ports, devices, restored: 0 };
        // Only once both stand: until then, the kernel's default keeps the LAN in.
        host::prepare(gateway)?;
        Ok(confinement)
    }

    pub fn gateway(&self) -> &Gateway {
        &self.gateway
    }

    /// On failure, the old rules are back in force.
    pub fn replace(&mut self, gateway: &Gateway) -> Result<()> {
        if *gateway != self.gateway {
            let imposed =
                load_firewall(gateway).and_then(|listing| Ok((listing, converge(gateway, &mut self.ports)?)));
            (self.listing, self.devices) = imposed.inspect_err(|_| drop(self.mend()))?;
            self.gateway = gateway.clone();
            host::prepare(gateway)?;
        }
        Ok(())
    }

    /// Whether the kernel still has the firewall, unchanged.
    pub fn firewall_holds(&self) -> bool {
        listing().is_ok_and(|listing| listing == self.listing)
    }

    pub fn mend(&mut self) -> Result<()> {
        if self.ports.faults.is_empty() && !self.ports.holds() {
            log!("warning: something else removed the port lock; putting it back");
            self.restored += 1;
        }
        // The locks come first, since a hub's routes take seconds. Each is tried, whatever becomes of the other.
        let reloaded = (!self.firewall_holds()).then(|| {
            log!("warning: something else changed or removed the nftables table {TABLE}; loading it again");
            load_firewall(&self.gateway)
        });
        let converged = converge(&self.gateway, &mut self.ports).map(|devices| self.devices = devices);
        if let Some(listing) = reloaded {
            (self.listing, self.restored) = (listing?, self.restored + 1);
            host::prepare(&self.gateway)?;
        }
        converged
    }
}

/// The tunnels' device is locked before a route leads to it.
fn converge(gateway: &Gateway, ports: &mut PortLock) -> Result<Devices> {
    let (made, devices) = (routes::make_device(gateway), Devices::read()?);
    host::quieten(gateway, &devices);
    ports.converge(gateway, &devices)?;
    made.and_then(|()| routes::converge(gateway, &devices)).map(|()| devices)
}
