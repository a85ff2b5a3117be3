# Metrics describe LAN traffic, so they are served on loopback or to administrators only.
{ config, lib, ... }:

let
  inherit (import ./lib { inherit lib; })
    type
    option
    on
    assertion
    hardened
    userOf
    daemons
    ;
  prefix = import ./prefix.nix { inherit lib; };
  inherit (config.services.vpnguard) management gateway package;
  cfg = config.services.vpnguard.metrics;

  isLocal = lib.elem cfg.listenAddress [
    "127.0.0.1"
    "::1"
  ];
  isInside =
    management.admins != [ ]
    && prefix.isWithin (lib.filter (
      subnet: !prefix.isDefault subnet
    ) gateway.lan.subnets) cfg.listenAddress;
  folder = "/run/vpnguard-metrics";
in
{
  options.services.vpnguard.metrics = {
    enable = lib.mkEnableOption "Prometheus metrics, through the node exporter";
    listenAddress =
      option type.address "127.0.0.1" "172.16.0.1"
        "Loopback, one of `management.addresses` or, with `management.admins`, the gateway's address on its LAN.";
    port = option lib.types.port 9100 9101 "The node exporter's port.";
    openFirewall = on "Whether that port is opened on `management.interface`, if `listenAddress` is there.";
    interval = option type.span "10s" "1min" "How often the metrics are renewed.";
  };

  config = lib.mkMerge [
    {
      warnings =
        lib.optional (gateway.enable && config.services.prometheus.exporters.node.enable && !cfg.enable)
          "The node exporter's interface counters describe LAN traffic. Set services.vpnguard.metrics.enable to keep them off the WAN.";
    }

    (lib.mkIf cfg.enable {
      assertions = [
        (assertion
          (isLocal || isInside || lib.elem cfg.listenAddress (map prefix.addressOf management.addresses))
          "metrics.listenAddress"
          cfg.listenAddress
          "metrics describe LAN traffic; use 127.0.0.1 or one of management.addresses"
        )
      ];

      services.vpnguard.json.metrics = { inherit (cfg) enable port interval; };

      services.prometheus.exporters.node = {
        enable = true;
        inherit (cfg) port;
        listenAddress =
          if prefix.isIPv6 cfg.listenAddress then "[${cfg.listenAddress}]" else cfg.listenAddress;
        extraFlags = [ "--collector.textfile.directory=${folder}" ];
      };

      networking.firewall.interfaces =
        lib.mkIf (cfg.openFirewall && !isLocal && !isInside && management.interface != null)
          {
            ${management.interface}.allowedTCPPorts = [ cfg.port ];
          };

      systemd.services.prometheus-node-exporter = {
        # Its address may not be there yet.
        startLimitIntervalSec = 0;
        serviceConfig = {
          SupplementaryGroups = [ (userOf "metrics") ];
          RestartSec = 2;
        };
      };

      systemd.services.vpnguard-metrics = {
        description = "vpnguard: metrics for the node exporter";
        wantedBy = [ "multi-user.target" ];
        restartTriggers = [ cfg.interval ];
        serviceConfig = hardened "metrics" // {
          ExecStart = "${lib.getExe package} metrics --write ${folder}/vpnguard.prom";
          Restart = "always";
          RestartSec = 2;
          RuntimeDirectory = baseNameOf folder;
          RuntimeDirectoryMode = "0750";
          # A file that stops changing raises an alert; one that vanishes would not.
          RuntimeDirectoryPreserve = true;
          UMask = "0027";
          PrivateNetwork = true;
          SupplementaryGroups = map userOf (
            lib.filter (part: config.services.vpnguard.${part}.enable) daemons
          );
        };
      };
    })
  ];
}
