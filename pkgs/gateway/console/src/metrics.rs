//! The gateway's metrics.

use crate::show;
use vpnguard_gateway::status::{Cause, Expiry, Host, Peer, Role, State, Status};
use vpnguard_service::metrics::{Page, Sample, flag};
use vpnguard_service::text::spaced;
use vpnguard_tunnel::{counters::Counter, path::PeerKind};

pub fn write(gateway: &Status, page: &mut Page) {
    whole(gateway, page);
    health(gateway, page);
    peers(gateway, page);
    drops(gateway, page);
    hosts(gateway, page);
}

fn count(counter: &Counter) -> f64 {
    counter.get() as f64
}

fn whole(gateway: &Status, page: &mut Page) {
    let late = &gateway.pacer.lateness;
    let bound = gateway.bound.map_or(f64::INFINITY, |bound| bound.bits_per_second);
    page.family("gateway_info", "The policy in force.", [(format!("policy=\"{}\"", gateway.policy), 1.0)]);
    let version = format!("version=\"{}\"", gateway.version);
    page.family("gateway_build_info", "The release that is running.", [(version, 1.0)]);
    let is_undone = gateway.change.as_ref().map(|change| change.undone.is_some());
    page.single("gateway_change_pending", "Whether a change is on trial.", flag(is_undone == Some(false)));
    page.single(
        "gateway_change_undone",
        "Whether the last change undid itself.",
        flag(is_undone == Some(true)),
    );
    let leads = gateway.role.map(|role| (String::new(), flag(role == Role::Leader)));
    page.family("gateway_leads", "For one of a pair, whether it leads.", leads);
    let site = gateway.site_bound.map(|bound| (String::new(), bound));
    page.family(
        "leakage_site_bound",
        "The most that the WAN can learn from this site through any gateway, in bit/s.",
        site,
    );
    page.single(
        "gateway_confined",
        "Whether the firewall and the port lock are both in place.",
        flag(gateway.confined),
    );
    let (timing, locks) = (&gateway.timing, &gateway.locks);
    page.single(
        "gateway_locks_restored_total",
        "Times that a lock was found missing, and put back.",
        locks.restored as f64,
    );
    let frames = gateway
        .frames
        .iter()
        .map(|(kind, count)| (format!("kind=\"{}\"", spaced(kind).replace(' ', "_")), *count as f64));
    page.family("gateway_frames_total", "Frames other than cells that were sent on the WAN.", frames);
    page.single(
        "gateway_halted",
        "Whether no LAN traffic is carried, since the bound cannot be kept.",
        flag(timing.halted.is_some()),
    );
    page.single(
        "deadlines_missed_total",
        "Missed deadlines that the budget has paid for.",
        timing.missed as f64,
    );
    page.single("deadlines_tokens", "Missed deadlines that the budget can still pay for.", timing.tokens);
    page.single(
        "deadlines_leakage_spent_total",
        "Bits of the bound that missed deadlines have used.",
        timing.bits_spent,
    );
    let limit = timing.limit_bits_per_second.map_or(f64::INFINITY, |bits| bits as f64 / 8.0);
    page.single(
        "pacer_limit_bytes_per_second",
        "The most that this machine can send to one peer on time.",
        limit,
    );
    page.single("gateway_ike_running", "Whether charon is running.", flag(gateway.charon.is_some()));
    page.single("leakage_bound", "The most that the WAN can learn, in bit/s.", bound);
    let channels = serde_json::json!(gateway.inbound);
    let channels = channels.as_object().into_iter().flatten();
    let sample = |(name, bound): (&String, &serde_json::Value)| {
        (format!("channel=\"{name}\""), bound.as_f64().unwrap_or(f64::INFINITY))
    };
    page.family("inbound_bound", "The most that the WAN can say to the LAN, in bit/s.", channels.map(sample));
    page.single("pacer_realtime", "Whether the pacer has real-time priority.", flag(gateway.pacer.realtime));
    page.single("pacer_ticks_total", "Deadlines that the pacer served.", count(&late.ticks));
    page.single(
        "pacer_late_ticks_total",
        "Deadlines missed by more than 50 microseconds.",
        count(&late.late_ticks),
    );
    page.single(
        "pacer_lateness_seconds_total",
        "Lateness, summed over all deadlines.",
        count(&late.total_nanos) / 1e9,
    );
    page.single(
        "pacer_stalls_total",
        "Times that the pacer fell so far behind that it left cells out.",
        count(&late.stalls),
    );
    page.single("pacer_bursts_total", "Bursts of cells that the pacer sent.", count(&late.bursts));
    page.single(
        "pacer_late_bursts_total",
        "Bursts that were not ready by their deadline.",
        count(&late.late_bursts),
    );
}

fn health(gateway: &Status, page: &mut Page) {
    page.single(
        "gateway_healthy",
        "Whether every tunnel is up, and there are no problems.",
        flag(gateway.healthy),
    );
    let count =
        |cause: Cause| gateway.problems.iter().filter(|problem| problem.cause == cause).count() as f64;
    let problems = Cause::ALL.map(|cause| (format!("cause={}", serde_json::json!(cause)), count(cause)));
    page.family("gateway_problems", "Things that keep traffic from passing.", problems);
    let sample = |expiry: &Expiry| (String::new(), expiry.expires_seconds as f64);
    page.family(
        "gateway_certificate_expiry_timestamp_seconds",
        "When the gateway's certificate, or an issuer of it, expires.",
        gateway.certificate.iter().map(sample),
    );
    page.family(
        "gateway_revocation_list_expiry_timestamp_seconds",
        "When a revocation list is due to be replaced.",
        gateway.revocation_list.iter().map(sample),
    );
}

fn peers(gateway: &Status, page: &mut Page) {
    let mut each = |name: &str, help: &str, value: fn(&Peer) -> Option<f64>| {
        let sample = |(peer, status)| Some((format!("peer=\"{peer}\""), value(status)?));
        page.family(&format!("peer_{name}"), help, gateway.peers.iter().filter_map(sample));
    };
    each("up", "Whether authentic cells are arriving.", |p| Some(flag(p.state == State::Up)));
    each("outdated", "Whether the tunnel is from before its key or options changed.", |p| {
        Some(flag(p.outdated))
    });
    each("certificate_expiry_timestamp_seconds", "When its certificate, or an issuer of it, expires.", |p| {
        Some(p.certificate.as_ref()?.expires_seconds as f64)
    });
    each("mode_bytes_per_second", "The rate of the current mode.", |p| {
        Some(p.mode?.bits_per_second as f64 / 8.0)
    });
    each("max_bytes_per_second", "Its maxRate.", |p| Some(p.max_bits_per_second as f64 / 8.0));
    each("mode_cell_bytes", "The cell size of the current mode.", |p| Some(p.mode?.cell_size as f64));
    each("mode_changes_total", "Changes of mode.", |p| Some(count(&p.sent.mode_changes)));
    each("tokens", "Mode changes that the bucket can pay for.", |p| p.tokens);
    each("leakage_spent_total", "Bits of the bound that mode changes have used.", |p| Some(p.bits_spent));
    each("sent_cells_total", "Cells sent.", |p| Some(count(&p.sent.cells)));
    each("sent_bytes_total", "Bytes sent on the WAN.", |p| Some(count(&p.sent.bytes)));
    each("sent_data_bytes_total", "Bytes of LAN packets sent.", |p| Some(count(&p.sent.data_bytes)));
    each("sent_padding_bytes_total", "Bytes of padding sent.", |p| Some(count(&p.sent.padding_bytes)));
    each("send_failures_total", "Cells that the kernel would not send.", |p| Some(count(&p.sent.failed)));
    each("rekeys_total", "Changes of the outbound SA.", |p| Some(count(&p.sent.rekeys)));
    each("received_cells_total", "Authentic cells received.", |p| Some(count(&p.received.cells)));
    each("received_data_bytes_total", "Bytes of LAN packets received.", |p| {
        Some(count(&p.received.data_bytes))
    });
    each("lost_cells_total", "Cells that never came, or came too late.", |p| Some(count(&p.received.lost)));
    each("repaired_cells_total", "Lost data cells that were worked out from others.", |p| {
        Some(count(&p.received.repaired))
    });
    each("unrepaired_cells_total", "Lost data cells that could not be.", |p| {
        Some(count(&p.received.unrepaired))
    });
    each("sent_repair_cells_total", "Cells that carried repair.", |p| Some(count(&p.sent.repair_cells)));
    each("loss_ratio", "The share of our cells that the WAN loses.", |p| Some(p.path.loss));
    each("line_loss_ratio", "The share of our cells that the WAN loses however few we send.", |p| {
        Some(p.path.line_loss)
    });
    each("repair_ratio", "The share of cells that are kept for repair.", |p| p.path.repair_share);
    each("by_backup", "Whether the tunnel is on our backup line.", |p| Some(flag(p.by_backup)));
    each("backup_works", "Whether the peer answers by our backup line.", |p| p.backup_works.map(flag));
    each("moves_total", "Moves to another line, address or gateway.", |p| Some(p.moves as f64));
    each("gateways", "For a pair, how many of its gateways have a tunnel here.", |p| {
        Some(p.gateways? as f64)
    });
    each("reordered_cells_total", "Cells that came after a later one.", |p| {
        Some(count(&p.received.reordered))
    });
    each("marked_cells_total", "Cells whose outer DS or ECN bits were set, and ignored.", |p| {
        Some(count(&p.received.marked))
    });
    each("retime_moves_total", "Times that re-timed delivery moved to follow the path's delay.", |p| {
        Some(count(&p.received.retime_moves))
    });
    each("shaped", "Whether the peer's cells show that it shapes its direction.", |p| {
        (p.path.peer_kind != PeerKind::Unknown).then(|| flag(p.path.peer_kind == PeerKind::Reporting))
    });
    each("ceiling_bytes_per_second", "The most that congestion control lets us send.", |p| {
        Some(p.path.ceiling_bits_per_second.map_or(f64::INFINITY, |bits| bits as f64 / 8.0))
    });
    each("rtt_seconds", "The WAN's round trip.", |p| p.path.rtt_seconds);
    each("loss_event_ratio", "The loss event rate that the peer reports.", |p| Some(p.path.loss_event_rate));
    each("breaker_tripped", "Whether the circuit breaker holds the tunnel to a trickle.", |p| {
        Some(flag(p.path.breaker_tripped))
    });
    each("breaker_trips_total", "Times that the circuit breaker tripped.", |p| {
        Some(p.path.breaker_trips as f64)
    });
    each(
        "path_mtu_bytes",
        "The largest cell that the path takes, if that is under the configured size.",
        |p| Some(p.path.mtu.map_or(f64::INFINITY, |mtu| mtu as f64)),
    );
    each("path_mtu_changes_total", "Changes of the path's MTU.", |p| Some(p.path.mtu_changes as f64));
    each("queue_delay_seconds", "What waits in the queue, at the current rate.", |p| {
        Some(count(&p.queued.delay_nanos) / 1e9)
    });
}

fn drops(gateway: &Status, page: &mut Page) {
    fn samples(labels: String, reasons: Vec<(String, u64)>) -> impl Iterator<Item = Sample> {
        reasons.into_iter().map(move |(reason, count)| {
            (format!("{labels},reason=\"{}\"", reason.replace(' ', "_")), count as f64)
        })
    }
    let strays = [("out", show::drop_reasons(&gateway.lan)), ("in", show::drop_reasons(&gateway.wan))];
    let strays =
        strays.into_iter().flat_map(|(way, reasons)| samples(format!("direction=\"{way}\""), reasons));
    let by_lock = samples("direction=\"out\"".into(), show::drop_reasons(&gateway.locks));
    let strays = strays.chain(by_lock);
    page.family("gateway_drops_total", "Dropped packets that belong to no peer.", strays);
    let of_peers = gateway.peers.iter().flat_map(|(name, peer)| {
        let both = [("out", show::drop_reasons(&peer.queued)), ("in", show::drop_reasons(&peer.received))];
        both.into_iter()
            .flat_map(move |(way, reasons)| samples(format!("peer=\"{name}\",direction=\"{way}\""), reasons))
    });
    page.family("peer_drops_total", "Dropped packets and cells.", of_peers);
}

fn hosts(gateway: &Status, page: &mut Page) {
    let labels = |host: &Host| {
        format!(
            "host=\"{}\",address=\"{}\"",
            host.host,
            host.address.map(|address| address.to_string()).unwrap_or_default()
        )
    };
    let mut each = |name: &str, help: &str, value: fn(&Host) -> Option<f64>| {
        page.family(
            &format!("host_{name}"),
            help,
            gateway.hosts.iter().filter_map(|host| Some((labels(host), value(host)?))),
        );
    };
    each("sent_bytes_total", "Bytes that a LAN host has sent to the tunnels.", |h| Some(h.bytes as f64));
    each("tokens_total", "Mode changes that its demand has caused.", |h| Some(h.tokens as f64));
    each("missed_deadlines_total", "Deadlines that were missed under its flood.", |h| {
        Some(h.missed_deadlines as f64)
    });
    each("rationed", "Whether it has lately spent its share of a bucket.", |h| Some(flag(h.rationed)));
    each("limit_bytes_per_second", "Its cap, or 0 if it is cut off.", |h| {
        Some(h.limit_bits_per_second? as f64 / 8.0)
    });
    let refused = gateway.hosts.iter().flat_map(|host| {
        let refused = &host.refused;
        let reasons = [
            ("forged", refused.forged),
            ("outside", refused.outside),
            ("wan_address", refused.wan_address),
            ("limited", refused.limited),
        ];
        reasons.map(|(reason, count)| (format!("{},reason=\"{reason}\"", labels(host)), count as f64))
    });
    page.family("host_refused_total", "Its packets that were refused.", refused);
}
