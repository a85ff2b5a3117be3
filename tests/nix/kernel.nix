# From the hooks test: its script, and what the kernel that it boots is built from.
test:

let
  inherit (test.config.hostPkgs) lib;
  inherit (test.nodes.machine.boot.kernelPackages) kernel;
  selftests = (test.config.hostPkgs.extend (import ../../pkgs)).vpnguard-kernel-selftests;
in
{
  script = test.config.testScript;
  inherit (kernel) version;
  patches = map (patch: "${patch}") kernel.patches;
  options = kernel.configfile.moduleStructuredConfig.intermediateNixConfig;
  selftests = {
    out = selftests.outPath;
    patches = map (patch: "${patch}") selftests.patches;
    buildPhase = lib.strings.unsafeDiscardStringContext selftests.buildPhase;
  };
}
