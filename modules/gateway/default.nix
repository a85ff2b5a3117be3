{ config, lib, ... }:

let
  cfg = config.services.vpnguard.gateway;
in
{
  imports = [
    ./options.nix
    ./leakage.nix
    ./path.nix
    ./assertions.nix
    ./links.nix
    ./units.nix
  ];

  # Addresses are networkd's business, so the program is not told of them.
  config.services.vpnguard.json = lib.mkIf cfg.enable {
    gateway = removeAttrs cfg [ "openFirewall" ] // {
      wan = { inherit (cfg.wan) interface forwardFrom; };
      lan = { inherit (cfg.lan) interface subnets; };
    };
  };
}
