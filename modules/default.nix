# The services.vpnguard tree. Each part adds its share of one JSON file, which the program checks.
{
  config,
  lib,
  pkgs,
  ...
}:

let
  cfg = config.services.vpnguard;
  canRun = pkgs.stdenv.buildPlatform.canExecute pkgs.stdenv.hostPlatform;
  checker = if canRun then cfg.package else pkgs.buildPackages.callPackage ../pkgs/vpnguard.nix { };
in
{
  imports = [
    ./containers
    ./dashboard.nix
    ./filter
    ./gateway
    ./management.nix
    ./metrics.nix
    ./monitor
    ./network
    ./online.nix
    ./tap
    ./users.nix
  ];

  options.services.vpnguard = {
    package = lib.mkOption {
      type = lib.types.package;
      default = pkgs.vpnguard or (pkgs.callPackage ../pkgs/vpnguard.nix { });
      defaultText = lib.literalExpression "pkgs.vpnguard";
      description = "The vpnguard package. The default needs no overlay.";
    };

    json = lib.mkOption {
      type = lib.types.attrsOf lib.types.raw;
      default = { };
      internal = true;
      description = "The options that the program reads, by part.";
    };
  };

  config = lib.mkIf (cfg.json != { }) {
    environment.etc."vpnguard/config.json".source =
      pkgs.runCommand "vpnguard.json"
        {
          json = builtins.toJSON cfg.json;
          passAsFile = [ "json" ];
        }
        ''
          ${lib.getExe checker} check --config "$jsonPath"
          cp "$jsonPath" $out
        '';

    environment.systemPackages = [ cfg.package ];
  };
}
