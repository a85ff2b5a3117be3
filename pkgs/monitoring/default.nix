# Alert rules and a Grafana dashboard, for the machine that runs Prometheus.
{ runCommand, prometheus }:

runCommand "vpnguard-monitoring" { nativeBuildInputs = [ prometheus.cli ]; } ''
  install -Dm644 ${./alerts.yml} $out/alerts.yml
  install -Dm644 ${./dashboard.json} $out/dashboards/vpnguard.json
  cp $out/alerts.yml .
  cp ${./alerts.test.yml} alerts.test.yml
  promtool test rules alerts.test.yml
''
