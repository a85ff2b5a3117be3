//! The LAN-driven half of one tunnel. It shares only a ring of bytes with the pacer.

use super::stream::{Dimensions, Gauges, Stream};
use super::{queue::Admission, queue::Queue, reserve::Class, reserve::Reserve};
use crate::selectors::{PeerId, Selectors};
use crate::wire::ip::Packet;
use crate::{LAN_MTU, counters::Counter, counters::Queued, leakage::mode::Mode, path::listener::Listener};
use rtrb::{Consumer, Producer, RingBuffer};
use std::sync::Arc;
use vpnguard_options::{MICROSECOND, MILLISECOND, Nanos, Rate, SECOND};

/// How far ahead of the pacer packets are committed. More rides out a late worker; less keeps pings quick.
const AHEAD: Nanos = 2 * MILLISECOND;
/// A loss just before a rise would end TCP's slow start, and leave the new rate unused for many seconds.
/// RED spares the first 15% of this, which covers a decision.
const UNTIL_RISE: Nanos = 2 * SECOND;

/// One peer's counters, which outlive its lanes.
#[derive(Clone, Default)]
pub struct Meters {
    pub queued: Arc<Queued>,
    pub gauges: Arc<Gauges>,
    may_rise: Arc<Counter>,
    /// The tokens that its mode changes must leave alone.
    pub reserve: Arc<Counter>,
    /// The bytes in `queued` that the gateway itself has sent.
    own_bytes: Arc<Counter>,
}

impl Meters {
    /// The bytes that the LAN has offered. The gateway's answers do not count, or a host at another site could
    /// change this one's modes with pings.
    pub fn demand(&self) -> u64 {
        self.queued.bytes.get().saturating_sub(self.own_bytes.get())
    }

    /// Says whether the policy would raise a mode that is full.
    pub fn set_may_rise(&self, may: bool) {
        self.may_rise.set(may.into());
    }
}

pub struct Outbound {
    queue: Queue,
    reserve: Option<Reserve>,
    ring: Producer<u8>,
    /// `None` while there is no SA.
    pub selectors: Option<Selectors>,
    meters: Meters,
    size: Dimensions,
    mode: Mode,
    goodput: Rate,
    horizon: usize,
    period: Nanos,
    is_held: bool,
    may_rise: bool,
}

fn horizon(mode: Mode, tick: Nanos) -> usize {
    2 * mode.cell_size + mode.goodput().bytes_in(AHEAD + tick)
}

/// Both halves of a tunnel, and what tells the second about the WAN.
pub fn lane(
    peer_id: PeerId,
    size: Dimensions,
    mode: Mode,
    meters: &Meters,
    seed: u64,
) -> (Outbound, Stream, Listener) {
    let (outbound, consumer) = Outbound::new(size, mode, meters, seed);
    let (stream, listener) = Stream::new(peer_id, size, mode, consumer, meters.gauges.clone(), !seed);
    (outbound, stream, listener)
}

impl Outbound {
    pub fn new(size: Dimensions, mode: Mode, meters: &Meters, seed: u64) -> (Self, Consumer<u8>) {
        let (ring, consumer) = RingBuffer::new(horizon(size.top, size.tick) + size.burst_bytes() + LAN_MTU);
        let queue = Queue::new(size.queue_delay, size.top.goodput(), seed);
        let mut outbound = Self {
            queue,
            reserve: None,
            ring,
            selectors: None,
            meters: meters.clone(),
            size,
            mode,
            goodput: Rate(1),
            horizon: 0,
            period: 0,
            is_held: false,
            may_rise: false,
        };
        outbound.resize(mode, false);
        (outbound, consumer)
    }

    /// Keeps this share of the tunnel for management.
    pub fn reserve(&mut self, share: f64, seed: u64) {
        let queue = Queue::new(self.size.queue_delay, self.size.top.goodput(), seed);
        self.reserve = Some(Reserve::new(queue, share));
        self.resize(self.mode, self.is_held);
    }

    fn waiting(&self) -> usize {
        self.queue.bytes() + self.reserve.as_ref().map_or(0, |reserve| reserve.queue.bytes())
    }

    pub fn is_padded(&self) -> bool {
        self.size.padded
    }

    /// `is_held` if the WAN allows less than the policy has chosen.
    pub fn resize(&mut self, mode: Mode, is_held: bool) {
        (self.mode, self.goodput) = (mode, mode.goodput());
        (self.is_held, self.may_rise) = (is_held, self.meters.may_rise.get() > 0);
        self.period = self.meters.gauges.period.get();
        self.horizon =
            horizon(mode, self.period.max(self.size.tick)).min(self.ring.buffer().capacity() - LAN_MTU);
        let at_top = self.size.top.goodput().bytes_in(self.size.queue_delay);
        let room = if self.may_rise && !is_held { self.goodput.bytes_in(UNTIL_RISE).min(at_top) } else { 0 };
        self.queue.set_rate(self.goodput, room);
        self.reserve.iter_mut().for_each(|reserve| reserve.queue.set_rate(self.goodput, room));
    }

    fn committed(&self) -> usize {
        self.ring.buffer().capacity() - self.ring.slots()
    }

    /// Takes a packet of at most `LAN_MTU` bytes.
    pub fn offer(&mut self, packet: Packet) {
        self.offer_as(packet, Class::Lan);
    }

    pub fn offer_as(&mut self, packet: Packet, class: Class) {
        let counters = &self.meters.queued;
        let (source, destination) = packet.addresses();
        match &self.selectors {
            None => return counters.dropped_no_tunnel.add(1),
            Some(selectors) if !selectors.allow(source, destination) => {
                return counters.dropped_selector.add(1);
            }
            Some(_) => {}
        }
        self.meters.own_bytes.add(if class == Class::Answer { packet.bytes().len() } else { 0 });
        counters.packets.add(1);
        counters.bytes.add(packet.bytes().len());
        if self.waiting() == 0 && self.committed() < self.horizon {
            return self
                .ring
                .push_entire_slice(packet.bytes())
                .expect("the ring has a packet's room to spare");
        }
        let reserve = self.reserve.as_mut().filter(|_| class == Class::Management);
        match reserve.map_or(&mut self.queue, |reserve| &mut reserve.queue).push(packet) {
            Admission::Queued => {}
            Admission::DroppedEarly => counters.dropped_early.add(1),
            Admission::DroppedFull(count) => counters.dropped_full.add(count),
        }
    }

    /// Moves packets on towards the pacer. While some still wait, returns how soon to call again.
    pub fn top_up(&mut self) -> Option<Nanos> {
        if let Some(mode) = self.meters.gauges.wire().filter(|&mode| mode != self.mode) {
            let chosen = self.meters.gauges.mode().unwrap_or(mode);
            self.resize(mode, mode.bits_per_second < chosen.resized(mode.cell_size).bits_per_second);
        } else if (self.may_rise, self.period)
            != (self.meters.may_rise.get() > 0, self.meters.gauges.period.get())
        {
            self.resize(self.mode, self.is_held);
        }
        let mut committed = self.committed();
        while committed < self.horizon
            && let Some(packet) = match &mut self.reserve {
                Some(reserve) => reserve.pop(&mut self.queue),
                None => self.queue.pop(),
            }
        {
            self.ring.push_entire_slice(packet).expect("the ring has a packet's room to spare");
            committed += packet.len();
        }
        self.meters.queued.delay_nanos.set(self.goodput.time_for(self.queue.bytes()));
        (self.waiting() > 0).then(|| self.goodput.time_for(self.horizon / 4).max(250 * MICROSECOND))
    }
}
