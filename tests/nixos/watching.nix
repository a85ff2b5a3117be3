# Site a's tap, and the example monitor on its management network, with both kinds of delivery.
{ lib, ... }:

let
  inherit (import ./lib.nix { inherit lib; }) common lan script;
in
{
  name = "vpnguard-watching";

  nodes = {
    lan-a = lan 1;

    gw-a = {
      imports = [
        common
        ../../hosts/site-a.nix
        ../../hosts/tap.nix
      ];
      networking.hostName = lib.mkForce "gw-a";
      virtualisation.cores = 2;
      virtualisation.interfaces = {
        wan0.vlan = 1;
        lan0.vlan = 11;
        mgmt0.vlan = 20;
      };
      services.vpnguard.gateway.peers = lib.mkForce { };
      services.vpnguard.tap.sessions.tagged = {
        sources = [ "lan*" ];
        # Every kind of condition, so that this kernel verifies all of the program.
        rules = [
          {
            action = "exclude";
            macs = [ "02:00:00:00:00:01" ];
            vlans = [ "5-6" ];
            networks = [
              "10.9.0.0/16"
              "fd09::/16"
            ];
            ports = [ 22 ];
          }
          { protocols = [ "icmp" ]; }
        ];
        truncate = "200B";
        maxRate = "10Mbit";
        to = {
          interface = "mgmt0";
          vlan = 100;
        };
      };
    };

    monitor = {
      imports = [
        common
        ../../hosts/monitor.nix
      ];
      virtualisation.memorySize = 2048;
      virtualisation.interfaces.mgmt0.vlan = 20;
      services.vpnguard.monitor = {
        feeds.cable = {
          interface = lib.mkForce "mgmt0";
          vlan = 100;
        };
        # Emulated machines are slow.
        duplicateWindow = "5s";
      };
    };
  };

  skipTypeCheck = true;
  testScript = script "watching" "gw_a, lan_a, monitor";
}
