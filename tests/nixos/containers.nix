# The example container host, on the patched kernel.
{ lib, ... }:

let
  inherit (import ./lib.nix { inherit lib; }) script;
in
{
  name = "vpnguard-containers";

  nodes.machine = { pkgs, ... }: {
    imports = [ ../../hosts/containers.nix ];
    networking.hostName = lib.mkForce "machine";
    # A test's machine has no switch unless asked, and the check before one is tested too.
    system.switch.enable = true;
    environment.systemPackages = [
      pkgs.crun
      pkgs.curl
    ];
    virtualisation = {
      cores = 2;
      memorySize = 2048;
      diskSize = 4096;
      interfaces.mgmt0.vlan = 20;
    };
  };

  skipTypeCheck = true;
  testScript = script "containers" ''machine, "localhost/example"'';
}
