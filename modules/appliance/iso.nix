# The live system. nixpkgs' is an installer, which hands out a root shell in three ways.
{
  options,
  lib,
  pkgs,
  ...
}:

let
  menu = import ./grub-lock.nix { inherit lib pkgs; };

  # GRUB's menu is on the medium twice: as a file, and in the partition that firmware boots.
  locked = {
    "/EFI" =
      source:
      pkgs.runCommand "efi-directory-locked" { } ''
        cp -r --no-preserve=mode ${source} $out
        ${menu.lock "$out/BOOT/grub.cfg"}
      '';
    "/boot/efi.img" =
      source:
      pkgs.runCommand "efi-image-locked" { nativeBuildInputs = [ pkgs.buildPackages.mtools ]; } ''
        cp --no-preserve=mode ${source} $out
        mcopy -i $out ::/EFI/BOOT/grub.cfg grub.cfg
        ${menu.lock "grub.cfg"}
        mcopy -o -i $out grub.cfg ::/EFI/BOOT/grub.cfg
      '';
  };
in
{
  imports = [ ./key-stick.nix ];

  options.isoImage.contents = lib.mkOption {
    apply = map (
      file:
      file
      // {
        source = (locked.${builtins.unsafeDiscardStringContext file.target} or lib.id) file.source;
      }
    );
  };

  config = {
    isoImage = {
      makeBiosBootable = pkgs.stdenv.hostPlatform.isx86;
      makeEfiBootable = true;
      makeUsbBootable = true;
      syslinuxTheme = lib.mkDefault (
        options.isoImage.syslinuxTheme.default + "ALLOWOPTIONS 0\nNOESCAPE 1\n"
      );
    };
    boot.initrd.systemd.emergencyAccess = lib.mkForce false;

    hardware.enableAllHardware = true;
    boot.loader.systemd-boot.enable = lib.mkForce false;
    boot.growPartition = false;
    fileSystems."/boot" = lib.mkForce { enable = false; };

    # It has one generation, and forgets everything.
    systemd.services.vpnguard-boot.enable = false;
    nix.gc.automatic = false;

    environment.systemPackages = [
      pkgs.dosfstools
      pkgs.e2fsprogs
    ];
  };
}
