{ config, lib, ... }:

let
  inherit (import ../lib { inherit lib; }) assertion copyLinks;
  inherit (config.services.vpnguard) gateway;
  cfg = config.services.vpnguard.tap;

  findings = "/run/vpnguard/findings";

  # With a tag, the link may have other work.
  ports = lib.concatMap (
    { to, ... }: lib.optional (to.interface != null && to.vlan == null) to.interface
  ) (lib.attrValues cfg.sessions);
in
{
  imports = [ ./options.nix ];

  config = lib.mkIf cfg.enable (
    lib.mkMerge [
      (copyLinks "tap" (lib.unique ports) [ "vgtap*" ])
      {
        assertions = lib.mapAttrsToList (
          name:
          { to, ... }:
          assertion (!gateway.enable || to.interface != gateway.wan.interface)
            "tap.sessions.${name}.to.interface"
            to.interface
            "copies are LAN plaintext, and must never go onto the WAN; name a monitoring link"
        ) cfg.sessions;

        services.vpnguard.json.tap = cfg;
        systemd.services = lib.mkMerge [
          (import ../lib/attached.nix { inherit config lib; } "tap" "tap")
          {
            # It must leave a link before that becomes the WAN.
            vpnguard-tap.before = [ "vpnguard-gateway.service" ];
            vpnguard-tap.serviceConfig.ReadWritePaths = findings;
          }
        ];
        systemd.tmpfiles.rules = [ "d ${findings} 0710 vpnguard-tap vpnguard-findings" ];
      }
    ]
  );
}
