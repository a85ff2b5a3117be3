# The two example hosts of a cluster.
{ lib, ... }:

let
  inherit (import ./lib.nix { inherit lib; }) script;
  node = name: host: { pkgs, ... }: {
    imports = [ host ];
    networking.hostName = lib.mkForce name;
    environment.systemPackages = [
      pkgs.crun
      pkgs.openssl
    ];
    virtualisation = {
      cores = 2;
      memorySize = 2048;
      diskSize = 4096;
      interfaces.mgmt0.vlan = 20;
    };
  };
in
{
  name = "vpnguard-cluster";

  nodes = lib.mapAttrs node {
    a = ../../hosts/cluster-1.nix;
    b = ../../hosts/cluster-2.nix;
  };

  skipTypeCheck = true;
  testScript = script "two_hosts" ''a, b, "localhost/example"'';
}
