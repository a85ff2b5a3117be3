//! Cubic senders that share one link. Acknowledgements come back after a fixed time, and are never lost.

use std::{cmp::Reverse, collections::BinaryHeap, collections::VecDeque};
use vpnguard_audit::plan::simulation::{Link, Parcel};
use vpnguard_options::{MILLISECOND, Nanos, SECOND};
use vpnguard_tunnel::LAN_MTU;

pub const ROUND_TRIP: Nanos = 20 * MILLISECOND;
/// With IPv4 and timestamps.
pub const SEGMENT: usize = LAN_MTU - 52;
const FIRST_WINDOW: f64 = 10.0;
/// Linux's 6 MB of receive buffer, of which half is data.
const MAX_WINDOW: f64 = 2000.0;
const MIN_TIMEOUT: Nanos = 200 * MILLISECOND;
/// RFC 9438's.
const BETA: f64 = 0.7;
const C: f64 = 0.4;

#[derive(Default)]
struct Sender {
    /// Segments that are neither acknowledged nor thought to be on their way.
    unsent: u64,
    /// Each one's serial number, and when it was sent.
    flying: VecDeque<(u64, Nanos)>,
    serial: u64,
    window: f64,
    /// When the window was last cut, and from what. `None` in the first slow start.
    cut: Option<(Nanos, f64)>,
    /// Losses up to this serial number belong to the last cut.
    recovery: u64,
    heard: Nanos,
    timeout: Nanos,
}

impl Sender {
    fn lose(&mut self, now: Nanos, serial: u64) {
        self.unsent += 1;
        if serial > self.recovery {
            (self.cut, self.recovery) = (Some((now, self.window)), self.serial);
            self.window = (self.window * BETA).max(2.0);
        }
    }

    fn grow(&mut self, now: Nanos) {
        let step = match self.cut {
            Some((at, from)) if self.window >= (from * BETA).floor() => {
                let time = (now - at) as f64 / SECOND as f64 - (from * (1.0 - BETA) / C).cbrt();
                let reno = 3.0 * (1.0 - BETA) / (1.0 + BETA);
                (from + C * time.powi(3) - self.window).clamp(reno, self.window.max(2.0) / 2.0) / self.window
            }
            _ => 1.0,
        };
        self.window = (self.window + step).min(MAX_WINDOW);
    }

    /// The link keeps a flow's order, so all that is older has been dropped.
    fn acknowledge(&mut self, now: Nanos, serial: u64) -> bool {
        while let Some(&(oldest, sent)) = self.flying.front().filter(|(oldest, _)| *oldest <= serial) {
            self.flying.pop_front();
            if oldest == serial {
                (self.heard, self.timeout) = (now, MIN_TIMEOUT + now - sent);
                if serial > self.recovery {
                    self.grow(now);
                }
                return true;
            }
            self.lose(now, oldest);
        }
        false
    }

    fn time_out(&mut self, now: Nanos) {
        while let Some((serial, _)) = self.flying.pop_front() {
            self.lose(now, serial);
        }
        (self.window, self.heard, self.timeout) = (1.0, now, 2 * self.timeout);
    }
}

pub struct Network {
    pub link: Link,
    senders: Vec<Sender>,
    acknowledgements: BinaryHeap<Reverse<(Nanos, u32, u64)>>,
    pub now: Nanos,
    /// Segments.
    pub delivered: u64,
}

impl Network {
    pub fn new(link: Link) -> Self {
        Self { link, senders: Vec::new(), acknowledgements: BinaryHeap::new(), now: 0, delivered: 0 }
    }

    fn fill(&mut self, flow: u32) {
        let sender = &mut self.senders[flow as usize];
        while sender.unsent > 0 && (sender.flying.len() as f64) < sender.window {
            (sender.unsent, sender.serial) = (sender.unsent - 1, sender.serial + 1);
            sender.flying.push_back((sender.serial, self.now));
            self.link.offer(Parcel { flow, size: LAN_MTU, tag: sender.serial });
        }
    }

    /// In place of whatever that flow was sending.
    pub fn transfer(&mut self, flow: u32, bytes: u64) {
        self.senders.resize_with(self.senders.len().max(flow as usize + 1), Sender::default);
        let sender = &mut self.senders[flow as usize];
        *sender = Sender {
            unsent: bytes.div_ceil(SEGMENT as u64),
            serial: sender.serial,
            recovery: sender.serial,
            window: FIRST_WINDOW,
            heard: self.now,
            timeout: MIN_TIMEOUT + ROUND_TRIP,
            ..Sender::default()
        };
        self.fill(flow);
    }

    /// Runs for a millisecond, and returns the flows that have finished.
    pub fn step(&mut self) -> Vec<u32> {
        let (end, mut finished) = (self.now + MILLISECOND, Vec::new());
        while self.now < end {
            self.now = self.acknowledgements.peek().map_or(end, |Reverse((at, ..))| end.min(*at));
            self.link.run_until(self.now, &mut |at, parcel| {
                self.acknowledgements.push(Reverse((at + ROUND_TRIP, parcel.flow, parcel.tag)))
            });
            while let Some(&Reverse((_, flow, serial))) =
                self.acknowledgements.peek().filter(|next| next.0.0 <= self.now)
            {
                self.acknowledgements.pop();
                let sender = &mut self.senders[flow as usize];
                if sender.acknowledge(self.now, serial) {
                    self.delivered += 1;
                    finished.extend((sender.unsent == 0 && sender.flying.is_empty()).then_some(flow));
                }
                self.fill(flow);
            }
        }
        if end.is_multiple_of(10 * MILLISECOND) {
            for flow in 0..self.senders.len() {
                let sender = &mut self.senders[flow];
                if !sender.flying.is_empty() && end > sender.heard + sender.timeout {
                    sender.time_out(end);
                    self.fill(flow as u32);
                }
            }
        }
        finished
    }
}
