{
  config,
  lib,
  pkgs,
  ...
}:

let
  inherit (import ../lib { inherit lib; })
    hardened
    daemon
    isManaged
    lanLinks
    uplinks
    keepsTime
    ;
  cfg = config.services.vpnguard.gateway;
  program = "${config.services.vpnguard.package}/libexec/vpnguard-gateway";

  # Each credential is named after its option, which is how the daemon looks for it.
  keys = lib.filterAttrs (_: file: file != null) (
    lib.mapAttrs' (name: peer: lib.nameValuePair "peers.${name}.pskFile" peer.pskFile) cfg.peers
    // lib.mapAttrs' (name: lib.nameValuePair "certificate.${name}") (lib.defaultTo { } cfg.certificate)
  );
  copies = "/run/vpnguard-keys";
  links = uplinks cfg.wan ++ lanLinks cfg.lan;
  ports = lib.unique (
    lib.remove null (
      lib.concatMap (link: [
        link.interface
        link.port
      ]) links
    )
  );

  networking = hardened "gateway" // {
    # Perfmon: without it, Linux 6.12's verifier also walks branches that it knows to be dead.
    CapabilityBoundingSet = "CAP_BPF CAP_NET_ADMIN CAP_PERFMON";
    SystemCallFilter = "@system-service bpf";
    DeviceAllow = "/dev/net/tun rw";
    RestrictAddressFamilies = "AF_UNIX AF_NETLINK AF_INET AF_INET6";
  };

  outranksLan =
    isEnabled:
    lib.mkIf (isEnabled && keepsTime cfg) {
      serviceConfig = {
        CPUSchedulingPolicy = "rr";
        CPUSchedulingPriority = 1;
      };
    };

  cpus = lib.sort lib.lessThan (
    lib.optional (cfg.pacer.cpu != null) cfg.pacer.cpu ++ cfg.pacer.moreCpus
  );
  gap = from: to: lib.optionalString (from + 1 < to) "${toString (from + 1)}-${toString (to - 1)},";
in
{
  config = lib.mkIf cfg.enable {
    boot.kernelModules = [ "tun" ];
    boot.kernelParams = lib.optionals (cpus != [ ]) [
      "isolcpus=managed_irq,domain,${lib.concatMapStringsSep "," toString cpus}"
      # "N" is the last core. If that is the pacer's, the kernel stops reading at the empty range.
      "irqaffinity=${
        lib.concatStrings (lib.zipListsWith gap ([ (-1) ] ++ cpus) cpus)
      }${toString (lib.last cpus + 1)}-N"
    ];

    systemd.services.vpnguard-confine = {
      description = "vpnguard: confine the LAN";
      wantedBy = [ "multi-user.target" ];
      wants = [ "network-pre.target" ];
      before = [
        "network-pre.target"
        "shutdown.target"
      ];
      after = [
        "local-fs.target"
        "systemd-modules-load.service"
        "systemd-sysctl.service"
        "systemd-tmpfiles-setup.service"
      ];
      # If it fails, the links get no addresses.
      requiredBy = lib.optional (lib.any isManaged links) "systemd-networkd.service";
      unitConfig.DefaultDependencies = false;
      # The daemon applies later changes, and a restart would take networkd with it.
      restartIfChanged = false;
      serviceConfig = networking // {
        Type = "oneshot";
        RemainAfterExit = true;
        ExecStart = "${program} confine";
        # It switches forwarding on, and runs early.
        User = "root";
        ProtectKernelTunables = false;
        PrivateTmp = false;
      };
    };

    # networkd waits for udev, so a port that appears late is locked before it comes up.
    services.udev.extraRules = ''
      ACTION=="add|move", SUBSYSTEM=="net", KERNEL=="${lib.concatStringsSep "|" ports}", RUN+="${program} confine --ports"
    '';

    systemd.services.vpnguard-isolate = {
      description = "vpnguard: keep other work off the pacer's core";
      startLimitIntervalSec = 0;
      serviceConfig = networking // {
        Type = "notify";
        ExecStart = "${program} isolate --watch";
        Restart = "always";
        RestartSec = 1;
        # It moves every process, and root owns the interrupts' settings.
        User = "root";
        CapabilityBoundingSet = "CAP_SYS_NICE CAP_NET_ADMIN";
        ProtectKernelTunables = false;
        ProtectProc = "default";
      };
    };

    # They prepare the DHCP, DNS, NTP and PPP frames, whose times a busy LAN must not move.
    systemd.services.systemd-networkd = outranksLan config.systemd.network.enable;
    systemd.services.systemd-resolved = outranksLan config.services.resolved.enable;
    systemd.services.systemd-timesyncd = outranksLan config.services.timesyncd.enable;
    systemd.services.vpnguard-pppoe = outranksLan (cfg.wan.pppoe != null);

    # systemd loads credentials only when a unit starts. In a unit of their own, keys can change
    # while the daemon runs on.
    systemd.services.vpnguard-keys = {
      description = "vpnguard: hand the keys to the gateway";
      after = [
        "sops-install-secrets.service"
        "agenix-install-secrets.service"
      ];
      startLimitIntervalSec = 0;
      serviceConfig = hardened "gateway" // {
        Type = "oneshot";
        LoadCredential = lib.mapAttrsToList (
          name: file: "${name}:${lib.replaceStrings [ "%" ] [ "%%" ] file}"
        ) keys;
        # A one-byte stand-in for a missing file is not copied, so that the daemon can name the option.
        SetCredential = map (name: "${name}:-") (lib.attrNames keys ++ [ "none" ]);
        RuntimeDirectory = baseNameOf copies;
        RuntimeDirectoryMode = "0700";
        RuntimeDirectoryPreserve = true;
        PrivateNetwork = true;
        ExecStart = [
          "${pkgs.findutils}/bin/find ${copies} -type f -delete"
          "${pkgs.findutils}/bin/find %d -type f -size +1c -exec ${pkgs.coreutils}/bin/cp -t ${copies} {} +"
        ];
      };
    };

    # Nothing here depends on the peers or the policy, so a change to those reloads and never restarts.
    systemd.services.vpnguard-gateway = {
      description = "vpnguard: VPN gateway";
      documentation = [ "man:vpnguard(1)" ];
      wantedBy = [ "multi-user.target" ];
      requires = [ "vpnguard-confine.service" ];
      wants = [
        "vpnguard-isolate.service"
        "vpnguard-keys.service"
      ];
      after = [
        "vpnguard-confine.service"
        "vpnguard-isolate.service"
        "vpnguard-keys.service"
        "network.target"
      ];
      reloadTriggers = [ config.environment.etc."vpnguard/config.json".source ];
      restartTriggers = [
        cfg.workers
        (lib.length cfg.pacer.moreCpus)
      ];
      stopIfChanged = false;
      startLimitIntervalSec = 0;
      serviceConfig =
        networking
        // daemon "gateway"
        // rec {
          ExecStart = "${program} run --keys-dir ${copies}";
          # A switch reloads this before it has networkd make a new VLAN or bond.
          ExecReload =
            lib.optional config.systemd.network.enable "-+${config.systemd.package}/bin/networkctl reload"
            ++ [
              "+${config.systemd.package}/bin/systemctl restart vpnguard-keys.service"
              "+${config.systemd.package}/bin/systemctl restart vpnguard-isolate.service"
              "${program} reload"
            ];
          WatchdogSec = 10;
          # The daemon ends charon itself, so that peers are told.
          KillMode = "mixed";
          StateDirectory = "vpnguard";
          StateDirectoryMode = "0700";
          # Raw: to send whole frames, and to read ICMP. Syslog: to hear of a restored snapshot.
          CapabilityBoundingSet = "${networking.CapabilityBoundingSet} CAP_NET_BIND_SERVICE CAP_NET_RAW CAP_SYS_NICE CAP_SYSLOG";
          ProtectKernelLogs = false;
          DeviceAllow = [
            networking.DeviceAllow
            "/dev/kmsg r"
          ];
          # It puts the kernel's settings back with the locks.
          ReadWritePaths = "/proc/sys/net";
          AmbientCapabilities = CapabilityBoundingSet;
          RestrictRealtime = false;
          RestrictAddressFamilies = "${networking.RestrictAddressFamilies} AF_PACKET";
          LimitMEMLOCK = "infinity";
        };
    };
  };
}
