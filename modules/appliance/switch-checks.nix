# Refuses a switch that would leave this very machine without its disks, its ports or its administrator.
{
  config,
  lib,
  pkgs,
  ...
}:

let
  inherit (import ../lib { inherit lib; })
    isManaged
    isVlan
    lanLinks
    uplinks
    ;
  inherit (config.services.vpnguard) gateway management;
  inherit (config.boot) loader;
  call = arguments: lib.escapeShellArgs arguments + "\n";

  vital = lib.unique [
    "/"
    "/boot"
    "/nix"
    "/var"
    loader.efi.efiSysMountPoint
  ];
  disk =
    path:
    let
      declared = config.fileSystems.${path} or null;
    in
    if declared == null then
      lib.optionalString (path == "/nix" || path == "/var") (call [
        "need_no_mount"
        path
      ])
    else
      lib.optionalString (lib.hasPrefix "/dev/" (toString declared.device)) (call [
        "need_disk"
        path
        declared.device
        declared.fsType
      ]);

  # These come to be with the new system.
  made = lib.mapAttrsToList (
    _: device: device.netdevConfig.Name or null
  ) config.systemd.network.netdevs;
  renamed = lib.mapAttrsToList (_: link: link.linkConfig.Name or null) config.systemd.network.links;
  port =
    path: link:
    let
      own = if isVlan link then "port" else "interface";
      need =
        option: name:
        lib.optionalString (isManaged link && !lib.elem name (made ++ renamed)) (call [
          "need_port"
          path
          option
          name
        ]);
    in
    if link.macAddress != null then
      call [
        "need_address"
        path
        link.${own}
        link.macAddress
      ]
    else
      need own link.${own} + lib.concatMapStrings (need "bond") link.bond or [ ];

  isEfi = loader.systemd-boot.enable || config.boot.lanzaboote.enable or false;
  needs =
    lib.concatMapStrings disk vital
    + lib.optionalString (
      config.boot.initrd.luks.devices == { }
    ) "need_no_layer crypt boot.initrd.luks.devices\n"
    + lib.optionalString (!config.boot.swraid.enable) "need_no_layer raid boot.swraid.enable\n"
    + lib.optionalString isEfi "need_efi\n"
    + lib.optionalString gateway.enable (
      lib.concatMapStrings (link: port "gateway.${link.path}" link) (
        uplinks gateway.wan ++ lanLinks gateway.lan
      )
      + lib.optionalString (gateway.standby != null) (port "gateway.standby" gateway.standby)
    )
    + lib.optionalString (management.interface != null) (port "management" management)
    + lib.optionalString (!config.services.openssh.enable) "need_no_ssh_session\n";

  check = pkgs.writeShellApplication {
    name = "vpnguard-switch-check";
    runtimeInputs = with pkgs; [
      config.systemd.package
      coreutils
      gnugrep
      iproute2
      procps
      util-linux
    ];
    # Which of the functions are called depends on the system.
    excludeShellChecks = [
      "SC2317"
      "SC2329"
    ];
    text = builtins.readFile ./switch-checks.sh + needs + "conclude";
  };
in
{
  # An installer, or the build of an image, runs on another machine than the one that will boot.
  system.preSwitchChecks.vpnguard = "[ ! -e /run/booted-system ] || ${lib.getExe check}";
}
