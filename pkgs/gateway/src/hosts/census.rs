//! Reads the port lock's tallies, charges tokens to hosts, and chooses whom to forget and whom to show.

use super::{limits::Limit, limits::Limits, name, name::Name, owners::Owners};
use crate::confine::programs::{Programs, types::tally};
use crate::{options::sets::Gateway, peer::Peers, status::Host, status::Refused};
use anyhow::{Result, anyhow, ensure};
use ipnet::IpNet;
use std::collections::{BTreeMap, BTreeSet};
use std::{cmp::Reverse, net::IpAddr, path::Path, sync::Arc, sync::Mutex, time::Duration};
use vpnguard_options::{Nanos, SECOND, Subnet};
use vpnguard_service::{lifecycle::lock, links, links::Devices, log};
use vpnguard_sys::now;
use vpnguard_tunnel::leakage::{blame::Blame, bound::Channel};
use vpnguard_tunnel::{counters::Counter, selectors::PeerId};

const SAMPLE: Nanos = SECOND / 5;
/// When the table is this full, only the first few by each measure stay.
const CROWDED: usize = 3072;
const KEPT: usize = 128;
/// In the status, by each measure.
const SHOWN: usize = 8;
/// Packets a second. Fewer delay no pacer.
const FLOOD: u64 = 2000;

pub struct Peer {
    pub id: PeerId,
    pub subnets: Vec<IpNet>,
    pub reserve: Arc<Counter>,
    /// What pays for its mode changes, if it has any.
    pub channel: Option<Channel>,
}

pub enum Note {
    /// The LAN's links and subnets, and the peers.
    Options(Vec<String>, Vec<IpNet>, Vec<Peer>),
    /// Interfaces or their addresses have changed.
    Devices,
    /// A token has paid for a rise, or else a fall.
    Spent(PeerId, bool),
    Missed,
}

#[derive(Clone, Copy, Default)]
struct Known {
    tally: tally,
    packets_per_second: u64,
    /// When it last sent anything.
    seen: Nanos,
    tokens: u64,
    misses: u64,
}

pub struct Census {
    programs: Arc<Programs>,
    owners: Owners,
    limits: Limits,
    blames: BTreeMap<PeerId, (Blame<Name>, Arc<Counter>)>,
    hosts: BTreeMap<Name, Known>,
    /// What those had counted who were forgotten.
    forgotten: tally,
    sampled: Nanos,
}

fn sum(one: tally, other: tally) -> tally {
    tally {
        packets: one.packets + other.packets,
        bytes: one.bytes + other.bytes,
        forged: one.forged + other.forged,
        outside: one.outside + other.outside,
        wan_address: one.wan_address + other.wan_address,
        limited: one.limited + other.limited,
        ..tally::default()
    }
}

pub fn options(gateway: &Gateway, peers: &Peers) -> Note {
    let nets = |subnets: &[Subnet]| Vec::from_iter(subnets.iter().map(|subnet| subnet.0));
    let peers = peers.iter().map(|(name, peer)| Peer {
        id: peer.id,
        subnets: nets(&gateway.peers[name].subnets),
        reserve: peer.meters.reserve.clone(),
        channel: peer.tunnel.as_ref().and_then(|tunnel| tunnel.shaping.channel().copied()),
    });
    Note::Options(
        gateway.lan.names().map(ToString::to_string).collect(),
        nets(&gateway.lan.subnets),
        peers.collect(),
    )
}

pub fn run(census: &Mutex<Census>, notes: &flume::Receiver<Note>) {
    loop {
        let note = notes.recv_timeout(Duration::from_nanos(SAMPLE)).ok();
        if let Err(error) = lock(census).take(note) {
            log!("error: cannot count by host: {error:#}");
        }
    }
}

impl Census {
    pub fn open(programs: Arc<Programs>, state: &Path) -> Result<Self> {
        programs.tallies.set(&Name::OTHERS.key(), &tally::default())?;
        let (limits, (owners, blames, hosts, forgotten)) =
            (Limits::open(state, &programs)?, Default::default());
        Ok(Self { programs, owners, limits, blames, hosts, forgotten, sampled: now() })
    }

    fn take(&mut self, note: Option<Note>) -> Result<()> {
        self.sample_demand()?;
        if now() >= self.sampled + SAMPLE {
            self.sample_tallies()?;
        }
        match note {
            Some(Note::Options(lans, subnets, peers)) => {
                let of_peers =
                    peers.iter().flat_map(|peer| peer.subnets.iter().map(|&subnet| (subnet, peer.id)));
                (self.owners.lans, self.owners.subnets, self.owners.peers) =
                    (lans, subnets, of_peers.collect());
                let mut old = std::mem::take(&mut self.blames);
                for (channel, peer) in peers.into_iter().filter_map(|peer| Some((peer.channel?, peer))) {
                    let mut blame =
                        old.remove(&peer.id).map_or_else(|| Blame::new(channel, now()), |old| old.0);
                    blame.channel = channel;
                    self.blames.insert(peer.id, (blame, peer.reserve));
                }
                self.programs.change(|settings| settings.is_adaptive = (!self.blames.is_empty()).into())?;
                self.owners.publish(&self.programs, &Devices::read()?)?;
            }
            Some(Note::Devices) => self.owners.publish(&self.programs, &Devices::read()?)?,
            Some(Note::Spent(peer, is_rise)) => {
                let name = self.blames.get_mut(&peer).and_then(|(blame, _)| blame.charge(is_rise));
                name.into_iter().for_each(|name| self.hosts.entry(name).or_default().tokens += 1);
            }
            Some(Note::Missed) => {
                let all: u64 = self.hosts.values().map(|host| host.packets_per_second).sum();
                let flooder =
                    self.hosts.values_mut().find(|host| host.packets_per_second > FLOOD.max(all / 2));
                flooder.into_iter().for_each(|host| host.misses += 1);
            }
            None => {}
        }
        self.blames.values().for_each(|(blame, reserve)| reserve.set(blame.reserve().into()));
        Ok(())
    }

    fn sample_demand(&mut self) -> Result<()> {
        let mut offered = BTreeMap::<PeerId, BTreeMap<Name, u64>>::new();
        if !self.blames.is_empty() {
            for (key, bytes) in self.programs.demands.entries()? {
                self.programs.demands.remove(&key)?;
                // A host with a new MAC address for each packet is charged as one.
                let name = Some(Name::of(&key.host))
                    .filter(|name| self.hosts.contains_key(name) || bytes > 16 << 10);
                *offered.entry(key.peer).or_default().entry(name.unwrap_or(Name::OTHERS)).or_default() +=
                    bytes;
            }
        }
        self.blames
            .iter_mut()
            .for_each(|(id, (blame, _))| blame.sample(offered.remove(id).unwrap_or_default(), now()));
        Ok(())
    }

    fn sample_tallies(&mut self) -> Result<()> {
        let (now, before) = (now(), std::mem::replace(&mut self.sampled, now()));
        for (key, tally) in self.programs.tallies.entries()? {
            let (name, elapsed) = (Name::of(&key), now.saturating_sub(before).max(1));
            let (host, tally) = (
                self.hosts.entry(name).or_default(),
                if name == Name::OTHERS { sum(tally, self.forgotten) } else { tally },
            );
            let new = tally.packets.saturating_sub(host.tally.packets);
            (host.tally, host.packets_per_second) = (tally, new * SECOND / elapsed);
            host.seen = if new > 0 { now } else { host.seen };
        }
        if self.hosts.len() >= CROWDED {
            let mut kept = self.foremost(KEPT);
            // Those that were here first stay too, although they have done nothing yet.
            kept.extend(self.first(3 * KEPT, |host| (now < host.seen + 86_400 * SECOND).into()));
            for (name, gone) in self.hosts.extract_if(.., |name, _| !kept.contains(name)) {
                self.programs.tallies.remove(&name.key())?;
                self.forgotten = sum(self.forgotten, gone.tally);
            }
        }
        Ok(())
    }

    /// Among those that have any of a measure: the leaders, the leaders that have claimed an address, and the earliest.
    /// A flood of forged hosts can fill the first two lists, but not the last.
    fn first(&self, count: usize, measure: impl Fn(&Known) -> u64) -> Vec<Name> {
        let mut all = Vec::from_iter(self.hosts.iter().filter(|(_, host)| measure(host) > 0));
        all.sort_by_key(|(_, host)| host.tally.since);
        let earliest = Vec::from_iter(all.iter().take(count).copied());
        all.sort_by_key(|(_, host)| Reverse(measure(host)));
        let claimed = all.iter().filter(|(_, host)| host.tally.is_claimed != 0).take(count);
        all.iter().take(count).chain(claimed).chain(&earliest).map(|(name, _)| **name).collect()
    }

    fn foremost(&self, count: usize) -> BTreeSet<Name> {
        let measures: [fn(&Known) -> u64; 4] = [
            |host| host.tokens + host.misses,
            |host| host.tally.forged + host.tally.wan_address,
            |host| host.tally.outside,
            |host| host.packets_per_second,
        ];
        let ranked = measures.into_iter().flat_map(|measure| self.first(count, measure));
        let rationed = self.hosts.iter().filter(|(name, host)| host.tokens > 0 && self.is_rationed(name));
        let fixed = self.limits.all.keys().chain(rationed.map(|(name, _)| name).take(count)).copied();
        ranked.chain(fixed).chain([Name::OTHERS]).collect()
    }

    fn is_rationed(&self, name: &Name) -> bool {
        self.blames.values().any(|(blame, _)| blame.is_rationed(name))
    }

    fn describe(&self, name: Name) -> Host {
        let (known, limit) = (self.hosts.get(&name).copied().unwrap_or_default(), self.limits.all.get(&name));
        let tally { forged, outside, wan_address, limited, packets, bytes, .. } = known.tally;
        Host {
            host: name.to_string(),
            address: name::address(known.tally.address, known.tally.ipv6 != 0)
                .or(limit.and_then(|limit| limit.address)),
            packets,
            bytes,
            tokens: known.tokens,
            missed_deadlines: known.misses,
            rationed: known.tokens > 0 && self.is_rationed(&name),
            refused: Refused { forged, outside, wan_address, limited },
            limit_bits_per_second: limit.map(|limit| limit.bits_per_second),
        }
    }

    /// The most suspect come first.
    pub fn status(&self, all: bool) -> Vec<Host> {
        let mut names = self.foremost(SHOWN);
        names.extend(self.hosts.keys().take(if all || self.hosts.len() <= 4 * SHOWN {
            usize::MAX
        } else {
            0
        }));
        let mut hosts = Vec::from_iter(names.into_iter().map(|name| self.describe(name)));
        hosts.retain(|host| host.packets + host.tokens > 0 || host.limit_bits_per_second.is_some());
        hosts.sort_by_key(|host| {
            let (refused, tokens) = (&host.refused, host.tokens + host.missed_deadlines);
            Reverse((
                host.rationed,
                refused.forged + refused.wan_address,
                tokens,
                refused.outside,
                host.bytes,
            ))
        });
        hosts
    }

    fn find(&self, text: &str) -> Result<Name> {
        let Ok(address) = text.parse::<IpAddr>() else {
            // A host on the gateway's own link is known by its MAC address alone.
            let name: Name = text.parse()?;
            let is_on_link =
                !self.limits.all.contains_key(&name) && self.describe(name.bare()).address == name.address;
            return Ok(if is_on_link { name.bare() } else { name });
        };
        let names = BTreeSet::from_iter(self.hosts.keys().chain(self.limits.all.keys()).copied());
        let mut found =
            Vec::from_iter(names.into_iter().filter(|&name| self.describe(name).address == Some(address)));
        if found.is_empty() {
            // It may be one of a host's other addresses.
            let neighbours = links::query(&["neighbour", "show", "to", &address.to_string()])?;
            let on_lan =
                neighbours.iter().filter(|one| self.owners.lans.iter().any(|lan| one["dev"] == lan.as_str()));
            found.extend(on_lan.filter_map(|one| one["lladdr"].as_str()?.parse::<Name>().ok()));
        }
        let some = Vec::from_iter(found.iter().take(SHOWN).map(Name::to_string)).join(", ");
        ensure!(found.len() < 2, "{address} has been used by {some}; name one of those");
        found.pop().ok_or_else(|| anyhow!("no LAN host has been seen at {address}; give its MAC address"))
    }

    /// With no rate, its limit is lifted. Returns the host as it then is.
    pub fn limit(&mut self, text: &str, bits_per_second: Option<u64>) -> Result<Host> {
        self.sample_tallies()?;
        let name = self.find(text.trim())?;
        ensure!(name != Name::OTHERS, "{text:?} stands for many hosts; find their port on the switch");
        let address = self.describe(name).address.or(text.trim().parse().ok());
        self.limits.set(
            &self.programs,
            name,
            bits_per_second.map(|bits_per_second| Limit { bits_per_second, address }),
        )?;
        let host = Host { address, ..self.describe(name) };
        log!("host {}: {}", host.label(), host.limit().unwrap_or("released".into()));
        Ok(host)
    }
}
