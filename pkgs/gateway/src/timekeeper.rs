//! Pays for missed deadlines, acts on them, and says whether cells may leave.

use crate::{confine::programs::Programs, datapath::pacers::Pacers, status, store::Store};
use std::sync::Arc;
use vpnguard_options::{Nanos, Rate, SECOND, Span};
use vpnguard_service::log;
use vpnguard_tunnel::leakage::deadlines::{Ledger, Pace};
use vpnguard_tunnel::{leakage::watch::Miss, outbound::pacer::Command, terms::Terms};

pub struct Timekeeper {
    ledger: Ledger,
    programs: Arc<Programs>,
    keeps_time: bool,
    top: Rate,
    /// Why this machine cannot keep the promise at all.
    flaws: Vec<String>,
    last: Option<Miss>,
    missed: u64,
    bits_spent: f64,
    /// The limits that the pacers and the port lock were last given.
    told: (Option<Rate>, Option<u64>),
    was_halted: bool,
}

impl Timekeeper {
    pub fn new(terms: &Terms, programs: Arc<Programs>, store: &Store, now: Nanos) -> Self {
        Self {
            ledger: Ledger::new(terms.deadlines, store.deadlines(), now),
            programs,
            keeps_time: terms.keeps_time(),
            top: terms.top(),
            flaws: Vec::new(),
            last: None,
            missed: 0,
            bits_spent: 0.0,
            told: (None, None),
            was_halted: false,
        }
    }

    /// New options get a new try at the rate, but no new tokens.
    pub fn apply(&mut self, terms: &Terms, now: Nanos) {
        self.ledger.set_channel(terms.deadlines, now);
        if (self.keeps_time, self.top) != (terms.keeps_time(), terms.top()) {
            (self.ledger.limit, self.ledger.admitted) = (None, None);
        }
        (self.keeps_time, self.top) = (terms.keeps_time(), terms.top());
    }

    pub fn is_halted(&self) -> bool {
        self.keeps_time && (self.ledger.is_halted || !self.flaws.is_empty())
    }

    /// `is_sending` if the WAN would see cells stop. A LAN might cause a flaw, so that is paid for too.
    pub fn set_flaws(&mut self, flaws: Vec<String>, is_sending: bool, store: &mut Store, now: Nanos) {
        if self.keeps_time && is_sending && !self.is_halted() && !flaws.is_empty() {
            self.ledger.pay(now);
            self.save(store);
        }
        self.flaws = flaws;
    }

    /// Returns whether it was paid for.
    pub fn missed(&mut self, miss: Miss, pace: Pace, store: &mut Store, now: Nanos) -> bool {
        let counts = self.keeps_time && !self.is_halted();
        if counts {
            self.ledger.missed(miss, pace, now);
            (self.last, self.missed) = (Some(miss), self.missed + 1);
            log!(
                "warning: a deadline was missed: {}; {:.0} more can be paid for",
                miss.cause(),
                self.ledger.tokens(now).max(0.0).floor()
            );
            self.save(store);
        }
        counts
    }

    fn save(&mut self, store: &mut Store) {
        self.bits_spent += self.ledger.bits_per_token();
        store.state.deadlines = Some(self.ledger.bucket);
        // A store that cannot be written has said so, and leaves the next run an empty bucket.
        store.save();
    }

    pub fn poll(&mut self, pacers: &mut Pacers, store: &mut Store, now: Nanos) {
        if self.ledger.recover(self.top, now) {
            self.save(store);
        }
        let admitted = if self.is_halted() { Some(0) } else { self.ledger.admitted };
        let limit = self.ledger.limit;
        let told = std::mem::replace(&mut self.told, (limit, admitted));
        if told.0 != limit {
            pacers.send(Command::Limit(limit));
        }
        if told.1 != admitted {
            // Writing to an array cannot fail.
            let _ = self
                .programs
                .change(|settings| settings.admitted = admitted.map_or(u32::MAX, |most| most as u32));
        }
        if self.was_halted != self.is_halted() {
            self.was_halted = self.is_halted();
            match self.halt(now) {
                Some(cause) => log!("error: no LAN traffic is carried: {cause}"),
                None => log!("LAN traffic is carried again"),
            }
        }
    }

    fn halt(&self, now: Nanos) -> Option<String> {
        let unpaid = || {
            format!(
                "more deadlines were missed than the budget pays for ({}); cells resume in {}; \
                 take other work off this machine, or raise leakage.budget",
                self.last.map_or("before the last restart", Miss::cause),
                Span(self.ledger.wait(now).next_multiple_of(SECOND)),
            )
        };
        let cause = if self.flaws.is_empty() { unpaid() } else { self.flaws.join("; and ") };
        self.is_halted().then(|| format!("{cause}; or set pacer.waiveTiming, and have no bound"))
    }

    pub fn status(&self, pacers: &Pacers, now: Nanos) -> status::Timing {
        status::Timing {
            kept: self.keeps_time,
            halted: self.halt(now),
            missed: self.missed,
            last_miss: self.last.map(|miss| miss.cause().into()),
            tokens: self.ledger.tokens(now),
            bits_spent: self.bits_spent,
            limit_bits_per_second: pacers.limit().filter(|&limit| limit < self.top).map(|limit| limit.0),
            admitted_packets_per_second: self.ledger.admitted.map(|packets| 1000 * packets),
        }
    }
}
