# The text of docs/options.md.
{ pkgs }:

let
  inherit (pkgs) lib;
  inherit ((pkgs.nixos ../../modules/appliance).options.services) vpnguard;
  shown = lib.filter (option: option.visible && !option.internal) (
    lib.optionAttrSetToDocList vpnguard
  );

  oneLine =
    text:
    lib.concatStringsSep " " (lib.filter lib.isString (builtins.split "[[:space:]]+" (lib.trim text)));
  cell = text: lib.replaceStrings [ "|" ] [ "\\|" ] (oneLine text);
  code = value: "`${cell value.text}`";
  row =
    option:
    lib.concatStringsSep " | " [
      "| `${lib.removePrefix "services.vpnguard." option.name}`"
      (cell option.type)
      (if option ? default then code option.default else "required")
      (if option ? example then code option.example else "")
      "${cell option.description} |\n"
    ];

  part = option: if lib.length option.loc > 3 then lib.elemAt option.loc 2 else "general";
  table =
    name: options:
    ''

      ## ${name}

      | Option | Type | Default | Example | Meaning |
      |---|---|---|---|---|
    ''
    + lib.concatMapStrings row options;
in
''
  # Options

  All are under `services.vpnguard`. This page is generated from the modules by `make options NIXPKGS=DIR`.
  [Configuration](configuration.md) gives the units and the limits.
''
+ lib.concatStrings (lib.mapAttrsToList table (lib.groupBy part shown))
