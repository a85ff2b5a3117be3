//! Hails the peers, answers their hails, and says which way each one's cells take, and how fast they may go.
//!
//! It is called only at a round's cut-off, as all of `steering.rs` is.

use super::keepalived::{self, News};
use crate::{
    datapath::sockets::Sockets, options::failover::Backup, options::sets::Gateway, peer::Peer, status,
};
use std::{net::IpAddr, net::SocketAddr, sync::Arc};
use vpnguard_options::{Nanos, Rate, SECOND};
use vpnguard_service::log;
use vpnguard_tunnel::failover::hail::{self, Hail, Heard};
use vpnguard_tunnel::failover::{members, standing::Claim, standing::Standing, ways::Situation, ways::Way};
use vpnguard_tunnel::{ike::sas::Sas, terms::Terms, voice::rounds::ROUND, wire::outer::Path};

/// One of a pair hails some peer in each round, but none more or less often than this many rounds apart.
const BEAT: std::ops::RangeInclusive<u64> = 3..=20;
/// From one peer in a round, so that it cannot use up the others' answers.
const MOST_HAILS: usize = 12;

pub struct Lines {
    sockets: Arc<Sockets>,
    keepalived: keepalived::Handle,
    /// Those of each uplink.
    pub addresses: Vec<Vec<IpAddr>>,
    backup: Option<Backup>,
    hold_down: Nanos,
    /// Of all tunnels: the sum of their top rates, and the rounds between a pair's hails.
    total: f64,
    beat: u64,
    /// For one of a pair.
    standing: Option<Standing>,
    claim: Claim,
    pub trouble: Option<String>,
}

impl Lines {
    pub fn new(sockets: Arc<Sockets>, keepalived: keepalived::Handle) -> Self {
        let (addresses, backup, hold_down, total, beat, standing, trouble) = Default::default();
        Self {
            sockets,
            keepalived,
            addresses,
            backup,
            hold_down,
            total,
            beat,
            standing,
            claim: Claim::Weak,
            trouble,
        }
    }

    pub fn configure(&mut self, gateway: &Gateway, terms: &Terms) {
        (self.backup, self.hold_down) = (gateway.wan.backup.clone(), gateway.wan.hold_down.0);
        self.total = terms.sum(|tunnel| tunnel.top.bits_per_second as f64);
        self.beat = (gateway.peers.len() as u64).clamp(*BEAT.start(), *BEAT.end());
        self.standing = gateway.standby.as_ref().map(|_| self.standing.take().unwrap_or_default());
        self.trouble = self.trouble.take().filter(|_| self.standing.is_some());
        self.keepalived.configure(gateway);
    }

    /// A gateway that has no partner always does.
    pub fn leads(&self) -> bool {
        self.standing.as_ref().is_none_or(|standing| standing.leads_since.is_some())
    }

    pub fn role(&self) -> Option<status::Role> {
        self.standing.as_ref().map(|_| match self.claim {
            _ if self.leads() => status::Role::Leader,
            Claim::Withdrawn => status::Role::Withdrawn,
            _ => status::Role::Standby,
        })
    }

    pub fn hear(&mut self, news: News, now: Nanos) {
        let (leads, led) = (news == Ok(true), self.leads());
        let Some(standing) = &mut self.standing else { return };
        if leads != led {
            log!("this gateway now {}", if leads { "leads" } else { "stands by" });
            standing.leads_since = leads.then_some(now);
        }
        if let Some(trouble) = news.as_ref().err().filter(|&new| Some(new) != self.trouble.as_ref()) {
            log!("error: {trouble}");
        }
        self.trouble = news.err();
    }

    pub fn way(&self, path: Path) -> Way {
        Way {
            uplink: self.addresses.iter().position(|own| own.contains(&path.local.ip())).unwrap_or(0),
            path,
        }
    }

    /// A peer's part of one of the backup's rates, if that is the uplink.
    fn part(&self, peer: &Peer, uplink: usize, rate: impl Fn(&Backup) -> Option<Rate>) -> Option<Rate> {
        let (whole, top) = (rate(self.backup.as_ref().filter(|_| uplink == 1)?)?, peer.tunnel.as_ref()?.top);
        Some(Rate((whole.0 as f64 * top.bits_per_second as f64 / self.total) as u64))
    }

    fn hail(&self, peer: &Peer, way: Way, round: u16) -> Hail {
        let limit = self.part(peer, way.uplink, |backup| backup.receive_rate);
        Hail { is_backup: way.uplink == 1, stands_by: !self.leads(), round, limit, ..Hail::default() }
    }

    /// The gateway of a peer's pair that its cells should go to.
    pub fn member(&self, peer: &mut Peer, sas: &Sas, now: Nanos) -> u8 {
        let sender = peer.received.member.get() as u8;
        let Some(route) = peer.route.as_ref().filter(|_| self.standing.is_some()) else { return sender };
        let is_sending =
            sas.last_heard_of(peer.id, sender).is_some_and(|heard| now < heard + members::STOPPED);
        peer.guess.member(is_sending.then_some(sender), route.member, self.beat * ROUND + SECOND, now)
    }

    fn take(&mut self, peer: &mut Peer, sas: &Sas, (member, heard): (u8, Heard), now: Nanos) {
        let (way, active) = (self.way(heard.path), peer.route.as_ref().map(|route| route.member));
        peer.guess.hear(member, heard.hail.stands_by, now);
        if active == Some(member) {
            peer.ways.hear(way.uplink, heard);
        }
        if !heard.hail.is_answer {
            let partner =
                active.filter(|&active| active != member).and_then(|one| sas.last_heard_of(peer.id, one));
            let follows_partner = partner.is_some_and(|heard| now < heard + members::STOPPED);
            let answer = Hail { is_answer: true, follows_partner, ..self.hail(peer, way, heard.hail.round) };
            sas.route_to(peer.id, member, now)
                .inspect(|route| self.sockets.send(way, &route.hailer.write(answer)));
        } else if let Some(standing) = &mut self.standing {
            standing.prove(heard.arrived);
            standing.vote(heard.hail.asked(heard.arrived), heard.hail.follows_partner);
        }
    }

    /// Returns the way for a peer's cells, with the most that its lines can take. `endpoints` are the peer's, each with
    /// the member of a pair that is known to be there.
    pub fn tend(
        &mut self,
        peer: &mut Peer,
        sas: &Sas,
        endpoints: &[(SocketAddr, u8)],
        now: Nanos,
    ) -> Option<(Way, Option<Rate>)> {
        sas.hails(peer.id).into_iter().take(MOST_HAILS).for_each(|hail| self.take(peer, sas, hail, now));
        let route = peer.route.clone()?;
        let (is_extended, answered) = (route.sealer.is_extended, peer.meters.gauges.path.answered.get());
        let own = endpoints.iter().filter(|(_, member)| is_extended && [0, route.member].contains(member));
        let situation = Situation {
            followed: self.way(route.path),
            uplinks: if is_extended && self.backup.is_some() { 2 } else { 1 },
            endpoints: &Vec::from_iter(own.map(|(endpoint, _)| *endpoint)),
            reported: peer.sending.as_ref().map(|_| answered),
            hold_down: self.hold_down,
        };
        let (way, mut due) = peer.ways.review(&situation, now);
        if let Some(standing) = &mut self.standing {
            // Linux sends no reports, and nothing at all while it is idle.
            let is_mute = !is_extended && peer.meters.gauges.path.rtt_nanos.get() == 0;
            standing.prove(if is_mute && standing.leads_since.is_some() { now } else { answered });
            let beat = (now / ROUND + u64::from(peer.id)) / self.beat;
            if is_extended && std::mem::replace(&mut peer.beat, beat) != beat && !due.contains(&way) {
                due.push(way);
            }
        }
        for way in due {
            self.sockets.send(way, &route.hailer.write(self.hail(peer, way, hail::round(now))));
        }
        let limits = [self.part(peer, way.uplink, |backup| backup.send_rate), peer.ways.limit()];
        Some((way, limits.into_iter().flatten().min()))
    }

    /// Called once all peers have been tended.
    pub fn settle(&mut self, now: Nanos) {
        let Some(claim) = self.standing.as_mut().map(|standing| standing.claim(now)) else { return };
        if std::mem::replace(&mut self.claim, claim) != claim {
            if claim == Claim::Withdrawn {
                log!(
                    "warning: both gateways lead, and the peers follow the other; check the link between the two"
                );
            }
            self.keepalived.claim(claim);
        }
    }
}
