//! The peers of a thread that reads the WAN. Its work for a cell hardly grows with their number.

use std::net::SocketAddr;
use vpnguard_options::Nanos;
use vpnguard_tunnel::{inbound::receiver::Inbound, selectors::PeerId};

pub struct Peer {
    pub inbound: Inbound,
    /// Where its cells go, and under which SPI.
    pub route: Option<(SocketAddr, u32)>,
}

/// Three lists in the order of the ids.
#[derive(Default)]
pub struct Inbounds {
    ids: Vec<PeerId>,
    peers: Vec<Peer>,
    /// It is 0 for a peer that may have changed.
    deadlines: Vec<Nanos>,
}

impl Inbounds {
    pub fn insert(&mut self, id: PeerId, inbound: Inbound) {
        let place = self.ids.partition_point(|&other| other < id);
        self.ids.insert(place, id);
        self.peers.insert(place, Peer { inbound, route: None });
        self.deadlines.insert(place, 0);
    }

    pub fn remove(&mut self, id: PeerId) {
        if let Ok(place) = self.ids.binary_search(&id) {
            _ = (self.ids.remove(place), self.peers.remove(place), self.deadlines.remove(place));
        }
    }

    pub fn get(&mut self, id: PeerId) -> Option<&mut Peer> {
        let place = self.ids.binary_search(&id).ok()?;
        self.deadlines[place] = 0;
        Some(&mut self.peers[place])
    }

    pub fn find(&mut self, is_meant: impl Fn(&mut Peer) -> bool) -> Option<&mut Peer> {
        let place = self.peers.iter_mut().position(is_meant)?;
        self.get(self.ids[place])
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Inbound> {
        self.deadlines.fill(0);
        self.due(0)
    }

    /// Those that may have something to do by this time, which must have passed.
    pub fn due(&mut self, time: Nanos) -> impl Iterator<Item = &mut Inbound> {
        let all = self.deadlines.iter().zip(&mut self.peers);
        all.filter(move |(deadline, _)| **deadline <= time).map(|(_, peer)| &mut peer.inbound)
    }

    /// The earliest.
    pub fn deadline(&mut self, now: Nanos) -> Option<Nanos> {
        let mut earliest = Nanos::MAX;
        for (deadline, peer) in self.deadlines.iter_mut().zip(&self.peers) {
            if *deadline <= now {
                *deadline = peer.inbound.deadline().unwrap_or(Nanos::MAX);
            }
            earliest = earliest.min(*deadline);
        }
        (earliest < Nanos::MAX).then_some(earliest)
    }
}
