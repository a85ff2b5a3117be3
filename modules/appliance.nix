# A machine that does nothing but vpnguard: its disk, its boot loader and its images.
{
  config,
  lib,
  pkgs,
  modulesPath,
  ...
}:

let
  inherit (import ./lib.nix { inherit lib; }) assertion;
  inherit (config.services.vpnguard) management network;
  inherit (config.system.build) images toplevel;
  inherit (config.users.users) root;
  inherit (pkgs.stdenv.hostPlatform) isx86;
  isEfi = config.boot.loader.systemd-boot.enable;
  hasPassword = root.hashedPasswordFile != null || root.hashedPassword != null;
in
{
  imports = [
    ./.
    "${modulesPath}/profiles/qemu-guest.nix"
  ];

  assertions = [
    (assertion (management.consoleLogin || management.sshKeys != [ ] || hasPassword)
      "management.sshKeys"
      [ ]
      "nobody could log in; set it, or management.consoleLogin, or users.users.root.hashedPasswordFile"
    )
  ];

  # No account has a password unless one is declared.
  users.mutableUsers = false;
  users.allowNoPasswordLogin = true;

  networking = {
    useNetworkd = true;
    useDHCP = false;
    nftables.enable = true;
    # Each line would be work that a sender on the WAN can cause.
    firewall.logRefusedConnections = lib.mkDefault false;
  };

  # Setting boot.loader.grub.device makes it a BIOS machine.
  boot.loader.systemd-boot.enable = lib.mkDefault (config.boot.loader.grub.device == "");
  boot.kernelParams = [
    "console=tty0"
    "console=${if isx86 then "ttyS0" else "ttyAMA0"},115200"
  ];
  boot.initrd.availableKernelModules = [
    "ahci"
    "nvme"
    "sd_mod"
    "uas"
    "usb_storage"
    "xhci_pci"
  ];
  hardware.enableRedistributableFirmware = lib.mkDefault true;
  boot.growPartition = lib.mkDefault true;
  fileSystems = {
    "/" = lib.mapAttrs (_: lib.mkDefault) {
      device = "/dev/disk/by-label/nixos";
      fsType = "ext4";
      autoResize = true;
    };
    "/boot" = lib.mkIf isEfi {
      device = lib.mkDefault "/dev/disk/by-label/ESP";
      fsType = "vfat";
      options = [ "umask=0077" ];
    };
  };

  nix.settings.experimental-features = [
    "nix-command"
    "flakes"
  ];
  documentation.nixos.enable = lib.mkDefault false;
  environment.defaultPackages = lib.mkDefault [ ];

  system.build.vpnguard = {
    inherit (images) iso;
    qcow2 = if isEfi then images.qemu-efi else images.qemu;
  };

  # The image is partitioned as a virtual disk, whatever the real machine's is called.
  image.modules.qemu.boot.loader.grub = {
    device = lib.mkForce "/dev/vda";
    devices = lib.mkForce [ "/dev/vda" ];
  };

  image.modules.iso = {
    isoImage = {
      makeBiosBootable = isx86;
      makeEfiBootable = true;
      makeUsbBootable = true;
    };
    hardware.enableAllHardware = true;
    boot.loader.systemd-boot.enable = lib.mkForce false;
    boot.growPartition = false;
    fileSystems."/boot" = lib.mkForce { enable = false; };

    # The live system forgets everything, so its keys may come on a stick.
    fileSystems.${network.keyDirectory} = {
      label = "VPNGUARD";
      fsType = "ext4";
      options = [
        "ro"
        "nosuid"
        "nodev"
        "noexec"
        "nofail"
      ];
    };

    # What `nixos-install --system` needs, with no network.
    environment.etc."vpnguard/system".source = toplevel;
    environment.systemPackages = [
      pkgs.dosfstools
      pkgs.e2fsprogs
    ];
  };
}
