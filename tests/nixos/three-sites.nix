# The example hosts, each with a LAN host, around a WAN that bridges them and watches. Addresses
# and link names are the lab's, so the scenarios are the same ones.
{ lib, ... }:

let
  sites = { a = 1; b = 2; c = 3; };

  common = { pkgs, ... }: {
    networking.useDHCP = false;
    environment.systemPackages = [
      pkgs.nmap
      pkgs.tcpdump
      (pkgs.runCommand "vpnguard-test-tools" { buildInputs = [ pkgs.python3 ]; } ''
        install -D -t $out/bin ${../tools}/*
        patchShebangs $out/bin
      '')
    ];
  };

  plain = link: ipv4: ipv6: {
    networking.firewall.enable = false;
    networking.interfaces.${link} = {
      ipv4.addresses = [{ address = ipv4; prefixLength = 24; }];
      ipv6.addresses = [{ address = ipv6; prefixLength = 64; }];
    };
  };

  gateway = name: number: {
    imports = [ common ../../hosts/site-${name}.nix ];
    # The driver calls each machine by its host name.
    networking.hostName = lib.mkForce "gw-${name}";
    virtualisation.cores = 2;
    virtualisation.interfaces = { wan0.vlan = number; lan0.vlan = 10 + number; mgmt0.vlan = 20; };
    # Little enough for emulated processors.
    services.vpnguard.gateway.leakage = { policy = lib.mkForce "constant"; maxRate = lib.mkForce "500kbit"; };

    specialisation = lib.optionalAttrs (name == "a") {
      changed.configuration.services.vpnguard.network.sites = {
        c.subnets = lib.mkForce [ "fd00:3::/64" ];
        d.subnets = [ "10.4.0.0/24" ];
      };
    };
  };

  lan = number:
    let n = toString number; in {
      imports = [ common (plain "lan0" "10.${n}.0.10" "fd00:${n}::10") ];
      virtualisation.interfaces.lan0.vlan = 10 + number;
      networking.defaultGateway = { address = "10.${n}.0.1"; interface = "lan0"; };
      networking.defaultGateway6 = { address = "fd00:${n}::1"; interface = "lan0"; };
    };

  ports = lib.mapAttrs' (name: vlan: lib.nameValuePair "to-${name}" { inherit vlan; }) sites;
in
{
  name = "vpnguard-three-sites";

  nodes = lib.concatMapAttrs (name: number: { "gw-${name}" = gateway name number; "lan-${name}" = lan number; }) sites // {
    wan = {
      imports = [ common (plain "br0" "192.0.2.254" "2001:db8::254") ];
      virtualisation.interfaces = ports;
      networking.bridges.br0.interfaces = lib.attrNames ports;
    };
  };

  # The driver's type checker cannot see the harness, which `make lint` checks.
  skipTypeCheck = true;
  testScript = ''
    import importlib
    import sys

    sys.path.insert(0, "${lib.fileset.toSource { root = ../.; fileset = lib.fileset.fileFilter (file: file.hasExt "py") ../harness; }}")
    appliance = importlib.import_module("harness.appliance")

    start_all()
    appliance.run({"a": gw_a, "b": gw_b, "c": gw_c}, {"a": lan_a, "b": lan_b, "c": lan_c}, wan, subtest)
  '';
}
