# The modules' options with their defaults, evaluated without nixpkgs.
let
  opaque =
    names:
    builtins.listToAttrs (
      map (name: {
        inherit name;
        value = { };
      }) names
    );
  holding = item: { inherit item; };
  lib = {
    mkOption = option: option // { isOption = true; };
    mkEnableOption =
      _:
      lib.mkOption {
        type = { };
        default = false;
      };
    mergeAttrsList = builtins.foldl' (all: one: all // one) { };
    inherit (builtins) mapAttrs;
    optional = is: one: if is then [ one ] else [ ];
    types =
      opaque [
        "bool"
        "path"
        "port"
        "singleLineStr"
        "str"
      ]
      // {
        attrsOf = holding;
        listOf = holding;
        nullOr = type: type;
        submodule = module: { inherit (module) options; };
        either = _: _: { };
        enum = _: { };
        strMatching = _: { };
        ints =
          opaque [
            "positive"
            "u8"
            "u16"
            "unsigned"
          ]
          // {
            between = _: _: { };
          };
        numbers = {
          nonnegative = { };
          between = _: _: { };
        };
      };
  };

  ofType =
    type:
    if type ? options then
      { options = ofOptions type.options; }
    else if type ? item then
      { item = ofType type.item; }
    else
      { };
  ofOptions = builtins.mapAttrs (
    _: one:
    if one ? isOption then
      ofType one.type // (if one ? default then { inherit (one) default; } else { })
    else
      { options = ofOptions one; }
  );
  arguments = {
    inherit lib;
    pkgs = { };
    config.services.vpnguard = {
      gateway.enable = true;
      management.interface = null;
    };
  };
  ofFile =
    file:
    let
      module = import file;
    in
    ofOptions (module (builtins.intersectAttrs (builtins.functionArgs module) arguments))
      .options.services.vpnguard;
in
map ofFile [
  ../../modules/containers/cluster.nix
  ../../modules/containers/kubernetes.nix
  ../../modules/containers/options.nix
  ../../modules/filter/options.nix
  ../../modules/gateway/failover.nix
  ../../modules/gateway/leakage.nix
  ../../modules/gateway/link-options.nix
  ../../modules/gateway/options.nix
  ../../modules/gateway/path.nix
  ../../modules/management.nix
  ../../modules/metrics.nix
  ../../modules/monitor/options.nix
  ../../modules/tap/options.nix
]
