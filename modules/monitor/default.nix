{ config, lib, ... }:

let
  inherit (import ../lib { inherit lib; }) assertion copyLinks keyFiles;
  inherit (keyFiles "monitor") outsideStore plainPath;
  cfg = config.services.vpnguard.monitor;
  suricata = config.services.suricata.settings;
  feeds = lib.attrValues cfg.feeds;
  opensVxlan = cfg.openFirewall && lib.any (feed: feed.vni != null) feeds;
  capabilities = "CAP_BPF CAP_NET_ADMIN CAP_NET_RAW CAP_PERFMON";
  siemFiles = lib.filterAttrs (_: file: file != null) {
    "forward.caFile" = cfg.forward.caFile;
    "forward.certFile" = cfg.forward.certFile;
    "forward.keyFile" = cfg.forward.keyFile;
  };
  # With a tag, the link may have other work.
  ports = lib.concatMap (
    feed: lib.optional (feed.interface != null && feed.vlan == null) feed.interface
  ) feeds;
in
{
  imports = [
    ./options.nix
    ./suricata.nix
  ];

  config = lib.mkIf cfg.enable (
    lib.mkMerge [
      (copyLinks "monitor" ports [
        "vgsensor*"
        "vgfeed0"
      ])
      {
        assertions = [
          (assertion (!opensVxlan || cfg.vxlanInterfaces != [ ] || !config.networking.firewall.enable)
            "monitor.vxlanInterfaces"
            [ ]
            "the firewall would drop every copy; list the links on which VXLAN arrives"
          )
          (outsideStore "forward.keyFile" cfg.forward.keyFile)
        ]
        ++ lib.mapAttrsToList plainPath siemFiles;

        services.vpnguard.json.monitor = removeAttrs cfg [
          "openFirewall"
          "updates"
          "vxlanInterfaces"
        ];

        networking.firewall.interfaces = lib.mkIf opensVxlan (
          lib.genAttrs cfg.vxlanInterfaces (_: {
            allowedUDPPorts = [ cfg.vxlanPort ];
          })
        );

        environment.sessionVariables.VPNGUARD_LOG_DIR = suricata.default-log-dir;

        systemd.services = lib.mkMerge [
          (import ../lib/attached.nix { inherit config lib; } "monitor" "monitor")
          {
            vpnguard-monitor = {
              environment = {
                VPNGUARD_LOG_DIR = suricata.default-log-dir;
                VPNGUARD_SURICATA_SOCKET = suricata.unix-command.filename;
              };
              serviceConfig = {
                SupplementaryGroups = suricata.run-as.group;
                ReadWritePaths = suricata.default-log-dir;
                # A viewer in Suricata's group reads the daemon's logs too.
                UMask = lib.mkForce "0027";
                # It listens on the sensor's device, for the packets around an alert.
                CapabilityBoundingSet = lib.mkForce capabilities;
                AmbientCapabilities = lib.mkForce capabilities;
                RestrictAddressFamilies = lib.mkForce (
                  "AF_UNIX AF_NETLINK AF_PACKET" + lib.optionalString (cfg.forward.to != null) " AF_INET AF_INET6"
                );
                LoadCredential = lib.mapAttrsToList (
                  name: file: "${name}:${lib.replaceStrings [ "%" ] [ "%%" ] file}"
                ) siemFiles;
                # Without a stand-in, a missing file would keep the sensor from starting.
                SetCredential = map (name: "${name}:missing") (lib.attrNames siemFiles);
              };
            };
          }
        ];
      }
    ]
  );
}
