# Whoever can edit the kernel's command line is root. Choosing a generation stays open to all.
{
  config,
  lib,
  pkgs,
  ...
}:

let
  inherit (config.boot.loader) grub;
  menu = import ./grub-lock.nix { inherit lib pkgs; };
in
{
  # lanzaboote follows this too.
  boot.loader.systemd-boot.editor = lib.mkDefault false;

  # An operator who declares GRUB's users has a lock already.
  boot.loader.grub.extraInstallCommands = lib.mkIf (grub.users == { }) (
    lib.concatMapStrings (boot: menu.lock "${boot.path}/grub/grub.cfg") grub.mirroredBoots
  );
}
