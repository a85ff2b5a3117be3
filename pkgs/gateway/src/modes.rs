//! Runs the policy on the decision grid: the managers under `adaptive`, the clock under `schedule`.

use crate::hosts::census::Note;
use crate::{
    datapath::pacers::Pacers, options::values::PeerName, peer::Peer, peer::Peers, store::Receipt,
    store::Store,
};
use vpnguard_options::{MILLISECOND, Nanos, Rate, SECOND};
use vpnguard_service::log;
use vpnguard_tunnel::leakage::adaptive::{DECIDE_AHEAD, Manager};
use vpnguard_tunnel::{
    REVIEW_INTERVAL, leakage::mode::Mode, leakage::options::Policy, leakage::shaping::Shaping,
};
use vpnguard_tunnel::{leakage::state::Saved, outbound::pacer::Command, terms::Terms, terms::Tunnel};

/// So much that no load on this thread can move a scheduled change.
const SCHEDULE_AHEAD: Nanos = 2 * SECOND;

/// Changes whose tokens are on their way to the disk.
struct Unpaid {
    receipt: Receipt,
    at: Nanos,
    /// Each with its manager as it was before.
    changes: Vec<(PeerName, Mode, Manager)>,
}

pub struct Modes {
    pub store: Store,
    pub census: flume::Sender<Note>,
    /// A standby earns no tokens, so that a takeover brings none.
    is_resting: bool,
    unpaid: Option<Unpaid>,
    /// The grid instant that was last decided.
    decided: Nanos,
    /// When demand was last read.
    sampled: Nanos,
    /// The grid instant up to which the schedules have been passed on.
    planned: Nanos,
    /// The wall clock minus the monotonic one.
    epoch: i128,
    /// Why changes cannot be paid for.
    trouble: Option<String>,
}

impl Modes {
    pub fn new(store: Store, census: flume::Sender<Note>, now: Nanos) -> Self {
        Self {
            store,
            census,
            is_resting: false,
            unpaid: None,
            decided: now,
            sampled: now,
            planned: now,
            epoch: 0,
            trouble: None,
        }
    }

    /// Between decisions too, since a late thread skips one.
    pub fn rest(&mut self, is_resting: bool, peers: &mut Peers, now: Nanos) {
        self.is_resting = is_resting;
        if is_resting {
            peers.values_mut().flat_map(|peer| &mut peer.manager).for_each(|manager| manager.rest(now));
        }
    }

    /// Before the options change: books each bucket at the rate that it was earning.
    pub fn settle(&mut self, peers: &mut Peers, pacer: &mut Pacers, now: Nanos) {
        if let Some(outcome) = self.unpaid.as_ref().and_then(|unpaid| unpaid.receipt.recv().ok()) {
            self.change(outcome, peers, pacer);
        }
        self.record(peers, now);
        (self.decided, self.planned) = (now, now);
        peers.values_mut().for_each(|peer| peer.scheduled = None);
    }

    /// The mode that a peer takes under new options, and its manager if it needs one.
    pub fn begin(&mut self, tunnel: &Tunnel, peer: &str, now: Nanos) -> (Mode, Option<Manager>) {
        match &tunnel.shaping {
            Shaping::Constant | Shaping::Unshaped => (tunnel.top, None),
            Shaping::Schedule(schedule) => {
                (Mode::new(schedule.rate_at(self.wall(now)), tunnel.top.cell_size), None)
            }
            Shaping::Adaptive { ladder, channel } => {
                let (bucket, rate) = self.store.state.resume(peer, now);
                let manager = Manager::new(ladder.clone(), *channel, bucket, rate);
                (manager.mode(), Some(manager))
            }
        }
    }

    /// Decides what is due, and returns when to be called next.
    pub fn poll(&mut self, terms: &Terms, peers: &mut Peers, pacer: &mut Pacers, now: Nanos) -> Nanos {
        match self.unpaid.as_ref().map(|unpaid| unpaid.receipt.try_recv()) {
            Some(Ok(outcome)) => self.change(outcome, peers, pacer),
            Some(Err(_)) => return now + MILLISECOND,
            None => {}
        }
        let step = terms.options.leakage.decision_interval.0;
        let next = self.decided.max(now).saturating_add(1).next_multiple_of(step);
        let has = |policy: Policy| terms.kinds.iter().any(|(tunnel, _)| tunnel.policy == policy);
        if has(Policy::Schedule) {
            self.follow_clock(step, peers, pacer, now);
        }
        if !has(Policy::Adaptive) {
            return Nanos::MAX;
        }
        if now + DECIDE_AHEAD < next {
            return next - DECIDE_AHEAD;
        }
        self.adapt(peers, now, next);
        self.decided = next;
        now
    }

    fn follow_clock(&mut self, step: Nanos, peers: &mut Peers, pacer: &mut Pacers, now: Nanos) {
        loop {
            let next = self.planned.max(now).saturating_add(1).next_multiple_of(step);
            // The pacer holds one change at a time.
            let is_waiting =
                |peer: &Peer| peer.scheduled.is_some_and(|(_, from)| now < from + REVIEW_INTERVAL);
            if next > now + SCHEDULE_AHEAD {
                return;
            }
            let wall = self.wall(next);
            let change = |peer: &Peer| {
                let tunnel = peer.tunnel.as_ref()?;
                let Shaping::Schedule(schedule) = &tunnel.shaping else { return None };
                let mode = Mode::new(schedule.rate_at(wall), tunnel.top.cell_size);
                peer.scheduled.is_none_or(|(last, _)| last != mode).then_some(mode)
            };
            if peers.values().any(|peer| is_waiting(peer) && change(peer).is_some()) {
                return;
            }
            for peer in peers.values_mut() {
                if let Some(mode) = change(peer) {
                    peer.scheduled = Some((mode, next));
                    pacer.send(Command::Mode(peer.id, mode, next));
                }
            }
            self.planned = next;
        }
    }

    fn adapt(&mut self, peers: &mut Peers, now: Nanos, at: Nanos) {
        let elapsed = (now - std::mem::replace(&mut self.sampled, now)).max(1);
        let mut changes = Vec::new();
        for (name, peer) in peers.iter_mut() {
            let offered = peer.meters.demand().max(peer.offered);
            let bits = 8 * u128::from(offered - std::mem::replace(&mut peer.offered, offered));
            let demand = (bits * u128::from(SECOND) / u128::from(elapsed)) as f64;
            let demand = Rate((demand / (1.0 - peer.meters.gauges.path.repair_share.share())) as u64);
            if self.is_resting {
                peer.manager.iter_mut().for_each(|manager| manager.rest(at));
            } else if let (Some(manager), Some(on_wire)) = (&mut peer.manager, peer.meters.gauges.mode()) {
                manager.reserve = peer.meters.reserve.get() as u32;
                let before = manager.clone();
                changes.extend(manager.decide(at, demand, on_wire).map(|mode| (name.clone(), mode, before)));
                peer.meters.set_may_rise(self.trouble.is_none() && manager.has_token(at));
            }
        }
        if changes.is_empty() {
            return;
        }
        // The token is on disk before the change is on the wire, so no crash gives it back.
        self.record(peers, at);
        self.unpaid = Some(Unpaid { receipt: self.store.save(), at, changes });
    }

    fn change(&mut self, saved: Result<(), String>, peers: &mut Peers, pacer: &mut Pacers) {
        let Some(Unpaid { at, changes, .. }) = self.unpaid.take() else { return };
        let trouble = saved.err().map(|error| format!("{error}; modes are frozen until it can be written"));
        if let Some(trouble) = trouble.as_ref().filter(|_| self.trouble.is_none()) {
            log!("error: {trouble}");
        }
        self.trouble = trouble;
        for (name, mode, before) in changes {
            match (peers.get_mut(&name), &self.trouble) {
                (Some(peer), None) => {
                    pacer.send(Command::Mode(peer.id, mode, at));
                    peer.bits_spent += before.bits_per_token();
                    let _ = self.census.send(Note::Spent(peer.id, mode.rate() > before.mode().rate()));
                }
                (Some(peer), Some(_)) => peer.manager = Some(before),
                (None, _) => {}
            }
        }
    }

    fn record(&mut self, peers: &Peers, now: Nanos) {
        for (name, manager) in peers.iter().filter_map(|(name, peer)| Some((name, peer.manager.as_ref()?))) {
            let saved =
                Saved { bucket: manager.bucket(now), bits_per_second: manager.mode().bits_per_second };
            self.store.state.peers.insert(name.to_string(), saved);
        }
    }

    fn wall(&mut self, time: Nanos) -> jiff::Timestamp {
        // Only a step counts: the noise in reading two clocks depends on load.
        let epoch = jiff::Timestamp::now().as_nanosecond() - i128::from(vpnguard_sys::now());
        if epoch.abs_diff(self.epoch) > u128::from(250 * MILLISECOND) {
            self.epoch = epoch;
        }
        jiff::Timestamp::from_nanosecond(self.epoch + i128::from(time)).unwrap_or_default()
    }
}
