{ config, lib, pkgs, ... }:

let
  inherit (import ../lib.nix { inherit lib; }) hardened daemon assertion;
  inherit (config.services.vpnguard) gateway package;
  cfg = config.services.vpnguard.filter;
  vpnguard = lib.getExe package;
in
{
  imports = [ ./options.nix ];

  config = lib.mkIf cfg.enable {
    assertions = [
      (assertion (cfg.interfaces != [ ] || gateway.enable) "filter.interfaces" cfg.interfaces
        "there is no gateway whose WAN it could take; list the ports to filter")
    ];

    services.vpnguard.json.filter = cfg;

    systemd.services.vpnguard-filter = {
      description = "vpnguard: flood and scan filter";
      documentation = [ "man:vpnguard-filter(1)" ];
      wantedBy = [ "multi-user.target" ];
      wants = [ "network-pre.target" ];
      before = [ "network-pre.target" ];
      reloadTriggers = [ config.environment.etc."vpnguard/config.json".source ];
      stopIfChanged = false;
      startLimitIntervalSec = 0;
      path = [ pkgs.iproute2 ];
      serviceConfig = hardened // daemon // rec {
        ExecStart = "${vpnguard} filter run";
        ExecReload = "${vpnguard} filter reload";
        # A reload of the longest lists holds the daemon up for some seconds.
        WatchdogSec = 60;
        RestrictAddressFamilies = "AF_UNIX AF_NETLINK";
        # Perfmon: the verifier allows variable packet offsets only with it.
        CapabilityBoundingSet = "CAP_BPF CAP_NET_ADMIN CAP_PERFMON";
        AmbientCapabilities = CapabilityBoundingSet;
      };
    };
  };
}
