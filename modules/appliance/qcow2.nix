# A virtual disk with room for updates. nixpkgs' own is just large enough for one generation.
{
  config,
  lib,
  pkgs,
  modulesPath,
  ...
}:

let
  inherit (config.image) baseName format efiSupport;
in
{
  # In MiB. The file grows only as it is used.
  virtualisation.diskSize = lib.mkDefault (20 * 1024);

  # No option sets the size of the partition that holds each generation's kernel.
  system.build.image = lib.mkForce (
    import "${modulesPath}/../lib/make-disk-image.nix" {
      inherit
        config
        lib
        pkgs
        baseName
        format
        ;
      inherit (config.virtualisation) diskSize;
      partitionTableType = if efiSupport then "efi" else "legacy";
      bootSize = "1G";
      copyChannel = false;
    }
  );

  # The image is partitioned as a virtual disk, whatever the real machine's is called.
  boot.loader.grub = lib.mkIf (!efiSupport) {
    device = lib.mkForce "/dev/vda";
    devices = lib.mkForce [ "/dev/vda" ];
  };
}
