//! The thread that takes the port lock's drafts, and has a pacer send them when their round has closed.
//! It wakes at each review anyway, so it also watches the pacers' deadlines.

use super::{mailbox::Inbox, sockets::CELL_PORT};
use crate::confine::programs::{Programs, types::draft, types::kind};
use crate::options::sets::Gateway;
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::{cell::RefCell, collections::BTreeMap, sync::Arc, sync::Mutex};
use vpnguard_options::{MILLISECOND, Nanos};
use vpnguard_service::lifecycle::lock;
use vpnguard_sys::{now, wait};
use vpnguard_tunnel::failover::hail;
use vpnguard_tunnel::ike::door::{Door, MARKER};
use vpnguard_tunnel::ike::{knock, knock::Knock, message::Message};
use vpnguard_tunnel::leakage::watch::{Miss, WINDOW, Watch};
use vpnguard_tunnel::voice::{drafts, outbox::Outbox, rounds::Lane, rounds::Rounds};
use vpnguard_tunnel::wire::outer::{Frame, Header, Port};
use vpnguard_tunnel::{REVIEW_INTERVAL, counters::Counter, counters::Strain, outbound::pacer::Chute};

/// Each kind's name in the status, and how many may leave in a round.
pub const KINDS: [(kind, &str, usize); kind::REFUSED.0 as usize] = [
    (kind::IKE, "ike", 320),
    (kind::ARP_REQUEST, "arpRequest", 32),
    (kind::ARP_REPLY, "arpReply", 16),
    (kind::SOLICITATION, "solicitation", 32),
    (kind::ADVERTISEMENT, "advertisement", 16),
    (kind::MULTICAST_LISTENER, "multicastListener", 4),
    (kind::DHCP, "dhcp", 4),
    (kind::DNS, "dns", 32),
    (kind::NTP, "ntp", 4),
    (kind::PING, "ping", 16),
    (kind::FORWARDED, "forwarded", 200),
    (kind::PPP, "ppp", 16),
    (kind::HAIL, "hail", 320),
];

pub struct Rules {
    keeps_time: bool,
    /// Those that the machine may look up.
    names: Vec<String>,
}

impl Rules {
    pub fn of(gateway: &Gateway) -> Self {
        Self { keeps_time: gateway.terms().keeps_time(), names: gateway.names() }
    }
}

pub enum Command {
    Rules(Rules),
    Missed(Miss),
}

/// What the control thread is told.
pub enum News {
    /// How the kernel would have sent a cell at this time.
    Header(Header, Nanos),
    /// With the packets that came from inside in a millisecond.
    Missed(Miss, u64),
}

#[derive(Default)]
pub struct Counts {
    pub spoken: [Counter; KINDS.len()],
    /// Past their kind's limit, or with a question that may not be asked.
    pub withheld: Counter,
}

impl Counts {
    pub fn by_kind(&self) -> BTreeMap<String, u64> {
        KINDS.iter().zip(&self.spoken).map(|((_, name, _), count)| (name.to_string(), count.get())).collect()
    }
}

pub struct Voice {
    pub programs: Arc<Programs>,
    pub door: Arc<Mutex<Door>>,
    pub counts: Arc<Counts>,
    pub strains: Vec<Arc<Strain>>,
    pub chute: Chute,
    pub tell: Box<dyn Fn(News) + Send>,
}

impl Voice {
    pub fn run(mut self, mut rules: Rules, rounds: Rounds, inbox: Inbox<Command>) {
        let (programs, taken) = (self.programs.clone(), RefCell::new(Vec::new()));
        let ring = programs.drafts(|draft, bytes| {
            let port = Port {
                interface: draft.interface,
                mtu: draft.mtu as usize,
                link: draft.link_header as usize,
            };
            let mut taken = taken.borrow_mut();
            taken.extend(
                Frame::finished(port, bytes, draft.segment as usize).into_iter().map(|frame| (draft, frame)),
            );
            // A flood must not keep this thread from its clock.
            taken.len() < 256
        });
        let ring = ring.expect("the map is a ring buffer");
        let mut outbox = Outbox::new(rounds, StdRng::from_os_rng().random());
        let (mut watch, mut review, mut window) = (Watch::default(), 0, (0, 0));
        loop {
            let fds = [inbox.fd(), programs.drafts_fd()].map(Some);
            let [rang, _] = wait::readable(fds, Some(Nanos::saturating_sub(review, now())));
            for command in inbox.take(rang) {
                match command {
                    Command::Rules(new) => rules = new,
                    Command::Missed(miss) => watch.report(miss),
                }
            }
            let now = now();
            ring.consume_raw();
            taken.take().into_iter().for_each(|(draft, frame)| self.post(&mut outbox, &rules, draft, frame));
            for (at, frame) in if rules.keeps_time { outbox.close(now) } else { outbox.flush(now) } {
                self.counts.withheld.add(usize::from(!self.chute.push(at, frame)));
            }
            if now < review {
                continue;
            }
            review = (now + 1).next_multiple_of(REVIEW_INTERVAL);
            let packets = programs.load_inside().packets;
            let miss = watch.review(now, self.strains.iter().map(Arc::as_ref), packets);
            if let Some(miss) = miss.filter(|_| rules.keeps_time) {
                (self.tell)(News::Missed(miss, (packets - window.1) * MILLISECOND / (now - window.0)));
            }
            if now >= window.0 + 5 * WINDOW {
                window = (now, packets);
            }
        }
    }

    fn post(&self, outbox: &mut Outbox, rules: &Rules, mut draft: draft, mut frame: Frame) {
        if draft.kind != kind::FORWARDED {
            frame.clear_id();
        }
        let payload = frame.packet().and_then(drafts::udp_payload).unwrap_or_default();
        // IKE on this port starts with the marker.
        let is_cell_port =
            frame.packet().is_some_and(|packet| packet.ports().starts_with(&CELL_PORT.to_be_bytes()));
        if draft.kind == kind::IKE
            && is_cell_port
            && payload.len() == hail::LENGTH
            && !payload.starts_with(&MARKER)
        {
            draft.kind = kind::HAIL;
        }
        let cause = match draft.kind {
            kind::IKE if payload == drafts::KEEPALIVE => {
                return Header::of(&frame)
                    .into_iter()
                    .for_each(|header| (self.tell)(News::Header(header, draft.time)));
            }
            kind::IKE => {
                let bytes = payload.strip_prefix(&MARKER).unwrap_or(payload);
                // A knock must not leave after its call.
                let call = Knock::try_from(bytes).ok().map(|knock| Message::call(knock::words(&knock)[1]));
                let message = call.or_else(|| Message::read(bytes));
                Some(message.map_or(draft.time, |message| lock(&self.door).cause(message, draft.time)))
            }
            kind::ARP_REQUEST | kind::SOLICITATION if !lock(&self.programs.guarded).covers(draft.time) => {
                None
            }
            kind::DNS if !drafts::asks_for(payload, &rules.names) => None,
            kind::NTP if !drafts::asks_the_time(payload) => None,
            _ => Some(draft.time),
        };
        let index = draft.kind.0 as usize;
        let most = if rules.keeps_time { KINDS[index].2 } else { usize::MAX };
        match cause.is_some_and(|cause| outbox.post(Lane::Frames(index as u8), most, cause, frame)) {
            true => self.counts.spoken[index].add(1),
            false => self.counts.withheld.add(1),
        }
    }
}
