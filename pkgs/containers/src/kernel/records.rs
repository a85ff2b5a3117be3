//! The roster and the settings, as the eBPF programs read them. These maps are all the state there is.

use super::programs::Tables;
use crate::generated::types::{address, container, limit, membership, prefix, settings};
use crate::roster::{Entry, Roster, Run, Slot};
use crate::values::{Family, Label};
use crate::{generated::GUARDED, options::policy};
use crate::{options::host::Containers, subnets::Subnets, subnets::stable_id};
use anyhow::{Context, Result};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use std::{collections::HashMap, fs, os::unix::fs::MetadataExt};
use std::{net::IpAddr, net::Ipv6Addr, os::fd::AsFd, path::Path};
use vpnguard_options::{MILLISECOND, SECOND, Text};

/// Just below the ports that the hooks give to containers.
pub const NETLINK_PORT: u32 = crate::generated::FIRST_PORT - 1;

pub fn words(address: IpAddr) -> [u32; 4] {
    let address = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    std::array::from_fn(|at| ((address.to_bits() >> (96 - 32 * at)) as u32).to_be())
}

pub fn from_words(words: [u32; 4]) -> IpAddr {
    Ipv6Addr::from_bits(words.into_iter().fold(0, |bits, word| bits << 32 | u128::from(u32::from_be(word))))
        .to_canonical()
}

/// Cut to fit, with a NUL after it.
pub fn padded<const N: usize>(text: &str) -> [u8; N] {
    let (mut bytes, length) = ([0; N], text.len().min(N - 1));
    bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
    bytes
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

pub fn to_prefix(network: IpNet) -> prefix {
    prefix {
        network: address { words: words(network.network()) },
        mask: address { words: words(network.netmask()) },
    }
}

fn guarded() -> [prefix; GUARDED] {
    const { assert!(policy::GUARDED.len() <= GUARDED) };
    let mut networks = policy::guarded().map(to_prefix);
    std::array::from_fn(|_| networks.next().unwrap_or_default())
}

pub fn settings(options: &Containers) -> Result<settings> {
    let ([first, second, third, _], requests) = (words(options.pool.ipv6.0.addr()), &options.requests);
    let bit = |family: &Family| if *family == Family::Alg { 1 << 38 } else { 1 << 40 };
    let mut settings = settings {
        netns: vpnguard_sys::network_cookie(std::os::unix::net::UnixDatagram::unbound()?.as_fd())?,
        netns_inode: fs::metadata("/proc/self/ns/net")?.ino() as u32,
        guarded_count: policy::GUARDED.len() as u32,
        guarded: guarded(),
        families: options.extra_families.iter().map(bit).fold(0, |all, one| all | one),
        requests: limit {
            packet_cost: (SECOND << 16) / u64::from(requests.per_second),
            byte_cost: 0,
            burst: requests.burst.0,
        },
        slots: options.pool.slots(),
        pool4: options.pool.addresses().0.network().to_bits(),
        pool6: [first, second, third],
        netlink_port: NETLINK_PORT,
        timeout_ms: (requests.timeout.0 / MILLISECOND) as u32,
        resolver_port: options.dns.port.into(),
        unprivileged_port: options.unprivileged_port_start.into(),
        mtu: options.mtu.0 as u32,
        has_pods: options.kubernetes.enable.into(),
        ..Default::default()
    };
    if let Some(cluster) = options.cluster() {
        (settings.node, settings.node_bits) = (cluster.node, cluster.containers_per_node.ilog2());
        (settings.first_port, settings.port_count) = (cluster.ports().start, cluster.ports().len() as u32);
        settings.port_bits = cluster.fast_path.ports_per_container.ilog2();
        (settings.overlay_port, settings.takes_shortcuts) =
            (cluster.overlay_port.into(), cluster.fast_path.enable.into());
        if let Some(Subnets(ipv4, ipv6)) = cluster.inner_subnets() {
            let [first, second, third, _] = words(ipv6.addr().into());
            (settings.is_sealed, settings.inner4, settings.inner6) =
                (1, ipv4.addr().to_bits(), [first, second, third]);
        }
    }
    Ok(settings)
}

pub fn subnets(record: &container) -> Subnets {
    let [high, low] = record.subnet6.map(|word| u128::from(u32::from_be(word)));
    Subnets(
        Ipv4Net::new_assert(record.subnet4.into(), record.mask4.leading_ones() as u8),
        Ipv6Net::new_assert(Ipv6Addr::from_bits(high << 96 | low << 64), 64),
    )
}

fn decode(record: &container) -> Slot {
    let run = (record.running != 0).then(|| Run {
        id: text(&record.id),
        pid: record.pid,
        pid_started: record.pid_started,
        cgroup: record.cgroup,
        cgroup_path: text(&record.cgroup_path),
        uts: record.uts,
        hostname: text(&record.hostname),
        hidden_name: text(&record.hidden_name),
    });
    let names = Label::parse(&text(&record.tenant_name)).zip(Label::parse(&text(&record.name)));
    let container { zone, network, number, since, .. } = *record;
    let entry = names.map(|(tenant, name)| Entry {
        tenant,
        name,
        subnets: subnets(record),
        network,
        number,
        run,
        since,
    });
    Slot { zone, entry }
}

pub fn member_id(tenant: &Label, name: &Label) -> u64 {
    stable_id(&format!("{tenant}/{name}"))
}

/// Its counters start again.
fn encode(Slot { zone, entry }: &Slot) -> container {
    let Some(entry) = entry else { return container { zone: *zone, ..Default::default() } };
    let (stopped, [high, low, ..]) = (Run::default(), words(entry.subnets.1.addr().into()));
    let run = entry.run.as_ref().unwrap_or(&stopped);
    container {
        zone: *zone,
        running: entry.run.is_some().into(),
        network: entry.network,
        member: member_id(&entry.tenant, &entry.name),
        tenant: stable_id(entry.tenant.as_str()),
        subnet4: entry.subnets.0.network().to_bits(),
        mask4: entry.subnets.0.netmask().to_bits(),
        subnet6: [high, low],
        number: entry.number,
        uts: run.uts,
        hostname: padded(&run.hostname),
        hidden_name: padded(&run.hidden_name),
        cgroup: run.cgroup,
        since: entry.since,
        pid_started: run.pid_started,
        pid: run.pid,
        tenant_name: padded(entry.tenant.as_str()),
        name: padded(entry.name.as_str()),
        id: padded(&run.id),
        cgroup_path: padded(&run.cgroup_path),
        ..Default::default()
    }
}

/// What an earlier agent has left.
pub fn slots(folder: &Path) -> Result<Vec<Slot>> {
    let Some(records) = Tables::records(folder)? else { return Ok(Vec::new()) };
    Ok(records.entries()?.map(|(_, record)| decode(&record)).collect())
}

/// The keys under which a slot is found.
#[derive(Default)]
struct Keys {
    member: Option<(u64, u32)>,
    cgroups: Vec<u64>,
}

pub struct Records {
    pub tables: Tables,
    keys: HashMap<u32, Keys>,
}

fn member((network, number): (u64, u32)) -> membership {
    membership { network, number, reserved: 0 }
}

impl Records {
    /// It mends what a crash between two writes has left.
    pub fn open(folder: &Path, roster: &mut Roster) -> Result<Self> {
        let mut records = Self { tables: Tables::open(folder)?, keys: HashMap::new() };
        for (key, slot) in records.tables.members.entries()? {
            records.keys.entry(slot).or_default().member = Some((key.network, key.number));
        }
        for (cgroup, slot) in records.tables.cgroups.entries()?.filter(|&(_, slot)| slot != 0) {
            records.keys.entry(slot).or_default().cgroups.push(cgroup);
        }
        records.store(roster)?;
        let known = Vec::from_iter(records.keys.keys().copied().chain(roster.all().map(|(slot, _)| slot)));
        known.into_iter().try_for_each(|slot| records.index(roster, slot))?;
        Ok(records)
    }

    pub fn index(&mut self, roster: &Roster, slot: u32) -> Result<()> {
        let entry = roster.entry(slot);
        let running = entry.filter(|entry| roster.is_own(slot) && entry.run.is_some());
        let guests =
            running.and_then(|entry| roster.lease(entry)).into_iter().flat_map(|lease| &lease.guests);
        let new = Keys {
            member: entry.filter(|entry| entry.number != 0).map(|entry| (entry.network, entry.number)),
            cgroups: running
                .iter()
                .flat_map(|entry| &entry.run)
                .map(|run| run.cgroup)
                .chain(guests.map(|guest| guest.cgroup))
                .collect(),
        };
        let (old, Tables { members, cgroups, .. }) = (self.keys.entry(slot).or_default(), &self.tables);
        if old.member != new.member {
            // Unless another slot has it by now.
            let unused = old.member.filter(|&(network, number)| roster.numbered(network, number).is_none());
            unused.map(|key| members.remove(&member(key))).transpose()?;
            new.member.map(|key| members.set(&member(key), &slot)).transpose()?;
        }
        old.cgroups
            .iter()
            .filter(|key| !new.cgroups.contains(key))
            .try_for_each(|key| cgroups.remove(key).map(drop))?;
        new.cgroups
            .iter()
            .filter(|key| !old.cgroups.contains(key))
            .try_for_each(|key| cgroups.set(key, &slot))?;
        *old = new;
        Ok(())
    }

    /// Writes what has changed.
    pub fn store(&mut self, roster: &mut Roster) -> Result<()> {
        for slot in roster.take_changes() {
            self.tables.containers.set(&slot, &encode(roster.slot(slot).context("no such slot")?))?;
            self.index(roster, slot)?;
        }
        Ok(())
    }
}
