{ pkgs }:

{
  inherit (pkgs.extend (import ../../pkgs)) vpnguard vpnguard-monitoring;

  three-sites = pkgs.testers.runNixOSTest ./three-sites.nix;

  watching = pkgs.testers.runNixOSTest ./watching.nix;

  hooks = pkgs.testers.runNixOSTest ./hooks.nix;

  containers = pkgs.testers.runNixOSTest ./containers.nix;

  cluster = pkgs.testers.runNixOSTest ./cluster.nix;

  options-doc = pkgs.runCommand "vpnguard-options-doc" {
    current = import ./options-doc.nix { inherit pkgs; };
    passAsFile = [ "current" ];
  } ''diff -u ${../../docs/options.md} "$currentPath" && touch $out'';
}
