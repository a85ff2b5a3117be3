# Prometheus and Grafana on an administrator's machine, set up for every site of the network.
{
  config,
  lib,
  pkgs,
  ...
}:

let
  inherit (import ./lib { inherit lib; }) type option assertion;
  inherit (import ./prefix.nix { inherit lib; }) isIPv6;
  inherit (config.services) grafana prometheus;
  inherit (config.services.vpnguard) gateway management metrics;
  cfg = config.services.vpnguard.dashboard;
  monitoring = pkgs.vpnguard-monitoring or (pkgs.callPackage ../pkgs/monitoring { });

  target = instance: address: {
    targets = [ "${if isIPv6 address then "[${address}]" else address}:${toString metrics.port}" ];
    labels = { inherit instance; };
  };
  secrets = {
    secret_key = "${grafana.dataDir}/secret-key";
    admin_password = "${grafana.dataDir}/admin-password";
  };
in
{
  options.services.vpnguard.dashboard = {
    enable = lib.mkEnableOption "Prometheus and Grafana for all of `management.sites`, on a machine in `management.admins`";
    listenAddress =
      option type.address "127.0.0.1" "10.1.9.5"
        "Where Grafana listens, on port 3000. The password of `admin` is in `/var/lib/grafana/admin-password`.";
  };

  config = lib.mkIf cfg.enable {
    assertions = [
      (assertion (management.sites != { }) "dashboard.enable" true
        "no site has an address; set network.sites.NAME.address and network.admins"
      )
      (assertion (
        !gateway.enable
      ) "dashboard.enable" true "a gateway should do nothing else; enable it on another machine")
    ];

    services.prometheus = {
      enable = true;
      listenAddress = lib.mkDefault "127.0.0.1";
      ruleFiles = [ "${monitoring}/alerts.yml" ];
      scrapeConfigs = [
        {
          job_name = "vpnguard";
          scrape_interval = "30s";
          scrape_timeout = "25s";
          # The exporter's other collectors would cost a slow tunnel ten times as much.
          params."collect[]" = [
            "textfile"
            "time"
          ];
          static_configs = lib.mapAttrsToList target management.sites;
        }
      ];
    };

    services.grafana = {
      enable = true;
      settings = {
        server.http_addr = cfg.listenAddress;
        security = lib.mapAttrs (_: file: lib.mkDefault "$__file{${file}}") secrets;
        analytics = lib.genAttrs [ "reporting_enabled" "check_for_updates" "check_for_plugin_updates" ] (
          _: lib.mkDefault false
        );
        news.news_feed_enabled = lib.mkDefault false;
      };
      provision = {
        enable = true;
        datasources.settings.datasources = [
          {
            name = "vpnguard";
            type = "prometheus";
            url = "http://127.0.0.1:${toString prometheus.port}";
            jsonData.timeInterval = "30s";
          }
        ];
        dashboards.settings.providers = [
          {
            name = "vpnguard";
            options.path = "${monitoring}/dashboards";
          }
        ];
      };
    };
    systemd.services.grafana.preStart = lib.concatMapStrings (file: ''
      [ -s ${file} ] || (umask 077 && head -c 24 /dev/urandom | base64 >${file})
    '') (lib.attrValues secrets);
    networking.firewall.allowedTCPPorts = lib.optional (
      !lib.elem cfg.listenAddress [
        "127.0.0.1"
        "::1"
      ]
    ) grafana.settings.server.http_port;
  };
}
