{ config, lib, ... }:

let
  inherit (import ../lib { inherit lib; }) lanLinks claimedBy;
  inherit (import ../prefix.nix { inherit lib; }) isName;
  cfg = config.services.vpnguard.gateway;
  timeServers = config.networking.timeServers ++ lib.defaultTo [ ] config.services.timesyncd.servers;

  further =
    link:
    lib.nameValuePair link.interface {
      inherit (link) port bond dhcp;
      subnets = claimedBy link;
    };
in
{
  imports = [
    ./options.nix
    ./link-options.nix
    ./failover.nix
    ./leakage.nix
    ./path.nix
    ./assertions.nix
    ./links.nix
    ./devices.nix
    ./firewall.nix
    ./units.nix
    ./dhcp.nix
    ./pppoe.nix
    ./trial.nix
  ];

  # Addresses are networkd's business, so the program is not told of them.
  config.services.vpnguard.json = lib.mkIf cfg.enable {
    gateway = removeAttrs cfg [ "openFirewall" ] // {
      wan = {
        inherit (cfg.wan)
          interface
          port
          pppoe
          forwardFrom
          shared
          holdDown
          ;
        backup = lib.mapNullable (backup: {
          inherit (backup)
            interface
            port
            sendRate
            receiveRate
            ;
        }) cfg.wan.backup;
        lookups = lib.unique (cfg.wan.lookups ++ lib.filter isName (cfg.wan.ntp ++ timeServers));
      };
      standby = lib.mapNullable (standby: removeAttrs standby [ "macAddress" ]) cfg.standby;
      lan = {
        inherit (cfg.lan)
          interface
          subnets
          port
          bond
          dhcp
          ;
        links = lib.listToAttrs (map further (lib.tail (lanLinks cfg.lan)));
      };
    };
  };
}
