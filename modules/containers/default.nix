{
  config,
  lib,
  pkgs,
  ...
}:

let
  inherit (import ../lib { inherit lib; }) assertion;
  inherit (import ../lib/units.nix { inherit lib; }) pins;
  cfg = config.services.vpnguard.containers;
  kernel = pkgs.vpnguard-kernel or (import ../../kernel { inherit (pkgs) lib linux_6_12; });
  isPatched = lib.any (
    patch: lib.hasSuffix "Let-programs-choose-the-namespace-of-a-new-s" patch.name or ""
  ) config.boot.kernelPackages.kernel.kernelPatches or [ ];

  units = import ../lib/attached.nix { inherit config lib; } "containers" "container agent";
  widen =
    unit:
    lib.recursiveUpdate unit {
      serviceConfig = rec {
        RestrictAddressFamilies = "AF_UNIX AF_NETLINK AF_INET AF_INET6";
        # The kernel takes programs that rewrite system calls only from an administrator.
        CapabilityBoundingSet = "${unit.serviceConfig.CapabilityBoundingSet} CAP_NET_BIND_SERVICE CAP_SYS_ADMIN";
        AmbientCapabilities = CapabilityBoundingSet;
        # It must see whether a container's process lives.
        ProtectProc = "default";
      };
    };
in
{
  imports = [
    ./cluster.nix
    ./kubernetes.nix
    ./options.nix
    ./podman.nix
  ];

  config = lib.mkIf cfg.enable {
    assertions = [
      (assertion config.networking.enableIPv6 "containers.enable" true
        "containers have IPv6 addresses on lo; set networking.enableIPv6 = true"
      )
    ];
    warnings =
      lib.optional (!isPatched)
        "No container will start unless boot.kernelPackages has vpnguard's patches. Leave it unset, or use pkgs.vpnguard-kernel.";

    boot.kernelPackages = lib.mkDefault (pkgs.linuxPackagesFor kernel);

    services.vpnguard.json.containers = removeAttrs cfg [ "openFirewall" ] // {
      cluster = removeAttrs cfg.cluster [ "openFirewall" ];
      kubernetes = removeAttrs cfg.kubernetes [ "daemonSet" ];
    };

    systemd.services = lib.mkMerge [
      (lib.mapAttrs (_: widen) units)
      {
        vpnguard-containers = {
          wants = [ "vpnguard-containers-namespace.service" ];
          after = [ "vpnguard-containers-namespace.service" ];
          restartTriggers = [
            cfg.pool.ipv4
            cfg.pool.ipv6
            cfg.dns.port
          ];
        };

        # Most hardening would give it a mount namespace, in which its mount would stay.
        vpnguard-containers-namespace = {
          description = "vpnguard: the containers' empty network namespace";
          wantedBy = [ "multi-user.target" ];
          unitConfig.ConditionPathExists = "!/run/netns/vpnguard";
          serviceConfig = {
            Type = "oneshot";
            ExecStart = "${lib.getExe' pkgs.iproute2 "ip"} netns add vpnguard";
            CapabilityBoundingSet = "CAP_SYS_ADMIN";
            NoNewPrivileges = true;
          };
        };
      }
    ];

    # The running containers would lose their agent, and none could start.
    system.preSwitchChecks.vpnguard-containers = ''
      if [[ $2 =~ ^(switch|test)$ && -e ${pins}/containers ]]; then
        ${lib.getExe config.services.vpnguard.package} containers probe || {
          echo "run nixos-rebuild boot, and reboot" >&2
          exit 1
        }
      fi
    '';

    # A published port arrives as a translated packet for the host itself.
    networking.firewall = lib.mkMerge [
      (lib.mkIf (cfg.openFirewall && config.networking.nftables.enable) {
        extraInputRules = ''
          ct status dnat ip daddr ${cfg.pool.ipv4} accept
          ct status dnat ip6 daddr ${cfg.pool.ipv6} accept
        '';
      })
      (lib.mkIf (cfg.openFirewall && !config.networking.nftables.enable) {
        extraCommands = ''
          iptables -w -A nixos-fw -d ${cfg.pool.ipv4} -m conntrack --ctstate DNAT -j nixos-fw-accept
          ip6tables -w -A nixos-fw -d ${cfg.pool.ipv6} -m conntrack --ctstate DNAT -j nixos-fw-accept
        '';
      })
    ];
  };
}
