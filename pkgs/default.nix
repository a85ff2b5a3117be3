final: _: {
  vpnguard = final.callPackage ./vpnguard.nix { };
  vpnguard-strongswan = final.callPackage ./strongswan { };
  vpnguard-monitoring = final.callPackage ./monitoring { };
}
