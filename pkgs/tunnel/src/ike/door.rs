//! Which IKE messages reach charon. It answers nearly anything, so a stranger's must not.
//!
//! - A call is let in from a peer's address, from one that we have called, or after a knock.
//! - Any other message is let in from there too, and from anywhere if it belongs to an SA that we know.
//! - Nothing is let in that charon would act on without a key, other than a call or the answer to ours.
//! - Only so many are let in for each round, so that charon's answers are ready when it closes, and its memory is
//!   bounded. Each class has room of its own, so what anyone can forge never crowds out what needs a secret.

use super::knock::{self, Knock, Knocker};
use super::message::{Id, Message};
use crate::voice::rounds::{Lane, MARGIN, Rounds};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use vpnguard_options::{Nanos, SECOND};

/// Longer than charon retransmits.
const MEMORY: Nanos = 30 * SECOND;
const MOST_REMEMBERED: usize = 65_536;
/// For each key, so that a flood of one peer's knocks displaces no other's.
const KNOCKS: usize = 8;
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    KnockedCall,
    PeersCall,
    StrangersCall,
    /// Under an SPI that a stranger cannot know.
    Private,
    /// These two are under one that their sender chose, and charon has answered.
    KnockedHandshake,
    PeersHandshake,
    Other,
}

impl Class {
    /// In a round, from all and from one. A call costs a key exchange. The longest message has 60 fragments.
    fn most(self, peers: usize) -> [usize; 2] {
        // charon searches all its connections and keys for each caller.
        let calls = (4096 / peers.max(1)).clamp(4, 16);
        match self {
            Self::KnockedCall => [calls, 2],
            Self::PeersCall => [calls / 2, 2],
            Self::StrangersCall => [calls / 4, 2],
            Self::Private => [256, 64],
            Self::KnockedHandshake => [192, 64],
            Self::PeersHandshake => [96, 64],
            Self::Other => [32, 32],
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sender {
    Anyone,
    Address(IpAddr),
    Knocker(u64),
}

#[derive(Clone, Default)]
pub struct Rules {
    pub knockers: BTreeMap<u64, Knocker>,
    pub answer_strangers: bool,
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
    spoken: BTreeMap<u64, Nanos>,
    /// The SPIs under which we have asked something, which we do only in our own call or of a proven peer.
    asked: BTreeMap<u64, Nanos>,
    /// The SPIs under which we have said nothing but a call.
    calls: BTreeMap<u64, Nanos>,
    heard: BTreeMap<Id, Nanos>,
    answered: BTreeMap<Id, Nanos>,
    /// A round, and what it has let in.
    entered: (u64, BTreeMap<(Class, Sender), usize>),
    /// With the name of the key.
    knocked: BTreeMap<(u64, IpAddr), (Nanos, u64)>,
    /// Those of each key, oldest first.
    knocks: BTreeMap<u64, VecDeque<(u64, IpAddr)>>,
}

fn remember<K: Ord>(table: &mut BTreeMap<K, Nanos>, key: K, now: Nanos) {
    if table.len() < MOST_REMEMBERED || table.contains_key(&key) {
        table.insert(key, now);
    }
}

impl Door {
    pub fn new(rounds: Rounds) -> Self {
        let (rules, addresses, spis, called, spoken, asked, calls, heard, answered, entered, knocked, knocks) =
            Default::default();
        Self {
            rounds,
            rules,
            addresses,
            spis,
            called,
            spoken,
            asked,
            calls,
            heard,
            answered,
            entered,
            knocked,
            knocks,
        }
    }

    /// `bytes` has no marker.
    pub fn admit(&mut self, from: IpAddr, bytes: &[u8], arrived: Nanos) -> Verdict {
        if let Ok(knock) = Knock::try_from(bytes) {
            let [name, spi, _] = knock::words(&knock);
            if self.rules.knockers.get(&name).is_none_or(|knocker| knocker.knock(spi) != knock) {
                return Verdict::Stranger;
            }
            if self.knocked.insert((spi, from), (arrived, name)).is_none() {
                let knocks = self.knocks.entry(name).or_default();
                knocks.push_back((spi, from));
                knocks
                    .drain(..knocks.len().saturating_sub(KNOCKS))
                    .for_each(|old| _ = self.knocked.remove(&old));
            }
            return Verdict::Knock;
        }
        let Some(message) = Message::read(bytes) else { return Verdict::Stranger };
        let Some((class, sender)) = self.classify(from, message) else { return Verdict::Stranger };
        if self.rules.keeps_time && self.is_pending(message, arrived)
            || !self.has_room(class, sender, arrived)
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

    fn classify(&self, from: IpAddr, message: Message) -> Option<(Class, Sender)> {
        let (spi, is_call) = (message.id.spi, message.is_call());
        let knocker = self.knocked.get(&(spi, from)).map(|&(_, name)| Sender::Knocker(name));
        let is_peer = self.addresses.contains(&from) || self.called.contains_key(&from);
        let is_answered = !is_call && self.spoken.contains_key(&spi);
        let class = match () {
            () if message.answers_call() && !self.calls.contains_key(&spi) => return None,
            () if is_call && knocker.is_some() => Class::KnockedCall,
            () if is_call && is_peer => Class::PeersCall,
            () if is_call && self.rules.answer_strangers => Class::StrangersCall,
            () if is_call => return None,
            () if self.spis.contains(&spi) || self.asked.contains_key(&spi) => Class::Private,
            () if is_answered && knocker.is_some() => Class::KnockedHandshake,
            () if is_answered && is_peer => Class::PeersHandshake,
            () if is_answered || is_peer || knocker.is_some() => Class::Other,
            () => return None,
        };
        Some((class, knocker.unwrap_or(Sender::Address(from))))
    }

    fn has_room(&mut self, class: Class, sender: Sender, arrived: Nanos) -> bool {
        let round = self.rounds.of(Lane::Door, arrived);
        if round > self.entered.0 {
            self.entered = (round, BTreeMap::new());
        }
        let (counts, keys) = (&mut self.entered.1, [(class, Sender::Anyone), (class, sender)]);
        let has_room = keys
            .iter()
            .zip(class.most(self.rules.knockers.len()))
            .all(|(key, most)| counts.get(key).is_none_or(|&count| count < most));
        keys.into_iter().filter(|_| has_room).for_each(|key| *counts.entry(key).or_default() += 1);
        has_room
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
        if !message.id.is_response {
            remember(&mut self.asked, message.id.spi, now);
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
        self.knocked.retain(|_, (time, _)| is_recent(time));
        self.knocks.retain(|name, _| self.rules.knockers.contains_key(name));
        self.asked.retain(|_, time| is_recent(time));
        self.spoken.retain(|_, time| is_recent(time));
        self.calls.retain(|_, time| is_recent(time));
        self.heard.retain(|_, time| is_recent(time));
        self.answered.retain(|_, time| is_recent(time));
    }
}
