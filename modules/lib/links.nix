# The options of a network link, and what networkd makes of them.
{ lib }:

let
  inherit (import ./options.nix { inherit lib; })
    type
    optional
    list
    flag
    ;
in
rec {
  linkOptions = examples: {
    macAddress =
      optional type.mac "52:54:00:00:01:01"
        "The port with this address is renamed to `interface` at boot or, under a VLAN, to `port`.";
    addresses =
      list type.prefix examples.addresses
        "Static addresses. With none, and no DHCP, the link is left to your own configuration.";
    routers = list type.address [ examples.router ] examples.routers;
  };

  uplinkOptions = {
    dhcp = flag "Whether to take addresses from DHCP and from router advertisements.";
    dns = list type.address [ "192.0.2.53" ] "Name servers on this link, for the machine itself.";
    ntp = list type.host [ "192.0.2.123" ] "Time servers on this link, for the machine itself.";
  };

  tun = "vpnguard0";
  ppp = "vpnguard-ppp";
  # The interface that has the WAN's addresses.
  wanDevice = wan: if wan.pppoe == null then wan.interface else ppp;

  # On a LAN link, `dhcp` is the server's.
  takesLease = link: link.dhcp or false == true;
  isVlan = link: link.vlan or null != null;
  isMade = link: isVlan link || link.bond or [ ] != [ ];
  isManaged =
    link: link.addresses != [ ] || takesLease link || isMade link || link.pppoe or null != null;

  # The LAN's first link and the others, each with its `interface` and the path of its options.
  lanLinks =
    lan:
    [ (lan // { path = "lan"; }) ]
    ++ lib.mapAttrsToList (
      interface: link:
      link
      // {
        inherit interface;
        path = "lan.links.${interface}";
        port = if isVlan link then lib.defaultTo lan.interface link.port else link.port;
      }
    ) lan.links;

  # The WAN and its backup, each with the path of its options.
  uplinks =
    wan:
    [ (wan // { path = "wan"; }) ]
    ++ lib.optional (wan.backup != null) (wan.backup // { path = "wan.backup"; });

  # What a further link claims of the site's addresses.
  claimedBy =
    link: lib.unique (link.subnets or [ ] ++ link.addresses or [ ] ++ lib.attrNames link.routes or { });

  # A port with no address, which says nothing itself.
  bare = name: {
    matchConfig.Name = name;
    networkConfig = {
      LinkLocalAddressing = "no";
      IPv6AcceptRA = false;
      LLDP = false;
    };
    linkConfig.RequiredForOnline = false;
  };

  # A link that says nothing unasked.
  networkd = link: extra: {
    networks."10-vpnguard-${link.interface}" = lib.mkIf (isManaged link) (
      lib.mkMerge [
        {
          matchConfig.Name = link.interface;
          address = link.addresses;
          dns = link.dns or [ ];
          ntp = link.ntp or [ ];
          networkConfig = {
            DHCP = if takesLease link then "yes" else "no";
            IPv6AcceptRA = takesLease link;
            LLMNR = false;
            MulticastDNS = false;
            LLDP = false;
            # Addresses stay when a cable is pulled, so that nothing else reacts to it.
            ConfigureWithoutCarrier = link.addresses != [ ];
          };
          dhcpV4Config.SendHostname = false;
        }
        extra
      ]
    );
    links."10-vpnguard-${link.interface}" = lib.mkIf (link.macAddress != null) {
      matchConfig.PermanentMACAddress = link.macAddress;
      linkConfig.Name = if isVlan link then link.port else link.interface;
    };
    enable = lib.mkIf (isManaged link) true;
  };

  # Ports that carry nothing but copies, and devices that a daemon makes. A port's own configuration wins.
  copyLinks = part: ports: devices: {
    networking.dhcpcd.denyInterfaces = ports ++ devices;
    networking.networkmanager.unmanaged = map (name: "interface-name:${name}") (ports ++ devices);
    systemd.network.networks = {
      "10-vpnguard-${part}-devices" = {
        matchConfig.Name = devices;
        linkConfig.Unmanaged = true;
      };
      "70-vpnguard-${part}-ports" = lib.mkIf (ports != [ ]) (bare ports);
    };
  };
}
