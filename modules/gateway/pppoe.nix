{
  config,
  lib,
  pkgs,
  ...
}:

let
  inherit (import ../lib { inherit lib; }) hardened assertion keyFiles;
  inherit (keyFiles "gateway") outsideStore plainPath;
  cfg = config.services.vpnguard.gateway;
  inherit (cfg) wan;
  option = "wan.pppoe.passwordFile";
in
{
  config = lib.mkIf (cfg.enable && wan.pppoe != null) {
    assertions = [
      (outsideStore option wan.pppoe.passwordFile)
      (plainPath option wan.pppoe.passwordFile)
      (assertion (wan.addresses == [ ] && wan.routers == [ ] && !wan.dhcp) "gateway.wan.pppoe.user"
        wan.pppoe.user
        "the provider gives the address; remove wan.addresses, wan.routers and wan.dhcp"
      )
    ];

    boot.kernelModules = [ "pppoe" ];

    systemd.services.vpnguard-pppoe = rec {
      description = "vpnguard: PPPoE on the WAN";
      wantedBy = [ "multi-user.target" ];
      requires = [ "vpnguard-confine.service" ];
      # DeviceAllow grants nothing for a device whose module is not loaded yet.
      wants = [ "systemd-modules-load.service" ];
      after =
        requires
        ++ wants
        ++ [
          "network.target"
          "sops-install-secrets.service"
          "agenix-install-secrets.service"
        ];
      path = [ pkgs.ppp ];
      restartTriggers = [
        (builtins.toJSON {
          inherit (wan)
            interface
            port
            vlan
            pppoe
            ;
        })
      ];
      stopIfChanged = false;
      startLimitIntervalSec = 0;
      serviceConfig = hardened "gateway" // {
        ExecStart = "${config.services.vpnguard.package}/libexec/vpnguard-gateway pppoe --keys-dir %d";
        LoadCredential = "${option}:${lib.replaceStrings [ "%" ] [ "%%" ] wan.pppoe.passwordFile}";
        Restart = "always";
        RestartSec = 2;
        # pppd insists on it.
        User = "root";
        Group = "root";
        CapabilityBoundingSet = "CAP_NET_ADMIN CAP_NET_RAW";
        DeviceAllow = "/dev/ppp rw";
        RestrictAddressFamilies = "AF_UNIX AF_NETLINK AF_INET AF_INET6 AF_PACKET AF_PPPOX";
        # It reads the WAN, and root owns the keys and systemd's socket.
        TemporaryFileSystem = [
          "/run"
          "/var"
        ];
        RuntimeDirectory = "pppd";
        BindReadOnlyPaths = "%d";
      };
    };
  };
}
