# A gateway's names, time and logs, from and to servers among its administrators.
{
  config,
  lib,
  pkgs,
  ...
}:

let
  inherit (import ./lib { inherit lib; }) assertion hardened;
  inherit (import ./prefix.nix { inherit lib; }) isWithin isIPv6;
  inherit (config.services.vpnguard) gateway package;
  cfg = config.services.vpnguard.management;
  inside = lib.filter (isWithin cfg.admins);

  reachable =
    option: server:
    assertion (isWithin cfg.admins server) "management.${option}" server
      "nothing leads there; write an address within management.admins";
  linkless =
    option:
    lib.optionals (cfg.admins != [ ] && cfg.interface == null) (map (reachable option) cfg.${option});
in
{
  config = lib.mkMerge [
    {
      assertions =
        linkless "dns"
        ++ linkless "ntp"
        ++ lib.optional (cfg.logServer != null) (reachable "logServer" cfg.logServer);
      networking.nameservers = inside cfg.dns;
    }

    (lib.mkIf (inside cfg.ntp != [ ]) {
      services.timesyncd.enable = lib.mkDefault (gateway.wan.ntp != [ ]);
      systemd.services.vpnguard-time = {
        description = "vpnguard: time through the tunnel";
        wantedBy = [ "multi-user.target" ];
        startLimitIntervalSec = 0;
        serviceConfig = hardened "time" // rec {
          ExecStart = "${lib.getExe package} time ${toString (inside cfg.ntp)}";
          Restart = "always";
          RestartSec = 2;
          DynamicUser = true;
          ProtectClock = false;
          CapabilityBoundingSet = "CAP_SYS_TIME";
          AmbientCapabilities = CapabilityBoundingSet;
          SystemCallFilter = "@system-service clock_settime";
          RestrictAddressFamilies = "AF_INET AF_INET6";
          IPAddressDeny = "any";
          IPAddressAllow = inside cfg.ntp;
        };
      };
    })

    (lib.mkIf (cfg.logServer != null) {
      services.journald.upload = {
        enable = true;
        settings.Upload.URL = "http://${
          if isIPv6 cfg.logServer then "[${cfg.logServer}]" else cfg.logServer
        }:19532";
      };
      # It exits whenever the tunnel is down, and a switch would report that as its own failure.
      systemd.services.systemd-journal-upload.serviceConfig = {
        ExecStart = [
          ""
          (pkgs.writeShellScript "vpnguard-journal-upload" ''
            while :; do
              ${config.systemd.package}/lib/systemd/systemd-journal-upload --save-state
              sleep 10
            done
          '')
        ];
        WatchdogSec = 0;
      };
    })
  ];
}
