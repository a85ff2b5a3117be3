//! The packets of a LAN capture that a gateway would send to its peers.

use crate::capture::{self, Ending};
use anyhow::{Result, anyhow, bail, ensure};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::{collections::BTreeMap, fs, io, io::Read, net::IpAddr, path::Path};
use vpnguard_options::{Nanos, Rate, SECOND, Span};
use vpnguard_service::log;
use vpnguard_tunnel::{LAN_MTU, selectors::Owner, selectors::Owners};

/// 1.6 GB of memory.
const MAX_PACKETS: usize = 100_000_000;
const SHORTEST: Span = Span(SECOND);
const LONGEST: Span = Span(8 * 24 * 3600 * SECOND);
/// What each segment of an offloaded packet repeats, for IPv4 and TCP with timestamps.
const HEADERS: usize = 52;

#[derive(Clone, Copy)]
pub struct Sent {
    pub time: Nanos,
    pub flow: u32,
    pub size: u16,
    pub peer: u16,
}

pub struct Trace {
    /// By peer, and then by time, which starts at 0.
    packets: Vec<Sent>,
    pub peers: usize,
    pub start: jiff::Timestamp,
    pub length: Nanos,
    pub notes: Vec<String>,
}

/// A capture on a host shows packets as they are before its card cuts them.
fn segments(size: usize) -> impl Iterator<Item = usize> {
    let (payload, most) = (size.saturating_sub(HEADERS), LAN_MTU - HEADERS);
    (0..payload.max(1)).step_by(most).map(move |done| (size - done).min(LAN_MTU))
}

fn stays_on_link(address: IpAddr) -> bool {
    address.is_multicast()
        || match address {
            IpAddr::V4(address) => address.is_broadcast() || address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
}

impl Trace {
    /// The peers' slots count from 0.
    pub fn read(path: &Path, owners: &Owners, peers: usize) -> Result<Self> {
        let file: Box<dyn Read + Send> = match path.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ => Box::new(fs::File::open(path)?),
        };
        let (mut packets, mut sources) = (Vec::new(), BTreeMap::<IpAddr, u64>::new());
        let (mut first, mut last, mut count, mut lengthless) = (Nanos::MAX, 0, 0_u64, 0_u64);
        let ending = capture::read(file, &mut |seen| {
            if seen.is_arp {
                return Ok(());
            }
            (first, last, count) = (first.min(seen.time as Nanos), last.max(seen.time as Nanos), count + 1);
            if count.is_multiple_of(10_000_000) {
                log!("read {} million packets", count / 1_000_000);
            }
            let peer = match owners.of(seen.destination).filter(|_| !stays_on_link(seen.destination)) {
                Some(Owner::Peer(slot)) if owners.is_behind_us(seen.source, slot) => slot as u16,
                _ => {
                    if sources.len() < 1000 || sources.contains_key(&seen.source) {
                        *sources.entry(seen.source).or_default() += 1;
                    }
                    return Ok(());
                }
            };
            lengthless += u64::from(seen.size == 0);
            let mut hasher = DefaultHasher::new();
            (seen.source, seen.destination, seen.ports).hash(&mut hasher);
            let (time, flow) = (seen.time as Nanos, hasher.finish() as u32);
            let size = if seen.size == 0 { LAN_MTU } else { seen.size as usize };
            packets.extend(segments(size).map(|size| Sent { time, flow, size: size as u16, peer }));
            match packets.len() {
                0..=MAX_PACKETS => Ok(()),
                _ => Err(format!("it has over {MAX_PACKETS} packets for the peers; cut it with editcap")),
            }
        });
        let (ending, mut notes) = (ending.map_err(|why| anyhow!(why))?, Vec::new());
        if packets.is_empty() {
            let busiest = sources.iter().max_by_key(|(_, count)| **count);
            let hint = busiest.map(|(source, _)| format!("; most are from {source}")).unwrap_or_default();
            bail!(
                "none of its {count} IP packets goes from the LAN to a peer{hint}; check --lan, --peer or --config"
            );
        }
        let length = Span(last - first);
        ensure!(
            length >= SHORTEST,
            "it spans {:.3} s; capture for {SHORTEST} at least, and better a day",
            length.seconds()
        );
        ensure!(
            length <= LONGEST,
            "it spans {:.0} h; cut it to {LONGEST} with editcap",
            length.seconds() / 3600.0
        );
        notes.extend(
            (ending == Ending::CutShort).then(|| "the capture ends in the middle of a packet".into()),
        );
        notes.extend((lengthless > 0).then(|| {
            format!("{lengthless} packets have no length, and count as {LAN_MTU}B; capture with segmentation offload off")
        }));
        packets.iter_mut().for_each(|packet| packet.time -= first);
        packets.sort_by_key(|packet| (packet.peer, packet.time));
        let start = jiff::Timestamp::from_nanosecond(first.into())?;
        Ok(Self { packets, peers, start, length: length.0, notes })
    }

    pub fn all(&self) -> &[Sent] {
        &self.packets
    }

    pub fn of_peer(&self, peer: usize) -> &[Sent] {
        let from = |peer: usize| self.packets.partition_point(|packet| usize::from(packet.peer) < peer);
        &self.packets[from(peer)..from(peer + 1)]
    }

    /// What each peer is offered in each `step` that has packets, with the step's start.
    pub fn demands(&self, step: Nanos) -> impl Iterator<Item = (Nanos, Rate)> {
        let runs = self
            .packets
            .chunk_by(move |one, next| (one.peer, one.time / step) == (next.peer, next.time / step));
        runs.map(move |run| {
            let bytes: u64 = run.iter().map(|packet| u64::from(packet.size)).sum();
            (
                run[0].time / step * step,
                Rate((8 * u128::from(bytes) * u128::from(SECOND) / u128::from(step)) as u64),
            )
        })
    }
}
