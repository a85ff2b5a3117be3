packages:

builtins.mapAttrs (_: import ./steps.nix) {
  inherit (packages) vpnguard;
  strongswan = packages.vpnguard-strongswan;
  monitoring = packages.vpnguard-monitoring;
}
