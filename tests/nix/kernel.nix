# From the hooks test: its script, and what the kernel that it boots is built from.
test:

let
  inherit (test.nodes.machine.boot.kernelPackages) kernel;
  inherit (kernel) configfile;
  selftests = (test.config.hostPkgs.extend (import ../../pkgs)).vpnguard-kernel-selftests;
in
{
  script = test.config.testScript;
  inherit (kernel) version;
  patches = map (patch: "${patch}") kernel.patches;
  options = configfile.moduleStructuredConfig.intermediateNixConfig;
  generator = {
    script = "${configfile.generateConfig}";
    AUTO_MODULES = toString configfile.autoModules;
    PREFER_BUILTIN = toString configfile.preferBuiltin;
  };
  selftests = {
    out = selftests.outPath;
    patches = map (patch: "${patch}") selftests.patches;
  };
}
