//! The SAs that charon has installed: their timers, and which one each peer's stream uses.
//!
//! - A key is installed once. A second time would start its nonces again.
//! - A stream uses the newest outbound SA that the peer is known to have, and a doomed one only if it must.
//! - At its rekey time charon is told, once. At its expiry the SA goes, whatever charon does.
//! - A deleted inbound SA still takes cells for `LINGER`, since the peer may not know yet.
//! - Cells go to wherever the newest authentic cell came from. charon's word counts only while none come.
//! - Each gateway of a pair has SAs of its own, and a stream uses those of the one that is listened to.

use super::plugin::{NewSa, SaId};
use crate::failover::hail::{Hailer, Heard, Letterbox};
use crate::selectors::{PeerId, Selectors};
use crate::{counters::Counter, wire::esp::Key};
use crate::{outbound::stream::Sealer, wire::outer::Path};
use std::{net::SocketAddr, sync::Arc, sync::Mutex};
use vpnguard_options::{Nanos, SECOND};

/// Room for a rekey in progress on each of several duplicate tunnels. Past it, the oldest inbound SA goes.
const MAX_PER_PEER: usize = 64;
/// Covers a few retransmissions of the exchange that deletes an SA.
const LINGER: Nanos = 3 * SECOND;
/// How long a responder waits for the caller's first cell, so that its own do not overtake its answer.
const FIRST_CELL: Nanos = SECOND / 2;
/// A path by which a cell has come within this time is known to work.
const LIVE: Nanos = SECOND;

/// What the receiving thread has seen on one inbound SA.
#[derive(Debug)]
pub struct Arrivals {
    pub cells: Counter,
    pub bytes: Counter,
    pub last: Counter,
    /// Set when the newest cell came by a new path.
    pub path: Mutex<Option<Path>>,
    pub hails: Letterbox,
}

impl Arrivals {
    fn datagrams(&self) -> u64 {
        self.cells.get() + self.hails.taken.get()
    }
}

/// An outbound SA, and where its cells go.
#[derive(Clone)]
pub struct Route {
    pub sealer: Arc<Sealer>,
    pub hailer: Arc<Hailer>,
    /// 1 or 2 for one of a pair, and else 0.
    pub member: u8,
    pub path: Path,
    pub selectors: Selectors,
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.sealer, &other.sealer) && self.path == other.path
    }
}

enum Half {
    In(Arc<Arrivals>),
    /// Until `proof` has seen a cell, the peer may not have installed its side.
    Out {
        route: Route,
        proof: Option<Arc<Arrivals>>,
        usable_from: Nanos,
        /// We have asked the peer to delete it, and may never hear that it has.
        doomed: bool,
    },
}

struct Sa {
    id: SaId,
    peer: PeerId,
    member: u8,
    initiator: bool,
    rekey_at: Option<Nanos>,
    expire_at: Option<Nanos>,
    /// The cell count when it was last seen to change, and that time.
    used: (u64, Nanos),
    half: Half,
}

/// Something that charon must be told.
#[derive(Debug, PartialEq)]
pub enum Signal {
    Rekey(SaId),
    Expire(SaId),
    /// The source is the peer's new address.
    Rebound(SaId),
}

#[derive(Default)]
pub struct Sas {
    /// By peer, and then oldest first.
    all: Vec<Sa>,
    /// Removed inbound SPIs, and when the receiving thread must forget them.
    leaving: Vec<(u32, Nanos)>,
    /// Outbound SAs that the pacer may still hold. It must not be the one to free them.
    retired: Vec<Arc<Sealer>>,
}

impl Sas {
    pub fn has_inbound(&self, spi: u32) -> bool {
        self.inbound().any(|known| known == spi)
    }

    /// The SPIs under which cells are taken.
    pub fn inbound(&self) -> impl Iterator<Item = u32> {
        let installed = self.all.iter().filter(|sa| matches!(sa.half, Half::In(_))).map(|sa| sa.id.spi);
        installed.chain(self.leaving.iter().map(|(spi, _)| *spi))
    }

    /// For an inbound SA, returns what the receiving thread needs.
    pub fn add(&mut self, new: &NewSa, now: Nanos) -> Result<Option<(Key, Arc<Arrivals>)>, &'static str> {
        let key = Key::new(new.id.spi, &new.key).ok_or("the key is not for AES-256-GCM")?;
        // Installing a key a second time would start its sequence numbers, and so its nonces, again.
        if self.find(new.id).is_some() || (new.inbound && self.has_inbound(new.id.spi)) {
            return Err("the SPI is in use");
        }
        // With a key-derived identity and a default route, a reflected handshake would succeed.
        if !new.inbound && self.has_inbound(new.id.spi) {
            return Err("the other end is this gateway itself");
        }
        if self.of(new.peer).count() >= MAX_PER_PEER {
            // charon keeps a replaced inbound SA for 5 s, so quick rekeys pile them up.
            let oldest = self.of(new.peer).find(|sa| matches!(sa.half, Half::In(_)));
            self.delete(oldest.ok_or("the peer has too many SAs")?.id, now);
        }
        let member = new.member.unwrap_or(0);
        let (half, receiver) = if new.inbound {
            let (cells, bytes, last, path) = Default::default();
            let arrivals = Arc::new(Arrivals { cells, bytes, last, path, hails: Letterbox::new(&new.key) });
            (Half::In(arrivals.clone()), Some((key, arrivals)))
        } else {
            // charon installs the inbound half of a pair first.
            let proof = self.of(new.peer).rev().find_map(|sa| match &sa.half {
                Half::In(arrivals) if sa.member == member && !sa.initiator && !new.initiator => {
                    Some(arrivals.clone())
                }
                _ => None,
            });
            let live = self
                .route_to(new.peer, member, now)
                .filter(|_| new.member.is_some() && self.is_live(new.peer, member, now));
            let path =
                live.map_or(Path { local: new.id.source, remote: new.id.destination }, |route| route.path);
            let hailer = Arc::new(Hailer::new(new.id.spi, &new.key));
            let route = Route {
                sealer: Sealer::new(key, new.member.is_some()),
                hailer,
                member,
                path,
                selectors: new.selectors.clone(),
            };
            let is_first = !self.of(new.peer).any(|sa| matches!(sa.half, Half::Out { .. }));
            (
                Half::Out {
                    route,
                    proof,
                    doomed: false,
                    usable_from: if is_first { now + FIRST_CELL } else { now },
                },
                None,
            )
        };
        let after = |seconds: u32| (seconds > 0).then(|| now + u64::from(seconds) * SECOND);
        let (rekey_at, expire_at) = (after(new.rekey_seconds), after(new.life_seconds));
        let (id, peer, initiator) = (new.id, new.peer, new.initiator);
        let place = self.all.partition_point(|sa| sa.peer <= peer);
        self.all.insert(place, Sa { id, peer, member, initiator, rekey_at, expire_at, used: (0, now), half });
        Ok(receiver)
    }

    fn of(&self, peer: PeerId) -> impl DoubleEndedIterator<Item = &Sa> {
        self.all
            [self.all.partition_point(|sa| sa.peer < peer)..self.all.partition_point(|sa| sa.peer <= peer)]
            .iter()
    }

    fn find(&mut self, id: SaId) -> Option<&mut Sa> {
        self.all.iter_mut().find(|sa| sa.id == id)
    }

    pub fn relocate(
        &mut self,
        id: SaId,
        source: SocketAddr,
        destination: SocketAddr,
        now: Nanos,
    ) -> Option<()> {
        let (peer, member) = self.find(id).map(|sa| (sa.peer, sa.member))?;
        let is_live = self.is_live(peer, member, now);
        let sa = self.find(id)?;
        sa.id = SaId { source, destination, ..id };
        if let Half::Out { route, .. } = &mut sa.half
            && !(is_live && route.sealer.is_extended)
        {
            route.path = Path { local: source, remote: destination };
        }
        Some(())
    }

    /// Bytes, cells and seconds since the last one. Padding counts, so IKE cannot follow the LAN.
    pub fn usage(&mut self, id: SaId, now: Nanos) -> Option<[u64; 3]> {
        let sa = self.find(id)?;
        let (bytes, cells) = sa.half.counts();
        Some([bytes, cells, now.saturating_sub(sa.used.1) / SECOND])
    }

    /// An SA that charon deleted. The peer may not know yet, so its cells are taken a little longer.
    pub fn delete(&mut self, id: SaId, now: Nanos) {
        self.retire(|_, other| other == id, now + LINGER);
    }

    /// With immediate effect.
    pub fn remove(&mut self, doomed: impl Fn(PeerId, SaId) -> bool) {
        self.retire(doomed, 0);
    }

    /// The inbound SPIs that the receiving thread must now forget.
    pub fn forgotten(&mut self, now: Nanos) -> Vec<u32> {
        self.leaving.extract_if(.., |(_, until)| *until <= now).map(|(spi, _)| spi).collect()
    }

    fn retire(&mut self, doomed: impl Fn(PeerId, SaId) -> bool, until: Nanos) {
        for sa in self.all.extract_if(.., |sa| doomed(sa.peer, sa.id)) {
            match sa.half {
                Half::In(_) => self.leaving.push((sa.id.spi, until)),
                Half::Out { route, .. } => self.retired.push(route.sealer),
            }
        }
    }

    /// Makes an outbound SA the last choice.
    pub fn doom(&mut self, peer: PeerId, spi: u32) {
        for sa in self.all.iter_mut().filter(|sa| (sa.peer, sa.id.spi) == (peer, spi)) {
            if let Half::Out { doomed, .. } = &mut sa.half {
                *doomed = true;
            }
        }
    }

    /// The newest outbound SA that the peer is known to have, or failing that the newest. `member` is preferred.
    pub fn route(&self, peer: PeerId, member: u8, now: Nanos) -> Option<&Route> {
        self.route_to(peer, member, now).or_else(|| (0..3).find_map(|other| self.route_to(peer, other, now)))
    }

    pub fn route_to(&self, peer: PeerId, member: u8, now: Nanos) -> Option<&Route> {
        let outbound = self.of(peer).filter(|sa| sa.member == member).filter_map(|sa| {
            let Half::Out { route, proof, usable_from, doomed } = &sa.half else { return None };
            let proven = proof.as_ref().is_none_or(|seen| seen.datagrams() > 0);
            (proven || now >= *usable_from).then_some((route, (!doomed, proven)))
        });
        outbound.max_by_key(|(_, rank)| *rank).map(|(route, _)| route)
    }

    /// When an authentic cell last came from the peer.
    pub fn last_heard(&self, peer: PeerId) -> Option<Nanos> {
        self.arrivals(peer).map(|(_, arrivals)| arrivals.last.get()).max().filter(|&time| time > 0)
    }

    /// Likewise, from one of a pair.
    pub fn last_heard_of(&self, peer: PeerId, member: u8) -> Option<Nanos> {
        let own = self.arrivals(peer).filter(|(from, _)| *from == member);
        own.map(|(_, arrivals)| arrivals.last.get()).max().filter(|&time| time > 0)
    }

    fn is_live(&self, peer: PeerId, member: u8, now: Nanos) -> bool {
        self.last_heard_of(peer, member).is_some_and(|heard| now < heard + LIVE)
    }

    fn arrivals(&self, peer: PeerId) -> impl Iterator<Item = (u8, &Arc<Arrivals>)> {
        self.of(peer).filter_map(|sa| {
            if let Half::In(arrivals) = &sa.half { Some((sa.member, arrivals)) } else { None }
        })
    }

    /// Takes those that have come, each with its sender.
    pub fn hails(&self, peer: PeerId) -> Vec<(u8, Heard)> {
        let each = |(member, arrivals): (u8, &Arc<Arrivals>)| {
            arrivals.hails.take().into_iter().map(move |one| (member, one))
        };
        self.arrivals(peer).flat_map(each).collect()
    }

    /// The outbound SAs, by peer and SPI, each with its member.
    pub fn members(&self) -> impl Iterator<Item = ((PeerId, u32), u8)> {
        let outbound = self.all.iter().filter(|sa| matches!(sa.half, Half::Out { .. }));
        outbound.map(|sa| ((sa.peer, sa.id.spi), sa.member))
    }

    /// Runs the timers and follows peers that have moved. An expired SA goes whatever charon does.
    pub fn poll(&mut self, now: Nanos) -> Vec<Signal> {
        let (mut signals, mut moves) = (Vec::new(), Vec::new());
        for sa in &mut self.all {
            if sa.half.counts().1 != sa.used.0 {
                sa.used = (sa.half.counts().1, now);
            }
            if sa.expire_at.is_some_and(|at| at <= now) {
                signals.push(Signal::Expire(sa.id));
            } else if sa.rekey_at.take_if(|at| *at <= now).is_some() {
                signals.push(Signal::Rekey(sa.id));
            }
            if let Half::In(arrivals) = &sa.half
                && let Some(path) = arrivals.path.lock().ok().and_then(|mut path| path.take())
            {
                let source = path.remote;
                let has_moved = source != sa.id.source && source.is_ipv6() == sa.id.source.is_ipv6();
                moves.push((sa.peer, sa.member, path));
                signals.extend(has_moved.then_some(Signal::Rebound(SaId { source, ..sa.id })));
            }
        }
        for (peer, member, path) in moves {
            for sa in self.all.iter_mut().filter(|sa| (sa.peer, sa.member) == (peer, member)) {
                // Others change their family only by way of IKE.
                if let Half::Out { route, .. } = &mut sa.half
                    && (route.sealer.is_extended || route.path.remote.is_ipv6() == path.remote.is_ipv6())
                {
                    route.path = path;
                }
            }
        }
        self.remove(|_, id| signals.contains(&Signal::Expire(id)));
        self.retired.retain(|sealer| Arc::strong_count(sealer) > 1);
        signals
    }
}

impl Half {
    /// Bytes, and cells or hails. A standby's SAs carry only hails, and are not idle.
    fn counts(&self) -> (u64, u64) {
        match self {
            Self::In(arrivals) => (arrivals.bytes.get(), arrivals.datagrams()),
            Self::Out { route, .. } => {
                (route.sealer.bytes.get(), route.sealer.cells.get() + route.hailer.sent.get())
            }
        }
    }
}
