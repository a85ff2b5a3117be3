# Each alert must fire for the instance "bad" and stay quiet for "good".
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'vpnguard_gateway_running{instance="good"}', values: 1x40 }
      - { series: 'vpnguard_gateway_running{instance="bad"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardGatewayDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: The gateway daemon does not answer; no traffic passes.
  - interval: 1m
    input_series:
      - { series: 'node_textfile_mtime_seconds{instance="good",file="vpnguard.prom"}', values: 0+60x40 }
      - { series: 'node_textfile_mtime_seconds{instance="bad",file="vpnguard.prom"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardMetricsStale
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, file: vpnguard.prom }
            exp_annotations:
              summary: The metrics have stopped changing, so the other alerts are blind.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_gateway_confined{instance="good"}', values: 1x40 }
      - { series: 'vpnguard_gateway_confined{instance="bad"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardNotConfined
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: The firewall or the port lock is missing, and could not be put back.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_leakage_bound{instance="good"}', values: 1x40 }
      - { series: 'vpnguard_leakage_bound{instance="bad"}', values: 1x27 Inf Inf Inf Inf Inf Inf Inf Inf }
    alert_rule_test:
      - alertname: VpnguardLeakUnbounded
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: No leakage bound holds; vpnguard status says why.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_gateway_halted{instance="good"}', values: 0x40 }
      - { series: 'vpnguard_gateway_halted{instance="bad"}', values: 1x40 }
    alert_rule_test:
      - alertname: VpnguardHalted
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: The gateway cannot keep its bound, so it carries no LAN traffic; vpnguard status says why.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_gateway_locks_restored_total{instance="good"}', values: 1x40 }
      - { series: 'vpnguard_gateway_locks_restored_total{instance="bad"}', values: 0x30 1x10 }
    alert_rule_test:
      - alertname: VpnguardLockRestored
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: Something removed the firewall or the port lock, and the gateway put it back.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_peer_up{instance="good",peer="b"}', values: 1x40 }
      - { series: 'vpnguard_peer_up{instance="bad",peer="b"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardTunnelDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical, peer: b }
            exp_annotations:
              summary: No cells arrive from this peer; vpnguard status names the cause.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_peer_outdated{instance="good",peer="b"}', values: 0x40 }
      - { series: 'vpnguard_peer_outdated{instance="bad",peer="b"}', values: 1x40 }
    alert_rule_test:
      - alertname: VpnguardRotationUnfinished
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, peer: b }
            exp_annotations:
              summary: The tunnel runs on its previous key or options, and will be cut; update the peer.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_peer_tokens{instance="good",peer="b"}', values: 6x40 }
      - { series: 'vpnguard_peer_tokens{instance="bad",peer="b"}', values: 0.5x40 }
    alert_rule_test:
      - alertname: VpnguardBucketExhausted
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, peer: b }
            exp_annotations:
              summary: The LAN spends each token as it comes; it is signalling, or the budget is too small.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_peer_drops_total{instance="good",peer="b",reason="forged"}', values: 5x40 }
      - { series: 'vpnguard_peer_drops_total{instance="bad",peer="b",reason="forged"}', values: 0+600x40 }
    alert_rule_test:
      - alertname: VpnguardForgedCells
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, peer: b, reason: forged }
            exp_annotations:
              summary: Something on the WAN forges or damages cells.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_pacer_late_ticks_total{instance="good"}', values: 0+1x40 }
      - { series: 'vpnguard_pacer_ticks_total{instance="good"}', values: 0+1000x40 }
      - { series: 'vpnguard_pacer_late_ticks_total{instance="bad"}', values: 0+100x40 }
      - { series: 'vpnguard_pacer_ticks_total{instance="bad"}', values: 0+1000x40 }
    alert_rule_test:
      - alertname: VpnguardPacerLate
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: The pacer is often late, and may run out of budget; take other work off the machine.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_peer_lost_cells_total{instance="good",peer="b"}', values: 0+1x40 }
      - { series: 'vpnguard_peer_received_cells_total{instance="good",peer="b"}', values: 0+1000x40 }
      - { series: 'vpnguard_peer_lost_cells_total{instance="bad",peer="b"}', values: 0+100x40 }
      - { series: 'vpnguard_peer_received_cells_total{instance="bad",peer="b"}', values: 0+1000x40 }
    alert_rule_test:
      - alertname: VpnguardWanLoss
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, peer: b }
            exp_annotations:
              summary: The WAN loses cells from this peer; the line is bad, or its maxRate is over the line's rate.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_peer_by_backup{instance="good",peer="b"}', values: 0x40 }
      - { series: 'vpnguard_peer_by_backup{instance="bad",peer="b"}', values: 1x40 }
    alert_rule_test:
      - alertname: VpnguardOnBackupLine
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, peer: b }
            exp_annotations:
              summary: The tunnel runs on the backup line; check the first.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_peer_backup_works{instance="good",peer="b"}', values: 1x40 }
      - { series: 'vpnguard_peer_backup_works{instance="bad",peer="b"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardBackupLineDead
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, peer: b }
            exp_annotations:
              summary: This peer does not answer by the backup line, so its tunnel could not move there.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_peer_gateways{instance="good",peer="b"}', values: 2x40 }
      - { series: 'vpnguard_peer_gateways{instance="bad",peer="b"}', values: 1x40 }
    alert_rule_test:
      - alertname: VpnguardPairHasNoStandby
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, peer: b }
            exp_annotations:
              summary: Only one gateway of this peer's pair has a tunnel; check the other.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_peer_breaker_tripped{instance="good",peer="b"}', values: 0x40 }
      - { series: 'vpnguard_peer_breaker_tripped{instance="bad",peer="b"}', values: 1x40 }
    alert_rule_test:
      - alertname: VpnguardBreakerTripped
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, peer: b }
            exp_annotations:
              summary: Heavy loss or silence has cut the tunnel to a trickle.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_peer_shaped{instance="good",peer="b"}', values: 1x40 }
      - { series: 'vpnguard_peer_shaped{instance="bad",peer="b"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardPeerNotShaped
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, peer: b }
            exp_annotations:
              summary: The peer does not shape what it sends, so the WAN may see its LAN's traffic.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_peer_path_mtu_bytes{instance="good",peer="b"}', values: _x15 Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf }
      - { series: 'vpnguard_peer_path_mtu_bytes{instance="bad",peer="b"}', values: 1280x40 }
    alert_rule_test:
      - alertname: VpnguardPathMtuShrunk
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, peer: b }
            exp_annotations:
              summary: Cells are cut to fit the path; lower leakage.cellSize, or mend the path.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_filter_running{instance="good"}', values: 1x40 }
      - { series: 'vpnguard_filter_running{instance="bad"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardFilterDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: The filter's daemon does not answer; the kernel filters on, but nobody tidies its tables.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_filter_healthy{instance="good"}', values: 1x40 }
      - { series: 'vpnguard_filter_healthy{instance="bad"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardFilterIncomplete
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: An interface has no filter, or a list is missing; vpnguard status names the cause.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_filter_packets_total{instance="good",reason="unknown_limit"}', values: 5x40 }
      - { series: 'vpnguard_filter_packets_total{instance="bad",reason="unknown_limit"}', values: 0+60000x40 }
    alert_rule_test:
      - alertname: VpnguardFilterFlood
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, reason: unknown_limit }
            exp_annotations:
              summary: Unknown sources are over their budget, so newcomers are being dropped.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_filter_table_entries{instance="good",table="bans"}', values: 10x40 }
      - { series: 'vpnguard_filter_table_entries{instance="bad",table="bans"}', values: 95x40 }
      - { series: 'vpnguard_filter_table_capacity{instance="good",table="bans"}', values: 100x40 }
      - { series: 'vpnguard_filter_table_capacity{instance="bad",table="bans"}', values: 100x40 }
    alert_rule_test:
      - alertname: VpnguardFilterTableFull
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, table: bans }
            exp_annotations:
              summary: A table that never evicts is nearly full; raise filter.tables.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_tap_running{instance="good"}', values: 1x40 }
      - { series: 'vpnguard_tap_running{instance="bad"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardTapDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: The tap's daemon does not answer; the kernel copies on, but new sources are not picked up.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_tap_healthy{instance="good",session="lan"}', values: 1x40 }
      - { series: 'vpnguard_tap_healthy{instance="bad",session="lan"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardTapIncomplete
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, session: lan }
            exp_annotations:
              summary: A session lacks a source or its destination; vpnguard status names the cause.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_tap_lost_total{instance="good",session="lan"}', values: 5x40 }
      - { series: 'vpnguard_tap_lost_total{instance="bad",session="lan"}', values: 0+600x40 }
    alert_rule_test:
      - alertname: VpnguardTapLosesCopies
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, session: lan }
            exp_annotations:
              summary: Copies cannot be sent; the monitoring link is down or too slow.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_tap_strayed_total{instance="good",session="lan"}', values: 5x40 }
      - { series: 'vpnguard_tap_strayed_total{instance="bad",session="lan"}', values: 0+1x40 }
    alert_rule_test:
      - alertname: VpnguardTapStrays
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical, session: lan }
            exp_annotations:
              summary: Copies were stopped on their way onto the WAN; check what their link is joined to.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_monitor_running{instance="good"}', values: 1x40 }
      - { series: 'vpnguard_monitor_running{instance="bad"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardMonitorDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: The monitor's daemon does not answer, so nothing bounds the log or watches the feeds.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_monitor_feed_silent{instance="good",feed="lan"}', values: 0x40 }
      - { series: 'vpnguard_monitor_feed_silent{instance="bad",feed="lan"}', values: 1x40 }
    alert_rule_test:
      - alertname: VpnguardFeedSilent
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical, feed: lan }
            exp_annotations:
              summary: A feed brings no copies; check its tap and the path from there.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_monitor_sensor_healthy{instance="good"}', values: 1x40 }
      - { series: 'vpnguard_monitor_sensor_healthy{instance="bad"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardSensorUnhealthy
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: Suricata is down or lacks rules; vpnguard status names the cause.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_monitor_sensor_drops_total{instance="good"}', values: 5x40 }
      - { series: 'vpnguard_monitor_sensor_drops_total{instance="bad"}', values: 0+600x40 }
    alert_rule_test:
      - alertname: VpnguardSensorDrops
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: Suricata is too slow for its feeds; give it more cores, or have the taps copy less.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_monitor_forward_connected{instance="good"}', values: 1x40 }
      - { series: 'vpnguard_monitor_forward_connected{instance="bad"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardSiemUnreachable
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: Records wait on the monitor, and the oldest are lost once its logs are full.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_containers_running{instance="good"}', values: 1x40 }
      - { series: 'vpnguard_containers_running{instance="bad"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardContainerAgentDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: The container agent does not answer; containers stay isolated, but none can start, and names do not resolve.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_containers_healthy{instance="good"}', values: 1x40 }
      - { series: 'vpnguard_containers_healthy{instance="bad"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardContainersUnhealthy
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: A hook is missing, a container is not as declared, or etcd does not answer; vpnguard status names the cause.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_containers_free_addresses{instance="good"}', values: 4000x40 }
      - { series: 'vpnguard_containers_free_addresses{instance="bad"}', values: 3x40 }
    alert_rule_test:
      - alertname: VpnguardContainerPoolLow
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: Few addresses are left; widen containers.pool, or shorten containers.quarantine.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_host_rationed{instance="good",host="02:00:00:00:00:01",address="10.1.0.7"}', values: 0x27 1x13 }
      - { series: 'vpnguard_host_rationed{instance="bad",host="02:00:00:00:00:01",address="10.1.0.7"}', values: 1x40 }
    alert_rule_test:
      - alertname: VpnguardHostSignalling
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, host: "02:00:00:00:00:01", address: 10.1.0.7 }
            exp_annotations:
              summary: The host 10.1.0.7 (02:00:00:00:00:01) keeps spending tokens; it is signalling, or very bursty.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_host_refused_total{instance="good",host="m",address="a",reason="forged"}', values: 3x40 }
      - { series: 'vpnguard_host_refused_total{instance="good",host="m",address="a",reason="outside"}', values: 0+9x40 }
      - { series: 'vpnguard_host_refused_total{instance="bad",host="m",address="a",reason="forged"}', values: _x30 3x10 }
    alert_rule_test:
      - alertname: VpnguardHostEscaping
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, host: m, address: a, reason: forged }
            exp_annotations:
              summary: The host a (m) forges its source, or aims at the gateway's WAN address.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_gateway_problems{instance="good",cause="twins"}', values: 0x40 }
      - { series: 'vpnguard_gateway_problems{instance="bad",cause="twins"}', values: 1x40 }
    alert_rule_test:
      - alertname: VpnguardGatewayProblem
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical, cause: twins }
            exp_annotations:
              summary: Traffic does not pass as configured (twins); vpnguard status gives the remedy.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_gateway_certificate_expiry_timestamp_seconds{instance="good"}', values: 2700000x40 }
      - { series: 'vpnguard_gateway_certificate_expiry_timestamp_seconds{instance="bad"}', values: 2500000x40 }
    alert_rule_test:
      - alertname: VpnguardCertificateExpiring
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: The gateway's certificate, or an issuer of it, expires within 30 days; renew it.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_peer_certificate_expiry_timestamp_seconds{instance="good"}', values: 2700000x40 }
      - { series: 'vpnguard_peer_certificate_expiry_timestamp_seconds{instance="bad"}', values: 2500000x40 }
    alert_rule_test:
      - alertname: VpnguardPeerCertificateExpiring
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: The peer's certificate, or an issuer of it, expires within 30 days; its tunnel will end then.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_gateway_revocation_list_expiry_timestamp_seconds{instance="good"}', values: 3000x40 }
      - { series: 'vpnguard_gateway_revocation_list_expiry_timestamp_seconds{instance="bad"}', values: 1000x40 }
    alert_rule_test:
      - alertname: VpnguardRevocationListOverdue
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: A revocation list is overdue, so newer revocations are not enforced; fetch it again.
  - interval: 1m
    input_series:
      - { series: 'up{instance="good",job="vpnguard"}', values: 1x40 }
      - { series: 'up{instance="bad",job="vpnguard"}', values: 0x40 }
    alert_rule_test:
      - alertname: VpnguardSiteUnreachable
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, job: vpnguard, severity: critical }
            exp_annotations:
              summary: The site does not answer; its gateway, its line or its tunnel is down.
  - interval: 1m
    input_series:
      - { series: 'vpnguard_gateway_change_undone{instance="good"}', values: 0x40 }
      - { series: 'vpnguard_gateway_change_undone{instance="bad"}', values: 1x40 }
    alert_rule_test:
      - alertname: VpnguardChangeUndone
        eval_time: 35m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: The last change undid itself, so the gateway runs the one before; vpnguard status says why.
