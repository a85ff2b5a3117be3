//! A thread that reads the WAN for its peers: cells are opened and delivered, IKE is passed to charon.
//!
//! Reading comes first, since a cell that the socket drops is a loss that a LAN may have caused.

use super::inbounds::Inbounds;
use super::{mailbox::Inbox, mailbox::Outbox, sockets, sockets::IKE_PORT, sockets::Sockets, voice};
use crate::plugin_socket::PluginSocket;
use std::{collections::BTreeMap, fs::File, io::Write, net::SocketAddr, sync::Arc, sync::Mutex};
use vpnguard_options::{MILLISECOND, Nanos, SECOND};
use vpnguard_service::lifecycle::lock;
use vpnguard_sys::{now, udp::Batch, udp::Datagrams, wait};
use vpnguard_tunnel::ike::door::{self, Door, MARKER};
use vpnguard_tunnel::ike::plugin::{self, SaId};
use vpnguard_tunnel::inbound::receiver::{Arrival, Inbound, Verdict};
use vpnguard_tunnel::selectors::{Owners, PeerId, Selectors};
use vpnguard_tunnel::{counters::Received, counters::WanStrays, ike::sas::Arrivals};
use vpnguard_tunnel::{inbound::delivery::Defences, path::listener::Listener, wire::esp::Key};
use vpnguard_tunnel::{leakage::watch::Miss, path::listener::LAG, voice::drafts::KEEPALIVE};
use vpnguard_tunnel::{wire::icmp::TooBig, wire::offload::Joiner, wire::outer::Path};

/// How the thread's time is shared when there is too much of both.
const READING: Nanos = 3 * MILLISECOND;
const DELIVERING: Nanos = MILLISECOND;
/// With real-time priority, delivering takes at most two thirds of a core, once it has used up this much.
const CREDIT: Nanos = 4 * MILLISECOND;
/// Cells delivered for one peer before the next has a turn.
const TURN: usize = 16;

pub enum Command {
    /// Adds a peer, or connects it to a new stream.
    Peer(PeerId, Box<Listener>, Arc<Received>, u64),
    RemovePeer(PeerId),
    /// Where the peer's cells go, and under which SPI.
    Route(PeerId, Option<(SocketAddr, u32)>),
    /// With the member of a pair that it is from.
    Add(PeerId, Box<Key>, u8, Selectors, Arc<Arrivals>),
    Remove(u32),
    Owners(Owners),
    /// And whether the gateway keeps time.
    Defences(Defences, bool),
    Pulse(flume::Sender<()>),
    Charon(Option<Arc<PluginSocket>>),
}

struct Sa {
    peer: PeerId,
    arrivals: Arc<Arrivals>,
    path: Option<Path>,
}

/// What all such threads share.
#[derive(Clone)]
pub struct Shared {
    pub door: Arc<Mutex<Door>>,
    pub voice: Outbox<voice::Command>,
    pub strays: Arc<WanStrays>,
}

struct Receiver {
    peers: Inbounds,
    sas: BTreeMap<u32, Sa>,
    owners: Owners,
    defences: Defences,
    keeps_time: bool,
    charon: Option<Arc<PluginSocket>>,
    tun: Arc<File>,
    joiner: Joiner,
    shared: Shared,
    /// For charon. It is reused, so that an IKE flood allocates nothing.
    message: Vec<u8>,
    /// When the time spent on delivering will have been earned.
    earned: Nanos,
}

/// One socket's drops.
#[derive(Clone, Copy, Default)]
struct Drops {
    /// As the kernel counts them, which includes bad checksums.
    all: u32,
    /// Those that came while the socket was crowded, and so were ours.
    overflows: u32,
    crowded_until: Nanos,
}

pub fn run(tun: Arc<File>, sockets: Arc<Sockets>, inbox: Inbox<Command>, shared: Shared, defences: Defences) {
    let (peers, sas, owners, keeps_time, charon, joiner, message) = Default::default();
    let mut receiver = Receiver {
        peers,
        sas,
        owners,
        defences,
        keeps_time,
        charon,
        tun,
        joiner,
        shared,
        message,
        earned: 0,
    };
    let (mut batch, mut drops) = (Batch::default(), [Drops::default(); sockets::COUNT]);
    // All that arrived until then has been read.
    let mut drained = now();
    loop {
        let asked = now();
        let deadline = receiver.peers.deadline(asked);
        let timeout = deadline.map(|time| time.max(receiver.may_deliver()).saturating_sub(asked));
        let fds = std::array::from_fn(|at| if at == 0 { Some(inbox.fd()) } else { sockets.fd(at - 1) });
        let [rang, mut ready @ ..] = wait::readable::<{ sockets::COUNT + 1 }>(fds, timeout);
        inbox.take(rang).for_each(|command| receiver.obey(command));

        let (until, mut oldest) = (now() + READING, Nanos::MAX);
        while ready.contains(&true) {
            for (index, more) in ready.iter_mut().enumerate().filter(|(_, more)| **more) {
                let Some(socket) = &sockets.0[index] else { continue };
                *more = socket.receive(&mut batch, drained);
                if *more && socket.is_crowded() {
                    drops[index].crowded_until = until + SECOND / 5;
                }
                // An SA is announced before its first cell can arrive, but perhaps after we woke.
                inbox.take(false).for_each(|command| receiver.obey(command));
                for (group, bytes) in batch.datagrams() {
                    let overflows = receiver.count(&mut drops[index], group);
                    oldest = oldest.min(group.arrived);
                    if sockets::is_icmp(index) {
                        receiver.take_icmp(group, bytes);
                    } else {
                        bytes
                            .chunks_mut(group.segment)
                            .for_each(|datagram| receiver.take(group, overflows, datagram));
                    }
                }
            }
            if now() > until {
                break;
            }
        }
        if now().saturating_sub(oldest) > LAG
            && receiver.peers.find(|peer| peer.inbound.listener().has_loss()).is_some()
        {
            receiver.shared.voice.send(voice::Command::Missed(Miss::Reading));
        }
        if !ready.contains(&true) {
            drained = asked;
            receiver.peers.due(drained).for_each(|inbound| inbound.expire(drained));
        }
        receiver.deliver();
    }
}

impl Receiver {
    fn obey(&mut self, command: Command) {
        match command {
            Command::Peer(peer_id, listener, counters, seed) => match self.peers.get(peer_id) {
                Some(peer) => *peer.inbound.listener() = *listener,
                None => {
                    let inbound = Inbound::new(peer_id, self.defences, *listener, counters, seed);
                    self.peers.insert(peer_id, inbound);
                }
            },
            Command::RemovePeer(peer_id) => self.peers.remove(peer_id),
            Command::Route(peer_id, route) => {
                self.peers.get(peer_id).into_iter().for_each(|peer| peer.route = route);
            }
            Command::Add(peer, key, member, selectors, arrivals) => {
                self.sas.insert(key.spi, Sa { peer, arrivals, path: None });
                if let Some(peer) = self.peers.get(peer) {
                    peer.inbound.add(*key, member, selectors);
                }
            }
            Command::Remove(spi) => {
                if let Some(peer) = self.sas.remove(&spi).and_then(|sa| self.peers.get(sa.peer)) {
                    peer.inbound.remove(spi);
                }
            }
            Command::Owners(owners) => self.owners = owners,
            Command::Defences(defences, keeps_time) => {
                (self.defences, self.keeps_time) = (defences, keeps_time);
                self.peers.all().for_each(|inbound| inbound.set_defences(defences));
            }
            Command::Pulse(pulse) => drop(pulse),
            Command::Charon(link) => self.charon = link,
        }
    }

    /// Returns the socket's overflows so far.
    fn count(&self, drops: &mut Drops, group: &Datagrams) -> u32 {
        // A new socket counts from 0.
        let new =
            group.drops.checked_sub(std::mem::replace(&mut drops.all, group.drops)).unwrap_or(group.drops);
        if new > 0 && group.arrived < drops.crowded_until {
            drops.overflows = drops.overflows.wrapping_add(new);
            self.shared.strays.dropped_overflow.add_shared(new as usize);
            self.shared.voice.send(voice::Command::Missed(Miss::Reading));
        } else {
            self.shared.strays.dropped_checksum.add_shared(new as usize);
        }
        drops.overflows
    }

    fn take_ike(&mut self, group: &Datagrams, datagram: &[u8]) {
        // As charon has it. Were the two to differ, a message could show each of them another header.
        let is_marked = group.destination.port() != IKE_PORT && group.source.port() != IKE_PORT;
        let message = datagram.strip_prefix(&MARKER).filter(|_| is_marked).unwrap_or(datagram);
        let (verdict, strays) =
            (lock(&self.shared.door).admit(group.source.ip(), message, group.arrived), &self.shared.strays);
        match verdict {
            door::Verdict::Enter => {
                let id = SaId { spi: 0, source: group.source, destination: group.destination };
                plugin::write_event(&mut self.message, "ike", id, datagram);
                let passed = self.charon.as_ref().is_some_and(|link| link.send(&self.message));
                strays.dropped_ike.add_shared(usize::from(!passed));
            }
            door::Verdict::Knock => {}
            door::Verdict::Stranger => strays.dropped_stranger.add_shared(1),
            door::Verdict::Full => strays.dropped_ike.add_shared(1),
        }
    }

    fn take(&mut self, group: &Datagrams, overflows: u32, datagram: &mut [u8]) {
        // Nothing can be sent back to it, so no tunnel may move there.
        if group.source.port() == 0 {
            return self.shared.strays.dropped_port_zero.add_shared(1);
        }
        let spi = match datagram.first_chunk() {
            Some(spi) => u32::from_be_bytes(*spi),
            None => {
                return self.shared.strays.dropped_truncated.add_shared(usize::from(datagram != KEEPALIVE));
            }
        };
        if spi == 0 || group.destination.port() == IKE_PORT {
            return self.take_ike(group, datagram);
        }
        let found = self.sas.get_mut(&spi).and_then(|sa| Some((self.peers.get(sa.peer)?, sa)));
        let Some((peer, sa)) = found else { return self.shared.strays.dropped_unknown_spi.add_shared(1) };
        let path = Path { local: group.destination, remote: group.source };
        if let Ok(hail) = (&*datagram).try_into() {
            let is_taken = sa.arrivals.hails.post(hail, path, group.arrived);
            return self.shared.strays.dropped_hail.add_shared((!is_taken).into());
        }
        let arrival = Arrival { at: group.arrived, overflows, marked: group.class != 0 };
        let verdict = peer.inbound.receive(spi, datagram, arrival);
        if verdict != Verdict::Dropped {
            sa.arrivals.cells.add(1);
            sa.arrivals.bytes.add(datagram.len());
            sa.arrivals.last.set(group.arrived);
        }
        if verdict == Verdict::Newest
            && sa.path.replace(path) != sa.path
            && let Ok(mut told) = sa.arrivals.path.lock()
        {
            *told = sa.path;
        }
    }

    fn take_icmp(&mut self, group: &Datagrams, message: &[u8]) {
        let Some(TooBig { mtu, remote, spi }) = TooBig::read(message, group.source.is_ipv6()) else { return };
        let is_meant = |(to, ours): (SocketAddr, u32)| to == remote && spi.is_none_or(|spi| spi == ours);
        if let Some(peer) = self.peers.find(|peer| peer.route.is_some_and(is_meant)) {
            peer.inbound.listener().too_big(mtu, group.arrived);
        }
    }

    fn may_deliver(&self) -> Nanos {
        if self.keeps_time { self.earned.saturating_sub(CREDIT) } else { 0 }
    }

    fn deliver(&mut self) {
        if now() < self.may_deliver() {
            return;
        }
        let mut write = |frame: &[u8]| {
            self.shared.strays.dropped_undeliverable.add_shared((&*self.tun).write(frame).is_err().into())
        };
        let (began, mut more) = (now(), true);
        while std::mem::take(&mut more) && now() < began + DELIVERING {
            for inbound in self.peers.due(began) {
                more |= (0..TURN).all(|_| {
                    inbound.deliver(began, &self.owners, &mut |packet| self.joiner.push(packet, &mut write))
                });
            }
        }
        self.joiner.flush(&mut write);
        self.earned = self.earned.max(began) + (now() - began).min(2 * DELIVERING) * 3 / 2;
    }
}
