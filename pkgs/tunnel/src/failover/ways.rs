//! Which of our uplinks, and which of a peer's addresses, its cells take.
//!
//! - With one of each, cells go to wherever the peer's come from.
//! - While the peer's reports show that our cells arrive, the way stays.
//! - When they stop, every way is hailed, and the best that answers takes over.
//! - A better way takes over once it has answered for the whole hold-down, which doubles each time that it fails again.

use super::hail::Heard;
use crate::wire::outer::Path;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use vpnguard_options::{MILLISECOND, Nanos, Rate, SECOND};

/// With no report for this long, all ways are hailed. After the second, another may take over.
const TROUBLE: Nanos = 350 * MILLISECOND;
const DEAD: Nanos = SECOND;
/// The time between a way's hails: in trouble, for a better one, and otherwise. The last keeps a NAT open.
const URGENT: Nanos = 250 * MILLISECOND;
const HOPEFUL: Nanos = SECOND;
const ROUTINE: Nanos = 5 * SECOND;
/// A way with no answer for this long has failed.
const GAP: Nanos = 2500 * MILLISECOND;
/// How long a way is kept that only the peer's hails have shown, and how many there may be.
const MEMORY: Nanos = 30 * SECOND;
const MOST_KNOWN: usize = 32;
/// A way that fails within this time of taking over again is flapping.
const PROBATION: Nanos = 300 * SECOND;
const MOST_DOUBLINGS: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Way {
    /// 0, or 1 for the backup.
    pub uplink: usize,
    /// The kernel picks a local address that is unspecified, or is gone.
    pub path: Path,
}

impl Way {
    pub fn towards(uplink: usize, port: u16, remote: SocketAddr) -> Self {
        let any: IpAddr =
            if remote.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        Self { uplink, path: Path { local: SocketAddr::new(any, port), remote } }
    }

    pub fn is(&self, other: &Self) -> bool {
        (self.uplink, self.path.remote) == (other.uplink, other.path.remote)
    }
}

struct Known {
    way: Way,
    /// What the peer says of its end.
    is_backup: bool,
    limit: Option<Rate>,
    heard: Nanos,
    asked: Nanos,
    /// When the last question that it has answered was asked, and the first of an unbroken run.
    answered: Nanos,
    good_since: Nanos,
}

pub struct Situation<'a> {
    /// By which the peer's cells come.
    pub followed: Way,
    /// These two are what there is to choose from.
    pub uplinks: usize,
    pub endpoints: &'a [SocketAddr],
    /// When a report last showed that our cells arrive. `None` while we send none.
    pub reported: Option<Nanos>,
    pub hold_down: Nanos,
}

#[derive(Default)]
pub struct Ways {
    known: Vec<Known>,
    active: Option<Way>,
    followed: Option<Way>,
    began: Nanos,
    moved: Nanos,
    returned: Option<Nanos>,
    doublings: u32,
}

impl Ways {
    fn find(&self, way: &Way) -> Option<&Known> {
        self.known.iter().find(|known| known.way.is(way))
    }

    fn entry(&mut self, way: Way) -> &mut Known {
        let at = self.known.iter().position(|known| known.way.is(&way)).unwrap_or(self.known.len());
        if at == self.known.len() {
            let (is_backup, limit, heard, asked, answered, good_since) = Default::default();
            self.known.push(Known { way, is_backup, limit, heard, asked, answered, good_since });
        }
        &mut self.known[at]
    }

    /// The most that the peer's end of the active way can take.
    pub fn limit(&self) -> Option<Rate> {
        self.find(&self.active?)?.limit
    }

    /// When the peer last answered on the active way.
    pub fn answered(&self) -> Option<Nanos> {
        Some(self.find(&self.active?)?.answered).filter(|&time| time > 0)
    }

    /// Whether some way by our backup has lately answered. `None` until it has had time to.
    pub fn backup_works(&self, now: Nanos) -> Option<bool> {
        let mut own = self.known.iter().filter(|known| known.way.uplink == 1).peekable();
        own.peek()?;
        let works = own.any(|known| known.answered > 0 && now < known.answered + MEMORY);
        (works || now > self.began + MEMORY).then_some(works)
    }

    pub fn hear(&mut self, uplink: usize, Heard { hail, path, arrived }: Heard) {
        let way = Way { uplink, path };
        if self.known.len() >= MOST_KNOWN && self.find(&way).is_none() {
            return;
        }
        let known = self.entry(way);
        (known.way, known.is_backup, known.limit, known.heard) = (way, hail.is_backup, hail.limit, arrived);
        let asked = hail.asked(arrived);
        if hail.is_answer && asked > known.answered {
            known.good_since = if asked > known.answered + GAP { asked } else { known.good_since };
            known.answered = asked;
        }
    }

    /// Returns the way for cells, and those to hail now.
    pub fn review(&mut self, at: &Situation, now: Nanos) -> (Way, Vec<Way>) {
        let is_new = self.followed.replace(at.followed).is_none_or(|old| !old.is(&at.followed));
        let has_choice = at.uplinks > 1 || at.endpoints.len() > 1;
        let remotes = at.endpoints.iter().chain([&at.followed.path.remote]);
        let listed = Vec::from_iter(remotes.flat_map(|&remote| {
            (0..at.uplinks).map(move |uplink| Way::towards(uplink, at.followed.path.local.port(), remote))
        }));
        let active = self.active.filter(|_| has_choice).unwrap_or(at.followed);
        let is_kept = |way: &Way| way.is(&active) || listed.iter().any(|one| one.is(way));
        self.known.retain(|known| is_kept(&known.way) || now < known.heard + MEMORY);
        self.entry(at.followed).way = at.followed;
        if self.active.replace(active).is_none() || !has_choice {
            (self.began, self.moved) = (now, now);
        }
        if !has_choice {
            return (active, Vec::new());
        }
        listed.into_iter().for_each(|way| _ = self.entry(way));

        // With no cells to report on, only the routine hails show that the way works.
        let alive =
            at.reported.unwrap_or(self.answered().unwrap_or(0).max(self.moved) + ROUTINE / 2).max(self.moved);
        let quiet = now.saturating_sub(alive);
        let rank = |known: &Known| {
            let place = at.endpoints.iter().position(|&endpoint| endpoint == known.way.path.remote);
            (known.way.uplink + usize::from(known.is_backup), known.way.uplink, place.unwrap_or(usize::MAX))
        };
        let own = rank(self.entry(active));
        let best = |is_fit: &dyn Fn(&Known) -> bool| {
            self.known
                .iter()
                .filter(|known| is_fit(known))
                .min_by_key(|known| rank(known))
                .map(|known| known.way)
        };
        let works = |known: &Known| known.answered > alive && now < known.answered + GAP;
        let hold = at.hold_down << self.doublings;
        let next = if quiet > TROUBLE && is_new {
            Some(at.followed)
        } else if quiet > DEAD && !self.find(&active).is_some_and(works) {
            best(&works)
        } else {
            best(&|known| {
                rank(known) < own && now < known.answered + GAP && known.answered >= known.good_since + hold
            })
        };
        if let Some(next) = next.filter(|next| !next.is(&active)) {
            if quiet > TROUBLE {
                let flaps = self.returned.take().is_some_and(|then| now < then + PROBATION);
                self.doublings = if flaps { (self.doublings + 1).min(MOST_DOUBLINGS) } else { 0 };
                self.entry(active).good_since = now;
            } else {
                self.returned = Some(now);
            }
            (self.active, self.moved) = (Some(next), now);
        }
        let (mut due, chosen) = (Vec::new(), next.unwrap_or(active));
        for known in &mut self.known {
            let pause = match known.way.is(&chosen) {
                _ if quiet > TROUBLE => URGENT,
                true if at.reported.is_none() => HOPEFUL,
                _ if rank(known) < own => HOPEFUL,
                _ => ROUTINE,
            };
            if now >= known.asked + pause {
                known.asked = now;
                due.push(known.way);
            }
        }
        (self.entry(chosen).way, due)
    }
}
