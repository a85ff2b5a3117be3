# Openings in NixOS's own firewall. What comes from inside has already passed both locks.
{ config, lib, ... }:

let
  inherit (import ../lib { inherit lib; }) lanLinks wanDevice tun;
  inherit (import ../prefix.nix { inherit lib; }) isDefault;
  inherit (config.services.vpnguard) management;
  inherit (config.networking.firewall) backend filterForward;
  cfg = config.services.vpnguard.gateway;
  links = lanLinks cfg.lan;
  insides = map (link: link.interface) links ++ [ tun ];
  listed = lib.concatMapStringsSep ", " builtins.toJSON insides;
  hasDhcp = lib.any (link: link.dhcp.range != null || link.dhcp.relay != null) links;
in
{
  config.networking.firewall = lib.mkIf cfg.enable {
    interfaces = lib.mkMerge [
      (lib.genAttrs
        ([ (wanDevice cfg.wan) ] ++ lib.optional (cfg.wan.backup != null) cfg.wan.backup.interface)
        (_: {
          allowedUDPPorts = lib.optionals cfg.openFirewall [
            500
            4500
          ];
        })
      )
      (lib.mkIf hasDhcp (
        lib.genAttrs insides (_: {
          allowedUDPPorts = [ 67 ];
        })
      ))
    ];
    # Packets from inside are not tracked, so the answers to the gateway's own count as new.
    trustedInterfaces = lib.optionals (management.admins != [ ]) insides;
    extraInputRules = lib.mkIf (backend == "nftables") ''
      iifname { ${listed} } icmp type echo-reply accept
    '';
    extraCommands = lib.mkIf (backend == "iptables") (
      lib.concatMapStrings (link: ''
        iptables -w -A nixos-fw -i ${lib.escapeShellArg link} -p icmp --icmp-type echo-reply -j nixos-fw-accept
      '') insides
    );
    # Replies from the way out come by the LAN, and cells by the backup, while the default route points at the WAN.
    checkReversePath = lib.mkIf (lib.any isDefault cfg.lan.subnets || cfg.wan.backup != null) (
      lib.mkDefault "loose"
    );
    extraForwardRules = lib.mkIf filterForward ''
      iifname { ${listed} } oifname { ${listed} } accept
    '';
  };
}
