# A backup line, and a standby gateway.
{
  config,
  lib,
  pkgs,
  ...
}:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; })
    type
    required
    option
    optional
    linkOptions
    uplinkOptions
    bare
    assertion
    lanLinks
    ;
  cfg = config.services.vpnguard.gateway;
  inherit (cfg) standby;

  line.options =
    linkOptions {
      addresses = [ "198.51.100.1/24" ];
      router = "198.51.100.254";
      routers = "Its routers, one for each address family.";
    }
    // {
      inherit (uplinkOptions) dhcp;
      interface =
        required type.interface "wan1"
          "The interface that cells leave by when the first line fails.";
      vlan =
        optional (types.ints.between 1 4094) 20
          "With this tag, the link is made as a VLAN of `port`.";
      port = optional type.interface "enp3s0" "The interface that carries the VLAN.";
      sendRate =
        optional type.rate "10Mbit"
          "The most that all tunnels together send on it. They share that by their `maxRate`.";
      receiveRate = optional type.rate "40Mbit" "The most that all peers together send to it.";
    };

  pair.options = {
    interface =
      required type.interface "pair0"
        "A port with a cable to the partner, which carries the heartbeats and which no LAN host may be able to reach.";
    macAddress =
      optional type.mac "52:54:00:00:01:04"
        "The port with this address is renamed to `interface` at boot.";
    address = required type.address "172.31.0.1" "This gateway's IPv4 address on that link.";
    partner = required type.address "172.31.0.2" "The other gateway's.";
    shared = required (types.attrsOf (types.listOf type.address)) {
      lan0 = [ "10.1.0.1" ];
    } "For each LAN link, the router addresses that the leader has.";
  };

  isOwn = link: address: lib.any (lib.hasPrefix "${address}/") link.addresses;
  notOwn =
    link:
    assertion (!lib.any (isOwn link) standby.shared.${link.interface} or [ ])
      "gateway.${link.path}.addresses"
      link.addresses
      "one of these is in standby.shared; give each gateway an address of its own here";
in
{
  options.services.vpnguard.gateway = {
    wan.backup = optional (types.submodule line) {
      interface = "wan1";
      dhcp = true;
      sendRate = "10Mbit";
    } "A second line, to which a tunnel moves when the first goes silent.";
    wan.holdDown =
      option type.span "10s" "1min"
        "How long a better line or endpoint must work before a tunnel moves back to it. That doubles each time that it fails again.";
    standby = optional (types.submodule pair) {
      interface = "pair0";
      address = "172.31.0.1";
      partner = "172.31.0.2";
      shared.lan0 = [ "10.1.0.1" ];
    } "Makes this one of two gateways at a site, of which one leads and the other stands by.";
  };

  config = lib.mkIf (cfg.enable && standby != null) {
    assertions = map notOwn (lanLinks cfg.lan);
    systemd.network = {
      enable = true;
      networks."10-vpnguard-${standby.interface}" = lib.recursiveUpdate (bare standby.interface) {
        addresses = [
          {
            Address = "${standby.address}/32";
            Peer = "${standby.partner}/32";
          }
        ];
        # The cable loses its carrier when the partner dies.
        networkConfig.ConfigureWithoutCarrier = true;
      };
      links."10-vpnguard-${standby.interface}" = lib.mkIf (standby.macAddress != null) {
        matchConfig.PermanentMACAddress = standby.macAddress;
        linkConfig.Name = standby.interface;
      };
    };
    networking.dhcpcd.denyInterfaces = [ standby.interface ];
    networking.networkmanager.unmanaged = [ standby.interface ];
    # Administrators reach the standby by way of the leader.
    networking.firewall.trustedInterfaces = [ standby.interface ];
    systemd.services.vpnguard-gateway.path = [ pkgs.keepalived ];
  };
}
