//! The container host's metrics.

use crate::status::{Counts, Status};
use vpnguard_service::metrics::{Page, flag};

pub fn write(status: &Status, page: &mut Page) {
    let totals = &status.totals;
    let missing: usize = status.hooks.values().map(|hook| hook.missing.len()).sum();
    page.single(
        "containers_healthy",
        "Whether every hook is attached, and every container isolated.",
        flag(status.healthy),
    );
    page.single("containers_hooks_missing", "Programs that are not where they must be.", missing as f64);
    page.single("containers", "Running containers.", status.containers.len() as f64);
    page.single("containers_free_addresses", "Addresses left in the pool.", status.free_addresses as f64);
    page.single("containers_starts_total", "Containers that were isolated.", totals.starts as f64);
    page.single(
        "containers_refused_starts_total",
        "Containers that the agent refused.",
        totals.refused_starts as f64,
    );
    page.single(
        "containers_reclaimed_total",
        "Containers that ended with no word from their runtime.",
        totals.reclaimed as f64,
    );
    let requests = [("netlink", totals.netlink_requests), ("dns", totals.dns_requests)];
    let requests = requests.map(|(kind, count)| (format!("kind=\"{kind}\""), count as f64));
    page.family("containers_requests_total", "Requests that the agent took.", requests);
    page.single(
        "containers_dropped_requests_total",
        "Requests that got no answer.",
        totals.dropped_requests as f64,
    );

    let tracked = status
        .tracked_connections
        .iter()
        .map(|(tenant, &count)| (format!("tenant=\"{tenant}\""), count as f64));
    page.family("containers_tracked_connections", "A tenant's entries in connection tracking.", tracked);

    if let Some(cluster) = &status.cluster {
        page.single(
            "containers_cluster_joined",
            "Whether this host reaches etcd and holds its number.",
            flag(cluster.joined),
        );
        page.single(
            "containers_cluster_resyncs_total",
            "Times that all was read from etcd.",
            cluster.resyncs as f64,
        );
        let nodes =
            cluster.nodes.iter().map(|(number, node)| (format!("node=\"{number}\""), flag(node.alive)));
        page.family("containers_cluster_node_alive", "Whether a host's lease stands.", nodes);
    }

    if let Some(kubernetes) = &status.kubernetes {
        page.single(
            "containers_kubernetes_following",
            "Whether the API answers.",
            flag(kubernetes.following),
        );
        let ports = kubernetes.service_ports as f64;
        page.single("containers_kubernetes_service_ports", "Ports of tenants' Services.", ports);
    }

    let mut each = |name, help, value: fn(&Counts) -> u64| {
        let samples = status.containers.iter().filter_map(|(name, counts)| {
            let (tenant, name) = name.split_once('/')?;
            Some((format!("tenant=\"{tenant}\",container=\"{name}\""), value(counts) as f64))
        });
        page.family(name, help, samples);
    };
    each("container_sent_bytes_total", "Bytes sent on its eth0.", |one| one.sent_bytes);
    each("container_received_bytes_total", "Bytes received on its eth0.", |one| one.received_bytes);
    each("container_fast_path_total", "Connections and datagrams that took the fast path.", |one| {
        one.fast_path
    });
    each("container_overlay_total", "Connections and datagrams that took the overlay.", |one| one.overlay);
    each("container_refusals_total", "Calls and packets that were refused.", |one| one.refused);
    each("container_throttled_total", "Netlink and DNS requests over its limit.", |one| one.throttled);
}
