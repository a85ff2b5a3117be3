//! The monitor's metrics.

use crate::status::Status;
use vpnguard_service::metrics::{Page, flag};

pub fn write(status: &Status, page: &mut Page) {
    let all = ("feed", &status.feeds);
    page.each(all, "monitor_feed_silent", "Whether nothing has come within its silentAfter.", |one| {
        flag(one.silent)
    });
    page.each(all, "monitor_feed_quiet_seconds", "The time since its last packet.", |one| one.quiet_seconds);
    page.each(all, "monitor_feed_packets_total", "Copies received.", |one| one.packets as f64);
    page.each(all, "monitor_feed_bytes_total", "Bytes in those copies.", |one| one.bytes as f64);
    page.each(all, "monitor_feed_duplicate_total", "Copies that another feed had brought.", |one| {
        one.duplicate as f64
    });
    page.each(all, "monitor_feed_truncated_total", "Copies that Suricata sees only in part.", |one| {
        one.truncated as f64
    });
    page.each(all, "monitor_feed_refused_total", "Packets from senders that are not listed.", |one| {
        one.refused as f64
    });
    page.single(
        "monitor_unknown_vni_total",
        "VXLAN packets that belong to no feed.",
        status.unknown_vni as f64,
    );
    page.each(("severity", &status.alerts), "monitor_alerts_total", "Suricata's alerts.", |&count| {
        count as f64
    });
    page.single("monitor_log_bytes", "The size of the alert logs.", status.log_bytes as f64);
    let (history, packets) = (&status.history, &status.history.packets);
    page.single("monitor_history_bytes", "The size of the records and the packets.", history.bytes as f64);
    page.single("monitor_history_room_bytes", "The room for them.", history.room_bytes as f64);
    page.single("monitor_history_packets_total", "Packets saved around alerts.", packets.saved as f64);
    page.single(
        "monitor_history_drops_total",
        "Frames that the daemon was too slow for.",
        packets.dropped as f64,
    );
    if let Some(forward) = &status.forward {
        page.single("monitor_forward_connected", "Whether the SIEM takes records.", flag(forward.connected));
        page.single("monitor_forward_records_total", "Records that have reached it.", forward.sent as f64);
        page.single(
            "monitor_forward_waiting_bytes",
            "Records that have not yet.",
            forward.waiting_bytes as f64,
        );
        page.single("monitor_forward_gaps_total", "How often some were removed unsent.", forward.gaps as f64);
    }
    page.single(
        "monitor_sensor_healthy",
        "Whether Suricata answers, has all its rules, and has its logs tended.",
        flag(status.problems.is_empty()),
    );
    if let Some(sensor) = &status.sensor {
        page.single("monitor_sensor_packets_total", "Frames offered to Suricata.", sensor.packets as f64);
        page.single(
            "monitor_sensor_drops_total",
            "Frames that Suricata was too slow for.",
            sensor.dropped as f64,
        );
        page.single("monitor_sensor_rules", "Rules loaded.", sensor.rules as f64);
    }
}
