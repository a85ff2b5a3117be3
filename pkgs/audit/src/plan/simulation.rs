//! One direction of a tunnel on a simulated clock, with the real queue.
//!
//! Cells are counted and not sealed, so its time goes to packets and none to padding.

use rtrb::Consumer;
use std::net::Ipv4Addr;
use vpnguard_options::{Nanos, Rate, SECOND};
use vpnguard_tunnel::leakage::adaptive::{DECIDE_AHEAD, Manager};
use vpnguard_tunnel::leakage::mode::{self, Mode};
use vpnguard_tunnel::outbound::lan::{Meters, Outbound};
use vpnguard_tunnel::outbound::options::{Pacer, Queue};
use vpnguard_tunnel::outbound::stream::{Dimensions, KEEPALIVE_RATE};
use vpnguard_tunnel::wire::ip::{Packet, be16, be32};
use vpnguard_tunnel::{LAN_MTU, leakage::bucket::Bucket, leakage::shaping::Shaping, path::governor};
use vpnguard_tunnel::{path::mtu, path::options::Congestion, selectors::Selectors};

/// Where a stand-in packet holds its flow, as the source address, and its tag. None is shorter than both.
const FLOW: usize = 12;
const TAG: usize = 28;
const SMALLEST: usize = TAG + 8;

/// Is given a grid instant, the demand and the mode, and may name the next mode.
pub type Policy = Box<dyn FnMut(Nanos, Rate, Mode) -> Option<Mode>>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Parcel {
    pub flow: u32,
    pub size: usize,
    /// The caller's own.
    pub tag: u64,
}

/// What a link is made of, besides its policy.
#[derive(Clone)]
pub struct Options {
    pub top: Mode,
    pub decision: Nanos,
    pub queue: Queue,
    pub pacer: Pacer,
}

pub struct Link {
    outbound: Outbound,
    ring: Consumer<u8>,
    meters: Meters,
    options: Options,
    mode: Mode,
    policy: Option<Policy>,
    /// The next grid instant, and what has been decided for it.
    next: (Nanos, Option<Option<Mode>>),
    /// The bytes offered until the last decision.
    offered: u64,
    now: Nanos,
    /// When the next cells leave, if any packet waits.
    due: Nanos,
    /// The packet at the head of the ring, and how much of it is left.
    begun: (Parcel, usize),
    /// The WAN's bytes until the instant from which the mode holds.
    sent: (u64, Nanos),
    pub changes: u64,
    packet: Vec<u8>,
}

impl Link {
    pub fn new(options: Options, shaping: &Shaping, mode: Mode, policy: Option<Policy>) -> Self {
        let Options { top, .. } = options;
        let path = governor::Settings {
            repair: None,
            congestion: Congestion::default().settings(),
            sizes: mtu::Sizes::new([], top.cell_size, 0),
            wants: None,
        };
        let (tick, queue_delay, meters) = (options.pacer.tick.0, options.queue.delay.0, Meters::default());
        let padded = shaping.is_padded();
        meters.set_may_rise(matches!(shaping, Shaping::Adaptive { .. }));
        let (mut outbound, ring) =
            Outbound::new(Dimensions { top, tick, queue_delay, padded, path }, mode, &meters, 1);
        let all = vec![Ipv4Addr::UNSPECIFIED.into()..=Ipv4Addr::BROADCAST.into()];
        outbound.selectors = Some(Selectors { local: all.clone(), remote: all });
        let (next, mut packet) = ((options.decision, None), vec![0; LAN_MTU]);
        packet[0] = 0x45;
        let (offered, now, due, begun, sent, changes) = Default::default();
        Self {
            outbound,
            ring,
            meters,
            options,
            mode,
            policy,
            next,
            offered,
            now,
            due,
            begun,
            sent,
            changes,
            packet,
        }
    }

    /// `epoch` is the wall clock's time at 0. The bucket is half full, as it mostly is after a while.
    pub fn shaped(options: Options, shaping: &Shaping, epoch: jiff::Timestamp) -> Self {
        let top = options.top;
        match shaping.clone() {
            Shaping::Constant => Self::new(options, shaping, top, None),
            Shaping::Unshaped => Self::new(options, shaping, top, None),
            Shaping::Schedule(schedule) => {
                let mode = move |at: Nanos| {
                    let time = epoch.checked_add(std::time::Duration::from_nanos(at)).unwrap_or(epoch);
                    Mode::new(schedule.rate_at(time), top.cell_size)
                };
                Self::new(options, shaping, mode(0), Some(Box::new(move |at, _, _| Some(mode(at)))))
            }
            Shaping::Adaptive { ladder, channel } => {
                let bucket = Bucket { tokens: f64::from(channel.burst) / 2.0, at: 0 };
                let mut manager = Manager::new(ladder, channel, bucket, Rate(0));
                let mut link = Self::new(options, shaping, manager.mode(), None);
                let meters = link.meters.clone();
                link.policy = Some(Box::new(move |at, demand, now| {
                    let change = manager.decide(at, demand, now);
                    meters.set_may_rise(manager.has_token(at));
                    change
                }));
                link
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.ring.is_empty()
    }

    /// At the time that it has run until.
    pub fn offer(&mut self, Parcel { flow, size, tag }: Parcel) {
        if self.is_idle() {
            self.schedule(self.now);
            self.outbound.top_up();
        }
        let packet = &mut self.packet[..size.clamp(SMALLEST, LAN_MTU)];
        let length = packet.len() as u16;
        packet[2..4].copy_from_slice(&length.to_be_bytes());
        packet[FLOW..FLOW + 4].copy_from_slice(&flow.to_be_bytes());
        packet[TAG..SMALLEST].copy_from_slice(&tag.to_be_bytes());
        self.outbound.offer(Packet::new(packet).expect("it has its own length"));
    }

    fn schedule(&mut self, after: Nanos) {
        let tick = self.options.pacer.tick.0;
        self.due = match self.outbound.is_padded() {
            true => self.mode.next_cell(after / tick * tick).next_multiple_of(tick),
            false => self.due.max(after),
        };
    }

    /// Returns how much of `room` it has filled.
    fn take(&mut self, room: usize, mut leave: impl FnMut(Parcel)) -> usize {
        let mut used = 0;
        while used < room && !self.ring.is_empty() {
            if self.begun.1 == 0 {
                let chunk = self.ring.read_chunk(SMALLEST).expect("the ring holds whole packets");
                let ((front, back), mut head) = (chunk.as_slices(), [0; SMALLEST]);
                head[..front.len()].copy_from_slice(front);
                head[front.len()..].copy_from_slice(back);
                let tag = u64::from(be32(&head, TAG)) << 32 | u64::from(be32(&head, TAG + 4));
                let parcel = Parcel { flow: be32(&head, FLOW), size: be16(&head, 2).into(), tag };
                self.begun = (parcel, parcel.size);
            }
            let part = self.begun.1.min(room - used);
            self.ring.read_chunk(part).expect("the ring holds whole packets").commit_all();
            (used, self.begun.1) = (used + part, self.begun.1 - part);
            if self.begun.1 == 0 {
                leave(self.begun.0);
            }
        }
        used
    }

    fn send(&mut self, leave: &mut impl FnMut(Nanos, Parcel)) {
        let (at, mode, Pacer { tick, spin, .. }) = (self.due, self.mode, &self.options.pacer);
        let (tick, spin) = (*tick, *spin);
        let payload = mode::payload(mode.cell_size, false);
        if self.outbound.is_padded() {
            let cells = mode.cells_by(at) - mode.cells_by(at - tick.0);
            self.take(cells as usize * payload, |parcel| leave(at + spin.0, parcel));
            self.schedule(at);
        } else {
            let bytes = self.take(payload, |parcel| leave(at, parcel)) + mode.cell_size - payload;
            self.sent.0 += bytes as u64;
            self.due += mode.rate().time_for(bytes);
        }
        self.outbound.top_up();
    }

    /// Reads the demand, or makes the change that it has led to.
    fn decide(&mut self) {
        let (at, step) = (self.next.0, self.options.decision);
        let Some(change) = self.next.1 else {
            let offered = self.meters.queued.bytes.get();
            let bits = 8 * u128::from(offered - std::mem::replace(&mut self.offered, offered));
            let demand = Rate((bits * u128::from(SECOND) / u128::from(step)) as u64);
            self.next.1 = Some(self.policy.as_mut().and_then(|policy| policy(at, demand, self.mode)));
            return;
        };
        if let Some(mode) = change.filter(|&mode| mode != self.mode) {
            (self.sent, self.mode, self.changes) = ((self.bytes_by(at), at), mode, self.changes + 1);
            self.outbound.resize(mode, false);
            self.outbound.top_up();
            self.schedule(at);
        }
        self.next = (at + step, None);
    }

    /// `leave` is told when each packet's last byte goes.
    pub fn run_until(&mut self, time: Nanos, leave: &mut impl FnMut(Nanos, Parcel)) {
        loop {
            let decision = match self.next {
                _ if self.policy.is_none() => Nanos::MAX,
                (at, None) => at - DECIDE_AHEAD,
                (at, Some(_)) => at,
            };
            if !self.is_idle() && self.due <= decision.min(time) {
                self.send(leave);
            } else if decision <= time {
                self.decide();
            } else {
                self.now = self.now.max(time);
                return;
            }
        }
    }

    fn bytes_by(&self, time: Nanos) -> u64 {
        let (bytes, since) = self.sent;
        match self.outbound.is_padded() {
            true => {
                bytes + (self.mode.cells_by(time) - self.mode.cells_by(since)) * self.mode.cell_size as u64
            }
            false => bytes + KEEPALIVE_RATE.bytes_in(time) as u64,
        }
    }

    /// Whole outer packets, so far.
    pub fn wan_bytes(&self) -> u64 {
        self.bytes_by(self.now)
    }
}
