# One boot partition, and everything else, keys included, inside LUKS.
{
  disko.devices.disk.main = {
    type = "disk";
    # disko erases this disk.
    device = "/dev/nvme0n1";
    content = {
      type = "gpt";
      partitions.boot = {
        type = "EF00";
        size = "1G";
        content = {
          type = "filesystem";
          format = "vfat";
          mountpoint = "/boot";
          mountOptions = [ "umask=0077" ];
        };
      };
      partitions.root = {
        size = "100%";
        content = {
          type = "luks";
          name = "root";
          # It asks for the passphrase until `systemd-cryptenroll` has given the TPM a key.
          settings.crypttabExtraOpts = [
            "tpm2-device=auto"
            # Once any disk has been unlocked, the TPM no longer gives out that key.
            "tpm2-measure-pcr=yes"
          ];
          content = {
            type = "filesystem";
            format = "ext4";
            mountpoint = "/";
          };
        };
      };
    };
  };

  boot.initrd.systemd.enable = true;
  boot.lanzaboote = {
    enable = true;
    pkiBundle = "/var/lib/sbctl";
    # The first boot makes the keys, and the next enrols them if the firmware is in setup mode.
    autoGenerateKeys.enable = true;
    autoEnrollKeys.enable = true;
  };
}
