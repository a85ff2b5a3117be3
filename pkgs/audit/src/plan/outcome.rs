//! What one setting makes of a trace.

use super::{simulation::Link, simulation::Options, simulation::Parcel, trace::Trace};
use anyhow::Result;
use serde::Serialize;
use vpnguard_options::{Nanos, SECOND, Span};
use vpnguard_tunnel::leakage::options::Leakage;
use vpnguard_tunnel::leakage::shaping::{Bound, MONTH, Shaping};
use vpnguard_tunnel::outbound::options::{Pacer, Queue};

/// The points of a plot.
pub const STEPS: u64 = 600;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub leakage: Leakage,
    pub bound: Option<Bound>,
    pub bytes_per_month: u64,
    pub mean_delay_seconds: f64,
    pub p99_delay_seconds: f64,
    pub loss: f64,
    pub mode_changes: u64,
    /// The WAN's bytes in each step.
    #[serde(skip)]
    pub series: Vec<u64>,
}

/// Counts in classes that are 1/64 of an octave wide.
struct Delays {
    counts: Vec<u64>,
    count: u64,
    total: f64,
}

impl Delays {
    const FINE: f64 = 64.0;

    fn add(&mut self, delay: Nanos) {
        self.counts[((delay.max(1) as f64).log2() * Self::FINE).ceil() as usize] += 1;
        (self.count, self.total) = (self.count + 1, self.total + Span(delay).seconds());
    }

    /// In seconds, rounded up.
    fn percentile(&self, percent: u64) -> f64 {
        let mut seen = 0;
        let class = self.counts.iter().position(|count| {
            seen += count;
            seen * 100 >= self.count * percent
        });
        (class.unwrap_or(0) as f64 / Self::FINE).exp2() / SECOND as f64
    }
}

pub fn step_of(trace: &Trace) -> Nanos {
    (trace.length + 1).div_ceil(STEPS)
}

pub fn simulate(trace: &Trace, leakage: Leakage, fixed: &Fixed) -> Result<Outcome> {
    let (shaping, top) =
        Shaping::of(&leakage, trace.peers).map_err(|problems| vpnguard_options::refusal(&problems))?;
    let (queue, pacer) = fixed.clone();
    let options = Options { top, decision: leakage.decision_interval.0, queue, pacer };
    let mut delays = Delays { counts: vec![0; 64 * Delays::FINE as usize + 1], count: 0, total: 0.0 };
    let mut leave = |at: Nanos, parcel: Parcel| delays.add(at - parcel.tag);
    let (step, mut series, mut mode_changes) = (step_of(trace), vec![0; STEPS as usize], 0);
    for peer in 0..trace.peers {
        let mut link = Link::shaped(options.clone(), &shaping, trace.start);
        let mut packets = trace.of_peer(peer).iter().peekable();
        for (bytes, end) in series.iter_mut().zip((1..).map(|count| count * step)) {
            let before = link.wan_bytes();
            while let Some(packet) = packets.next_if(|packet| packet.time < end) {
                link.run_until(packet.time, &mut leave);
                link.offer(Parcel { flow: packet.flow, size: packet.size.into(), tag: packet.time });
            }
            link.run_until(end, &mut leave);
            *bytes += link.wan_bytes() - before;
        }
        mode_changes += link.changes;
        // What still waits is late, and not lost.
        link.run_until(STEPS * step + 60 * SECOND, &mut leave);
    }
    let mean = series.iter().sum::<u64>() as f64 / (STEPS * step) as f64;
    let bytes_per_month = match &shaping {
        // The capture may not span the day.
        Shaping::Schedule(schedule) => (schedule.mean().bytes_in(MONTH) * trace.peers) as u64,
        _ => (mean * MONTH as f64) as u64,
    };
    let peers = trace.peers as f64;
    let bound = match &shaping {
        // These leak only by missed deadlines, and no simulated one is missed.
        Shaping::Constant | Shaping::Schedule(_) => Some(Bound::default()),
        Shaping::Unshaped => None,
        Shaping::Adaptive { channel, .. } => {
            let spent = peers * channel.capacity();
            let deadlines = vpnguard_tunnel::leakage::shaping::deadlines(
                leakage.budget,
                spent,
                true,
                &mut Default::default(),
            );
            Some(Bound::of(|bits| peers * bits(channel) + bits(&deadlines)))
        }
    };
    Ok(Outcome {
        leakage,
        bound,
        bytes_per_month,
        mean_delay_seconds: delays.total / delays.count.max(1) as f64,
        p99_delay_seconds: delays.percentile(99),
        loss: 1.0 - delays.count as f64 / trace.all().len() as f64,
        mode_changes,
        series,
    })
}

/// The options that are the same for every setting.
pub type Fixed = (Queue, Pacer);
