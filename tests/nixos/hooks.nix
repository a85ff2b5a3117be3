# The patched kernel passes the selftests of its series.
{ lib, hostPkgs, ... }:

let
  inherit (import ./lib.nix { inherit lib; }) script;
  ours = hostPkgs.extend (import ../../pkgs);
in
{
  name = "vpnguard-hooks";

  nodes.machine = {
    boot.kernelPackages = ours.linuxPackagesFor ours.vpnguard-kernel;
    # Some tests race two threads.
    virtualisation.cores = 2;
  };

  skipTypeCheck = true;
  testScript = script "hooks" ''machine, "${ours.vpnguard-kernel-selftests}"'';
}
