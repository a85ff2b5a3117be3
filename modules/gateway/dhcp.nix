# dnsmasq reads what any LAN host sends, so it can speak only from its own port, and only to the inside.
{
  config,
  lib,
  pkgs,
  ...
}:

let
  inherit (import ../lib { inherit lib; }) hardened lanLinks;
  inherit (import ../prefix.nix { inherit lib; }) isDefault;
  cfg = config.services.vpnguard.gateway;
  served = lib.filter (link: link.dhcp.range != null || link.dhcp.relay != null) (lanLinks cfg.lan);
in
{
  config.systemd.services.vpnguard-dhcp = lib.mkIf (cfg.enable && served != [ ]) {
    description = "vpnguard: DHCP on the LAN";
    wantedBy = [ "multi-user.target" ];
    after = [
      "network.target"
      "vpnguard-confine.service"
    ];
    path = [ pkgs.dnsmasq ];
    restartTriggers = [
      (builtins.toJSON (map (link: { inherit (link) interface addresses dhcp; }) served))
      (builtins.toJSON cfg.standby)
    ];
    startLimitIntervalSec = 0;
    serviceConfig = hardened "dhcp" // rec {
      ExecStart = "${config.services.vpnguard.package}/libexec/vpnguard-gateway dhcp --state-dir /var/lib/${StateDirectory}";
      Restart = "always";
      RestartSec = 2;
      DynamicUser = true;
      StateDirectory = "vpnguard-dhcp";
      CapabilityBoundingSet = "CAP_NET_BIND_SERVICE";
      AmbientCapabilities = CapabilityBoundingSet;
      RestrictAddressFamilies = "AF_UNIX AF_NETLINK AF_INET AF_INET6";
      # `ip` asks bpf() about a port's XDP program, and does without the answer.
      SystemCallErrorNumber = "EPERM";
      SocketBindDeny = "any";
      SocketBindAllow = "ipv4:udp:67";
      IPAddressDeny = "any";
      IPAddressAllow = [
        "0.0.0.0"
        "255.255.255.255"
      ]
      ++ lib.filter (subnet: !isDefault subnet) cfg.lan.subnets
      ++ lib.concatMap (link: link.addresses ++ lib.remove null [ link.dhcp.relay ]) served;
    };
  };
}
