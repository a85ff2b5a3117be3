//! Tells the pacers which SA and which headers each peer's cells get.
//!
//! The WAN can change both: it ends a handshake, moves a peer, or gives the router another MAC address. It then
//! sees which cell is the first to follow. So this looks at the SAs and the kernel only at a round's secret
//! cut-off, and what it has seen takes effect when the round closes.

use crate::datapath::{lan, pacers::Pacers, sockets::Sockets, wan, workers::Workers};
use crate::{
    failover::lines::Lines, ike::supervisor::Endpoints, options::values::PeerName, peer::Peer, peer::Peers,
};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::{net::SocketAddr, sync::Arc};
use vpnguard_options::{MILLISECOND, Nanos, SECOND};
use vpnguard_service::log;
use vpnguard_tunnel::voice::rounds::{self, Lane, Rounds};
use vpnguard_tunnel::{
    REVIEW_INTERVAL, ike::sas::Sas, outbound::pacer::Command, voice::drafts, wire::outer::Header,
};

/// How often the kernel is asked for a peer's headers. That also keeps its next hop resolved.
const REFRESH: Nanos = SECOND;
/// After this long with no answer, there is no way to the peer.
const STALE: Nanos = 5 * SECOND;
/// A later answer has waited for its next hop, and so comes at a time that the WAN has chosen.
const PROMPT: Nanos = REVIEW_INTERVAL;
/// How often a gateway that keeps no time looks.
const OFTEN: Nanos = 50 * MILLISECOND;

pub struct Steering {
    rounds: Rounds,
    sockets: Arc<Sockets>,
    pub lines: Lines,
    pub keeps_time: bool,
    /// The last round that was looked at, and when.
    looked: (u64, Nanos),
    /// A gateway that keeps no time looks after each event, but not before this. With whether it has had to wait.
    rested: (Nanos, bool),
    /// Whose headers the kernel has been asked for, by the uplink and the far end, and when last.
    asked: BTreeMap<(usize, SocketAddr), (BTreeSet<PeerName>, Nanos)>,
    /// Each with the time to pass it on.
    waiting: VecDeque<(Nanos, Command)>,
}

impl Steering {
    pub fn new(rounds: Rounds, sockets: Arc<Sockets>, lines: Lines) -> Self {
        let (looked, rested, asked, waiting) = Default::default();
        Self { rounds, sockets, lines, keeps_time: false, looked, rested, asked, waiting }
    }

    /// Whether a cut-off has come. If so, call `steer`.
    pub fn is_due(&mut self, now: Nanos) -> bool {
        let past = self.rounds.of(Lane::Steering, now).saturating_sub(1);
        let is_due = if self.keeps_time { past > self.looked.0 } else { now >= self.rested.0 };
        self.rested.1 = !is_due;
        if is_due {
            self.looked = (past, now);
        }
        is_due
    }

    /// Called after a look. On a hub each takes long, and events come by the thousand.
    pub fn rest(&mut self, now: Nanos) {
        self.rested.0 = now + (8 * (now - self.looked.1)).min(OFTEN);
    }

    fn queue(&mut self, command: Command) {
        // Half a review early, so that the pacer has it at the review.
        let at = if self.keeps_time { rounds::closes(self.looked.0) - REVIEW_INTERVAL / 2 } else { 0 };
        self.waiting.push_back((at, command));
    }

    /// Passes on what is due, and returns when to be called next.
    pub fn release(&mut self, pacers: &mut Pacers, now: Nanos) -> Nanos {
        while self.waiting.front().is_some_and(|(at, _)| *at <= now) {
            self.waiting.pop_front().into_iter().for_each(|(_, command)| pacers.send(command));
        }
        let next = if self.keeps_time {
            self.rounds.cut_off(Lane::Steering, self.looked.0 + 1)
        } else if self.rested.1 {
            self.rested.0
        } else {
            now + OFTEN
        };
        self.waiting.front().map_or(next, |(at, _)| next.min(*at))
    }

    /// Brings the data path in line with the SAs. While `is_halted`, no peer is sent cells.
    pub fn steer(
        &mut self,
        peers: &mut Peers,
        (sas, endpoints): (&Sas, &Endpoints),
        workers: &Workers,
        is_halted: bool,
        now: Nanos,
    ) {
        for (name, peer) in peers {
            let new = sas.route(peer.id, self.lines.member(peer, sas, now), now);
            let is_new = new != peer.route.as_ref();
            if is_new {
                if new.map(|route| route.member) != peer.route.as_ref().map(|route| route.member) {
                    peer.ways = Default::default();
                }
                peer.is_plain = new.map_or(peer.is_plain, |route| !route.sealer.is_extended);
                (peer.route, peer.alert) = (new.cloned(), None);
            }
            let tended = self.lines.tend(peer, sas, endpoints.get(&peer.id).map_or(&[], Vec::as_slice), now);
            let (way, line) = (tended.map(|(way, _)| way), tended.and_then(|(_, line)| line));
            let old = std::mem::replace(&mut peer.way, way);
            match way {
                Some(way) if old.is_none_or(|old| !old.is(&way)) => {
                    let by = if way.uplink == 0 { "" } else { ", by the backup line" };
                    log!("peer {name}: sending to {}{by}", way.path.remote);
                    (peer.last_address, peer.moves) =
                        (Some(way.path.remote.ip()), peer.moves + u64::from(old.is_some()));
                }
                None if old.is_some() => log!("peer {name}: the tunnel is down"),
                _ => {}
            }
            if is_new || way != old {
                let route = way.zip(new).map(|(way, route)| (way.path.remote, route.sealer.key.spi));
                workers.tell_wan(peer.id, wan::Command::Route(peer.id, route));
                peer.ask_at = if way == old { peer.ask_at } else { 0 };
            }
            if std::mem::replace(&mut peer.line, line) != line {
                self.queue(Command::Line(peer.id, line));
            }
            let wanted = new.filter(|_| !is_halted && self.lines.leads());
            if wanted != peer.sending.as_ref() {
                self.queue(Command::Key(peer.id, wanted.map(|route| route.sealer.clone())));
                workers
                    .tell_lan(lan::Command::Selectors(peer.id, wanted.map(|route| route.selectors.clone())));
                peer.sending = wanted.cloned();
            }
            self.ask(name, peer, now);
        }
        self.asked.retain(|_, (_, last)| now < *last + STALE);
        self.lines.settle(now);
    }

    /// Sends a datagram through the kernel, which the port lock hands back with its headers on.
    fn ask(&mut self, name: &PeerName, peer: &mut Peer, now: Nanos) {
        if peer.header.take_if(|(_, seen)| now > *seen + STALE).is_some() {
            self.queue(Command::Header(peer.id, None));
        }
        if let Some(way) = peer.way.filter(|_| now >= peer.ask_at) {
            self.sockets.send(way, drafts::KEEPALIVE);
            peer.ask_at = now + OFTEN;
            let (names, last) = self.asked.entry((way.uplink, way.path.remote)).or_default();
            names.insert(name.clone());
            *last = now;
        }
    }

    /// The kernel's answer.
    pub fn hear(&mut self, peers: &mut Peers, header: Header, drafted: Nanos) {
        if self.keeps_time && drafted > self.looked.1 + PROMPT {
            return;
        }
        let way = self.lines.way(header.path);
        let is_meant = |peer: &&mut Peer| peer.way.is_some_and(|own| own.is(&way));
        for name in self.asked.remove(&(way.uplink, way.path.remote)).unwrap_or_default().0 {
            let Some(peer) = peers.get_mut(&name).filter(is_meant) else { continue };
            peer.ask_at = drafted + REFRESH;
            if peer.header.replace((header, drafted)).is_none_or(|(old, _)| old != header) {
                self.queue(Command::Header(peer.id, Some(header)));
            }
        }
    }

    /// Tells a peer's new stream what its old one knew.
    pub fn resume(peer: &Peer, pacers: &mut Pacers, workers: &Workers) {
        pacers.send(Command::Header(peer.id, peer.header.map(|(header, _)| header)));
        pacers.send(Command::Line(peer.id, peer.line));
        pacers.send(Command::Key(peer.id, peer.sending.as_ref().map(|route| route.sealer.clone())));
        workers.tell_lan(lan::Command::Selectors(
            peer.id,
            peer.sending.as_ref().map(|route| route.selectors.clone()),
        ));
    }
}
