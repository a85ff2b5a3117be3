groups:
  - name: vpnguard
    rules:
      - alert: VpnguardGatewayDown
        expr: vpnguard_gateway_running == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The gateway daemon does not answer; no traffic passes.
      - alert: VpnguardSiteUnreachable
        expr: up{job="vpnguard"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The site does not answer; its gateway, its line or its tunnel is down.
      - alert: VpnguardChangeUndone
        expr: vpnguard_gateway_change_undone == 1
        labels: { severity: warning }
        annotations:
          summary: The last change undid itself, so the gateway runs the one before; vpnguard status says why.
      - alert: VpnguardMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~".*vpnguard.prom"} > 300
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: The metrics have stopped changing, so the other alerts are blind.
      - alert: VpnguardNotConfined
        expr: vpnguard_gateway_confined == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The firewall or the port lock is missing, and could not be put back.
      - alert: VpnguardLeakUnbounded
        expr: vpnguard_leakage_bound == Inf
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No leakage bound holds; vpnguard status says why.
      - alert: VpnguardHalted
        expr: vpnguard_gateway_halted == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The gateway cannot keep its bound, so it carries no LAN traffic; vpnguard status says why.
      - alert: VpnguardLockRestored
        expr: increase(vpnguard_gateway_locks_restored_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Something removed the firewall or the port lock, and the gateway put it back.
      - alert: VpnguardTunnelDown
        expr: vpnguard_peer_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No cells arrive from this peer; vpnguard status names the cause.
      - alert: VpnguardGatewayProblem
        expr: vpnguard_gateway_problems > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Traffic does not pass as configured ({{ $labels.cause }}); vpnguard status gives the remedy.
      - alert: VpnguardCertificateExpiring
        expr: vpnguard_gateway_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: The gateway's certificate, or an issuer of it, expires within 30 days; renew it.
      - alert: VpnguardPeerCertificateExpiring
        expr: vpnguard_peer_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: The peer's certificate, or an issuer of it, expires within 30 days; its tunnel will end then.
      - alert: VpnguardRevocationListOverdue
        expr: vpnguard_gateway_revocation_list_expiry_timestamp_seconds < time()
        labels: { severity: warning }
        annotations:
          summary: A revocation list is overdue, so newer revocations are not enforced; fetch it again.
      - alert: VpnguardRotationUnfinished
        expr: vpnguard_peer_outdated == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The tunnel runs on its previous key or options, and will be cut; update the peer.
      - alert: VpnguardBucketExhausted
        expr: max_over_time(vpnguard_peer_tokens[15m]) < 2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The LAN spends each token as it comes; it is signalling, or the budget is too small.
      - alert: VpnguardHostSignalling
        expr: vpnguard_host_rationed == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The host {{ $labels.address }} ({{ $labels.host }}) keeps spending tokens; it is signalling, or very bursty.
      - alert: VpnguardHostEscaping
        # A host's first count has no increase.
        expr: >-
          increase(vpnguard_host_refused_total{reason=~"forged|wan_address"}[15m]) > 0
          or (vpnguard_host_refused_total{reason=~"forged|wan_address"} > 0 unless vpnguard_host_refused_total offset 15m)
        labels: { severity: warning }
        annotations:
          summary: The host {{ $labels.address }} ({{ $labels.host }}) forges its source, or aims at the gateway's WAN address.
      - alert: VpnguardForgedCells
        expr: rate(vpnguard_peer_drops_total{reason="forged"}[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Something on the WAN forges or damages cells.
      - alert: VpnguardPacerLate
        expr: rate(vpnguard_pacer_late_ticks_total[5m]) / rate(vpnguard_pacer_ticks_total[5m]) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The pacer is often late, and may run out of budget; take other work off the machine.
      - alert: VpnguardWanLoss
        expr: rate(vpnguard_peer_lost_cells_total[5m]) / rate(vpnguard_peer_received_cells_total[5m]) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The WAN loses cells from this peer; the line is bad, or its maxRate is over the line's rate.
      - alert: VpnguardOnBackupLine
        expr: vpnguard_peer_by_backup == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The tunnel runs on the backup line; check the first.
      - alert: VpnguardBackupLineDead
        expr: vpnguard_peer_backup_works == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: This peer does not answer by the backup line, so its tunnel could not move there.
      - alert: VpnguardPairHasNoStandby
        expr: vpnguard_peer_gateways == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Only one gateway of this peer's pair has a tunnel; check the other.
      - alert: VpnguardBreakerTripped
        expr: vpnguard_peer_breaker_tripped == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Heavy loss or silence has cut the tunnel to a trickle.
      - alert: VpnguardPeerNotShaped
        expr: vpnguard_peer_shaped == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The peer does not shape what it sends, so the WAN may see its LAN's traffic.
      - alert: VpnguardPathMtuShrunk
        expr: vpnguard_peer_path_mtu_bytes < Inf
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Cells are cut to fit the path; lower leakage.cellSize, or mend the path.
      - alert: VpnguardFilterDown
        expr: vpnguard_filter_running == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The filter's daemon does not answer; the kernel filters on, but nobody tidies its tables.
      - alert: VpnguardFilterIncomplete
        expr: vpnguard_filter_healthy == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: An interface has no filter, or a list is missing; vpnguard status names the cause.
      - alert: VpnguardFilterFlood
        expr: rate(vpnguard_filter_packets_total{reason="unknown_limit"}[5m]) > 100
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Unknown sources are over their budget, so newcomers are being dropped.
      - alert: VpnguardFilterTableFull
        expr: vpnguard_filter_table_entries / vpnguard_filter_table_capacity > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A table that never evicts is nearly full; raise filter.tables.
      - alert: VpnguardTapDown
        expr: vpnguard_tap_running == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The tap's daemon does not answer; the kernel copies on, but new sources are not picked up.
      - alert: VpnguardTapIncomplete
        expr: vpnguard_tap_healthy == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A session lacks a source or its destination; vpnguard status names the cause.
      - alert: VpnguardTapLosesCopies
        expr: rate(vpnguard_tap_lost_total[5m]) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Copies cannot be sent; the monitoring link is down or too slow.
      - alert: VpnguardTapStrays
        expr: increase(vpnguard_tap_strayed_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: Copies were stopped on their way onto the WAN; check what their link is joined to.
      - alert: VpnguardMonitorDown
        expr: vpnguard_monitor_running == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The monitor's daemon does not answer, so nothing bounds the log or watches the feeds.
      - alert: VpnguardFeedSilent
        expr: vpnguard_monitor_feed_silent == 1
        labels: { severity: critical }
        annotations:
          summary: A feed brings no copies; check its tap and the path from there.
      - alert: VpnguardSensorUnhealthy
        expr: vpnguard_monitor_sensor_healthy == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Suricata is down or lacks rules; vpnguard status names the cause.
      - alert: VpnguardSensorDrops
        expr: rate(vpnguard_monitor_sensor_drops_total[5m]) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Suricata is too slow for its feeds; give it more cores, or have the taps copy less.
      - alert: VpnguardSiemUnreachable
        expr: vpnguard_monitor_forward_connected == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Records wait on the monitor, and the oldest are lost once its logs are full.
      - alert: VpnguardContainerAgentDown
        expr: vpnguard_containers_running == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The container agent does not answer; containers stay isolated, but none can start, and names do not resolve.
      - alert: VpnguardContainersUnhealthy
        expr: vpnguard_containers_healthy == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A hook is missing, a container is not as declared, or etcd does not answer; vpnguard status names the cause.
      - alert: VpnguardContainerPoolLow
        expr: vpnguard_containers_free_addresses < 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Few addresses are left; widen containers.pool, or shorten containers.quarantine.
