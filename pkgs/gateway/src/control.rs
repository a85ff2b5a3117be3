//! The thread that owns the peers and their SAs, and tells the other threads what to do.

use crate::confine::programs::Programs;
use crate::cores::placement::{Cores, Placement};
use crate::datapath::mailbox::{Outbox, mailbox};
use crate::datapath::pacers::{self, Pacers};
use crate::datapath::voice::{self, News, Voice};
use crate::failover::{keepalived, lines::Lines};
use crate::hosts::census::{self, Note};
use crate::ike::{connection, doorman::Doorman};
use crate::peer::{self, Peer, Peers};
use crate::{datapath::lan, datapath::sockets::Ports, datapath::wan, datapath::workers::Workers, status};
use crate::{health, status::Cause, status::Trouble, steering::Steering, timekeeper::Timekeeper};
use crate::{
    ike::event as ike, ike::supervisor, ike::supervisor::Facts, keys::Keys, modes::Modes,
    options::sets::Gateway,
};
use crate::{options::values::PeerName, peer_pages::Page, peer_pages::Sources};
use crate::{sa_requests, spi_table::SpiTable, store::Store};
use anyhow::Result;
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::{net::IpAddr, path::PathBuf, sync::Arc, sync::Mutex, time::Duration};
use vpnguard_bpf::{tunnels, tunnels::types::tunnel_kind};
use vpnguard_options::Rate;
use vpnguard_service::{lifecycle::spawn, log};
use vpnguard_sys::now;
use vpnguard_tunnel::ike::plugin::{Notice, Request};
use vpnguard_tunnel::leakage::{deadlines::Pace, watch::Miss};
use vpnguard_tunnel::selectors::{Owner, Owners, PeerId};
use vpnguard_tunnel::{MAX_PEERS, ike::sas::Sas, inbound_bound::InboundBound};
use vpnguard_tunnel::{failover::ways::Way, ike::door::MARKER, ike::message::Message, wire::outer::Path};
use vpnguard_tunnel::{ike::door::Door, outbound::pacer::Command, terms::Terms, voice::rounds::Rounds};

/// More than setting up a key takes.
const STACK_WITH_KEYS: usize = 32 << 10;

pub enum Event {
    Apply(Box<Change>, flume::Sender<()>),
    Machine(Machine),
    /// It has no peers yet.
    Status(flume::Sender<status::Status>),
    /// Those after this one.
    Peers(Option<PeerName>, flume::Sender<Page>),
    /// Answers with each pacer's ticks, and a channel that closes when all workers have run.
    Pulse(flume::Sender<(Vec<u64>, flume::Receiver<()>)>),
    Ike(ike::Event),
    Voice(News),
    Pair(keepalived::News),
}

pub struct Change {
    pub gateway: Gateway,
    pub keys: Keys,
    pub placement: Placement,
    /// For all threads that have no core of their own.
    pub others: Cores,
    pub machine: Machine,
}

/// What the daemon has found out about the machine.
#[derive(Default)]
pub struct Machine {
    /// Each would let the LAN move the WAN's frames.
    pub flaws: Vec<String>,
    /// Our own, on the LAN.
    pub addresses: Vec<IpAddr>,
    /// Those of each uplink.
    pub uplinks: Vec<Vec<IpAddr>>,
    /// The frames that the WAN's card has dropped so far.
    pub lost: u64,
    pub lacks_card: bool,
    /// It may be taken for its partner, so it must keep away from the peers.
    pub is_unpaired: bool,
}

pub struct Parts {
    pub ports: Arc<Ports>,
    pub programs: Arc<Programs>,
    pub store: Store,
    pub ike: supervisor::Handle,
    pub keepalived: keepalived::Handle,
    /// Where a filter would have its pins.
    pub filter: PathBuf,
    pub events: flume::Sender<Event>,
    pub census: flume::Sender<Note>,
}

pub struct Control {
    gateway: Gateway,
    terms: Terms,
    peers: Peers,
    /// Ids are never reused, so a late message about a removed peer finds nobody.
    last_id: PeerId,
    sas: Sas,
    modes: Modes,
    steering: Steering,
    timekeeper: Timekeeper,
    pacers: Pacers,
    placement: Placement,
    machine: Machine,
    workers: Workers,
    voice: (Outbox<voice::Command>, Arc<voice::Counts>),
    programs: Arc<Programs>,
    doorman: Doorman,
    ike: supervisor::Handle,
    charon: sa_requests::Link,
    spi_table: SpiTable,
    random: StdRng,
}

impl Control {
    /// Starts the data path's threads. They have no peers until the first `Event::Apply`.
    pub fn start(gateway: &Gateway, parts: Parts) -> Result<Self> {
        let (Parts { ports, programs, store, ike, keepalived, filter, events, census }, terms) =
            (parts, gateway.terms());
        let mut random = StdRng::from_os_rng();
        let (rounds, sockets) = (Rounds::new(random.random()), ports.workers[0].clone());
        let (door, counts) =
            (Arc::new(Mutex::new(Door::new(rounds.clone()))), Arc::<voice::Counts>::default());
        let ((pacers, chute), (to_voice, inbox)) = (Pacers::start(&terms, &programs)?, mailbox()?);
        let tell = Box::new(move |news| drop(events.send(Event::Voice(news))));
        let voice = Voice {
            programs: programs.clone(),
            door: door.clone(),
            counts: counts.clone(),
            strains: pacers.strains(),
            chute,
            tell,
        };
        let lines = Lines::new(sockets.clone(), keepalived);
        let (steering, rules) =
            (Steering::new(rounds.clone(), sockets.clone(), lines), voice::Rules::of(gateway));
        spawn("voice", move || voice.run(rules, rounds, inbox));
        let shared = wan::Shared { door: door.clone(), voice: to_voice.clone(), strays: Arc::default() };
        Ok(Self {
            gateway: gateway.clone(),
            peers: Peers::new(),
            last_id: 0,
            sas: Sas::default(),
            timekeeper: Timekeeper::new(&terms, programs.clone(), &store, now()),
            modes: Modes::new(store, census, now()),
            steering,
            pacers,
            placement: Placement::default(),
            machine: Machine::default(),
            workers: Workers::start(gateway, ports, shared)?,
            voice: (to_voice, counts),
            programs,
            doorman: Doorman::new(door, sockets),
            ike,
            charon: sa_requests::Link::default(),
            spi_table: SpiTable::new(filter),
            random,
            terms,
        })
    }

    pub fn run(mut self, events: &flume::Receiver<Event>) {
        loop {
            if self.steering.is_due(now()) {
                self.keep_house();
                self.steering.rest(now());
            }
            let next = self.modes.poll(&self.terms, &mut self.peers, &mut self.pacers, now());
            let next = next.min(self.steering.release(&mut self.pacers, now()));
            self.pacers.flush();
            if let Ok(event) = events.recv_timeout(Duration::from_nanos(next.saturating_sub(now()))) {
                self.handle(event);
            }
        }
    }

    fn keep_house(&mut self) {
        let now = now();
        let signals = self.sas.poll(now);
        self.timekeeper.poll(&mut self.pacers, &mut self.modes.store, now);
        let known = (&self.sas, &*self.ike.endpoints());
        self.steering.steer(&mut self.peers, known, &self.workers, self.timekeeper.is_halted(), now);
        self.modes.rest(!self.steering.lines.leads(), &mut self.peers, now);
        self.tell_supervisor();
        self.charon.tell(signals);
        self.sas.forgotten(now).into_iter().for_each(|spi| self.workers.forget(spi));
        self.tell_filter();
        let addresses = self.peers.values().filter_map(|peer| peer.last_address);
        self.doorman.update(addresses, self.ike.spis().keys().copied(), now);
        self.peers.iter_mut().for_each(|(name, peer)| peer.log_path(name));
    }

    fn tell_supervisor(&self) {
        let shunned = self
            .peers
            .values()
            .filter(|peer| (peer.is_plain || self.machine.is_unpaired) && !self.steering.lines.leads());
        self.ike.tell(Facts {
            members: self.sas.members().collect(),
            shunned: shunned.map(|peer| peer.id).collect(),
        });
    }

    /// charon knows nothing of a move, so its requests are sent where the cells go. Answers go where their request came from.
    fn way_for_ike(&self, path: Path, datagram: &[u8]) -> Way {
        let moved = || {
            let id =
                Message::read(datagram.strip_prefix(&MARKER)?).filter(|message| !message.id.is_response)?.id;
            let (peer_id, member) = (*self.ike.spis().get(&id.spi)?)?;
            let peer = self.peers.values().find(|peer| peer.id == peer_id && !peer.is_plain)?;
            peer.way.filter(|_| peer.route.as_ref().is_some_and(|route| route.member == member))
        };
        moved().unwrap_or(self.steering.lines.way(path))
    }

    fn miss(&self, miss: Miss) {
        self.voice.0.send(voice::Command::Missed(miss));
    }

    fn survey(&mut self, mut machine: Machine) {
        let is_sending = self.peers.values().any(|peer| peer.sending.is_some());
        if machine.addresses != self.machine.addresses {
            self.workers.tell_lan(lan::Command::Own(machine.addresses.clone()));
        }
        if machine.uplinks != self.machine.uplinks {
            self.steering.lines.addresses = machine.uplinks.clone();
            self.peers.values_mut().for_each(|peer| peer.ask_at = 0);
            self.ike.readdress(machine.uplinks.clone());
        }
        if machine.lacks_card != self.machine.lacks_card {
            self.pacers.send(Command::Timing(pacers::timing(&self.terms, machine.lacks_card)));
        }
        if is_sending && machine.lost > self.machine.lost {
            self.miss(Miss::Reading);
        }
        machine.flaws.extend(self.pacers.flaw(&self.placement));
        self.timekeeper.set_flaws(machine.flaws.clone(), is_sending, &mut self.modes.store, now());
        self.machine = machine;
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Apply(change, done) => {
                self.apply(*change);
                zeroize::zeroize_stack::<STACK_WITH_KEYS>();
                let _ = done.send(());
            }
            Event::Machine(machine) => self.survey(machine),
            Event::Voice(News::Header(header, drafted)) => {
                self.steering.hear(&mut self.peers, header, drafted)
            }
            Event::Voice(News::Missed(miss, packets)) => {
                let rates =
                    self.peers.values().filter_map(|peer| peer.meters.gauges.wire()).map(|mode| mode.rate());
                let pace = Pace { rate: rates.max().unwrap_or(Rate(0)), packets };
                if self.timekeeper.missed(miss, pace, &mut self.modes.store, now()) {
                    let _ = self.modes.census.send(Note::Missed);
                }
                // A lower rate must not wait for a round, or the next window would be paid for too.
                self.timekeeper.poll(&mut self.pacers, &mut self.modes.store, now());
            }
            Event::Pair(news) => self.steering.lines.hear(news, now()),
            Event::Status(reply) => drop(reply.send(self.status())),
            Event::Peers(after, reply) => {
                let Self { gateway, terms, peers, sas, .. } = self;
                let (view, leads) = (self.ike.view(), self.steering.lines.leads());
                let _ = reply.send(Sources { gateway, terms, peers, sas, view, leads }.page(after));
            }
            Event::Pulse(reply) => {
                let (pulse, workers) = flume::unbounded();
                self.workers.tell_lan(lan::Command::Pulse(pulse.clone()));
                self.workers.tell_each_wan(|| wan::Command::Pulse(pulse.clone()));
                let _ = reply.send((self.pacers.ticks(), workers));
            }
            Event::Ike(event) => self.hear(event),
        }
    }

    fn hear(&mut self, event: ike::Event) {
        match event {
            ike::Event::Doom(peer, spi) => self.sas.doom(peer, spi),
            ike::Event::Charon(link) => {
                // SAs that no charon knows could be neither rekeyed nor deleted.
                self.sas.remove(|_, _| true);
                self.workers.tell_each_wan(|| wan::Command::Charon(link.clone()));
                self.charon.socket = link;
            }
            ike::Event::Request(request, link) => {
                let is_query = matches!(request, Some(Request::Query(_)));
                let Self { sas, peers, workers, random, .. } = self;
                let mut server = sa_requests::Server { sas, peers, workers, random };
                let answer =
                    request.ok_or("the request is malformed").and_then(|request| server.serve(request));
                zeroize::zeroize_stack::<STACK_WITH_KEYS>();
                // Before charon can tell the peer of a new SPI.
                if !is_query {
                    self.tell_filter();
                    self.tell_supervisor();
                }
                // If charon has died, its successor starts afresh.
                link.send(answer.map_or_else(Into::into, |words| format!("ok {words}")).as_bytes());
            }
            ike::Event::Calling(peer_id, address) => self.doorman.calling(peer_id, address),
            ike::Event::Notice(Notice::Ike(path, bytes)) => {
                if self.doorman.send(self.way_for_ike(path, &bytes), &bytes, now()) {
                    self.miss(Miss::Answer);
                }
            }
            ike::Event::Notice(Notice::Alert(peer_id, word)) => {
                let found =
                    self.peers.iter_mut().find(|(_, peer)| peer.id == peer_id && peer.route.is_none());
                if let Some((name, peer)) = found.filter(|(_, peer)| peer.alert.as_ref() != Some(&word)) {
                    log!("peer {name}: {}", peer::explain(&word));
                    peer.alert = Some(word);
                }
            }
        }
    }

    #[inline(never)]
    fn apply(&mut self, Change { gateway: new, keys, placement, others, machine }: Change) {
        let (gateway, terms, now) = (&new, new.terms(), now());
        self.modes.settle(&mut self.peers, &mut self.pacers, now);
        for (_, gone) in self.peers.extract_if(.., |name, _| !gateway.peers.contains_key(name)) {
            self.sas.remove(|peer_id, _| peer_id == gone.id);
            self.pacers.send(Command::Remove(gone.id));
            self.workers.tell_lan(lan::Command::Remove(gone.id));
            self.workers.tell_wan(gone.id, wan::Command::RemovePeer(gone.id));
        }
        self.pacers.send(Command::Timing(pacers::timing(&terms, machine.lacks_card)));
        self.voice.0.send(voice::Command::Rules(voice::Rules::of(gateway)));
        self.steering.keeps_time = terms.keeps_time();
        self.timekeeper.apply(&terms, now);
        self.workers.tell_each_wan(|| wan::Command::Defences(terms.defences(), terms.keeps_time()));
        let reserved = (!gateway.management.admins.is_empty()).then_some(gateway.management.share);
        self.workers.tell_lan(lan::Command::Management(gateway.management.clone()));
        let mut subnets = Vec::from_iter(gateway.lan.subnets.iter().map(|&subnet| (subnet, Owner::Lan)));
        for ((name, options), tunnel) in gateway.peers.iter().zip(&terms.tunnels) {
            let dimensions = terms.dimensions(tunnel);
            let peer = self.peers.entry(name.clone()).or_insert_with(|| {
                self.last_id += 1;
                Peer { id: self.last_id, ..Peer::default() }
            });
            subnets.extend(options.subnets.iter().map(|&subnet| (subnet, Owner::Peer(peer.id))));
            let (mode, manager) = self.modes.begin(tunnel, name.as_str(), now);
            peer.meters.set_may_rise(manager.as_ref().is_some_and(|manager| manager.has_token(now)));
            (peer.manager, peer.offered) = (manager, peer.meters.demand());
            peer.tunnel = Some(tunnel.clone());
            let before =
                (peer.dimensions.replace(dimensions), std::mem::replace(&mut peer.reserved, reserved));
            if before == (Some(dimensions), reserved) {
                self.pacers.send(Command::Mode(peer.id, mode, now));
            } else {
                let (mut outbound, stream, listener) = vpnguard_tunnel::outbound::lan::lane(
                    peer.id,
                    dimensions,
                    mode,
                    &peer.meters,
                    self.random.random(),
                );
                reserved.into_iter().for_each(|share| outbound.reserve(share, self.random.random()));
                self.pacers.send(Command::Add(Box::new(stream)));
                let pacer = self.pacers.thread_of(peer.id);
                self.workers.tell_lan(lan::Command::Add(peer.id, Arc::new(Mutex::new(outbound)), pacer));
                self.workers.tell_wan(
                    peer.id,
                    wan::Command::Peer(
                        peer.id,
                        Box::new(listener),
                        peer.received.clone(),
                        self.random.random(),
                    ),
                );
                Steering::resume(peer, &mut self.pacers, &self.workers);
            }
        }
        let mut owners = Owners::new(subnets);
        owners.relay = gateway.relay;
        self.workers.tell_lan(lan::Command::Owners(owners.clone()));
        self.workers.tell_each_wan(|| wan::Command::Owners(owners.clone()));
        self.pacers.place(
            &placement,
            &others,
            terms.keeps_time(),
            self.ike.view().charon.map(|charon| charon.pid),
        );
        // After `place`, since keepalived inherits its thread's priority.
        self.steering.lines.configure(gateway, &terms);
        let known = gateway.peers.iter().filter_map(|(name, peer)| {
            let addresses = peer.endpoints().filter_map(|endpoint| endpoint.as_str().parse().ok()).collect();
            Some((self.peers[name].id, connection::knocker(gateway, &keys, name)?, addresses))
        });
        self.doorman.configure(known.collect(), gateway.ike.answer_strangers, terms.keeps_time());
        let _ = self.modes.census.send(census::options(gateway, &self.peers));
        self.machine.is_unpaired = machine.is_unpaired;
        self.tell_supervisor();
        self.ike.configure(gateway, &keys, |name| self.peers[name].id);
        (self.gateway, self.terms, self.placement) = (new, terms, placement);
        self.survey(machine);
    }

    fn tell_filter(&mut self) {
        let cells = self.sas.inbound().map(|spi| (tunnel_kind::ESP_SPI, spi.into()));
        let spis = self.ike.spis();
        let ike = spis.keys().map(|&spi| (tunnel_kind::IKE_SPI, spi));
        let mut peers =
            Vec::from_iter(self.peers.values().filter_map(|peer| peer.last_address).map(tunnels::source));
        // A peer that has not called since a restart is probably where it was.
        if self.peers.is_empty() || peers.len() < self.peers.len() {
            peers.extend(self.spi_table.peers().into_iter().take(MAX_PEERS));
        }
        let peers = peers.into_iter().map(|source| (tunnel_kind::PEER, source));
        self.spi_table.publish(cells.chain(ike).chain(peers), now());
    }

    fn status(&self) -> status::Status {
        let (view, now) = (self.ike.view(), now());
        let (timing, inside) = (self.timekeeper.status(&self.pacers, now), self.programs.load_inside());
        let unbounded = self
            .gateway
            .unbounded()
            .or(timing.halted.as_ref().map(|_| "the gateway has halted, since it could not keep to a bound"));
        let mut problems =
            Vec::from_iter(self.modes.store.trouble().map(|text| Trouble::new(Cause::State, text)));
        let role = self.steering.lines.role();
        problems.extend(health::of_pair(role, self.steering.lines.trouble.as_deref()));
        let warnings =
            Vec::from_iter(view.warning.iter().chain(&view.doubt).chain(&self.spi_table.trouble).cloned());
        let bound = self.terms.bound().filter(|_| unbounded.is_none());
        status::Status {
            change: None,
            role,
            administered: !self.gateway.management.admins.is_empty(),
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            config_sha256: String::new(),
            hosts: Vec::new(),
            healthy: timing.halted.is_none(),
            problems,
            certificate: None,
            revocation_list: None,
            confined: false,
            locks: status::Locks {
                dropped_inside: inside.refused,
                dropped_shed: inside.shed,
                dropped_outside: self.programs.refusals() + self.voice.1.withheld.get(),
                ..Default::default()
            },
            policy: self.gateway.leakage.policy,
            bound,
            site_bound: self.terms.site_bound(bound),
            unbounded: unbounded.map(Into::into),
            timing,
            frames: self.voice.1.by_kind(),
            inbound: InboundBound::of(&self.terms),
            charon: view.charon,
            pacer: self.pacers.status(),
            lan: (*self.workers.strays.0).clone(),
            wan: (*self.workers.strays.1).clone(),
            peers: Default::default(),
            warnings,
        }
    }
}
