//! Applies the congestion ceiling and the path's MTU to one stream.
//!
//! The WAN sees both, so neither may follow the load on this machine. The receiving thread sums up
//! cells by the kernel's arrival times, and the pacer acts on each summary at a fixed review.

use super::listener::{Heard, Listener, Probe};
use super::{PeerKind, ceiling::Ceiling, ceiling::Congestion, mtu::PathMtu, mtu::Sizes};
use crate::wire::report::{CellOrder, NO_ECHO, Report, Stamp};
use crate::{counters::PathGauges, leakage::mode::Mode, repair::coder};
use rtrb::{Consumer, RingBuffer};
use vpnguard_options::{Nanos, SECOND};

/// Linux drops cells that have flags, so they go only to a peer that has reported within this time.
const REPORTING: Nanos = 5 * SECOND;
/// How long the largest probe is echoed. It outlasts one round of the peer's own probes.
const PROBE_ECHO: Nanos = 3 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub congestion: Congestion,
    pub sizes: Sizes,
    /// The blocks in which the peer is asked to shuffle.
    pub wants: Option<usize>,
    /// The most that may be reserved for repair. `None` if cells carry none.
    pub repair: Option<f64>,
}

/// The pacer's end.
pub struct Governor {
    heard: Consumer<Heard>,
    settings: Settings,
    top: Mode,
    padded: bool,
    ceiling: Ceiling,
    mtu: PathMtu,
    kind: PeerKind,
    /// The peer's last report, and when it came.
    latest: Option<(Report, Nanos)>,
    probe: Option<Probe>,
    /// What we report.
    loss: (u32, u16),
    reports: u32,
}

pub fn governed(settings: Settings, top: Mode, padded: bool) -> (Governor, Listener) {
    let (producer, heard) = RingBuffer::new(64);
    let (ceiling, mtu) = (Ceiling::new(settings.congestion, top), PathMtu::new(settings.sizes, padded));
    let (kind, latest, probe) = Default::default();
    let governor = Governor {
        heard,
        settings,
        top,
        padded,
        ceiling,
        mtu,
        kind,
        latest,
        probe,
        loss: (0, 0),
        reports: 0,
    };
    (governor, Listener::new(producer))
}

impl Governor {
    /// The tunnel is down, and the next one may take another path.
    pub(crate) fn reset(&mut self) {
        self.ceiling = Ceiling::new(self.settings.congestion, self.top);
        self.mtu.rest();
        (self.kind, self.latest, self.probe) = Default::default();
    }

    pub(crate) fn change_path(&mut self, now: Nanos) {
        self.ceiling.restart(now);
    }

    /// Called at each review, with the mode on the wire if there is a tunnel.
    pub(crate) fn review(&mut self, review_time: Nanos, wire: Option<Mode>, gauges: &PathGauges) {
        while self.heard.peek().is_ok_and(|heard| heard.review_time <= review_time)
            && let Ok(heard) = self.heard.pop()
        {
            self.hear(&heard, review_time, wire.map_or(0.0, Mode::cells_per_second));
        }
        let Some(wire) = wire else { return self.reset() };
        gauges
            .breaker_trips
            .add((self.padded && self.ceiling.review(review_time, wire.cells_per_second())).into());
        gauges.ceiling_bits.set(self.limit(self.top).bits_per_second);
        let resized = self.mtu.review(review_time, self.kind, self.ceiling.rtt());
        gauges.kind.set(self.kind as u64);
        gauges.rtt_nanos.set(self.ceiling.measured_rtt().unwrap_or(0));
        gauges.loss_interval.set(self.ceiling.loss_interval().into());
        gauges.loss.set_share(self.ceiling.judge().loss());
        gauges.line_loss.set_share(self.ceiling.judge().line_loss());
        gauges.answered.set(self.ceiling.answered().unwrap_or(0));
        gauges.unheard.set(self.ceiling.unheard(review_time));
        gauges.tripped.set(self.ceiling.is_tripped().into());
        gauges.mtu.set(self.mtu.size() as u64);
        gauges.mtu_by_icmp.set(self.mtu.by_icmp().into());
        gauges.mtu_changes.add(resized.into());
    }

    fn hear(&mut self, heard: &Heard, review_time: Nanos, sending: f64) {
        if heard.plain {
            (self.kind, self.latest) = (PeerKind::Plain, None);
            self.ceiling = Ceiling::new(self.settings.congestion, self.top);
        }
        if let Some((report, _)) = heard.latest {
            (self.latest, self.loss) = (heard.latest, (heard.loss_interval, heard.lost));
            if report.stamp.probe().is_none() {
                self.kind = if report.order == CellOrder::Unshaped {
                    PeerKind::Unshaped
                } else {
                    PeerKind::Reporting
                };
            }
            self.ceiling.hear(review_time, &report, heard.rtt, sending);
        }
        if let Some(new) = heard.probe {
            let stays = |old: &Probe| old.length > new.length && new.arrived < old.arrived + PROBE_ECHO;
            self.probe = self.probe.filter(stays).or(Some(new));
        }
        self.mtu.hear(heard, review_time);
    }

    /// The mode, at no more cells a second than the ceiling allows.
    pub(crate) fn limit(&self, mode: Mode) -> Mode {
        let most = self.ceiling.cells_per_second() * (8 * mode.cell_size) as f64;
        if self.padded {
            Mode { bits_per_second: mode.bits_per_second.min(most as u64), ..mode }
        } else {
            mode
        }
    }

    pub(crate) fn repair_share(&self, pace: Mode) -> f64 {
        let wanted = coder::share_for(self.ceiling.judge().loss(), pace.cells_per_second());
        wanted.min(self.settings.repair.filter(|_| self.padded).unwrap_or(0.0))
    }

    pub(crate) fn mtu(&mut self) -> &mut PathMtu {
        &mut self.mtu
    }

    fn peer(&self, now: Nanos) -> Option<&Report> {
        self.latest.as_ref().filter(|(_, at)| now < at + REPORTING).map(|(report, _)| report)
    }

    /// The blocks in which the peer wants its cells shuffled.
    pub(crate) fn block(&self, now: Nanos) -> Option<usize> {
        self.peer(now)?.wants.filter(|_| self.padded)
    }

    /// The report for a cell with this stamp. `order` and `probing` are dropped if the peer may not know them.
    pub(crate) fn report(
        &mut self,
        now: Nanos,
        stamp: Stamp,
        spacing: Nanos,
        order: CellOrder,
        probing: bool,
        is_extended: bool,
    ) -> Report {
        self.reports = self.reports.wrapping_add(1);
        // A probe's echo goes out now and then, and in our own probes, which may be all that gets through.
        let turn = stamp.probe().is_some() || self.reports.is_multiple_of(4);
        let probe = self.probe.filter(|probe| turn && now < probe.arrived + PROBE_ECHO);
        let latest = self.latest.map(|(report, arrived)| (report.stamp, arrived));
        let echo = probe.map(|probe| (probe.stamp, probe.arrived)).or(latest);
        let plain = Report {
            loss_interval: self.loss.0,
            lost: is_extended.then_some(self.loss.1),
            rtt: self.ceiling.rtt(),
            echo_delay: echo.map_or(NO_ECHO, |(_, arrived)| now.saturating_sub(arrived)),
            spacing,
            stamp,
            echo: echo.unwrap_or_default().0,
            ..Report::default()
        };
        let flagged = is_extended || self.peer(now).is_some() || matches!(order, CellOrder::Shuffled(_));
        if flagged { Report { probing, order, wants: self.settings.wants, ..plain } } else { plain }
    }
}
