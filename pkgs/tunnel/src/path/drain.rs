//! Keeps a bottleneck's queue short. A padded stream is never idle, so under TFRC alone its padding
//! would keep that queue full, for its own packets and for everyone else's.

use crate::REVIEW_INTERVAL;
use vpnguard_options::{MILLISECOND, Nanos, SECOND, Span};

/// The queue that is aimed for, in seconds.
const TARGET: f64 = 0.003;
/// The least round trip is remembered for one or two of these.
const MEMORY: Nanos = 30 * SECOND;
/// A delay that is gone again within this time is jitter.
const LASTING: Nanos = 3 * REVIEW_INTERVAL;
/// A queue builds up, and then rises and falls. A delay that comes in a step or two, and stays level for this long, is a
/// longer route.
const LEVEL: Nanos = 2 * SECOND;

#[derive(Default)]
pub struct Drain {
    /// In this stretch of memory, and in the one before.
    least: [Option<Nanos>; 2],
    sampled: Nanos,
    queue: f64,
    /// The least queue in this stretch of `LASTING`, and in the one before.
    shortest: [Nanos; 2],
    /// Since when the lasting queue has stayed within a sixteenth of this length.
    level: (Nanos, Nanos),
    /// The most that it has grown at once since it was last empty, in seconds.
    step: f64,
    /// How long it has been all but empty.
    empty: f64,
    /// The logarithm of the change that is due.
    change: f64,
}

impl Drain {
    /// Returns whether what looked like a queue has turned out to be a longer route.
    pub fn hear(&mut self, now: Nanos, rtt: Nanos) -> bool {
        let before = std::mem::replace(&mut self.sampled, now);
        if now / MEMORY != before / MEMORY {
            self.least = [None, self.least[0]];
        }
        let recent = *self.least[0].insert(self.least[0].map_or(rtt, |least| least.min(rtt)));
        let least = self.least[1].map_or(recent, |older| older.min(recent));
        if now / LASTING != before / LASTING {
            self.shortest = [Nanos::MAX, self.shortest[0]];
        }
        self.shortest[0] = self.shortest[0].min(rtt - least);
        let (lasting, (since, level)) = (self.lasting_queue(), self.level);
        if lasting.abs_diff(level) > level / 16 {
            self.level = (now, lasting);
        } else if now > since + LEVEL && level > 8 * MILLISECOND && self.step > 0.4 * Span(level).seconds() {
            *self = Self { least: [Some(least + lasting), None], sampled: now, ..Self::default() };
            return true;
        }
        // Whole milliseconds, so that noise in the round trip does not show in the rate.
        let queue = ((rtt - least) / MILLISECOND) as f64 / 1e3;
        let (gap, growth) = ((now - before).min(SECOND), queue - std::mem::replace(&mut self.queue, queue));
        self.step = if queue > TARGET { self.step.max(growth) } else { 0.0 };
        // Proportional and integral control, as fast as the loop's delay allows.
        let (gain, gap) = (0.5 / Span(least + REVIEW_INTERVAL + gap).seconds(), Span(gap).seconds());
        self.empty = if queue > TARGET / 2.0 { 0.0 } else { self.empty + gap };
        let eager = gain / 4.0 * (self.empty * gain / 10.0).powi(2).min(1.0);
        self.change += (gain * gain / 3.0 * (TARGET - queue) + eager) * gap - gain * growth;
        false
    }

    pub fn lasting_queue(&self) -> Nanos {
        self.shortest[0].min(self.shortest[1])
    }

    /// What to multiply the rate by, for all that was heard since the last call.
    pub fn factor(&mut self) -> f64 {
        std::mem::take(&mut self.change).exp()
    }
}
