# The options of the WAN, and of the LAN's links.
{ lib, ... }:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; })
    type
    required
    option
    optional
    list
    file
    linkOptions
    uplinkOptions
    ;

  tagging = port: {
    vlan =
      optional (types.ints.between 1 4094) 10
        "With this tag, the link is made as a VLAN of `port`.";
    port = optional type.interface "enp2s0" "The interface that carries the VLAN.${port}";
  };

  pppoe.options = {
    user = required types.singleLineStr "branch@isp.example" "The name that the provider gave.";
    passwordFile = file required "/var/lib/secrets/pppoe" "A run-time file with its password.";
    service =
      optional types.singleLineStr "business"
        "The service to ask for, if the provider names one.";
  };

  dhcp = {
    range =
      optional types.str "10.1.0.100-10.1.0.199"
        "The IPv4 addresses that the gateway leases on this link.";
    relay = optional type.address "10.1.0.5" "A DHCP server, at any site, that leases them instead.";
    dns = list type.address [ "10.1.0.53" ] "The name servers in a lease.";
    ntp = list type.address [ "10.1.0.123" ] "The time servers in a lease.";
    domain = optional type.host "office.example.org" "The domain in a lease.";
    leaseTime = option type.span "12h" "1h" "How long a lease lasts.";
    reservations = option (types.attrsOf type.address) { } {
      "52:54:00:12:34:56" = "10.1.0.20";
    } "Fixed addresses, by MAC address.";
  };

  lanLink =
    port:
    linkOptions {
      addresses = [ "10.1.0.1/24" ];
      router = "10.1.0.254";
      routers = "Routers on this link, one for each address family, that lead to those `subnets` which are not on it.";
    }
    // tagging port
    // {
      inherit dhcp;
      routes = option (types.attrsOf type.address) { } {
        "10.1.64.0/18" = "10.1.0.253";
      } "Subnets behind other routers on this link, each with its router.";
      bond = list type.interface [
        "enp2s0"
        "enp3s0"
      ] "With these ports, the link is made as a bond of them.";
      bondMode =
        option
          (types.enum [
            "active-backup"
            "802.3ad"
          ])
          "active-backup"
          "802.3ad"
          "`active-backup` works with any switch. `802.3ad` uses all ports, and needs LACP there.";
    };

  link.options = lanLink " Unset, it is `lan.interface`." // {
    subnets = list type.prefix [
      "10.1.8.0/21"
    ] "The part of `lan.subnets` that is behind this link, besides its `addresses` and `routes`.";
  };
in
{
  options.services.vpnguard.gateway = {
    wan =
      uplinkOptions
      // linkOptions {
        addresses = [ "192.0.2.1/24" ];
        router = "192.0.2.254";
        routers = "Default routers, one for each address family.";
      }
      // tagging ""
      // {
        interface = required type.interface "wan0" "The interface that cells leave by.";
        pppoe = optional (types.submodule pppoe) {
          user = "branch@isp.example";
          passwordFile = "/var/lib/secrets/pppoe";
        } "Dials the provider on `interface`, and takes the address and the default route from there.";
        forwardFrom =
          list type.interface [ "docker0" ]
            "Other interfaces whose packets may be forwarded to the WAN in clear. Unless `shared` is set, each waits about 0.2 s, and 2,000 pass in a second. With any, no leakage bound holds.";
        shared =
          optional types.bool true
            "Whether this machine's other programs, such as SSH and Nix, may use the WAN. If so, no leakage bound holds. Unset means no, but is refused where SSH may be the only way in.";
        lookups =
          list type.host [ "time.example.org" ]
            "Host names that may be looked up on the WAN. The peers' endpoints and the machine's time servers always may.";
      };

    lan = lanLink "" // {
      interface =
        required type.interface "lan0"
          "The first interface whose hosts are confined. It has all of `subnets` that `links` do not.";
      subnets = required (types.listOf type.prefix) [
        "10.1.0.0/24"
        "fd00:1::/64"
      ] "The addresses behind this gateway. A site with the only way out adds `0.0.0.0/0` and `::/0`.";
      links = option (types.attrsOf (types.submodule link)) { } {
        voice = {
          vlan = 20;
          addresses = [ "10.1.20.1/24" ];
        };
      } "Further ports, VLANs and bonds of the LAN, by interface name.";
    };
  };
}
