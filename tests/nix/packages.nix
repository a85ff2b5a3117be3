# What the real nixpkgs, which any NixOS test has at hand, makes of our packages.
test:

let
  steps = import ../packages/steps.nix;
  pkgs = test.config.hostPkgs.extend (import ../../pkgs);
  inherit (pkgs) lib;

  following = change: pkgs.vpnguard-strongswan.override { strongswan = pkgs.strongswan // change; };
  fixed = following { version = "6.1.0"; };
  isRefused = package: !(builtins.tryEval package.drvPath).success;
  # mkDerivation keeps no record of which attributes came from `env`.
  fromEnv = [
    "BPF_CLANG"
    "BPF_HEADERS"
    "CLANG"
  ];
  describe = package: {
    steps = steps (package // { environment = lib.filter (name: package ? ${name}) fromEnv; });
    meta = { inherit (package.meta) description platforms; };
  };
in
{
  packages = lib.mapAttrs (_: describe) {
    inherit (pkgs) vpnguard vpnguard-monitoring vpnguard-kernel-selftests;
    vpnguard-strongswan = following { version = "6.0.7"; };
  };

  strongswan = {
    takesNixpkgs = lib.all (name: fixed.${name} == pkgs.strongswan.${name}) [
      "src"
      "patches"
    ];
    lacksTools = map lib.getName (
      lib.subtractLists fixed.nativeBuildInputs pkgs.strongswan.nativeBuildInputs
    );
    refused = map isRefused [
      fixed
      (fixed.overrideAttrs {
        version = "6.0.7";
        __intentionallyOverridingVersion = true;
      })
      (pkgs.vpnguard.override {
        vpnguard-strongswan = pkgs.strongswan // {
          version = "6.0.7";
        };
      })
      (following {
        version = "6.1.0";
        meta = pkgs.strongswan.meta // {
          knownVulnerabilities = [ "a made-up flaw" ];
        };
      })
    ];
  };

  hardening = pkgs.stdenv.cc.defaultHardeningFlags;
  clang = pkgs.llvmPackages.clang-unwrapped.version;
  linux = pkgs.linuxPackages.kernel.version;
}
