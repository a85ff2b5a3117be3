# Each update makes a generation. Old ones are collected, and one that does not boot gives way to the last that did.
#
# The last that booted is kept in a Nix profile of its own. The collector spares it, and both of NixOS's boot
# loaders list it, however many switches have followed.
{
  config,
  options,
  lib,
  pkgs,
  utils,
  ...
}:

let
  inherit (lib) types;
  inherit (import ../../lib { inherit lib; })
    option
    list
    on
    isManaged
    lanLinks
    assertion
    ;
  inherit (config.boot.loader) efi grub systemd-boot;
  inherit (config.services.vpnguard) gateway management;
  cfg = config.services.vpnguard.generations;
  tries = 2;
  GiB = 1024 * 1024 * 1024;
  grubFolders = lib.optionals grub.enable (map (boot: "${boot.path}/grub") grub.mirroredBoots);

  script =
    name: runtimeEnv:
    lib.getExe (
      pkgs.writeShellApplication {
        name = "vpnguard-${name}";
        runtimeInputs = [
          config.nix.package
          config.systemd.package
          pkgs.coreutils
          pkgs.gawk
          pkgs.gnugrep
          pkgs.gnused
        ]
        ++ lib.optional grub.enable (lib.defaultTo pkgs.grub2_efi config.system.build.grub);
        runtimeEnv = runtimeEnv // {
          TRIES = tries;
        };
        excludeShellChecks = [ "SC2329" ];
        text = builtins.readFile ./common.sh + builtins.readFile ./${name}.sh;
      }
    );

  # A kernel that lacks a card's driver has not booted. No cable is needed.
  ports =
    map (link: "${utils.escapeSystemdPath "/sys/subsystem/net/devices/${link.interface}"}.device")
      (
        lib.filter isManaged (
          lib.optionals gateway.enable ([ gateway.wan ] ++ lanLinks gateway.lan) ++ [ management ]
        )
      );

  canStayActive =
    unit:
    let
      service = config.systemd.services.${lib.removeSuffix ".service" unit} or null;
      settings = service.serviceConfig;
    in
    lib.match ".*(@.+\\.service|\\.(device|mount|socket|target))" unit != null
    || (
      lib.hasSuffix ".service" unit
      && service != null
      && (
        settings.Type or "" != "oneshot"
        || lib.elem (settings.RemainAfterExit or false) [
          true
          "yes"
        ]
      )
    );

  # None of these waits for the network, so nobody out there can bring an old generation back.
  isVital =
    name: service:
    lib.match "vpnguard-.*|nftables|sshd|suricata|systemd-networkd" name != null
    && service.enable
    && lib.elem "multi-user.target" service.wantedBy
    && canStayActive "${name}.service";
in
{
  options.services.vpnguard.generations = {
    keep =
      option types.ints.positive 5 10
        "How many generations stay, besides the last one that booted. The rest are collected daily.";
    fallback = {
      enable = on "Whether a generation that fails to boot twice gives way to the last one that booted.";
      units =
        list types.str [ "nginx.service" ]
          "Units that must run for a boot to count, besides the disks, the ports, the firewall, SSH and vpnguard's own.";
      seconds =
        option types.ints.positive 300 600
          "How long they may take, before a new generation is rebooted.";
    };
  };

  config = lib.mkMerge [
    {
      boot.loader.systemd-boot.configurationLimit = lib.mkDefault cfg.keep;
      boot.loader.grub.configurationLimit = lib.mkDefault cfg.keep;

      nix.gc = {
        automatic = lib.mkDefault true;
        dates = lib.mkDefault "daily";
      };
      systemd.services.nix-gc.preStart = ''
        ${config.nix.package}/bin/nix-env --profile /nix/var/nix/profiles/system --delete-generations +${toString cfg.keep}
      '';
      nix.settings = {
        min-free = lib.mkDefault GiB;
        max-free = lib.mkDefault (4 * GiB);
      };
      # Otherwise each generation holds all of nixpkgs' source.
      nixpkgs.flake = {
        setFlakeRegistry = lib.mkDefault false;
        setNixPath = lib.mkDefault false;
      };
    }

    (lib.mkIf cfg.fallback.enable {
      assertions = map (
        unit:
        assertion (canStayActive unit) "generations.fallback.units" unit
          "this would never be running, so each update would fall back; name one of systemd.services as NAME.service, and give a oneshot RemainAfterExit"
      ) cfg.fallback.units;

      # A boot that fails or hangs must end in another boot.
      boot.kernelParams = [
        "panic=10"
        "boot.panic_on_fail"
      ];
      systemd.enableEmergencyMode = lib.mkDefault false;
      systemd.settings.Manager.RuntimeWatchdogSec = lib.mkDefault "2min";

      boot.loader.systemd-boot.extraInstallCommands = ''
        ${
          script "systemd-boot" {
            ESP = efi.efiSysMountPoint;
            BOOT = lib.defaultTo efi.efiSysMountPoint systemd-boot.xbootldrMountPoint;
          }
        } "$1"
      '';
      boot.loader.grub.extraInstallCommands = lib.concatMapStrings (folder: ''
        ${script "grub" { }} "$1" ${folder}
      '') grubFolders;

      # It would call a boot good as soon as systemd runs.
      systemd.generators.systemd-bless-boot-generator = "/dev/null";

      systemd.services.vpnguard-boot = {
        description = "vpnguard: judge this boot";
        # It must run however little else does.
        wantedBy = [ "sysinit.target" ];
        after = [ "systemd-remount-fs.service" ];
        conflicts = [ "shutdown.target" ];
        before = [ "shutdown.target" ];
        unitConfig = {
          DefaultDependencies = false;
          ConditionPathExists = "/nix/var/nix/profiles/system";
        };
        restartIfChanged = false;
        serviceConfig = {
          Type = "exec";
          RemainAfterExit = true;
          ExecStart = script "judge" {
            UNITS = [
              "local-fs.target"
            ]
            ++ map (name: "${name}.service") (lib.attrNames (lib.filterAttrs isVital config.systemd.services))
            ++ ports
            ++ cfg.fallback.units;
            IS_HOOKED = lib.optionalString (grub.enable || systemd-boot.enable) "yes";
            DEADLINE = cfg.fallback.seconds;
            BLESS = "${config.systemd.package}/lib/systemd/systemd-bless-boot";
            GRUB_FOLDERS = grubFolders;
          };
        };
      };
    })

    (lib.optionalAttrs (options.boot.lanzaboote or { } ? bootCounting) {
      boot.lanzaboote.bootCounting.initialTries = lib.mkIf cfg.fallback.enable (lib.mkDefault tries);
    })
  ];
}
