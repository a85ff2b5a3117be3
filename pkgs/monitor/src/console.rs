//! This part's share of `check`, `status`, `metrics` and `ports`.

use crate::{PART, forward::link::Siem, metrics, options::Monitor, show, status::Status};
use vpnguard_options::Interface;
use vpnguard_service::{console::Console, metrics::Page, part::Part};

pub struct MonitorConsole;

impl Console for MonitorConsole {
    const PART: Part = PART;
    type Options = Monitor;
    type Status = Status;

    fn describe(options: &Monitor) -> String {
        show::options(options)
    }

    fn read_files(options: &Monitor, all: bool) -> anyhow::Result<()> {
        all.then(|| Siem::new(&options.forward)).transpose().map(drop)
    }

    fn ports(options: Monitor) -> Vec<(Interface, String)> {
        let feeds = options.feeds.into_iter();
        feeds
            .filter_map(|(name, feed)| Some((feed.interface?, format!("the monitor's feed {name}"))))
            .collect()
    }

    fn show(status: &Status) -> String {
        show::status(status)
    }

    fn metrics(status: &Status, page: &mut Page) {
        metrics::write(status, page)
    }
}
