//! Which IKE messages reach charon. It answers nearly anything, so a stranger's must not.
//!
//! - A call is let in from a peer's address, from one that we have called, or after a knock.
//! - Any other message is let in from there too, and from anywhere if it belongs to an SA that we know.
//! - Nothing is let in that charon would act on without a key, other than a call or the answer to ours.
//! - Only so many are let in for each round, so that charon's answers are ready when it closes.

use super::knock::{self, Knock, Knocker};
use super::message::{Id, Message};
use crate::voice::rounds::{Lane, MARGIN, Rounds};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use vpnguard_options::{Nanos, SECOND};

/// Longer than charon retransmits.
const MEMORY: Nanos = 30 * SECOND;
const MOST_REMEMBERED: usize = 16_384;
/// In a round: calls, which cost a key exchange each; messages of SAs that we know; and all others.
const MOST: [usize; 3] = [16, 96, 32];
const MOST_FROM_ONE: [usize; 3] = [2, 32, 16];
/// Shorter than anyone waits before asking again.
const PATIENCE: Nanos = SECOND / 2;

/// A datagram on the cells' port is IKE if it starts with this.
pub const MARKER: [u8; 4] = [0; 4];

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Enter,
    /// It was a good knock, which charon need not see.
    Knock,
    Stranger,
    Full,
}

#[derive(Clone, Default)]
pub struct Rules {
    pub knockers: BTreeMap<u64, Knocker>,
    pub answer_strangers: bool,
    /// Whether the limits for a round apply.
    pub keeps_time: bool,
}

pub struct Door {
    rounds: Rounds,
    pub rules: Rules,
    /// The peers' endpoints, and where they last were.
    pub addresses: BTreeSet<IpAddr>,
    /// Of the SAs that charon lists.
    pub spis: BTreeSet<u64>,
    /// Each of these has the time when it was last so.
    called: BTreeMap<IpAddr, Nanos>,
    knocked: BTreeMap<(u64, IpAddr), Nanos>,
    spoken: BTreeMap<u64, Nanos>,
    /// The SPIs under which we have said nothing but a call.
    calls: BTreeMap<u64, Nanos>,
    heard: BTreeMap<Id, Nanos>,
    answered: BTreeMap<Id, Nanos>,
    /// A round, and what it has let in.
    entered: (u64, [usize; 3], BTreeMap<IpAddr, [usize; 3]>),
}

fn remember<K: Ord>(table: &mut BTreeMap<K, Nanos>, key: K, now: Nanos) {
    if table.len() < MOST_REMEMBERED || table.contains_key(&key) {
        table.insert(key, now);
    }
}

impl Door {
    pub fn new(rounds: Rounds) -> Self {
        let (rules, addresses, spis, called, knocked, spoken, calls, heard, answered, entered) =
            Default::default();
        Self { rounds, rules, addresses, spis, called, knocked, spoken, calls, heard, answered, entered }
    }

    /// `bytes` has no marker.
    pub fn admit(&mut self, from: IpAddr, bytes: &[u8], arrived: Nanos) -> Verdict {
        if let Ok(knock) = Knock::try_from(bytes) {
            let [name, spi, _] = knock::words(&knock);
            if self.rules.knockers.get(&name).is_none_or(|knocker| knocker.knock(spi) != knock) {
                return Verdict::Stranger;
            }
            remember(&mut self.knocked, (spi, from), arrived);
            return Verdict::Knock;
        }
        let Some(message) = Message::read(bytes) else { return Verdict::Stranger };
        let (spi, is_call) = (message.id.spi, message.is_call());
        let has_sa = !is_call && (self.spis.contains(&spi) || self.spoken.contains_key(&spi));
        let is_known = self.rules.answer_strangers
            || self.addresses.contains(&from)
            || self.called.contains_key(&from)
            || self.knocked.contains_key(&(spi, from));
        if !is_known && !has_sa || message.answers_call() && !self.calls.contains_key(&spi) {
            return Verdict::Stranger;
        }
        let kind = if is_call { 0 } else { 2 - usize::from(has_sa) };
        if self.rules.keeps_time && (self.is_pending(message, arrived) || !self.has_room(from, kind, arrived))
        {
            return Verdict::Full;
        }
        // charon answers a repeated request at its first fragment, and a new one at its last.
        if message.is_first || !self.answered.contains_key(&message.id) {
            remember(&mut self.heard, message.id, arrived);
        }
        Verdict::Enter
    }

    /// Anyone can make a call, or repeat a request. A second one would make a late answer to the first look prompt.
    fn is_pending(&self, message: Message, now: Nanos) -> bool {
        let (asked, answered) = (self.heard.get(&message.id), self.answered.get(&message.id));
        (message.is_call() || message.is_first && !message.id.is_response && answered.is_some())
            && asked > answered
            && asked.is_some_and(|&asked| now < asked + PATIENCE)
    }

    fn has_room(&mut self, from: IpAddr, kind: usize, arrived: Nanos) -> bool {
        let round = self.rounds.of(Lane::Door, arrived);
        if round > self.entered.0 {
            self.entered = (round, [0; 3], BTreeMap::new());
        }
        let (_, all, each) = &mut self.entered;
        if all[kind] == MOST[kind] {
            return false;
        }
        let own = &mut each.entry(from).or_default()[kind];
        *own += 1;
        all[kind] += usize::from(*own <= MOST_FROM_ONE[kind]);
        *own <= MOST_FROM_ONE[kind]
    }

    /// Notes a message of charon's. Returns whether it is an answer that has missed its round.
    pub fn spoke(&mut self, to: IpAddr, message: Message, now: Nanos) -> bool {
        remember(&mut self.spoken, message.id.spi, now);
        if message.is_call() {
            remember(&mut self.called, to, now);
            remember(&mut self.calls, message.id.spi, now);
        } else {
            self.calls.remove(&message.id.spi);
        }
        // Forged junk can have the form of an answer to a call, which charon then repeats in its own time.
        let question = message.question().filter(|_| !message.is_call());
        let Some((id, &asked)) = question.and_then(|id| Some((id, self.heard.get(&id)?))) else {
            return false;
        };
        // A request that charon repeats follows its own timer, whatever has come since.
        let is_new = self.answered.get(&id).is_none_or(|&at| message.id.is_response && at <= asked);
        remember(&mut self.answered, id, now);
        is_new && now > asked + MARGIN
    }

    /// When the message came that led to one which was ready at `ready`. Without one, that time itself.
    pub fn cause(&self, message: Message, ready: Nanos) -> Nanos {
        let asked = message.question().and_then(|id| self.heard.get(&id).copied());
        asked.filter(|&asked| asked <= ready && ready < asked + MARGIN).unwrap_or(ready)
    }

    pub fn forget(&mut self, now: Nanos) {
        let is_recent = |time: &mut Nanos| now < *time + MEMORY;
        self.called.retain(|_, time| is_recent(time));
        self.knocked.retain(|_, time| is_recent(time));
        self.spoken.retain(|_, time| is_recent(time));
        self.calls.retain(|_, time| is_recent(time));
        self.heard.retain(|_, time| is_recent(time));
        self.answered.retain(|_, time| is_recent(time));
    }
}
