//! The filter's metrics.

use crate::{options::XdpMode, status::Status, status::Tally, status::Usage};
use vpnguard_service::{metrics::Page, metrics::flag, text::spaced};

pub fn write(status: &Status, page: &mut Page) {
    page.single(
        "filter_healthy",
        "Whether each interface has the filter, and each list was read.",
        flag(status.healthy),
    );
    page.single(
        "filter_enforcing",
        "Whether verdicts are enforced, and not only counted.",
        flag(!status.monitor_only),
    );
    let mut interfaces = |name: &str, help: &str, holds: fn(Option<XdpMode>) -> bool| {
        page.family(
            name,
            help,
            status
                .interfaces
                .iter()
                .map(|(name, found)| (format!("interface=\"{name}\""), flag(holds(found.mode)))),
        );
    };
    interfaces("filter_attached", "Whether the kernel has the filter on the interface.", |mode| {
        mode.is_some()
    });
    interfaces("filter_native", "Whether it runs in the driver.", |mode| mode == Some(XdpMode::Native));

    let mut verdicts = |name: &str, help: &str, value: fn(&Tally) -> u64| {
        let all = [("pass", &status.passed), ("drop", &status.dropped)].into_iter().flat_map(
            |(verdict, reasons)| {
                reasons.iter().map(move |(reason, tally)| {
                    (
                        format!("verdict=\"{verdict}\",reason=\"{}\"", spaced(reason).replace(' ', "_")),
                        value(tally) as f64,
                    )
                })
            },
        );
        page.family(name, help, all);
    };
    verdicts("filter_packets_total", "Packets judged.", |tally| tally.packets);
    verdicts("filter_bytes_total", "Bytes judged.", |tally| tally.bytes);
    page.single("filter_bans_total", "Bans that the kernel has made.", status.bans_made as f64);
    page.single("filter_cookies_sent_total", "SYNs answered with a cookie.", status.cookies.sent as f64);
    page.single(
        "filter_cookies_returned_total",
        "Handshakes that a cookie has completed.",
        status.cookies.returned as f64,
    );

    let mut tables = |name: &str, help: &str, value: fn(&Usage) -> f64| {
        page.family(
            name,
            help,
            [("bans", &status.bans), ("clients", &status.clients)]
                .map(|(name, usage)| (format!("table=\"{name}\""), value(usage))),
        );
    };
    tables("filter_table_entries", "Entries in force.", |usage| usage.entries as f64);
    tables("filter_table_capacity", "The most entries.", |usage| usage.capacity as f64);
    tables("filter_table_refused_total", "Times that a new entry found no room.", |usage| {
        usage.refused as f64
    });
    page.family(
        "filter_list_entries",
        "Prefixes in each list.",
        status.lists.iter().map(|(name, &count)| (format!("list=\"{name}\""), count as f64)),
    );
    page.single("filter_memory_bytes", "What the tables take in the kernel.", status.memory_bytes as f64);
}
