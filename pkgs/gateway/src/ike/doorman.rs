//! Sends charon's messages, knocks before its calls, and tells the door who is known.

use crate::datapath::sockets::{IKE_PORT, Sockets};
use std::{collections::BTreeMap, net::IpAddr, sync::Arc, sync::Mutex};
use vpnguard_options::Nanos;
use vpnguard_service::lifecycle::lock;
use vpnguard_tunnel::ike::{door::Door, door::MARKER, door::Rules, message::Message};
use vpnguard_tunnel::{failover::ways::Way, ike::knock::Knocker, selectors::PeerId};

pub struct Doorman {
    door: Arc<Mutex<Door>>,
    sockets: Arc<Sockets>,
    endpoints: Vec<IpAddr>,
    /// Each with where that peer was last called.
    knockers: BTreeMap<PeerId, (Knocker, Option<IpAddr>)>,
}

impl Doorman {
    pub fn new(door: Arc<Mutex<Door>>, sockets: Arc<Sockets>) -> Self {
        Self { door, sockets, endpoints: Vec::new(), knockers: BTreeMap::new() }
    }

    /// `peers` has those of each one's endpoints that are addresses.
    pub fn configure(
        &mut self,
        peers: Vec<(PeerId, Knocker, Vec<IpAddr>)>,
        answer_strangers: bool,
        keeps_time: bool,
    ) {
        let knockers = peers.iter().map(|(_, knocker, _)| (knocker.name, knocker.clone())).collect();
        lock(&self.door).rules = Rules { knockers, answer_strangers, keeps_time };
        self.endpoints = peers.iter().flat_map(|(_, _, endpoints)| endpoints.clone()).collect();
        let called = |id: PeerId| self.knockers.get(&id).and_then(|(_, address)| *address);
        self.knockers = peers.into_iter().map(|(id, knocker, _)| (id, (knocker, called(id)))).collect();
    }

    /// With where the peers last were, and the SPIs of charon's SAs.
    pub fn update(
        &self,
        addresses: impl Iterator<Item = IpAddr>,
        spis: impl Iterator<Item = u64>,
        now: Nanos,
    ) {
        let known = (addresses.chain(self.endpoints.iter().copied()).collect(), spis.collect());
        let door = &mut *lock(&self.door);
        (door.addresses, door.spis) = known;
        door.forget(now);
    }

    pub fn calling(&mut self, peer_id: PeerId, address: IpAddr) {
        self.knockers.entry(peer_id).and_modify(|(_, called)| *called = Some(address));
    }

    /// Returns whether it is an answer that has missed its round.
    pub fn send(&self, way: Way, datagram: &[u8], now: Nanos) -> bool {
        let path = way.path;
        let is_marked =
            path.local.port() != IKE_PORT && path.remote.port() != IKE_PORT && datagram.starts_with(&MARKER);
        let (marker, bytes) = datagram.split_at(if is_marked { MARKER.len() } else { 0 });
        let Some(message) = Message::read(bytes) else { return false };
        let is_late = lock(&self.door).spoke(path.remote.ip(), message, now);
        for (knocker, _) in self
            .knockers
            .values()
            .filter(|(_, called)| message.is_call() && *called == Some(path.remote.ip()))
        {
            self.sockets.send(way, &[marker, &knocker.knock(message.id.spi)].concat());
        }
        self.sockets.send(way, datagram);
        is_late
    }
}
