//! What the control thread knows of one peer, and how it reads as status.

use super::ike;
use crate::status::{self, State};
use std::{collections::BTreeMap, io, sync::Arc};
use vpnguard_core::config::{self, PeerName};
use vpnguard_core::outbound::{Dimensions, Meters};
use vpnguard_core::{
    Nanos, SECOND, counters::Received, manager::Manager, sas::Route, selectors::Slot, units::Span,
};

/// Every policy sends at least a cell a second.
const SILENCE: Nanos = 3 * SECOND;

pub type Peers = BTreeMap<PeerName, Peer>;

#[derive(Default)]
pub struct Peer {
    pub slot: Slot,
    pub dimensions: Option<Dimensions>,
    pub meters: Meters,
    pub received: Arc<Received>,
    pub manager: Option<Manager>,
    pub bits_spent: f64,
    /// The bytes that the LAN had offered at the last decision.
    pub offered: u64,
    /// What the pacer and the LAN thread were last told.
    pub route: Option<Route>,
    /// The plugin's word for the last failure.
    pub alert: Option<String>,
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
        "timeout" => "the peer does not answer; check its endpoint, and that UDP ports 500 and 4500 are open",
        "no-iptfs" => {
            "the peer declined IP-TFS, and plain ESP would leak; it needs vpnguard, or mode = iptfs"
        }
        "no-fragments" => "the peer will not take fragments; it needs iptfs.accept_fragments = yes",
        "no-udp" => "the peer will not put ESP in UDP; it needs NAT traversal",
        "ports" => "the peer narrowed the tunnel to ports or protocols; it must accept whole subnets",
        _ => "IKE failed; see the log",
    }
}

impl Peer {
    pub fn status(
        &self,
        options: &config::Peer,
        heard: Option<Nanos>,
        ike: Option<&ike::Tunnel>,
        now: Nanos,
    ) -> status::Peer {
        let age = heard.map(|time| now.saturating_sub(time));
        let (gauges, mode) = (&self.meters.gauges, self.meters.gauges.mode());
        let size = mode.map_or(0, |mode| mode.cell_size);
        let (state, cause) = match (&self.route, gauges.error.get() as i32) {
            (None, _) => {
                let waiting =
                    if options.endpoint.is_some() { "connecting" } else { "waiting for the peer to call" };
                let trouble = ike.and_then(|tunnel| tunnel.trouble.as_deref());
                (State::Down, Some(trouble.or(self.alert.as_deref().map(explain)).unwrap_or(waiting).into()))
            }
            (_, vpnguard_sys::EMSGSIZE) => (
                State::Silent,
                Some(format!("cells of {size}B exceed the WAN's MTU; lower leakage.cellSize")),
            ),
            (_, errno @ 1..) => {
                (State::Silent, Some(format!("cannot send: {}", io::Error::from_raw_os_error(errno))))
            }
            _ if age.is_some_and(|age| age < SILENCE) => (State::Up, None),
            _ => {
                let cause =
                    "no cells arrive; the path is down, or its MTU is under the peer's leakage.cellSize";
                (State::Silent, Some(cause.into()))
            }
        };
        status::Peer {
            state,
            cause,
            endpoint: self.route.as_ref().map(|route| route.path.remote),
            last_cell_seconds: age.map(|age| Span(age).seconds()),
            mode,
            tokens: self.manager.as_ref().map(|manager| manager.bucket(now).tokens),
            bits_spent: self.bits_spent,
            outdated: ike.is_some_and(|tunnel| tunnel.outdated),
            ike: ike.and_then(|tunnel| tunnel.agreed.clone()),
            queued: (*self.meters.queued).clone(),
            sent: gauges.sent.clone(),
            received: (*self.received).clone(),
        }
    }
}
