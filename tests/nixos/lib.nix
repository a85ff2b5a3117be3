# What the NixOS tests share. Addresses and link names are the lab's, so the scenarios are the same ones.
{ lib }:

rec {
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
      ipv4.addresses = [
        {
          address = ipv4;
          prefixLength = 24;
        }
      ];
      ipv6.addresses = [
        {
          address = ipv6;
          prefixLength = 64;
        }
      ];
    };
  };

  lan =
    number:
    let
      n = toString number;
    in
    {
      imports = [
        common
        (plain "lan0" "10.${n}.0.10" "fd00:${n}::10")
      ];
      virtualisation.interfaces.lan0.vlan = 10 + number;
      networking.defaultGateway = {
        address = "10.${n}.0.1";
        interface = "lan0";
      };
      networking.defaultGateway6 = {
        address = "fd00:${n}::1";
        interface = "lan0";
      };
    };

  # Runs a module of tests/harness. The driver's type checker cannot see it, but `make lint` does.
  script = module: arguments: ''
    import importlib
    import sys

    sys.path.insert(0, "${
      lib.fileset.toSource {
        root = ../.;
        fileset = lib.fileset.fileFilter (file: file.hasExt "py") ../harness;
      }
    }")
    start_all()
    importlib.import_module("harness.${module}").run(${arguments}, subtest)
  '';
}
