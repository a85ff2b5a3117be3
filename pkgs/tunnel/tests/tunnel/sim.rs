//! A tunnel on a simulated clock: the real queue, pacer and receiver, with no sockets.

use std::{collections::VecDeque, sync::Arc};
use vpnguard_options::{MICROSECOND, MILLISECOND, Nanos, Subnet};
use vpnguard_tunnel::inbound::receiver::{Arrival, Inbound};
use vpnguard_tunnel::outbound::lan::{self, Meters, Outbound};
use vpnguard_tunnel::outbound::pacer::{Chute, Command, Handle, Pacer, Wire};
use vpnguard_tunnel::outbound::stream::{Burst, Dimensions, Sealer};
use vpnguard_tunnel::path::options::{Congestion, PathMtu};
use vpnguard_tunnel::selectors::{Owner, Owners, Selectors};
use vpnguard_tunnel::wire::outer::{Frame, Header, Path, Port};
use vpnguard_tunnel::{REVIEW_INTERVAL, counters::Received, inbound::delivery::Defences};
use vpnguard_tunnel::{leakage::mode::Mode, outbound::turns::Timing, path::governor, path::mtu};
use vpnguard_tunnel::{path::listener::Listener, wire::esp::Key, wire::ip, wire::ip::Packet};

pub const PEER: u32 = 1;
pub const TICK: Nanos = 500 * MICROSECOND;
pub const TIMING: Timing = Timing {
    spin: 100 * MICROSECOND,
    jitter: 0,
    turn: 60 * MICROSECOND,
    lead: 0,
    cell: 0,
    decision: 100 * MILLISECOND,
};

pub const PORT: Port = Port { interface: 2, mtu: 9000, link: 14 };

pub const DEFENCES: Defences = Defences { window: 256, hold: 10 * MILLISECOND, retiming: None, block: None };

/// With the default options.
pub fn dimensions(top: Mode, padded: bool) -> Dimensions {
    let mtu = PathMtu::default();
    let sizes = mtu::Sizes::new(mtu.sizes.iter().map(|size| size.0), top.cell_size, mtu.interval.0);
    let path = governor::Settings {
        congestion: Congestion::default().settings(),
        sizes,
        wants: None,
        repair: Some(0.4),
    };
    Dimensions { top, tick: TICK, queue_delay: 100 * MILLISECOND, padded, path }
}

pub fn key(spi: u32) -> Key {
    Key::new(spi, &[spi as u8; 36]).unwrap()
}

/// A UDP packet from site 1 to site 2. Under 40 bytes it is IPv4 whatever `ipv6` says.
pub fn packet(length: usize, ipv6: bool, flow: u16, fill: u8) -> Vec<u8> {
    let mut bytes = if ipv6 && length >= 40 {
        let address = |site| [0xfd, 0, 0, site, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 10];
        [
            &[0x60, fill & 0xf0, 0, 0][..],
            &(length as u16 - 40).to_be_bytes(),
            &[17, 64],
            &address(1),
            &address(2),
        ]
        .concat()
    } else {
        [
            &[0x45, fill][..],
            &(length as u16).to_be_bytes(),
            &[0, 0, 0x40, 0, 64, 17, 0, 0, 10, 1, 0, 10, 10, 2, 0, 10],
        ]
        .concat()
    };
    bytes.extend(flow.to_be_bytes());
    bytes.resize(length, fill);
    bytes
}

fn subnets(site: u8) -> [Subnet; 2] {
    [format!("10.{site}.0.0/24"), format!("fd00:{site}::/64")].map(|text| Subnet(text.parse().unwrap()))
}

pub fn selectors(local: u8, remote: u8) -> Selectors {
    let ranges = |site| subnets(site).map(|subnet| subnet.0.network()..=subnet.0.broadcast()).to_vec();
    Selectors { local: ranges(local), remote: ranges(remote) }
}

/// Site 2's end of one SA.
pub struct FarEnd {
    spi: u32,
    pub inbound: Inbound,
    pub owners: Owners,
    pub counters: Arc<Received>,
    pub delivered: Vec<Vec<u8>>,
}

impl FarEnd {
    pub fn new(spi: u32) -> Self {
        let size = dimensions(megabits(1), true);
        Self::with(spi, DEFENCES, governor::governed(size.path, size.top, true).1)
    }

    pub fn with(spi: u32, defences: Defences, listener: Listener) -> Self {
        let counters = Arc::<Received>::default();
        let site = |number, owner| subnets(number).map(|subnet| (subnet, owner));
        let owners =
            Owners::new([site(1, Owner::Peer(PEER)), site(2, Owner::Lan), site(3, Owner::Peer(9))].concat());
        let mut inbound = Inbound::new(PEER, defences, listener, counters.clone(), 1);
        inbound.add(key(spi), 0, selectors(2, 1));
        Self { spi, inbound, owners, counters, delivered: Vec::new() }
    }

    pub fn receive(&mut self, cell: &[u8], now: Nanos) {
        self.inbound.receive(self.spi, &mut cell.to_vec(), Arrival { at: now, ..Arrival::default() });
        self.expire(now);
    }

    pub fn expire(&mut self, now: Nanos) {
        self.inbound.expire(now);
        while self
            .inbound
            .deliver(now, &self.owners, &mut |packet| self.delivered.push(packet.bytes().into()))
        {}
    }
}

/// The clock, the LAN and the WAN's observer.
pub struct World {
    pub now: Nanos,
    pub outbound: Outbound,
    pub arrivals: VecDeque<(Nanos, Vec<u8>)>,
    pub wan: Vec<(Nanos, Path, Vec<u8>)>,
    pub recording: bool,
    /// The LAN's thread gets no time before this.
    pub starved_until: Nanos,
    /// How long the pacer takes between waking and being ready, for each packet that the LAN has offered.
    pub drag: Nanos,
    /// How long a send takes, for each of those.
    pub friction: Nanos,
    /// How long a burst takes to reach the port lock, and to leave after it.
    pub detour: Nanos,
    pub driver: Nanos,
    pub noise: u32,
    /// Those that are no cells.
    pub frames: Vec<(Nanos, Vec<u8>)>,
    offered: u64,
}

impl Wire for World {
    fn now(&mut self) -> Nanos {
        self.now
    }

    fn sleep_until(&mut self, time: Nanos) {
        self.now = self.now.max(time);
        self.offered = 0;
        while self.now >= self.starved_until && self.arrivals.front().is_some_and(|(at, _)| *at <= self.now) {
            self.outbound.offer(Packet::new(&self.arrivals[0].1).unwrap());
            self.arrivals.pop_front();
            self.offered += 1;
        }
        if self.now >= self.starved_until {
            self.outbound.top_up();
        }
    }

    fn spin_until(&mut self, time: Nanos) {
        self.now = time.max(self.now + (self.offered * self.drag).min(TIMING.spin));
    }

    fn send_frame(&mut self, frame: &Frame, at: Nanos) {
        self.now = self.now.max(at);
        self.frames.push((self.now, frame.bytes.clone()));
    }

    fn noise(&mut self) -> u32 {
        self.noise
    }

    fn send(&mut self, burst: Burst, at: Nanos) -> Result<(), i32> {
        self.now = at.max(self.now + self.detour);
        if self.recording {
            self.wan.extend(
                burst.bytes.chunks(burst.segment).map(|cell| (self.now, burst.header.path, cell.to_vec())),
            );
        }
        self.now += (self.offered * self.friction).min(TIMING.turn / 2) + self.driver;
        Ok(())
    }
}

pub struct Tunnel {
    pub pacer: Pacer,
    pub handle: Handle,
    pub chute: Chute,
    pub world: World,
    pub meters: Meters,
    /// The control thread's references.
    sealers: Vec<Arc<Sealer>>,
    is_extended: bool,
}

impl Tunnel {
    /// Keyed with SPI 1 from the first review on.
    pub fn new(top: Mode, padded: bool, outer_ipv6: bool) -> Self {
        // Nothing answers it, so it would send probes.
        let mut size = dimensions(top, padded);
        size.path.sizes = mtu::Sizes::new([], top.cell_size, 0);
        Self::with(size, outer_ipv6).0
    }

    pub fn with(size: Dimensions, outer_ipv6: bool) -> (Self, Listener) {
        Self::agreed(size, outer_ipv6, false)
    }

    pub fn agreed(size: Dimensions, outer_ipv6: bool, is_extended: bool) -> (Self, Listener) {
        let meters = Meters::default();
        let (mut outbound, stream, listener) = lan::lane(PEER, size, size.top, &meters, 1);
        outbound.selectors = Some(selectors(1, 2));
        let (pacer, mut handle, chute) = Pacer::new(TIMING, 0, [7; 32]);
        let [local, remote] = if outer_ipv6 {
            ["[2001:db8::1]:4500", "[2001:db8::2]:4500"]
        } else {
            ["192.0.2.1:4500", "192.0.2.2:4500"]
        };
        handle.send(Command::Add(Box::new(stream)));
        let path = Path { local: local.parse().unwrap(), remote: remote.parse().unwrap() };
        handle.send(Command::Header(PEER, Some(Header { port: PORT, link: [0; 22], path })));
        let (arrivals, wan) = Default::default();
        let world = World {
            now: 0,
            outbound,
            arrivals,
            wan,
            recording: true,
            starved_until: 0,
            drag: 0,
            friction: 0,
            detour: 0,
            driver: 0,
            noise: 0,
            frames: Vec::new(),
            offered: 0,
        };
        let mut tunnel = Self { pacer, handle, chute, world, meters, sealers: Vec::new(), is_extended };
        tunnel.rekey(1);
        tunnel.run_until(REVIEW_INTERVAL);
        (tunnel, listener)
    }

    /// Another peer, to which the LAN sends nothing.
    pub fn add(&mut self, peer: u32, top: Mode) -> Meters {
        let (meters, mut size) = (Meters::default(), dimensions(top, true));
        size.path.sizes = mtu::Sizes::new([], top.cell_size, 0);
        let path =
            Path { local: ([192, 0, 2, 1], 4500).into(), remote: ([192, 0, 3, peer as u8], 4500).into() };
        self.handle.send(Command::Add(Box::new(lan::lane(peer, size, top, &meters, 1).1)));
        self.handle.send(Command::Header(peer, Some(Header { port: PORT, link: [0; 22], path })));
        self.handle.send(Command::Key(peer, Some(Sealer::new(key(100 + peer), false))));
        meters
    }

    pub fn rekey(&mut self, spi: u32) {
        if self.sealers.iter().all(|sealer| sealer.key.spi != spi) {
            self.sealers.push(Sealer::new(key(spi), self.is_extended));
        }
        self.handle
            .send(Command::Key(PEER, self.sealers.iter().find(|sealer| sealer.key.spi == spi).cloned()));
    }

    pub fn run_until(&mut self, time: Nanos) {
        while self.world.now < time {
            self.pacer.step(&mut self.world);
        }
    }

    /// All that the WAN can read: times, addresses, sizes, and each ESP header.
    pub fn observed(&self) -> Vec<(Nanos, Path, usize, Vec<u8>)> {
        self.world
            .wan
            .iter()
            .map(|(time, path, cell)| (*time, *path, cell.len(), cell[..16].to_vec()))
            .collect()
    }

    /// Each packet that the far end gets, and when. Every SA has a reassembler of its own.
    pub fn delivered(&self) -> Vec<(Nanos, Vec<u8>)> {
        let (mut ends, mut all) = (std::collections::BTreeMap::new(), Vec::new());
        for (time, _, cell) in &self.world.wan {
            let spi = ip::be32(cell, 0);
            let end = ends.entry(spi).or_insert_with(|| FarEnd::new(spi));
            end.receive(cell, *time);
            all.extend(end.delivered.drain(..).map(|packet| (*time, packet)));
            assert_eq!(end.counters.dropped_malformed.get() + end.counters.dropped_replayed.get(), 0);
        }
        all
    }
}

pub const fn megabits(rate: u64) -> Mode {
    Mode { bits_per_second: rate * 1_000_000, cell_size: 1400 }
}
