//! The machine's interfaces, as `ip` lists them, and the virtual ones that daemons make.

use crate::tool;
use anyhow::{Result, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;
use std::{net::IpAddr, path::Path};

pub fn query(arguments: &[&str]) -> Result<Vec<Value>> {
    let output = tool::run("ip", &[&["-json"], arguments].concat(), "")?;
    Ok(if output.trim().is_empty() { Vec::new() } else { serde_json::from_str(&output)? })
}

pub fn has_ipv6() -> bool {
    Path::new("/proc/sys/net/ipv6").exists()
}

/// Whether there is an interface with this index.
pub fn exists(index: u32) -> bool {
    crate::watch::netlink(None, 0, 0)
        .is_ok_and(|socket| rustix::net::netdevice::index_to_name(socket, index).is_ok())
}

pub fn index_of(name: &str) -> Option<u32> {
    rustix::net::netdevice::name_to_index(crate::watch::netlink(None, 0, 0).ok()?, name).ok()
}

/// A device of ours has this as its alias, and then the words that made it.
const OURS: &str = "vpnguard:";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Device {
    #[serde(rename = "ifindex")]
    pub index: u32,
    #[serde(rename = "ifname")]
    pub name: String,
    pub mtu: u32,
    pub gso_max_segs: u32,
    flags: Vec<String>,
    link_type: String,
    pub ifalias: String,
    pub group: String,
    /// What it runs over, or a veth's other end.
    pub link: Option<String>,
    pub master: Option<String>,
    pub linkinfo: Value,
    pub stats64: Value,
    pub address: String,
    /// The MAC address that it was made with, if it has another now.
    pub permaddr: Option<String>,
    /// Its place on its bus.
    pub parentdev: String,
    addr_info: Vec<Value>,
}

impl Device {
    pub fn is_ethernet(&self) -> bool {
        self.link_type == "ether"
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|set| set == flag)
    }

    pub fn kind(&self) -> &str {
        self.linkinfo["info_kind"].as_str().unwrap_or_default()
    }

    /// What it runs over.
    pub fn parent(&self) -> Option<&str> {
        self.link.as_deref().filter(|&link| link != self.name && !["veth", "netkit"].contains(&self.kind()))
    }

    /// Those of global scope.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let all = self.addr_info.iter().filter(|address| address["scope"] == "global");
        all.filter_map(|address| address["local"].as_str()?.parse().ok())
    }

    /// The subnets that those addresses are in.
    pub fn links(&self) -> impl Iterator<Item = IpNet> {
        let all = self.addr_info.iter().filter(|address| address["scope"] == "global");
        all.filter_map(|one| format!("{}/{}", one["local"].as_str()?, one["prefixlen"]).parse().ok())
    }

    pub fn is_ours(&self) -> bool {
        self.ifalias.starts_with(OURS)
    }

    pub fn delete(&self) -> Result<()> {
        tool::run("ip", &["link", "delete", "dev", &self.name], "").map(drop)
    }
}

#[derive(Default)]
pub struct Devices(pub Vec<Device>);

impl Devices {
    pub fn read() -> Result<Self> {
        let all = query(&["-details", "-statistics", "address", "show"])?;
        Ok(Self(serde_json::from_value(all.into())?))
    }

    pub fn named(&self, name: &str) -> Option<&Device> {
        self.0.iter().find(|device| device.name == name)
    }

    /// The ports that carry a device's frames: itself, or those under a VLAN, a bridge or a bond.
    pub fn ports<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        let parent = self.named(name).and_then(Device::parent);
        let members = self.0.iter().filter(|device| device.master.as_deref() == Some(name));
        let below = parent
            .into_iter()
            .chain(members.map(|device| device.name.as_str()))
            .filter(|&lower| lower != name);
        let ports = Vec::from_iter(below.flat_map(|lower| self.ports(lower)));
        if ports.is_empty() { vec![name] } else { ports }
    }

    /// None if there is no such device.
    pub fn addresses(&self, name: &str) -> impl Iterator<Item = IpAddr> {
        self.named(name).into_iter().flat_map(Device::addresses)
    }

    /// Makes a device from these words for `ip link add`, unless it is there. It is left down.
    pub fn ensure(&mut self, name: &str, words: &str) -> Result<&Device> {
        let (alias, old) = (format!("{OURS} {words}"), self.named(name));
        if old.is_none_or(|old| old.ifalias != alias) {
            if let Some(old) = old {
                ensure!(old.is_ours(), "something else has made an interface called {name}; remove it");
                old.delete()?;
            }
            tool::run("ip", &["-batch", "-"], &format!("link add name {name} {words}\n"))?;
            adopt(name, words)?;
            *self = Self::read()?;
        }
        self.named(name).ok_or_else(|| anyhow::anyhow!("something has removed {name}"))
    }
}

pub fn set(name: &str, words: &[&str]) -> Result<()> {
    tool::run("ip", &[&["link", "set", "dev", name], words].concat(), "").map(drop)
}

/// Marks a device as ours. It gets no address, so it says nothing of its own.
pub fn adopt(name: &str, words: &str) -> Result<()> {
    set(name, &["alias", &format!("{OURS} {words}")])?;
    if has_ipv6() { set(name, &["addrgenmode", "none"]) } else { Ok(()) }
}
