# The appliance's own disk: two labelled partitions and a boot loader, and the images that have them.
{
  config,
  lib,
  modulesPath,
  ...
}:

let
  inherit (config.system.build) images toplevel;
  isEfi = config.boot.loader.systemd-boot.enable;
in
{
  imports = [
    ../.
    "${modulesPath}/virtualisation/disk-size-option.nix"
  ];

  # Setting boot.loader.grub.device makes it a BIOS machine.
  boot.loader.systemd-boot.enable = lib.mkDefault (config.boot.loader.grub.device == "");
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

  system.build.vpnguard = {
    inherit (images) iso;
    qcow2 = if isEfi then images.qemu-efi else images.qemu;
  };

  image.modules = {
    qemu = ./qcow2.nix;
    qemu-efi = ./qcow2.nix;
    iso = {
      imports = [ ./iso.nix ];
      # What `nixos-install --system` needs, with no network.
      environment.etc."vpnguard/system".source = toplevel;
    };
  };
}
