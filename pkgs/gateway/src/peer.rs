//! What the control thread knows of one peer, and how it reads as status.

use crate::certificates::life;
use crate::{ike::survey, options::sets, options::values::PeerName, status, status::State};
use std::{collections::BTreeMap, io, sync::Arc};
use vpnguard_options::{Nanos, Rate, SECOND, Span};
use vpnguard_service::log;
use vpnguard_sys::EMSGSIZE;
use vpnguard_tunnel::failover::{members::Guess, ways::Way, ways::Ways};
use vpnguard_tunnel::{counters::Received, ike::sas::Route, leakage::adaptive::Manager};
use vpnguard_tunnel::{
    leakage::mode::Mode, leakage::options::Policy, outbound::lan::Meters, outbound::stream::Dimensions,
};
use vpnguard_tunnel::{path::PeerKind, selectors::PeerId, terms::Terms, terms::Tunnel, wire::outer::Header};

/// Every policy sends at least ten cells a second.
const SILENCE: Nanos = 3 * SECOND;

/// A standby hails each peer at least every 2 s.
const UNANSWERED: Nanos = 5 * SECOND;

pub type Peers = BTreeMap<PeerName, Peer>;

#[derive(Default)]
pub struct Peer {
    pub id: PeerId,
    pub tunnel: Option<Arc<Tunnel>>,
    pub dimensions: Option<Dimensions>,
    /// What its lane keeps for management.
    pub reserved: Option<f64>,
    /// The last scheduled mode that the pacer was given, and from when.
    pub scheduled: Option<(Mode, Nanos)>,
    pub meters: Meters,
    pub received: Arc<Received>,
    pub manager: Option<Manager>,
    pub bits_spent: f64,
    /// The bytes that the LAN had offered at the last decision.
    pub offered: u64,
    pub route: Option<Route>,
    pub ways: Ways,
    pub guess: Guess,
    /// That its cells take, how often that has changed, and the most that a backup line on it can take.
    pub way: Option<Way>,
    pub moves: u64,
    pub line: Option<Rate>,
    /// The last in which one of a pair has hailed it.
    pub beat: u64,
    /// Its last tunnel lacked our extension.
    pub is_plain: bool,
    /// What the pacer and the LAN thread were last told. There is none while cells are halted.
    pub sending: Option<Route>,
    /// Of its cells, with when the kernel last gave it, and when to ask again.
    pub header: Option<(Header, Nanos)>,
    pub ask_at: Nanos,
    /// It outlasts the tunnel, so that no forger can have the peer banned during an outage.
    pub last_address: Option<std::net::IpAddr>,
    /// The plugin's word for the last failure.
    pub alert: Option<String>,
    /// The counts of breaker trips and MTU changes that have been logged.
    pub logged: [u64; 2],
}

pub fn explain(alert: &str) -> &'static str {
    match alert {
        "authentication" => {
            "authentication failed; check that both ends have the same key, or valid certificates and ids"
        }
        "cipher" => {
            "no proposal in common; the peer needs an entry for us, AES-256-GCM with ESN, and our ike.keyExchange"
        }
        "subnets" => "no subnets in common; each end's lan.subnets must match what the other lists for it",
        "timeout" => {
            "the peer does not answer; check its endpoint, that UDP ports 500 and 4500 are open, and that it has our address or the same key"
        }
        "blocked" => {
            "the peer answers on UDP port 500, but port 4500 is blocked; open or forward it, in both directions"
        }
        "no-iptfs" => {
            "the peer declined IP-TFS, and plain ESP would leak; it needs vpnguard, or mode = iptfs"
        }
        "no-fragments" => "the peer will not take fragments; it needs iptfs.accept_fragments = yes",
        "no-udp" => "the peer will not put ESP in UDP; it needs NAT traversal",
        "ports" => "the peer narrowed the tunnel to ports or protocols; it must accept whole subnets",
        _ => "IKE failed; see the log",
    }
}

pub fn warnings(name: &str, peer: &status::Peer, terms: &Terms) -> Vec<String> {
    let (path, mut all) = (&peer.path, Vec::new());
    let mut warn = |text: String| all.push(format!("peer {name}: {text}"));
    if matches!(path.peer_kind, PeerKind::Plain | PeerKind::Unshaped) {
        warn("its direction is not shaped, or cannot be known to be, so the WAN may see its LAN's traffic; run a shaping gateway there".into());
        if terms.defences().block.is_some() {
            warn("it does not shuffle, so its drops are not amplified".into());
        }
    }
    if path.peer_kind == PeerKind::Plain && terms.defences().retiming.is_some() {
        warn("its cells carry no time, so they are not re-timed".into());
    }
    if path.peer_kind == PeerKind::Plain && peer.policy != Policy::Unshaped {
        let rate = terms.options.congestion.blind_rate.unwrap_or(Rate(peer.max_bits_per_second));
        warn(format!(
            "it sends no congestion reports, so up to {rate} is sent whatever the WAN's state; congestion.blindRate sets that"
        ));
    }
    if let Some(notice) = peer.certificate.as_ref().and_then(|certificate| certificate.notice(life::now())) {
        warn(format!("its certificate {notice}"));
    }
    if peer.by_backup {
        warn("its tunnel is on the backup line; check the first".into());
    }
    if peer.backup_works == Some(false) {
        warn("it does not answer by the backup line; check that line and its default route, or list it in the peer's moreEndpoints for us".into());
    }
    if peer.gateways == Some(1) {
        warn("only one gateway of its pair has a tunnel here; check the other, and that it is in moreEndpoints".into());
    }
    if let Some(mtu) = path.mtu {
        let found = if path.mtu_reported { "" } else { " and no ICMP says so" };
        warn(format!("the path's MTU is under leakage.cellSize{found}; cells are cut to {mtu}B"));
    }
    // Silence lowers the rate too, but then the peer's `cause` says more.
    if peer.state != State::Up {
        return all;
    }
    if path.breaker_tripped {
        warn("the circuit breaker has tripped on heavy loss or silence; ten cells a second are sent until it resets".into());
    } else if let Some(ceiling) = path.ceiling_bits_per_second.filter(|_| path.peer_kind != PeerKind::Plain) {
        warn(format!(
            "the WAN is congested or lossy, so the rate is held to {}",
            Rate(ceiling / 1000 * 1000)
        ));
    }
    all
}

impl Peer {
    pub fn log_path(&mut self, name: &PeerName) {
        let path = &self.meters.gauges.path;
        let counts = [path.breaker_trips.get(), path.mtu_changes.get()];
        if counts[0] != self.logged[0] {
            log!("warning: peer {name}: the circuit breaker has tripped");
        }
        if counts[1] != self.logged[1] {
            log!("peer {name}: the path now takes cells of {}B", path.mtu.get());
        }
        self.logged = counts;
    }

    fn path(&self) -> status::Path {
        let (path, top) =
            (&self.meters.gauges.path, self.dimensions.map(|size| size.top).filter(|_| self.route.is_some()));
        let known = |value: u64| (value > 0 && top.is_some()).then_some(value);
        let kinds = [PeerKind::Plain, PeerKind::Unshaped, PeerKind::Reporting];
        status::Path {
            peer_kind: kinds
                .into_iter()
                .find(|&kind| Some(kind as u64) == known(path.kind.get()))
                .unwrap_or_default(),
            ceiling_bits_per_second: known(path.ceiling_bits.get())
                .filter(|_| self.sending.is_some())
                .filter(|&bits| Some(bits) < top.map(|top| top.bits_per_second)),
            rtt_seconds: known(path.rtt_nanos.get()).map(|rtt| Span(rtt).seconds()),
            loss_event_rate: known(path.loss_interval.get()).map_or(0.0, |interval| 1.0 / interval as f64),
            loss: top.map_or(0.0, |_| path.loss.share()),
            line_loss: top.map_or(0.0, |_| path.line_loss.share()),
            repair_share: top.filter(|_| !self.is_plain).map(|_| path.repair_share.share()),
            line_bits_per_second: self.line.map(|line| line.0),
            breaker_tripped: known(path.tripped.get()).is_some(),
            breaker_trips: path.breaker_trips.get(),
            mtu: known(path.mtu.get())
                .map(|mtu| mtu as usize)
                .filter(|&mtu| Some(mtu) < top.map(|top| top.cell_size)),
            mtu_reported: known(path.mtu_by_icmp.get()).is_some(),
            mtu_changes: path.mtu_changes.get(),
        }
    }

    pub fn status(
        &self,
        options: &sets::Peer,
        heard: Option<Nanos>,
        ike: Option<&survey::Tunnel>,
        leads: bool,
        now: Nanos,
    ) -> status::Peer {
        let age = heard.map(|time| now.saturating_sub(time));
        let (gauges, mode) = (&self.meters.gauges, self.meters.gauges.mode());
        let size = gauges.wire().map_or(0, |mode| mode.cell_size);
        let (state, cause) = match (&self.route, gauges.error.get() as i32) {
            (None, _) if !leads && self.is_plain => (
                State::Down,
                Some("it cannot keep a tunnel to a standby, so one is made only after a takeover".into()),
            ),
            (None, _) => {
                let waiting =
                    if options.endpoint.is_some() { "connecting" } else { "waiting for the peer to call" };
                let trouble = ike.and_then(|tunnel| tunnel.trouble.as_deref());
                let id = options
                    .id
                    .as_ref()
                    .filter(|_| trouble.is_none() && self.alert.as_deref() == Some("authentication"));
                let id = id.map_or(String::new(), |id| format!(" (here, its id is {id})"));
                (
                    State::Down,
                    Some(trouble.or(self.alert.as_deref().map(explain)).unwrap_or(waiting).to_string() + &id),
                )
            }
            _ if !leads && self.ways.answered().is_some_and(|asked| now < asked + UNANSWERED) => {
                (State::Up, None)
            }
            _ if !leads => (State::Silent, Some("it does not answer the hails of this standby".into())),
            _ if self.sending.is_none() => (State::Silent, Some("this gateway has halted its cells".into())),
            _ if self.header.is_none() => (
                State::Silent,
                Some("cannot send: there is no route to it, or the next hop does not answer".into()),
            ),
            (_, EMSGSIZE) => (
                State::Silent,
                Some(format!(
                    "cells of {size}B exceed the WAN's MTU; lower leakage.cellSize, or list a size that fits in pathMtu.sizes"
                )),
            ),
            (_, errno @ 1..) => {
                (State::Silent, Some(format!("cannot send: {}", io::Error::from_raw_os_error(errno))))
            }
            _ if age.is_some_and(|age| age < SILENCE) && gauges.path.unheard.get() >= SILENCE => {
                let cause = "its cells arrive, but ours do not reach it; UDP port 4500 is blocked towards it, or the path is too narrow";
                (State::Silent, Some(cause.into()))
            }
            _ if age.is_some_and(|age| age < SILENCE) => (State::Up, None),
            // It has nothing to send. Were it gone, IKE's liveness checks would end the tunnel.
            _ if self.path().peer_kind == PeerKind::Plain => (State::Up, None),
            _ => {
                let cause = "no cells arrive; UDP port 4500 is blocked, the path is down or too narrow, or the peer has halted";
                (State::Silent, Some(cause.into()))
            }
        };
        status::Peer {
            state,
            cause,
            policy: self.tunnel.as_ref().map_or(Policy::Adaptive, |tunnel| tunnel.policy),
            max_bits_per_second: self.tunnel.as_ref().map_or(0, |tunnel| tunnel.top.bits_per_second),
            endpoint: self.way.map(|way| way.path.remote),
            by_backup: self.way.is_some_and(|way| way.uplink == 1),
            backup_works: self.ways.backup_works(now).filter(|_| self.route.is_some()),
            moves: self.moves,
            gateways: ike.and_then(|tunnel| tunnel.gateways),
            last_cell_seconds: age.map(|age| Span(age).seconds()),
            mode,
            path: self.path(),
            tokens: self.manager.as_ref().map(|manager| manager.bucket(now).tokens),
            bits_spent: self.bits_spent,
            outdated: ike.is_some_and(|tunnel| tunnel.outdated),
            subnets_carried: self
                .route
                .as_ref()
                .map_or(0, |route| route.selectors.local.len() + route.selectors.remote.len()),
            subnets_missing: 0,
            ike: ike.and_then(|tunnel| tunnel.agreed.clone()),
            certificate: ike.and_then(|tunnel| tunnel.certificate.clone()),
            queued: (*self.meters.queued).clone(),
            sent: gauges.sent.clone(),
            received: (*self.received).clone(),
        }
    }
}
