# A container host that is one of several.
{ config, lib, ... }:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; })
    type
    option
    optional
    list
    on
    keyFiles
    file
    ;
  inherit (config.services.vpnguard) containers;
  cfg = containers.cluster;
  device = "vgoverlay";
  tunnel = "vgnodes";
  inherit (keyFiles "containers") outsideStore plainPath;
  certificate =
    (keyFiles "containers").clientCertificate "cluster.etcd.certificate" "etcd"
      cfg.etcd.certificate;

  range = with cfg.fastPath; {
    from = firstPort;
    to = firstPort + cfg.containersPerNode * portsPerContainer - 1;
  };
  ports = between: "${toString range.from}${between}${toString range.to}";
  opensRange = cfg.openFirewall && !cfg.encryption.enable;
  eachAddress =
    rule:
    lib.concatMapStringsSep "\n" (
      address: rule (lib.optionalString (lib.hasInfix ":" address) "6") address
    ) cfg.addresses;
in
{
  options.services.vpnguard.containers.cluster = {
    enable = lib.mkEnableOption "tenants that span several hosts";
    node =
      option types.ints.unsigned 0 1
        "This host's number, from 1. It must be set, and no other host may have it.";
    addresses =
      list type.address [ "192.0.2.1" "2001:db8::1" ]
        "Where the other hosts reach this one, in one family or both. WireGuard uses the first. Without it the overlay does, and the fast path uses the one of a socket's family.";
    containersPerNode =
      option types.ints.positive 128 256
        "Each host's share of the pool, as a power of two.";
    overlayPort = option types.port 8473 4789 "The UDP port of VXLAN.";
    openFirewall = on "Whether WireGuard's port is opened, or without it that port and the fast path's.";
    encryption = {
      enable = on "Whether all that containers send between hosts goes through WireGuard. Without it, whoever can use a host's address can pass for its containers.";
      port = option types.port 8474 51820 "The UDP port of WireGuard.";
      subnet =
        option type.prefix "240.255.0.0/16" "198.19.0.0/16"
          "The hosts' addresses within WireGuard, as a /16. Nothing that the host talks to may use them.";
      subnet6 = option type.prefix "fd76:706e:6776::/96" "fd02::/96" "The same for IPv6, as a /96.";
    };
    fastPath = {
      enable = on "Whether this host's containers send by the fast path where they can.";
      firstPort =
        option types.port 13000 40000
          "The first of the ports that every host keeps for its containers.";
      portsPerContainer =
        option types.ints.positive 128 256
          "A power of two. 16 are for listeners, and each of the rest for one connection to each server.";
    };
    etcd = {
      endpoints = list types.str [
        "https://192.0.2.10:2379"
      ] "The members of etcd, which are tried in turn.";
      certificate = certificate.option "Run-time files for TLS, which must be set.";
      user = optional types.str "vpnguard" "The user to log in as, if etcd has authentication on.";
      passwordFile =
        file optional "/run/secrets/etcd-password"
          "A run-time file with that user's password.";
      name = option types.str "default" "staging" "Tells apart clusters that share an etcd.";
      lease =
        option type.span "15s" "1min"
          "How long a host may be silent before its containers' names can be taken.";
    };
  };

  config = lib.mkIf (containers.enable && cfg.enable) {
    assertions =
      certificate.assertions
      ++ map (check: check "cluster.etcd.passwordFile" cfg.etcd.passwordFile) [
        outsideStore
        plainPath
      ];

    systemd.services.vpnguard-containers = {
      restartTriggers = [
        (builtins.toJSON (
          lib.recursiveUpdate cfg {
            fastPath.enable = null;
            openFirewall = null;
          }
        ))
      ];
      serviceConfig.LoadCredential =
        certificate.credentials
        ++
          lib.optional (cfg.etcd.passwordFile != null)
            "cluster.etcd.passwordFile:${lib.replaceStrings [ "%" ] [ "%%" ] cfg.etcd.passwordFile}";
    };

    networking.dhcpcd.denyInterfaces = [
      device
      tunnel
    ];
    networking.networkmanager.unmanaged = [
      "interface-name:${device}"
      "interface-name:${tunnel}"
    ];
    systemd.network.networks."10-vpnguard-overlay" = {
      matchConfig.Name = "${device} ${tunnel}";
      linkConfig.Unmanaged = true;
    };

    # The eBPF programs let in only other hosts' containers at these.
    networking.firewall = lib.mkMerge [
      {
        trustedInterfaces = [ device ];
        allowedUDPPorts = lib.optional cfg.openFirewall (
          if cfg.encryption.enable then cfg.encryption.port else cfg.overlayPort
        );
      }
      (lib.mkIf cfg.encryption.enable {
        interfaces.${tunnel} = {
          allowedUDPPorts = [ cfg.overlayPort ];
          allowedUDPPortRanges = [ range ];
          allowedTCPPortRanges = [ range ];
        };
      })
      (lib.mkIf (opensRange && config.networking.nftables.enable) {
        extraInputRules = eachAddress (
          six: address: "ip${six} daddr ${address} meta l4proto { tcp, udp } th dport ${ports "-"} accept"
        );
      })
      (lib.mkIf (opensRange && !config.networking.nftables.enable) {
        extraCommands = eachAddress (
          six: address:
          lib.concatMapStringsSep "\n"
            (
              protocol:
              "ip${six}tables -w -A nixos-fw -d ${address} -p ${protocol} --dport ${ports ":"} -j nixos-fw-accept"
            )
            [
              "tcp"
              "udp"
            ]
        );
      })
    ];
  };
}
