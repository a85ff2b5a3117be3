# Option types, short ways to declare an option, and assertions on one.
{ lib }:

let
  inherit (lib) types;
  # Only the shape: the program judges the value when the system is built.
  text =
    description: pattern:
    types.strMatching pattern
    // {
      inherit description;
      descriptionClass = "noun";
    };
  withUnit = what: text "${what} with its unit" "[0-9.]+ *[^0-9. ].*";
in
rec {
  type = {
    rate = withUnit "rate";
    span = withUnit "time";
    size = withUnit "size";
    interface = text "interface name" "[A-Za-z0-9][A-Za-z0-9_.-]{0,14}";
    prefix = text "address with its prefix length" "([0-9]{1,3}(\\.[0-9]{1,3}){3}|[0-9A-Fa-f]*:[0-9A-Fa-f:.]+)/[0-9]{1,3}";
    network = text "address or subnet" "[0-9A-Fa-f:.]+(/[0-9]{1,3})?";
    address = text "IP address" "[0-9A-Fa-f:.]+";
    pattern = text "interface name or pattern" "[A-Za-z0-9*?][A-Za-z0-9_.*?-]*";
    range = types.either types.ints.u16 (text "range of numbers" "[0-9]+-[0-9]+");
    host = text "IP address or DNS name" "[A-Za-z0-9:][A-Za-z0-9:._-]*";
    mac = text "MAC address" "[0-9A-Fa-f]{2}(:[0-9A-Fa-f]{2}){5}";
  };

  required =
    type: example: description:
    lib.mkOption { inherit type example description; };
  option =
    type: default: example: description:
    lib.mkOption {
      inherit
        type
        default
        example
        description
        ;
    };
  optional = type: option (types.nullOr type) null;
  list = type: option (types.listOf type) [ ];
  flag = option types.bool false true;
  on = option types.bool true false;

  # toString keeps a Nix path from being copied to the store.
  file =
    base: example: description:
    base types.path example description // { apply = lib.mapNullable toString; };

  assertion = holds: path: value: remedy: {
    assertion = holds;
    message = "services.vpnguard.${path} = ${builtins.toJSON value}: ${remedy}";
  };
}
