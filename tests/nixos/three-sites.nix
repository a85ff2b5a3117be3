# The example hosts, each with a LAN host, around a WAN that bridges them and watches.
{ lib, ... }:

let
  inherit (import ./lib.nix { inherit lib; })
    common
    plain
    lan
    script
    ;
  sites = {
    a = 1;
    b = 2;
    c = 3;
  };

  gateway = name: number: {
    imports = [
      common
      ../../hosts/site-${name}.nix
    ];
    # The driver calls each machine by its host name.
    networking.hostName = lib.mkForce "gw-${name}";
    virtualisation.cores = 2;
    virtualisation.interfaces = {
      wan0.vlan = number;
      lan0.vlan = 10 + number;
      mgmt0.vlan = 20;
    };
    # Little enough for emulated processors.
    services.vpnguard.gateway.leakage = {
      policy = lib.mkForce "constant";
      maxRate = lib.mkForce "500kbit";
    };

    services.vpnguard.gateway.pacer = {
      cpu = 1;
      waiveTiming = true;
    };

    # A busy builder stalls its VMs. That must not set off a search for the path's MTU, or age the queue.
    services.vpnguard.gateway.pathMtu.sizes = [ ];
    services.vpnguard.gateway.queue.delay = "1s";

    # A key is replaced at one end, and then at the other.
    services.vpnguard.gateway.ike.rotationGrace = "1h";

    specialisation = lib.optionalAttrs (name == "a") {
      changed.configuration.services.vpnguard.network.sites = {
        c.subnets = lib.mkForce [ "fd00:3::/64" ];
        d.subnets = [ "10.4.0.0/24" ];
      };
    };
  };

  ports = lib.mapAttrs' (name: vlan: lib.nameValuePair "to-${name}" { inherit vlan; }) sites;
in
{
  name = "vpnguard-three-sites";

  nodes =
    lib.concatMapAttrs (name: number: {
      "gw-${name}" = gateway name number;
      "lan-${name}" = lan number;
    }) sites
    // {
      wan = {
        imports = [
          common
          (plain "br0" "192.0.2.254" "2001:db8::254")
        ];
        virtualisation.interfaces = ports;
        networking.bridges.br0.interfaces = lib.attrNames ports;
      };
    };

  skipTypeCheck = true;
  testScript = script "appliance" ''{"a": gw_a, "b": gw_b, "c": gw_c}, {"a": lan_a, "b": lan_b, "c": lan_c}, wan'';
}
