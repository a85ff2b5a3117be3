//! The most cells a second that the WAN allows: TFRC's sender (RFC 5348), and a circuit breaker.
//!
//! With a peer that counts its lost cells, TFRC rules only while `cause.rs` finds congestion.

use super::cause::{Count, Judge, Sample, Verdict};
use super::{drain::Drain, listener::LAG, loss};
use crate::{
    REVIEW_INTERVAL, leakage::mode::MIN_CELLS_PER_SECOND, leakage::mode::Mode, wire::report::Report,
};
use vpnguard_options::{MILLISECOND, Nanos, Rate, SECOND, Span};

/// Ceilings are this many to a doubling.
const STEPS: f64 = 16.0;
/// The round trip is used in these steps, so that noise in it does not show in the rate.
const RTT_STEP: Nanos = 2 * MILLISECOND;
const GROWTH_PER_RTT: f64 = 1.125;
/// While no report answers ours, the rate halves this often.
const HALVING: Nanos = SECOND / 2;
/// With no loss, the share doubles this often, so that delay alone cannot hold the rate down.
const DOUBLING: Nanos = 30 * SECOND;
/// Reports come at least this often, unless the path is down.
const REPORTS: Nanos = 250 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Breaker {
    pub loss: f64,
    pub after: Nanos,
    pub pause: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Congestion {
    pub enable: bool,
    pub floor: Option<Rate>,
    /// The ceiling for a peer that sends no reports.
    pub blind: Option<Rate>,
    pub breaker: Option<Breaker>,
}

impl Congestion {
    /// A bound on what a LAN can read from the ceiling, in bit/s: one of its steps at each review.
    pub fn capacity(&self, top: Mode) -> f64 {
        let steps = (top.cells_per_second() / MIN_CELLS_PER_SECOND as f64).log2() * STEPS + 2.0;
        match self.breaker {
            _ if self.enable => steps.log2() * (SECOND / REVIEW_INTERVAL) as f64,
            // Each trip, or end of one, picks a review.
            Some(Breaker { after, .. }) => {
                2.0 * ((after / REVIEW_INTERVAL) as f64 * 3.0).log2() * SECOND as f64 / after as f64
            }
            None => 0.0,
        }
    }
}

pub struct Ceiling {
    settings: Congestion,
    top: Mode,
    cells: f64,
    drain: Drain,
    /// Three quarters of what TCP would have got at the last loss. A queue that others fill leaves us that much.
    share: f64,
    smoothed: Option<Nanos>,
    rtt: Nanos,
    loss_interval: u32,
    judge: Judge,
    /// The peer's last count of lost cells, and when it came.
    counted: Option<(u16, Nanos)>,
    /// When a report last showed that the peer hears us.
    answered: Option<Nanos>,
    troubled_since: Option<Nanos>,
    tripped_until: Option<Nanos>,
}

impl Ceiling {
    pub fn new(settings: Congestion, top: Mode) -> Self {
        let (smoothed, answered, troubled_since, tripped_until) = Default::default();
        let cells = f64::INFINITY;
        Self {
            settings,
            top,
            cells,
            drain: Drain::default(),
            share: f64::INFINITY,
            smoothed,
            rtt: 0,
            loss_interval: 0,
            judge: Judge::default(),
            counted: None,
            answered,
            troubled_since,
            tripped_until,
        }
    }

    /// For another path, of which nothing is known. Its silence counts from `now`.
    pub fn restart(&mut self, now: Nanos) {
        *self = Self { answered: self.answered.map(|_| now), ..Self::new(self.settings, self.top) };
    }

    pub fn answered(&self) -> Option<Nanos> {
        self.answered
    }

    /// The path's, and the time that each end lets reports wait.
    pub fn rtt(&self) -> Nanos {
        self.rtt + 2 * LAG
    }

    pub fn measured_rtt(&self) -> Option<Nanos> {
        self.smoothed
    }

    pub fn loss_interval(&self) -> u32 {
        self.loss_interval
    }

    pub fn judge(&self) -> &Judge {
        &self.judge
    }

    fn verdict(&self) -> Verdict {
        if self.counted.is_some() && self.settings.enable { self.judge.verdict() } else { Verdict::Tfrc }
    }

    /// For how long no report has shown that the peer hears us.
    pub fn unheard(&self, now: Nanos) -> Nanos {
        self.answered.map_or(0, |answered| now - answered)
    }

    pub fn is_tripped(&self) -> bool {
        self.tripped_until.is_some()
    }

    fn in_cells(&self, rate: Rate) -> f64 {
        (rate.0 as f64 / (8 * self.top.cell_size) as f64).max(MIN_CELLS_PER_SECOND as f64)
    }

    fn floor(&self) -> f64 {
        self.in_cells(self.settings.floor.unwrap_or(Rate(0)))
    }

    /// The cells a second that TCP would get.
    fn fair(&self) -> f64 {
        match self.loss_interval {
            0 => f64::INFINITY,
            interval => loss::window(interval.into()) * SECOND as f64 / self.rtt() as f64,
        }
    }

    pub fn cells_per_second(&self) -> f64 {
        match self.answered {
            _ if self.is_tripped() => MIN_CELLS_PER_SECOND as f64,
            None => self.settings.blind.map_or(f64::INFINITY, |rate| self.in_cells(rate)),
            Some(_) => ((self.cells.log2() * STEPS).floor() / STEPS).exp2().max(self.floor()),
        }
    }

    /// `sending` is in cells a second.
    pub fn hear(&mut self, now: Nanos, report: &Report, rtt: Option<Nanos>, sending: f64) {
        self.time(now, rtt);
        let (was_fair, cap) = (matches!(self.verdict(), Verdict::Tfrc), self.judge.cap());
        let lessons = self.judge.lessons;
        let before = std::mem::replace(&mut self.counted, report.lost.map(|lost| (lost, now)));
        if let Some(((old, then), new)) = before.zip(report.lost) {
            let seconds = Span((now - then).min(REPORTS)).seconds();
            // What an outage has cost comes in one report, and says nothing of the line as it is now.
            let lost = f64::from(new.wrapping_sub(old)).min(3.0 * sending * seconds + 4.0);
            let (count, queue) = (Count { lost, sent: sending * seconds }, self.drain.lasting_queue());
            self.judge.hear(Sample { count, seconds, rate: sending, queue, rtt: self.rtt() }, now);
        }
        let (interval, before) =
            (report.loss_interval, std::mem::replace(&mut self.loss_interval, report.loss_interval));
        if matches!(self.verdict(), Verdict::Tfrc)
            && interval > 0
            && (before == 0 || interval < before || !was_fair)
        {
            self.share = 0.75 * self.fair();
        } else if let Some(new) = self.judge.cap().filter(|&new| Some(new) != cap) {
            self.share = new / 2.0;
        } else if self.judge.lessons != lessons {
            self.share = f64::INFINITY;
        }
    }

    fn time(&mut self, now: Nanos, rtt: Option<Nanos>) {
        self.answered = rtt.map(|_| now).or(self.answered).or(Some(now));
        let Some(sample) = rtt.map(|rtt| rtt.min(2 * SECOND)) else { return };
        if self.drain.hear(now, sample) {
            (self.judge, self.share) = (Judge::default(), f64::INFINITY);
        }
        let smoothed = self.smoothed.map_or(sample, |old| (31 * old + sample) / 32);
        self.smoothed = Some(smoothed);
        // RFC 5348, 4.5. Following either one alone would swing a bottleneck's queue from empty to full.
        let damped = ((smoothed + 2 * LAG) * (sample + 2 * LAG)).isqrt() - 2 * LAG;
        if damped.abs_diff(self.rtt) > RTT_STEP {
            self.rtt = damped - damped % RTT_STEP;
        }
    }

    /// Called at each review, with the cells a second that are being sent. Returns whether the breaker tripped.
    pub fn review(&mut self, now: Nanos, sending: f64) -> bool {
        let Some(answered) = self.answered else { return false };
        let rtt = self.rtt() as f64;
        let silent = now - answered > SECOND.max(4 * self.rtt());
        let fair = match self.verdict() {
            Verdict::Tfrc => self.fair(),
            Verdict::Hold => self.cells,
            Verdict::Limit(limit) => limit,
        };
        let grown = self.cells * GROWTH_PER_RTT.powf(REVIEW_INTERVAL as f64 / rtt);
        self.share *= (REVIEW_INTERVAL as f64 / DOUBLING as f64).exp2();
        let drained = (self.cells * self.drain.factor()).max(self.share);
        if self.settings.enable {
            let next = match silent {
                true => {
                    self.cells.min(sending * (1.0 / STEPS).exp2())
                        * (-(REVIEW_INTERVAL as f64) / HALVING as f64).exp2()
                }
                false => fair.min(grown).min(drained),
            };
            // Slow adaptive modes may have more cells a second than the top one, but not over 250.
            let clear = fair.is_infinite() && !silent && next > self.top.cells_per_second().max(250.0);
            self.cells = if clear { f64::INFINITY } else { next.max(self.floor()) };
        }

        let Some(breaker) = self.settings.breaker else { return false };
        if self.is_tripped() {
            self.tripped_until.take_if(|until| now >= *until && !silent);
            return false;
        }
        let lossy = matches!(self.verdict(), Verdict::Tfrc)
            && self.loss_interval > 0
            && f64::from(self.loss_interval) * breaker.loss <= 1.0;
        let troubled = (silent || lossy) && sending > 2.0 * MIN_CELLS_PER_SECOND as f64;
        self.troubled_since = troubled.then(|| self.troubled_since.unwrap_or(now));
        if self.troubled_since.take_if(|since| now - *since >= breaker.after).is_some() {
            // Silence ends by itself, so it needs no pause.
            self.tripped_until = Some(if silent { now } else { now + breaker.pause });
        }
        self.is_tripped()
    }
}
