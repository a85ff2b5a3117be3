//! The receiving thread's end: it sums up a peer's cells for the pacer, review by review.

use super::loss::History;
use crate::wire::report::{NO_ECHO, Report, Stamp};
use crate::{REVIEW_INTERVAL, wire::cell};
use rtrb::Producer;
use vpnguard_options::{MILLISECOND, Nanos};

/// A cell counts at the first review that is this long after it came. So long as the receiving thread is
/// less behind than this, how far behind it is does not show.
pub const LAG: Nanos = 10 * MILLISECOND;

#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub length: usize,
    pub stamp: Stamp,
    pub arrived: Nanos,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Heard {
    pub review_time: Nanos,
    /// A cell had no report.
    pub plain: bool,
    pub latest: Option<(Report, Nanos)>,
    /// What we report.
    pub loss_interval: u32,
    pub lost: u16,
    /// The least round trip, if a new stamp of ours came back.
    pub rtt: Option<Nanos>,
    /// When the newest ordinary cell that the peer has seen was sent.
    pub echoed: Option<Nanos>,
    /// Our last probe that the peer echoed, and when it was sent.
    pub probe_echoed: Option<(usize, Nanos)>,
    /// The peer's largest probe.
    pub probe: Option<Probe>,
    /// The least MTU that ICMP has named.
    pub icmp: Option<usize>,
}

pub struct Listener {
    pacer: Producer<Heard>,
    summary: Option<Heard>,
    history: History,
    missing: u64,
    lost: u16,
    last_echo: Stamp,
    peer_has_loss: bool,
}

impl Listener {
    pub(super) fn new(pacer: Producer<Heard>) -> Self {
        Self {
            pacer,
            summary: None,
            history: History::default(),
            missing: 0,
            lost: 0,
            last_echo: Stamp::default(),
            peer_has_loss: false,
        }
    }

    /// Whether either direction has lost cells lately. Only then does a late summary change a rate.
    pub fn has_loss(&self) -> bool {
        self.peer_has_loss || self.history.interval() != 0
    }

    pub fn deadline(&self) -> Option<Nanos> {
        self.summary.as_ref().map(|summary| summary.review_time - LAG + 1)
    }

    pub fn expire(&mut self, now: Nanos) {
        if let Some(mut summary) = self.summary.take_if(|summary| now + LAG > summary.review_time) {
            (summary.loss_interval, summary.lost) = (self.history.interval(), self.lost);
            // It is full only while the pacer is stopped.
            let _ = self.pacer.push(summary);
        }
    }

    fn summary(&mut self, now: Nanos) -> &mut Heard {
        self.expire(now);
        self.summary.get_or_insert_with(|| Heard {
            review_time: (now + LAG).next_multiple_of(REVIEW_INTERVAL),
            ..Heard::default()
        })
    }

    pub fn too_big(&mut self, mtu: usize, now: Nanos) {
        let icmp = &mut self.summary(now).icmp;
        *icmp = Some(icmp.map_or(mtu, |least| least.min(mtu)));
    }

    pub(crate) fn lost(&mut self, count: u64) {
        self.missing += count;
    }

    /// The cells that are missing so far were not the WAN's doing.
    pub(crate) fn excuse(&mut self) {
        self.missing = 0;
    }

    /// Takes cells in order, at the time `now` when their turn came.
    pub(crate) fn cell(&mut self, cell: &[u8], report: Option<Report>, arrived: Nanos, now: Nanos) {
        let missing = std::mem::take(&mut self.missing);
        let Some(report) = report else { return self.summary(now).plain = true };
        self.peer_has_loss = report.loss_interval != 0;
        let (review_time, sent) = (self.summary(now).review_time, report.echo.time(arrived));
        let is_probe = report.stamp.probe().is_some() && cell::is_padding(cell);
        let echoed = sent.filter(|_| report.echo.probe().is_none() && report.echo != Stamp::default());
        let missing = if report.probing || is_probe { 0 } else { missing };
        self.lost = self.lost.wrapping_add(missing as u16);
        self.history.cell(missing, &report, echoed, review_time);
        let fresh = echoed.filter(|_| std::mem::replace(&mut self.last_echo, report.echo) != report.echo);

        let summary = self.summary(now);
        summary.latest = Some((report, arrived));
        summary.echoed = fresh.or(summary.echoed);
        // A peer that is far behind cannot say how far, but its echo still shows that our cells fit.
        if let Some(sent) = fresh.filter(|_| report.echo_delay < NO_ECHO) {
            let rtt = (arrived - sent).saturating_sub(report.echo_delay);
            summary.rtt = Some(summary.rtt.map_or(rtt, |least| least.min(rtt)));
        }
        summary.probe_echoed = report.echo.probe().zip(sent).or(summary.probe_echoed);
        if is_probe && summary.probe.is_none_or(|largest| largest.length <= cell.len()) {
            summary.probe = Some(Probe { length: cell.len(), stamp: report.stamp, arrived });
        }
    }
}
