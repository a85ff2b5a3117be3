//! What the agent does as one host of several.

use super::{
    member::Member, mirror::Change, mirror::Key, mirror::Listeners, mirror::Node, overlay, tunnel,
    tunnel::Peer,
};
use crate::generated::types::{address, node, ports};
use crate::kernel::records::{from_words, words};
use crate::{roster::Offer, roster::Roster, state::State, status, status::ClusterStatus, values::Label};
use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use std::{collections::BTreeMap, net::IpAddr, sync::Arc, sync::Mutex, time::Duration};
use vpnguard_service::{lifecycle::lock, lifecycle::spawn, log};
use vpnguard_sys::now;

/// How often a start is tried again because another host has come between.
const ATTEMPTS: usize = 50;
/// The longest that a new listener goes unpublished.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The bytes that each adds to a packet, beside the UDP datagram that carries it.
const WIREGUARD: u32 = 32;
const VXLAN: u32 = 22;
const VXLAN_IN_IPV4: u32 = VXLAN + 28;

fn addresses(node: &node) -> impl Iterator<Item = IpAddr> {
    node.addresses
        .into_iter()
        .map(|address| from_words(address.words))
        .filter(|address| !address.is_unspecified())
}

pub fn listeners(state: &State, slot: u32) -> Listeners {
    let ports = state.records.tables.ports.get(&slot).ok().flatten().unwrap_or_default();
    ports.listeners.map(|port| port as u16)
}

/// Returns whether it has changed. A node with no address is forgotten.
fn set_node(state: &State, number: u32, wanted: &[IpAddr], overlay: u32) -> Result<bool> {
    let tables = &state.records.tables;
    let Some(old) = tables.nodes.get(&number)? else { return Ok(false) };
    let mut new = node { overlay, ..Default::default() };
    for &one in wanted {
        new.addresses[usize::from(one.is_ipv4())].words = words(one);
    }
    if old.overlay == overlay && addresses(&old).eq(addresses(&new)) {
        return Ok(false);
    }
    for key in addresses(&old).filter(|one| !wanted.contains(one)).map(|one| address { words: words(one) }) {
        if tables.node_numbers.get(&key)? == Some(number) {
            tables.node_numbers.remove(&key)?;
        }
    }
    wanted.iter().try_for_each(|&one| tables.node_numbers.set(&address { words: words(one) }, &number))?;
    tables.nodes.set(&number, &new).map(|()| true)
}

/// From the pinned table, which outlasts etcd and the agent.
pub fn converge_overlay(state: &State, member: &Member) -> Result<()> {
    let options = state.roster().options().clone();
    let Some(cluster) = options.cluster() else { return Ok(()) };
    let (own, inner) = (cluster.ends(), cluster.inner_subnets());
    // The guard must know them even while no interface has them.
    let last = state.records.tables.nodes.get(&cluster.node)?.map_or(0, |node| node.overlay);
    set_node(state, cluster.node, &own, last)?;
    let mtu = if let Some(inner) = inner {
        // An agent that did not encrypt may have left the others' own addresses.
        for (number, node) in state.records.tables.nodes.entries()? {
            if addresses(&node).any(|address| inner.number(address) != Some(number)) {
                set_node(state, number, &[], 0)?;
            }
        }
        overlay::remove_if_other(cluster)?;
        let mtu = overlay::mtu_behind(cluster, WIREGUARD + VXLAN_IN_IPV4)?;
        let index = lock(&member.tunnel).converge_device(cluster, inner, mtu + VXLAN_IN_IPV4)?;
        state.records.tables.note(|facts| facts.tunnel = index)?;
        mtu
    } else {
        tunnel::remove()?;
        overlay::mtu_behind(cluster, VXLAN)?
    };
    set_node(state, cluster.node, &own, overlay::converge_device(cluster, mtu)?)?;
    let others = state.records.tables.nodes.entries()?.filter(|&(number, _)| number != cluster.node);
    let end = |node: &node| addresses(node).find(|address| address.is_ipv4() == own[0].is_ipv4());
    overlay::converge_routes(
        &options,
        &others.filter_map(|(number, node)| Some((number, end(&node)?))).collect(),
    )
}

/// Tells the kernel what the other hosts have written. Returns the revision that it has got to.
fn absorb(state: &mut State, member: &Member) -> Result<u64> {
    let (mut etcd, shared) = (member.state(), state.shared.clone());
    let (mirror, mut roster) = (&mut etcd.mirror, shared.roster());
    if member.agrees(mirror).is_err() {
        return Ok(mirror.revision);
    }
    for (slot, listeners) in mirror.teach(&mut roster, now()) {
        state
            .records
            .tables
            .ports
            .set(&slot, &ports { listeners: listeners.map(u32::from), ..Default::default() })?;
    }
    state.records.store(&mut roster)?;
    let (revision, nodes) = (mirror.revision, Vec::from_iter(mirror.nodes()));
    let cluster = roster.options().cluster.clone();
    drop((roster, etcd));
    let (mut has_changed, mut peers) = (false, BTreeMap::new());
    for (number, node) in nodes.into_iter().filter(|&(number, _)| number != member.number && number != 0) {
        let peer = node.as_ref().and_then(|node| Peer::of(&cluster, number, node));
        // Nothing goes in clear, unless both hosts say so.
        let plain = node.filter(|node| node.encryption.is_none() && !cluster.encryption.enable);
        let plain = plain.into_iter().flat_map(|node| node.addresses).map(|host| host.0);
        has_changed |=
            set_node(state, number, &Vec::from_iter(plain.chain(peer.iter().flat_map(Peer::addresses))), 0)?;
        peers.extend(peer.map(|peer| (number, peer)));
    }
    let known =
        || state.records.tables.node_numbers.keys().into_iter().map(|key| from_words(key.words)).collect();
    lock(&member.tunnel).converge_peers(peers, known)?;
    if has_changed {
        converge_overlay(state, member)?;
    }
    Ok(revision)
}

/// In a cluster, returns only what etcd has confirmed.
pub fn claim(
    state: &mut State,
    member: Option<&Member>,
    tenant: &Label,
    name: &Label,
    is_pod: bool,
) -> Result<Offer> {
    let offer = if is_pod { Roster::offer_pod } else { Roster::offer };
    let Some(member) = member else {
        return Ok(offer(&state.roster(), tenant, name, now())?);
    };
    member.wait_to_join();
    for _ in 0..ATTEMPTS {
        member.standing(&member.state()).context("no address can be given out")?;
        let revision = absorb(state, member)?;
        let (etcd, roster) = (member.state(), state.roster());
        let offer = offer(&roster, tenant, name, now())?;
        let change = Change { revision, ..etcd.mirror.claim(&roster, &offer, listeners(state, offer.slot)) };
        drop((roster, etcd));
        if member.commit(&change).context("no address can be given out")? {
            return Ok(offer);
        }
    }
    bail!("other hosts keep starting containers of tenant {tenant}; try again")
}

/// Frees the number and the addresses of a host that is gone for good.
pub fn forget(state: &State, member: &Member, node: u32) -> Result<()> {
    let options = state.roster().options().clone();
    ensure!(
        member.state().mirror.nodes().any(|(number, _)| number == node),
        "there is no node {node}; `vpnguard status` lists them"
    );
    loop {
        let etcd = member.state();
        member.standing(&etcd)?;
        let is_alive = etcd.mirror.get(&Key::Alive(node)).is_some();
        ensure!(!is_alive, "node {node} still holds its lease; stop its agent, and wait for that to end");
        let Some(change) = etcd.mirror.forgetting(&options, node) else { return Ok(()) };
        drop(etcd);
        member.commit(&change)?;
    }
}

pub fn status(state: &State, member: &Member, problems: &mut Vec<String>) -> ClusterStatus {
    let (cluster, unanswered) = (state.roster().options().cluster.clone(), lock(&member.tunnel).unanswered());
    let etcd = member.state();
    for (number, endpoint) in
        unanswered.into_iter().filter(|one| etcd.mirror.get(&Key::Alive(one.0)).is_some())
    {
        problems.push(format!(
            "node {number} does not answer WireGuard at {endpoint}; let that UDP port through"
        ));
    }
    let standing = member.standing(&etcd).map_err(|error| problems.push(format!("{error:#}")));
    let nodes = etcd.mirror.nodes().filter_map(|(number, node)| {
        let (node, alive) = (node?, etcd.mirror.get(&Key::Alive(number)).is_some());
        let encrypted = node.encryption.is_some();
        let agrees = if cluster.encryption.enable { Peer::of(&cluster, number, &node).is_some() } else { !encrypted };
        problems.extend((alive && !agrees && number != member.number).then(|| {
            format!("node {number} is cut off: it has an earlier release, or another containers.cluster.encryption; give it this host's")
        }));
        Some((number, status::Node { name: node.name, addresses: node.addresses, alive, encrypted }))
    });
    let (revision, nodes) = (etcd.mirror.revision, BTreeMap::from_iter(nodes));
    ClusterStatus { node: member.number, joined: standing.is_ok(), revision, resyncs: etcd.resyncs, nodes }
}

/// Learns from etcd, and corrects what it has of this host. Returns the revision that it went by.
fn exchange(daemon: &Mutex<impl AsMut<State>>, member: &Member) -> Result<u64> {
    let mut daemon = lock(daemon);
    let state = daemon.as_mut();
    let revision = absorb(state, member)?;
    let etcd = member.state();
    if etcd.mirror.revision != revision || member.standing(&etcd).is_err() {
        return Ok(revision);
    }
    let changes = etcd.mirror.corrections(&state.roster(), |slot| listeners(state, slot));
    let own = Node { encryption: lock(&member.tunnel).seal.clone(), ..member.node.clone() };
    let is_ready = own.encryption.is_some() == state.roster().options().cluster.encryption.enable;
    let (key, node) = (Key::Node(member.number), json!(own));
    let is_listed = etcd.mirror.get(&key) == Some(&node);
    // Starts must not wait while etcd does.
    drop((etcd, daemon));
    changes.iter().try_for_each(|change| member.commit(change).map(drop))?;
    if changes.is_empty() && is_ready && !is_listed {
        member.put(revision, key, node, 0)?;
    }
    Ok(revision)
}

pub fn start(daemon: Arc<Mutex<impl AsMut<State> + Send + 'static>>, member: Arc<Member>) {
    member.start();
    spawn("cluster", move || {
        loop {
            match exchange(&daemon, &member) {
                Ok(revision) => drop(member.wait_past(revision, LOOK_EVERY)),
                Err(error) => {
                    log!("warning: {error:#}");
                    std::thread::sleep(LOOK_EVERY);
                }
            }
        }
    });
}
