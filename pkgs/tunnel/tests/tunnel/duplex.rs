//! Two simulated gateways, and the WAN between them.

use crate::sim::{self, FarEnd, Tunnel};
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::collections::BTreeMap;
use vpnguard_options::{MILLISECOND, Nanos, Rate, SECOND};
use vpnguard_tunnel::{inbound::delivery::Defences, inbound::receiver::Arrival, leakage::mode::Mode};
use vpnguard_tunnel::{outbound::stream::Dimensions, wire::ip::be32};

/// Given a cell's send time and sequence number, says how much longer it takes, or drops it.
pub type Meddler = Box<dyn FnMut(Nanos, u32) -> Option<Nanos>>;

/// One direction.
pub struct Link {
    pub delay: Nanos,
    /// A bottleneck, and the longest wait in its queue.
    pub narrows: Option<(Rate, Nanos)>,
    /// Before the bottleneck, and after it.
    pub loss: f64,
    pub noise: f64,
    /// TCP flows that share the bottleneck.
    pub rivals: Vec<Reno>,
    pub mtu: usize,
    pub icmp: bool,
    pub meddler: Meddler,
    free_at: Nanos,
    flying: BTreeMap<(Nanos, usize), Vec<u8>>,
    /// When each cell was sent, its size, and whether it was to arrive.
    pub log: Vec<(Nanos, usize, bool)>,
}

/// A paced TCP Reno, in packets of 1400 bytes.
#[derive(Clone, Default)]
pub struct Reno {
    window: f64,
    next: Nanos,
    recovered: Nanos,
    pub passed: usize,
}

impl Link {
    fn carry_rivals(&mut self, until: Nanos) {
        let Some((rate, queue)) = self.narrows else { return };
        while let Some(flow) =
            self.rivals.iter_mut().filter(|flow| flow.next <= until).min_by_key(|flow| flow.next)
        {
            let now = if flow.window == 0.0 { until } else { flow.next };
            self.free_at = self.free_at.max(now);
            let rtt = 2 * self.delay + self.free_at - now;
            flow.window = flow.window.max(2.0);
            if self.free_at - now <= queue {
                self.free_at += rate.time_for(1400);
                (flow.passed, flow.window) = (flow.passed + 1, flow.window + 1.0 / flow.window);
            } else if now >= flow.recovered {
                (flow.window, flow.recovered) = (flow.window / 2.0, now + rtt);
            }
            flow.next = now + (rtt as f64 / flow.window.max(2.0)) as Nanos;
        }
    }
}

pub struct Site {
    pub tunnel: Tunnel,
    pub end: FarEnd,
    /// Away from this site.
    pub link: Link,
    /// How far its receiving thread is behind, given the time.
    pub behind: fn(Nanos) -> Nanos,
    /// Its socket drops the cells that arrive at these times.
    pub overflowing: fn(Nanos) -> bool,
    overflows: u32,
    /// What reached its LAN, and when.
    pub lan: Vec<(Nanos, Vec<u8>)>,
}

pub struct Duplex {
    pub a: Site,
    pub b: Site,
    pub now: Nanos,
    random: StdRng,
}

impl Site {
    fn new(size: Dimensions, defences: Defences, is_extended: bool) -> Self {
        let (tunnel, listener) = Tunnel::agreed(size, false, is_extended);
        let link = Link {
            delay: 5 * MILLISECOND,
            narrows: None,
            loss: 0.0,
            noise: 0.0,
            rivals: Vec::new(),
            mtu: 1500,
            icmp: false,
            meddler: Box::new(|_, _| Some(0)),
            free_at: 0,
            flying: BTreeMap::new(),
            log: Vec::new(),
        };
        let end = FarEnd::with(1, defences, listener);
        Self { tunnel, end, link, behind: |_| 0, overflowing: |_| false, overflows: 0, lan: Vec::new() }
    }

    fn step(&mut self, random: &mut StdRng) {
        self.tunnel.pacer.step(&mut self.tunnel.world);
        let link = &mut self.link;
        for (sent, _, cell) in self.tunnel.world.wan.drain(..) {
            let size = cell.len() + 28;
            if size > link.mtu && link.icmp {
                self.end.inbound.listener().too_big(link.mtu, sent + link.delay);
            }
            let mut spis = size <= link.mtu && !random.random_bool(link.loss);
            link.carry_rivals(sent);
            link.free_at = link.free_at.max(sent);
            if let Some((rate, queue)) = link.narrows.filter(|_| spis) {
                spis = link.free_at - sent <= queue;
                link.free_at += if spis { rate.time_for(size) } else { 0 };
            }
            let extra = (link.meddler)(sent, be32(&cell, 4)).filter(|_| spis);
            let extra = extra.filter(|_| link.noise == 0.0 || !random.random_bool(link.noise));
            link.log.push((sent, size, extra.is_some()));
            link.flying
                .extend(extra.map(|extra| ((link.free_at + link.delay + extra, link.log.len()), cell)));
        }
    }

    fn deliver_until(&mut self, time: Nanos) {
        while let Some(due) = self.end.inbound.deadline().filter(|&due| due <= time) {
            self.end.expire(due);
            self.lan.extend(self.end.delivered.drain(..).map(|packet| (due, packet)));
        }
    }

    fn read(&mut self, from: &mut Link, now: Nanos) {
        let until = now.saturating_sub((self.behind)(now));
        while let Some(entry) = from.flying.first_entry().filter(|entry| entry.key().0 <= until) {
            let ((at, _), mut cell) = entry.remove_entry();
            self.deliver_until(at);
            if (self.overflowing)(at) {
                self.overflows += 1;
            } else {
                let arrival = Arrival { at, overflows: self.overflows, marked: false };
                self.end.inbound.receive(be32(&cell, 0), &mut cell, arrival);
            }
        }
        self.deliver_until(until);
    }

    /// Its LAN sends numbered packets, evenly from `start` on.
    pub fn offer(&mut self, start: Nanos, count: u32, gap: Nanos, size: usize) {
        self.tunnel.world.arrivals.extend((0..count).map(|number| {
            let mut packet = sim::packet(size, false, 1, 0);
            packet[24..28].copy_from_slice(&number.to_be_bytes());
            (start + u64::from(number) * gap, packet)
        }));
    }

    pub fn numbers(&self) -> Vec<u32> {
        self.lan.iter().map(|(_, packet)| be32(packet, 24)).collect()
    }

    pub fn wire(&self) -> Mode {
        self.tunnel.meters.gauges.wire().unwrap()
    }
}

impl Duplex {
    /// Site b has these defences against the WAN.
    pub fn with(a: Dimensions, b: Dimensions, defences: Defences) -> Self {
        Self::agreed(a, b, defences, false)
    }

    /// Two gateways that have agreed on our extension.
    pub fn extended(a: Mode, b: Mode, defences: Defences) -> Self {
        Self::agreed(sim::dimensions(a, true), sim::dimensions(b, true), defences, true)
    }

    pub fn agreed(a: Dimensions, mut b: Dimensions, defences: Defences, is_extended: bool) -> Self {
        b.path.wants = defences.block;
        Self {
            a: Site::new(a, sim::DEFENCES, is_extended),
            b: Site::new(b, defences, is_extended),
            now: 0,
            random: StdRng::seed_from_u64(1),
        }
    }

    pub fn new(a: Mode, b: Mode) -> Self {
        Self::with(sim::dimensions(a, true), sim::dimensions(b, true), sim::DEFENCES)
    }

    /// Returns the Mbit/s that site a sent meanwhile, and those that got through.
    pub fn run(&mut self, seconds: f64) -> (f64, f64) {
        let Self { a, b, now, random } = self;
        let (from, end) = (a.link.log.len(), *now + (seconds * SECOND as f64) as Nanos);
        loop {
            let ticks = [&a, &b].map(|site| site.tunnel.pacer.next_tick());
            *now = ticks[0].min(ticks[1]).min(end);
            a.read(&mut b.link, *now);
            b.read(&mut a.link, *now);
            if *now == end {
                break;
            }
            if ticks[0] <= ticks[1] { a.step(random) } else { b.step(random) }
        }
        let rate = |only_passed: bool| {
            let sizes = a.link.log[from..].iter().filter(|cell| cell.2 || !only_passed).map(|cell| cell.1);
            sizes.sum::<usize>() as f64 * 8e-6 / seconds
        };
        (rate(false), rate(true))
    }
}
