packages:

let
  describe =
    image:
    let
      inherit (image.passthru) config;
      users = builtins.attrValues config.users.users;
      passwords =
        user: with user; [
          password
          hashedPassword
          hashedPasswordFile
          initialPassword
          initialHashedPassword
        ];
    in
    {
      file = image.passthru.filePath;
      isPatched = builtins.any (
        patch: patch.name == "vpnguard-options"
      ) config.boot.kernelPackages.kernel.kernelPatches;
      initrdShell = config.boot.initrd.systemd.emergencyAccess;
      macAddresses = builtins.attrNames config.systemd.network.links;
      stick = map (mount: mount.where) (
        builtins.filter (mount: mount.type == "ext4") config.systemd.mounts
      );
      mounts = builtins.attrNames config.fileSystems;
      passwords = builtins.filter (value: value != null && value != "!") (
        builtins.concatMap passwords users
      );
      sshKeys = builtins.concatMap (user: user.openssh.authorizedKeys.keys) users;
      keyFiles = map (peer: peer.pskFile) (builtins.attrValues config.services.vpnguard.gateway.peers);
    };
  inherit (packages.gateway-iso.passthru.config) isoImage;
in
{
  iso = describe packages.gateway-iso // {
    boots = {
      bios = isoImage.makeBiosBootable;
      efi = isoImage.makeEfiBootable;
      usb = isoImage.makeUsbBootable;
    };
  };
  qcow2 = describe packages.gateway-qcow2 // {
    sizes = {
      disk = packages.gateway-qcow2.passthru.config.virtualisation.diskSize;
      boot = builtins.head (builtins.match ".*--from=iec '([^']*)'.*" packages.gateway-qcow2.preVM);
    };
  };
  monitor = map describe [
    packages.monitor-iso
    packages.monitor-qcow2
  ];
  containers = map describe [
    packages.containers-iso
    packages.containers-qcow2
  ];
}
