//! The WireGuard device that both paths cross. Its private key is made here, and is kept only by the kernel.

use super::mirror::{Node, Seal};
use crate::{options::cluster::Cluster, options::cluster::TUNNEL, subnets::Subnets};
use anyhow::{Context, Result};
use ipnet::IpNet;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::{net::IpAddr, net::SocketAddr, time::SystemTime};
use vpnguard_options::{Host, Nanos, SECOND, Text};
use vpnguard_service::{links::Device, links::Devices, tool};
use vpnguard_sys::now;

/// In seconds. It makes for a handshake every two minutes, by which the status knows that the way is open.
const KEEPALIVE: &str = "25";
const OLDEST_HANDSHAKE: u64 = 200;
const FIRST_HANDSHAKE: Nanos = 30 * SECOND;

#[derive(Clone, PartialEq)]
pub struct Peer {
    key: String,
    endpoint: SocketAddr,
    addresses: [IpAddr; 2],
}

impl Peer {
    /// `None` unless both hosts encrypt, with the same subnets.
    pub fn of(cluster: &Cluster, number: u32, node: &Node) -> Option<Self> {
        let (seal, addresses) = (node.encryption.as_ref()?, cluster.inner_subnets()?.both(number));
        let endpoint = SocketAddr::new(node.addresses.first()?.0, seal.port);
        (seal.addresses == addresses.map(Host)).then(|| Self {
            key: seal.key.to_string(),
            endpoint,
            addresses,
        })
    }

    pub fn addresses(&self) -> [IpAddr; 2] {
        self.addresses
    }
}

#[derive(Default)]
pub struct Tunnel {
    /// What the other hosts must know of it, once it is there.
    pub seal: Option<Seal>,
    /// By node, with when each was first set.
    peers: BTreeMap<u32, (Peer, Nanos)>,
    /// Whether the device is known to have them.
    is_set: bool,
}

/// A fact of each peer, by its key.
fn show(what: &str) -> Result<HashMap<String, String>> {
    let listing = tool::run("wg", &["show", TUNNEL, what], "")?;
    Ok(listing
        .lines()
        .filter_map(|line| line.split_once('\t'))
        .map(|(key, fact)| (key.into(), fact.into()))
        .collect())
}

fn own(what: &str) -> Result<String> {
    Ok(tool::run("wg", &["show", TUNNEL, what], "")?.trim().into())
}

pub fn remove() -> Result<()> {
    Devices::read()?.named(TUNNEL).filter(|device| device.is_ours()).map_or(Ok(()), Device::delete)
}

impl Tunnel {
    /// Returns its index.
    pub fn converge_device(&mut self, cluster: &Cluster, inner: Subnets, mtu: u32) -> Result<u32> {
        let mut devices = Devices::read()?;
        let device = devices.ensure(TUNNEL, "type wireguard").context("the kernel needs WireGuard")?;
        let (addresses, port) = (inner.both(cluster.node), cluster.encryption.port);
        let wanted = [IpNet::new(addresses[0], 16)?, IpNet::new(addresses[1], 96)?];
        if own("public-key")? == "(none)" {
            tool::run(
                "wg",
                &["set", TUNNEL, "private-key", "/proc/self/fd/0"],
                &tool::run("wg", &["genkey"], "")?,
            )?;
        }
        if own("listen-port")? != port.to_string() {
            tool::run("wg", &["set", TUNNEL, "listen-port", &port.to_string()], "")?;
        }
        let mut commands = String::new();
        if !device.has_flag("UP") || device.mtu != mtu {
            commands += &format!("link set {TUNNEL} mtu {mtu} up\n");
        }
        if !device.links().eq(wanted) {
            commands += &format!("address flush dev {TUNNEL}\n");
            commands.extend(wanted.map(|address| format!("address add {address} dev {TUNNEL}\n")));
        }
        if !commands.is_empty() {
            tool::run("ip", &["-batch", "-"], &commands).with_context(|| {
                format!("containers.cluster.encryption.port = {port}: cannot bring up WireGuard")
            })?;
        }
        let key = Text::parse(&own("public-key")?).context("WireGuard has no key")?;
        (self.seal, self.is_set) = (Some(Seal { key, port, addresses: addresses.map(Host) }), false);
        Ok(device.index)
    }

    /// `known` are the addresses of all nodes. Those that etcd says nothing of stay peers.
    pub fn converge_peers(
        &mut self,
        wanted: BTreeMap<u32, Peer>,
        known: impl FnOnce() -> Vec<IpAddr>,
    ) -> Result<()> {
        let is_same = self.peers.iter().map(|(number, (peer, _))| (number, peer)).eq(&wanted);
        if self.seal.is_none() || self.is_set && is_same {
            return Ok(());
        }
        let (allowed, endpoints, mut words) = (show("allowed-ips")?, show("endpoints")?, Vec::new());
        for Peer { key, endpoint, addresses } in wanted.values() {
            let (own, endpoint) =
                (addresses.map(|address| IpNet::from(address).to_string()), endpoint.to_string());
            if allowed.get(key) != Some(&own.join(" ")) || endpoints.get(key) != Some(&endpoint) {
                let peer = [
                    "peer",
                    key,
                    "endpoint",
                    &endpoint,
                    "persistent-keepalive",
                    KEEPALIVE,
                    "allowed-ips",
                    &own.join(","),
                ];
                words.extend(peer.map(String::from));
            }
        }
        let (keys, mut silent) = (
            HashSet::<_>::from_iter(wanted.values().map(|peer| &peer.key)),
            HashSet::<_>::from_iter(known()),
        );
        wanted.values().flat_map(|peer| &peer.addresses).for_each(|address| _ = silent.remove(address));
        for (key, networks) in allowed.iter().filter(|(key, _)| !keys.contains(key)) {
            if !networks
                .split(' ')
                .all(|text| text.parse().is_ok_and(|one: IpNet| silent.contains(&one.addr())))
            {
                words.extend(["peer", key, "remove"].map(String::from));
            }
        }
        if !words.is_empty() {
            tool::run(
                "wg",
                &Vec::from_iter(["set", TUNNEL].into_iter().chain(words.iter().map(String::as_str))),
                "",
            )?;
        }
        let since = |number, peer: &Peer| {
            self.peers.get(&number).filter(|old| old.0 == *peer).map_or(now(), |old| old.1)
        };
        self.peers =
            wanted.into_iter().map(|(number, peer)| (number, (peer.clone(), since(number, &peer)))).collect();
        self.is_set = true;
        Ok(())
    }

    /// The nodes with which no handshake has come about lately, and where they were called.
    pub fn unanswered(&self) -> Vec<(u32, SocketAddr)> {
        let handshakes = if self.peers.is_empty() {
            HashMap::new()
        } else {
            show("latest-handshakes").unwrap_or_default()
        };
        let oldest =
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().saturating_sub(OLDEST_HANDSHAKE);
        let is_late = |(peer, since): &(Peer, Nanos)| {
            now() > since + FIRST_HANDSHAKE
                && handshakes.get(&peer.key).and_then(|time| time.parse().ok()) < Some(oldest)
        };
        self.peers
            .iter()
            .filter(|(_, peer)| is_late(peer))
            .map(|(&number, (peer, _))| (number, peer.endpoint))
            .collect()
    }
}
