//! Tells the loss that a line has at any rate from the loss that our rate causes.
//!
//! - Loss behind a queue is congestion.
//! - Other loss is measured, and measured again at half the rate. If it stays, it is the line's own.
//! - On a line with no loss of its own, congestion hands the rate to TFRC. On one with some, TFRC would answer to
//!   that too, so the rate is cut to a little under what gets through.
//!
//! All that it knows is the peer's count of lost cells, the round trip and the rate on the wire.

use vpnguard_options::{MILLISECOND, Nanos, SECOND, Span};

/// A queue that lasts, and is this long, is what has dropped a cell.
const QUEUE: Nanos = 12 * MILLISECOND;
/// No line is believed to lose more by itself.
const WORST_LINE: f64 = 0.3;
/// Lost cells a second that are too few to judge.
const TOLERATED: f64 = 1.0;
/// Loss is new once this many more cells are lost than `SLACK` times the line's own.
const ALARM: f64 = 12.0;
const SLACK: f64 = 1.5;
/// The lost cells that make a measurement, and the most time that one may take.
const SAMPLE: f64 = 24.0;
const LONGEST: Nanos = 8 * SECOND;
/// The logarithm of the odds at which the test at half the rate ends.
const CERTAINTY: f64 = 5.0;
/// For how long congestion is believed. Each time that it is found again, it is believed four times as long.
const BELIEF: [Nanos; 2] = [4 * SECOND, 256 * SECOND];
const CUT: f64 = 0.9;

#[derive(Clone, Copy, Default)]
pub struct Count {
    pub lost: f64,
    pub sent: f64,
}

impl Count {
    fn ratio(self) -> f64 {
        (self.lost / self.sent.max(1.0)).min(0.99)
    }

    /// Keeps this share of what it had.
    fn add(&mut self, new: Self, kept: f64) {
        *self = Self { lost: self.lost * kept + new.lost, sent: self.sent * kept + new.sent };
    }
}

/// What one report has added.
#[derive(Clone, Copy)]
pub struct Sample {
    pub count: Count,
    pub seconds: f64,
    /// In cells a second.
    pub rate: f64,
    pub queue: Nanos,
    pub rtt: Nanos,
}

#[derive(Clone, Copy)]
enum State {
    /// With the lost cells that the line does not account for.
    Watching(f64),
    Measuring,
    /// With the loss and the rate that were measured.
    Testing(Count, f64),
    /// Until then, and from that rate.
    Yielding(Nanos, f64),
}

pub enum Verdict {
    /// No more cells a second than this.
    Limit(f64),
    /// The rate may not grow.
    Hold,
    Tfrc,
}

pub struct Judge {
    state: State,
    /// The state's count, which starts once the reports are about it.
    count: Count,
    since: Nanos,
    /// The line's own loss, and the most that it may creep up to without a test.
    line: (Count, f64),
    /// A limit on a lossy line, and when it ends.
    cap: Option<(f64, Nanos)>,
    belief: Nanos,
    recent: Count,
    /// How often loss has been found to be the line's own.
    pub lessons: u32,
}

impl Default for Judge {
    fn default() -> Self {
        let (count, since, line, cap, recent) = Default::default();
        Self { state: State::Watching(0.0), count, since, line, cap, belief: BELIEF[0], recent, lessons: 0 }
    }
}

impl Judge {
    /// Of the last few seconds, whatever its cause.
    pub fn loss(&self) -> f64 {
        self.recent.ratio()
    }

    pub fn line_loss(&self) -> f64 {
        self.line.0.ratio().min(self.line.1)
    }

    /// The rate at which congestion was last found on a lossy line.
    pub fn cap(&self) -> Option<f64> {
        self.cap.map(|(cap, _)| cap)
    }

    pub fn verdict(&self) -> Verdict {
        match self.state {
            State::Watching(excess) if excess < ALARM / 2.0 => {
                Verdict::Limit(self.cap().unwrap_or(f64::INFINITY))
            }
            State::Watching(_) | State::Measuring => Verdict::Hold,
            State::Testing(_, rate) => Verdict::Limit(rate / 2.0),
            State::Yielding(..) => Verdict::Tfrc,
        }
    }

    fn enter(&mut self, state: State, since: Nanos) {
        (self.state, self.count, self.since) = (state, Count::default(), since);
    }

    fn learn(&mut self, line: Count, now: Nanos) {
        self.lessons = self.lessons.wrapping_add(1);
        self.line = (line, (SLACK * line.ratio()).min(WORST_LINE));
        self.enter(State::Watching(0.0), now);
    }

    fn is_lossy(&self, rate: f64) -> bool {
        self.line_loss() >= 0.002 && self.line_loss() * rate > TOLERATED / 4.0
    }

    /// `loss` was measured at `rate`, and is of our making.
    fn congested(&mut self, loss: f64, rate: f64, sample: Sample, now: Nanos) {
        let until = now + self.belief;
        self.belief = (4 * self.belief).min(BELIEF[1]);
        // Heavy loss that a cut has not ended is for the breaker.
        if self.is_lossy(rate) && (loss <= WORST_LINE + self.line_loss() || self.cap.is_none()) {
            self.cap = Some((CUT * rate * (1.0 - loss) / (1.0 - self.line_loss()), until));
            self.enter(State::Watching(0.0), now + 2 * sample.rtt);
        } else {
            self.enter(State::Yielding(until, rate), now + 2 * sample.rtt);
        }
    }

    pub fn hear(&mut self, sample: Sample, now: Nanos) {
        let Sample { count: new, seconds, rate, rtt, .. } = sample;
        self.recent.add(new, 1.0 - (seconds / 3.0).min(new.sent / 500.0));
        self.cap.take_if(|(_, until)| now >= *until);
        let (own, is_queued) = (self.line_loss(), sample.queue >= QUEUE);
        if is_queued && new.lost > 0.0 && !self.is_lossy(rate) {
            let until = now + (2 * SECOND).max(8 * rtt);
            let (old, from) =
                if let State::Yielding(old, from) = self.state { (old, from) } else { (0, rate) };
            return self.enter(State::Yielding(until.max(old), from), now);
        }
        if now < self.since {
            return;
        }
        self.count.add(new, 1.0);
        let (count, age) = (self.count, now - self.since);
        match self.state {
            State::Watching(excess) => {
                if !is_queued {
                    self.line.0.add(new, 1.0 - (seconds / 60.0).max(new.lost / 400.0).min(0.5));
                }
                match (excess + new.lost - (SLACK * own).min(WORST_LINE) * new.sent - TOLERATED * seconds)
                    .max(0.0)
                {
                    ALARM.. => self.enter(State::Measuring, now),
                    excess => self.state = State::Watching(excess),
                }
                if age > BELIEF[1] {
                    self.belief = BELIEF[0];
                }
            }
            State::Measuring if age < rtt || count.lost < SAMPLE && age < LONGEST / 2 => {}
            State::Measuring => match count.ratio() {
                _ if count.lost
                    <= (1.25 * own).min(WORST_LINE) * count.sent + TOLERATED * Span(age).seconds() =>
                {
                    self.enter(State::Watching(0.0), now)
                }
                loss if loss > WORST_LINE || is_queued => self.congested(loss, rate, sample, now),
                // A cell that was sent at the old rate takes a round trip to be reported, and more behind a queue.
                _ => self.enter(State::Testing(count, rate), now + 2 * rtt),
            },
            State::Testing(mut full, rate) => {
                let (stays, falls) = (full.ratio(), own + (full.ratio() - own) / 4.0);
                let odds = count.lost * (stays / falls).ln()
                    + (count.sent - count.lost) * ((1.0 - stays) / (1.0 - falls)).ln();
                if odds.abs() < CERTAINTY && age < LONGEST {
                    return;
                }
                if odds < 0.0 {
                    return self.congested(stays, rate, sample, now);
                }
                full.add(count, 1.0);
                (self.belief, self.cap) = (BELIEF[0], None);
                self.learn(full, now);
            }
            // TFRC goes on with the test. Loss that outlasts a quarter of the rate is the line's.
            State::Yielding(until, from) if rate > from / 4.0 && now < until => self.count = Count::default(),
            State::Yielding(..) if count.lost >= SAMPLE / 2.0 && count.ratio() <= WORST_LINE => {
                self.learn(count, now)
            }
            // The breaker must see heavy loss through.
            State::Yielding(until, _) if now >= until && self.loss() <= WORST_LINE => {
                self.enter(State::Watching(0.0), now)
            }
            State::Yielding(..) => {}
        }
    }
}
