//! Containers, their status and their options, as people read them.

use crate::{options::host::Containers, options::policy::Outbound, options::tenant::Published};
use crate::{status::Container, status::Status};
use std::collections::BTreeMap;
use vpnguard_options::{Numbers, Ports};
use vpnguard_service::text::{bytes, part};

fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

fn ports(ports: &[Ports]) -> String {
    joined(ports.iter().map(
        |&Numbers(first, last)| if first == last { first.to_string() } else { format!("{first}-{last}") },
    ))
}

fn published(one: &Published) -> String {
    let from = one
        .address
        .map_or(one.port.to_string(), |host| std::net::SocketAddr::new(host.0, one.port).to_string());
    format!("{from}->{}/{}", one.to.unwrap_or(one.port), one.protocol)
}

fn outbound(rule: &Outbound) -> String {
    let protocols =
        if rule.protocols.is_empty() { String::new() } else { format!(" by {}", joined(&rule.protocols)) };
    let ports = if rule.ports.is_empty() { String::new() } else { format!(" on {}", ports(&rule.ports)) };
    format!("{} {}{protocols}{ports}", rule.action, joined(&rule.networks))
}

fn state(one: &Container) -> &'static str {
    match (one.running, one.problems.is_empty()) {
        (false, _) => "stopped",
        (true, true) => "running",
        (true, false) => "PROBLEM",
    }
}

pub fn list(all: &[Container]) -> String {
    let row = |one: &Container| {
        let ([ipv4, ipv6], id) =
            (one.addresses.map(|it| it.to_string()), one.id.as_deref().unwrap_or_default());
        let id = match one.node.filter(|_| !one.local) {
            Some(node) => format!("on node {node}"),
            None => format!("{:.12}", id.escape_debug().to_string()),
        };
        [one.full_name(), state(one).into(), ipv4, ipv6, id, joined(one.publish.iter().map(published))]
    };
    let head = ["CONTAINER", "STATE", "IPV4", "IPV6", "ID", "PUBLISHED"].map(String::from);
    let rows = Vec::from_iter([head].into_iter().chain(all.iter().map(row)));
    let widths: [usize; 6] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    let line = |row: &[String; 6]| {
        String::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")))
    };
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}

pub fn container(one: &Container) -> String {
    let (counts, text) =
        (&one.counts, |value: &Option<String>| value.as_ref().map(|text| text.escape_debug().to_string()));
    let is_counted = one.running && one.local;
    let host_ports = [("tcp", &one.host_ports.tcp), ("udp", &one.host_ports.udp)];
    let mut lines = Vec::from_iter([
        ("pod", text(&one.pod)),
        ("node", one.node.map(|node| node.to_string())),
        ("listeners", (!one.listeners.is_empty()).then(|| joined(&one.listeners))),
        ("id", text(&one.id)),
        ("pid", one.pid.map(|pid| pid.to_string())),
        ("cgroup", text(&one.cgroup)),
        ("hostname", text(&one.hostname)),
        ("addresses", Some(joined(one.addresses))),
        ("from host", Some(joined(one.real_addresses))),
        ("outbound", one.outbound.is_empty().then(|| "none".into())),
    ]);
    lines.extend(one.outbound.iter().map(|rule| ("outbound", Some(outbound(rule)))));
    lines.extend(host_ports.map(|(protocol, all)| {
        ("host ports", (!all.is_empty()).then(|| format!("{protocol} {}", ports(all))))
    }));
    lines.extend(one.publish.iter().map(|port| ("published", Some(published(port)))));
    lines.extend([
        (
            "traffic",
            is_counted.then(|| {
                format!("{} sent, {} received", bytes(counts.sent_bytes), bytes(counts.received_bytes))
            }),
        ),
        (
            "refused",
            is_counted.then(|| {
                format!("{} calls and packets; {} requests throttled", counts.refused, counts.throttled)
            }),
        ),
    ]);
    let ways = format!("{} by the fast path, {} by the overlay", counts.fast_path, counts.overlay);
    lines.push(("to hosts", one.node.filter(|_| is_counted).map(|_| ways)));
    lines.extend(one.problems.iter().map(|problem| ("problem", Some(problem.clone()))));
    let lines = lines.into_iter().filter_map(|(name, value)| Some(format!("  {name:10} {}\n", value?)));
    format!("{}: {} for {} s\n{}", one.full_name(), state(one), one.seconds, String::from_iter(lines))
}

pub fn status(status: &Status) -> String {
    let (totals, mut places) = (&status.totals, BTreeMap::<_, Vec<_>>::new());
    for (name, hook) in &status.hooks {
        places.entry(joined(&hook.attached)).or_default().push(name.trim_start_matches("cgroup_syscall/"));
    }
    let mut lines = vec![
        format!("running    {}, with {} addresses free", status.containers.len(), status.free_addresses),
        format!(
            "starts     {}, and {} refused; {} reclaimed after a crash",
            totals.starts, totals.refused_starts, totals.reclaimed
        ),
        format!(
            "requests   {} netlink, {} DNS, {} dropped",
            totals.netlink_requests, totals.dns_requests, totals.dropped_requests
        ),
    ];
    for (number, node) in status.cluster.iter().flat_map(|cluster| &cluster.nodes) {
        let state = if node.alive { "alive" } else { "its lease has ended" };
        lines.push(format!(
            "node {number:<5} {} at {}: {state}, {}",
            node.name.escape_debug(),
            joined(&node.addresses),
            if node.encrypted { "encrypted" } else { "not encrypted" }
        ));
    }
    lines.extend(status.kubernetes.iter().map(|kubernetes| {
        format!("kubernetes as node {}, with {} ports of Services", kubernetes.node, kubernetes.service_ports)
    }));
    for (place, hooks) in places {
        lines.push(match place.as_str() {
            "" if status.healthy => "hooks that await the first container:".into(),
            "" => "hooks on no cgroup:".into(),
            _ => format!("hooks on {place}:"),
        });
        lines.extend(hooks.chunks(5).map(|some| format!("  {}", some.join(" "))));
    }
    lines.extend(status.problems.iter().map(|problem| format!("problem    {problem}")));
    part("containers", status.healthy, lines, &status.warnings)
}

pub fn options(options: &Containers) -> String {
    let mut text =
        format!("containers: {} tenant(s), room for {}\n", options.tenants.len(), options.own_slots().len());
    if let Some(cluster) = options.cluster() {
        let (node, ports, overlay) = (cluster.node, cluster.ports(), cluster.overlay_port);
        text += &match cluster.encryption.enable {
            true => format!("  as node {node}, it talks WireGuard on UDP port {}\n", cluster.encryption.port),
            false => format!(
                "  as node {node}, it talks IN CLEAR on UDP port {overlay} and ports {} to {}\n",
                ports.start,
                ports.end - 1
            ),
        };
    }
    for (name, tenant) in &options.tenants {
        let ports = joined(tenant.containers.values().flat_map(|one| &one.publish).map(published));
        let is_sealed =
            tenant.outbound.is_empty() && tenant.containers.values().all(|one| one.outbound.is_empty());
        text += &format!(
            "  {name:10} {}, {}; {} declared; {} outbound access; publishes {}\n",
            tenant.subnet,
            tenant.subnet6,
            tenant.containers.len(),
            if is_sealed { "no" } else { "some" },
            if ports.is_empty() { "nothing" } else { &ports },
        );
    }
    text
}
