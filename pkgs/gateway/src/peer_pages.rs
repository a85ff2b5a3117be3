//! The peers' part of the status, a few at a time. All of a hub's at once would make the answers to the WAN late.

use crate::status::{self, State, Status, Trouble};
use crate::{health, ike::supervisor::View, options::sets::Gateway, options::values::PeerName};
use crate::{peer, peer::Peers};
use std::ops::Bound::{Excluded, Unbounded};
use vpnguard_tunnel::{ike::sas::Sas, terms::Terms};

const PAGE: usize = 32;

#[derive(Default)]
pub struct Page {
    peers: Vec<(PeerName, status::Peer)>,
    problems: Vec<Trouble>,
    warnings: Vec<String>,
}

pub struct Sources<'a> {
    pub gateway: &'a Gateway,
    pub terms: &'a Terms,
    pub peers: &'a Peers,
    pub sas: &'a Sas,
    pub view: View,
    pub leads: bool,
}

impl Sources<'_> {
    pub fn page(&self, after: Option<PeerName>) -> Page {
        let (mut page, now) = (Page::default(), vpnguard_sys::now());
        for (name, peer) in self.peers.range((after.map_or(Unbounded, Excluded), Unbounded)).take(PAGE) {
            let (tunnel, heard) = (self.view.tunnels.get(name), self.sas.last_heard(peer.id));
            let mut status = peer.status(&self.gateway.peers[name], heard, tunnel, self.leads, now);
            // An outdated tunnel is known to carry the old subnets.
            if status.outdated {
                page.warnings.push(format!(
                    "peer {name} still runs on its previous key or options; update it before ike.rotationGrace ends"
                ));
            } else if let Some(route) = peer.route.as_ref().filter(|_| tunnel.is_some()) {
                let missing = health::missing(self.gateway, name, &route.selectors);
                status.subnets_missing = missing.iter().map(Vec::len).sum();
                page.problems.extend(health::of_subnets(name, missing));
            }
            page.problems.extend(tunnel.and_then(|tunnel| health::of_twins(name, tunnel)));
            page.warnings.extend(peer::warnings(name.as_str(), &status, self.terms));
            page.peers.push((name.clone(), status));
        }
        page
    }
}

/// `ask` is given the last peer so far.
pub fn complete(mut status: Status, ask: impl Fn(Option<PeerName>) -> Page) -> Status {
    let mut page = ask(None);
    while let Some((last, _)) = page.peers.last() {
        let next = ask(Some(last.clone()));
        status.healthy &= page.peers.iter().all(|(_, peer)| peer.state == State::Up);
        status.peers.extend(page.peers.into_iter().map(|(name, peer)| (name.to_string(), peer)));
        status.problems.extend(page.problems);
        status.warnings.extend(page.warnings);
        page = next;
    }
    status
}
