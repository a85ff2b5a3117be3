# Linux 6.12 with the series in ./patches and the options in ./config.
{ lib, linux_6_12 }:

let
  series = map (name: {
    name = lib.removeSuffix ".patch" name;
    patch = ./patches + "/${name}";
  }) (lib.filter (lib.hasSuffix ".patch") (lib.attrNames (builtins.readDir ./patches)));

  lines = lib.splitString "\n" (builtins.readFile ./config);
  names = lib.concatLists (lib.filter (match: match != null) (map (lib.match "CONFIG_(.*)=y") lines));
  options = {
    name = "vpnguard-options";
    patch = null;
    structuredExtraConfig = lib.genAttrs names (_: lib.kernel.yes);
  };
in
linux_6_12.override (old: {
  kernelPatches = old.kernelPatches or [ ] ++ series ++ [ options ];
})
