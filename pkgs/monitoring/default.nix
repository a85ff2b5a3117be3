# Alert rules and a Grafana dashboard, for the machine that runs Prometheus.
{
  lib,
  stdenvNoCC,
  prometheus,
}:

stdenvNoCC.mkDerivation {
  pname = "vpnguard-monitoring";
  inherit ((lib.importTOML ../Cargo.toml).workspace.package) version;

  src = lib.fileset.toSource {
    root = ./.;
    fileset = lib.fileset.unions [
      ./alerts.test.yml
      ./alerts.yml
      ./dashboard.json
    ];
  };

  strictDeps = true;

  doCheck = true;
  nativeCheckInputs = [ prometheus.cli ];
  checkPhase = ''
    runHook preCheck
    promtool test rules alerts.test.yml
    runHook postCheck
  '';

  installPhase = ''
    runHook preInstall
    install -Dm644 alerts.yml $out/alerts.yml
    install -Dm644 dashboard.json $out/dashboards/vpnguard.json
    runHook postInstall
  '';

  meta = {
    description = "Prometheus alert rules and a Grafana dashboard for vpnguard";
    platforms = lib.platforms.all;
  };
}
