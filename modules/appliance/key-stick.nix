# Keys on an ext4 file system labelled VPNGUARD, which may be plugged in at any time.
{ config, utils, ... }:

let
  stick = "/dev/disk/by-label/VPNGUARD";
in
{
  systemd.mounts = [
    {
      what = stick;
      where = config.services.vpnguard.network.keyDirectory;
      type = "ext4";
      options = "ro,nosuid,nodev,noexec,nofail";
      wantedBy = [ "${utils.escapeSystemdPath stick}.device" ];
    }
  ];
}
