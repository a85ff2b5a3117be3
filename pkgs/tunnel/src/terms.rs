//! What follows from a gateway's options for its tunnels: their modes, their bound and their cost.

use crate::leakage::options::{Leakage, PeerLeakage, Policy};
use crate::leakage::shaping::{self, Bound, MONTH, Shaping};
use crate::outbound::options::{Pacer, Queue};
use crate::outbound::stream::{Dimensions, KEEPALIVE_RATE};
use crate::path::options::{Congestion, PathMtu};
use crate::repair::options::Repair;
use crate::{inbound::delivery::Defences, inbound::options::Inbound, leakage::mode::Mode};
use crate::{leakage::bound::Channel, path::governor::Settings, path::mtu::Sizes};
use std::{net::IpAddr, sync::Arc};
use vpnguard_options::{Findings, Problem, Rate, Subnet};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Peer {
    pub name: String,
    pub subnets: Vec<Subnet>,
    pub leakage: PeerLeakage,
}

/// Those of a gateway's options that decide what its tunnels carry, and how.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub lan: Vec<Subnet>,
    pub peers: Vec<Peer>,
    pub relay: bool,
    /// It is one of a pair. `leakage.budget` is then its own half, and the bound is that of both.
    pub is_paired: bool,
    pub leakage: Leakage,
    pub queue: Queue,
    pub pacer: Pacer,
    pub inbound: Inbound,
    pub path_mtu: PathMtu,
    pub congestion: Congestion,
    pub repair: Repair,
}

/// What is sent to one peer.
#[derive(Clone, Debug, PartialEq)]
pub struct Tunnel {
    pub policy: Policy,
    pub shaping: Shaping,
    /// `maxRate` at the full cell size. No mode exceeds it.
    pub top: Mode,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub options: Options,
    /// One for each of the options' peers. Those with equal options share one.
    pub tunnels: Vec<Arc<Tunnel>>,
    /// Each distinct one, with how many peers have it. There is at least one.
    pub kinds: Vec<(Arc<Tunnel>, usize)>,
    /// What pays for missed deadlines.
    pub deadlines: Channel,
}

impl Tunnel {
    /// The least and the most bytes of cells sent in 30 days, on a WAN that is not congested.
    pub fn monthly_bytes(&self) -> (u64, u64) {
        let (least, most) = match &self.shaping {
            Shaping::Constant => (self.top.rate(), self.top.rate()),
            Shaping::Schedule(schedule) => (schedule.mean(), schedule.mean()),
            Shaping::Adaptive { ladder, .. } => (ladder[0].rate(), self.top.rate()),
            Shaping::Unshaped => (KEEPALIVE_RATE, self.top.rate()),
        };
        (least.bytes_in(MONTH) as u64, most.bytes_in(MONTH) as u64)
    }
}

/// A fault is laid at the peer's own option, if it has set one that bears on it.
fn blame(peer: &Peer, from: Vec<Problem>, to: &mut Vec<Problem>) {
    let has_own = peer.leakage != PeerLeakage { share: peer.leakage.share, ..PeerLeakage::default() };
    for mut problem in from {
        let is_own = |name: &str| problem.option.contains(&format!(".leakage.{name}"));
        if has_own && ["policy", "maxRate", "minRate", "schedule"].into_iter().any(is_own) {
            problem.option =
                problem.option.replacen(".leakage.", &format!(".peers.{}.leakage.", peer.name), 1);
        }
        if !to.contains(&problem) {
            to.push(problem);
        }
    }
}

fn tunnels(options: &Options, peers: &[Peer], found: &mut Findings) -> Option<Vec<Arc<Tunnel>>> {
    let common = &options.leakage;
    // With one interval for all, each spends the same.
    let weight = |peer: &Peer| if common.tokens.interval.is_some() { 1.0 } else { peer.leakage.share };
    let spends = |peer: &&Peer| peer.leakage.policy.unwrap_or(common.policy) == Policy::Adaptive;
    let all: f64 = peers.iter().filter(spends).map(weight).sum();
    let mut made: Vec<Option<Arc<Tunnel>>> = Vec::new();
    for peer in peers {
        let same = peers[..made.len()].iter().position(|other| other.leakage == peer.leakage);
        made.push(same.map(|index| made[index].clone()).unwrap_or_else(|| {
            let (leakage, mut own) = (peer.leakage.over(common), Findings::of("gateway"));
            let shaped = shaping::shape(&leakage, all / weight(peer), &mut own);
            blame(peer, own.errors, &mut found.errors);
            blame(peer, own.warnings, &mut found.warnings);
            shaped.map(|(shaping, top)| Arc::new(Tunnel { policy: leakage.policy, shaping, top }))
        }));
    }
    made.into_iter().collect()
}

impl Terms {
    /// They hold only if nothing is added to the errors.
    pub fn new(options: Options, found: &mut Findings) -> Option<Self> {
        options.inbound.check(found);
        options.path_mtu.check(found);
        options.repair.check(found);
        let before = found.errors.len();
        for peer in &options.peers {
            found.within(&format!("peers.{}.leakage.share", peer.name), peer.leakage.share, 0.001..=1000.0);
        }
        if let Some(others) = options.leakage.others_budget.filter(|&others| others < 0.0) {
            found.refuse("leakage.othersBudget", &others, "write the bit/s that may leak, 0 or more");
        }
        if found.errors.len() > before {
            return None;
        }
        // The options of a gateway with no peer are judged too.
        let nobody = [Peer::default()];
        let mut tunnels =
            tunnels(&options, if options.peers.is_empty() { &nobody } else { &options.peers }, found)?;
        let mut kinds: Vec<(Arc<Tunnel>, usize)> = Vec::new();
        for tunnel in &tunnels {
            match kinds.iter_mut().find(|(kind, _)| Arc::ptr_eq(kind, tunnel)) {
                Some((_, count)) => *count += 1,
                None => kinds.push((tunnel.clone(), options.peers.len().min(1))),
            }
        }
        let spent = tunnels.iter().filter_map(|tunnel| tunnel.shaping.channel()).map(Channel::capacity).sum();
        let is_bounded = tunnels.iter().all(|tunnel| tunnel.shaping.is_padded());
        let deadlines = shaping::deadlines(options.leakage.budget, spent, is_bounded, found);
        tunnels.truncate(options.peers.len());
        let terms = Self { options, tunnels, kinds, deadlines };
        terms.options.congestion.check(Some(terms.top()), found);
        Some(terms)
    }

    /// The highest `maxRate`.
    pub fn top(&self) -> Rate {
        self.kinds.iter().map(|(tunnel, _)| tunnel.top.rate()).fold(Rate(0), Rate::max)
    }

    /// The one that can leak most.
    pub fn leakiest(&self) -> &Tunnel {
        let leak = |tunnel: &Tunnel| match tunnel.shaping {
            Shaping::Unshaped => f64::INFINITY,
            _ => tunnel.shaping.channel().map_or(0.0, Channel::capacity),
        };
        let all = self.kinds.iter().map(|(tunnel, _)| tunnel.as_ref());
        all.max_by(|one, other| leak(one).total_cmp(&leak(other))).expect("there is at least one")
    }

    /// The one that carries packets for this address, or else the leakiest.
    pub fn towards(&self, address: IpAddr) -> &Tunnel {
        let peers = self.options.peers.iter().zip(&self.tunnels);
        let subnets =
            peers.flat_map(|(peer, tunnel)| peer.subnets.iter().map(move |subnet| (subnet.0, tunnel)));
        let best = subnets
            .filter(|(subnet, _)| subnet.contains(&address))
            .max_by_key(|(subnet, _)| subnet.prefix_len());
        best.map_or(self.leakiest(), |(_, tunnel)| tunnel)
    }

    /// Over all peers.
    pub fn sum(&self, each: impl Fn(&Tunnel) -> f64) -> f64 {
        self.kinds.iter().map(|(tunnel, count)| *count as f64 * each(tunnel)).sum()
    }

    /// Over the peers whose modes can change.
    pub fn by_modes(&self, bits: impl Fn(&Channel) -> f64) -> f64 {
        self.sum(|tunnel| tunnel.shaping.channel().map_or(0.0, &bits))
    }

    pub fn defences(&self) -> Defences {
        self.options.inbound.defences()
    }

    pub fn path(&self, cell_size: usize) -> Settings {
        let mtu = &self.options.path_mtu;
        Settings {
            congestion: self.options.congestion.settings(),
            sizes: Sizes::new(mtu.sizes.iter().map(|size| size.0), cell_size, mtu.interval.0),
            wants: self.defences().block,
            repair: self.options.repair.most(),
        }
    }

    pub fn dimensions(&self, tunnel: &Tunnel) -> Dimensions {
        Dimensions {
            top: tunnel.top,
            tick: self.options.pacer.tick.0,
            queue_delay: self.options.queue.delay.0,
            padded: tunnel.shaping.is_padded(),
            path: self.path(tunnel.top.cell_size),
        }
    }

    /// Whether the gateway hides its timing, and watches its deadlines. One unshaped tunnel makes that pointless.
    pub fn keeps_time(&self) -> bool {
        self.leakiest().shaping.is_padded() && !self.options.pacer.waive_timing
    }

    /// Of all mode changes and missed deadlines. It holds only while the gateway keeps time.
    pub fn bound(&self) -> Option<Bound> {
        let gateways = if self.options.is_paired { 2.0 } else { 1.0 };
        let bound = || Bound::of(|bits| gateways * (self.by_modes(bits) + bits(&self.deadlines)));
        self.leakiest().shaping.is_padded().then(bound)
    }

    /// In bit/s, with what this site's traffic can make other gateways say.
    pub fn site_bound(&self, own: Option<Bound>) -> Option<f64> {
        Some(own?.bits_per_second + self.options.leakage.others_budget?)
    }

    /// To all peers.
    pub fn monthly_bytes(&self) -> (u64, u64) {
        let each = self.tunnels.iter().map(|tunnel| tunnel.monthly_bytes());
        each.fold((0, 0), |(least, most), one| (least + one.0, most + one.1))
    }
}
