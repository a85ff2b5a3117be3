# Addresses and routes. The program adds the routes into the tunnels.
{ config, lib, ... }:

let
  inherit (import ../lib { inherit lib; })
    networkd
    isManaged
    lanLinks
    uplinks
    claimedBy
    tun
    ppp
    ;
  prefix = import ../prefix.nix { inherit lib; };
  cfg = config.services.vpnguard.gateway;
  inherit (cfg) lan wan;
  links = lanLinks lan;

  # A LAN's default route is for the LAN and the tunnels only, so it gets a table of its own.
  exitTable = 30312;
  isTaken =
    subnet:
    lib.any (other: prefix.contains other subnet && prefix.isDefault other == prefix.isDefault subnet) (
      lib.concatMap claimedBy (lib.tail links)
    );
  routesOf =
    link:
    let
      own = if link.path == "lan" then lib.filter (subnet: !isTaken subnet) lan.subnets else link.subnets;
      far = lib.filter (subnet: !prefix.isWithin link.addresses subnet) own;
      via =
        router:
        lib.genAttrs (lib.filter (subnet: prefix.isIPv6 subnet == prefix.isIPv6 router) far) (_: router);
    in
    lib.mapAttrsToList (
      Destination: Gateway:
      {
        inherit Destination Gateway;
      }
      // lib.optionalAttrs (prefix.isDefault Destination) { Table = exitTable; }
    ) (lib.mergeAttrsList (map via link.routers) // link.routes);
  exitRules = map (IncomingInterface: {
    inherit IncomingInterface;
    Priority = 30314;
    Table = exitTable;
    Family = "both";
  }) ([ tun ] ++ map (link: link.interface) links);
  inside =
    link:
    networkd link rec {
      routes = routesOf link;
      routingPolicyRules = lib.optionals (lib.any (route: route ? Table) routes) exitRules;
      networkConfig.LinkLocalAddressing = lib.mkIf (link.addresses == [ ]) "no";
      linkConfig.RequiredForOnline = false;
    };

  endpoints = lib.remove null (
    lib.concatMap (peer: [ peer.endpoint ] ++ peer.moreEndpoints) (lib.attrValues cfg.peers)
  );
  names = lib.filter prefix.isName (endpoints ++ config.services.vpnguard.json.gateway.wan.lookups);
  uplink = {
    gateway = wan.routers;
    # The gateway withholds other names, and resolved would take that for a broken server.
    domains = lib.optionals (wan.shared != true) (map (name: "~${name}") names);
    networkConfig.DNSDefaultRoute = lib.mkIf (wan.shared != true) false;
  };
  outside =
    if wan.pppoe == null then
      [ (networkd wan uplink) ]
    else
      [
        (networkd
          (
            wan
            // {
              dns = [ ];
              ntp = [ ];
            }
          )
          {
            networkConfig.LinkLocalAddressing = "no";
            linkConfig.RequiredForOnline = "carrier";
          }
        )
        (networkd
          (
            wan
            // {
              interface = ppp;
              macAddress = null;
            }
          )
          (
            lib.recursiveUpdate uplink {
              # They are pppd's.
              networkConfig.KeepConfiguration = true;
              networkConfig.IPv6AcceptRA = lib.mkForce true;
              linkConfig.RequiredForOnline = false;
            }
          )
        )
      ];
  # Above that of the first line, however it gets its route, and below the management link's.
  RouteMetric = 2048;
  backup = networkd wan.backup (
    removeAttrs uplink [ "gateway" ]
    // {
      routes = map (Gateway: {
        inherit Gateway;
        Metric = RouteMetric;
      }) wan.backup.routers;
      dhcpV4Config = { inherit RouteMetric; };
      ipv6AcceptRAConfig = { inherit RouteMetric; };
      linkConfig.RequiredForOnline = false;
    }
  );

  ours = [ tun ] ++ map (link: link.interface) (lib.filter isManaged (uplinks wan ++ links));
in
{
  config = lib.mkIf cfg.enable {
    systemd.network = lib.mkMerge (
      outside
      ++ lib.optional (wan.backup != null) backup
      ++ map inside links
      ++ [
        {
          networks."10-${tun}" = {
            matchConfig.Name = tun;
            linkConfig.Unmanaged = true;
          };
          config.networkConfig.ManageForeignRoutingPolicyRules = false;
        }
      ]
    );

    networking.dhcpcd.denyInterfaces = ours;
    networking.networkmanager.unmanaged = ours;

    # `vpnguard gateway confine` switches forwarding on once the firewall stands. No default may race it.
    boot.kernel.sysctl = lib.genAttrs [
      "net.ipv4.conf.all.forwarding"
      "net.ipv6.conf.all.forwarding"
    ] (_: lib.mkOverride 900 null);
  };
}
