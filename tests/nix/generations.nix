# A small appliance, and updates of it that go well and badly, for each kind of firmware.
host:

let
  inherit (host) pkgs;
  inherit (pkgs) lib;

  base = {
    imports = [
      ../../modules/appliance
      ../../modules/appliance/key-stick.nix
    ];
    system.stateVersion = "26.05";
    boot.kernelParams = [
      "quiet"
      "mitigations=off"
      "norandmaps"
    ];
    boot.loader.timeout = 2;
    services.vpnguard = {
      generations.keep = 2;
      management = {
        interface = lib.mkDefault "enp1s0";
        addresses = [ "192.0.2.1/24" ];
        routers = [ "192.0.2.254" ];
        dns = [ "192.0.2.254" ];
        sshKeys = lib.mkDefault [ (builtins.getEnv "TEST_SSH_KEY") ];
      };
    };
    # An RSA key takes half a minute to make.
    services.openssh.hostKeys = [
      {
        type = "ed25519";
        path = "/etc/ssh/ssh_host_ed25519_key";
      }
    ];
    # It has no screen.
    systemd.services."getty@".enable = false;
    users.users.root.hashedPassword = "!";
  };

  firmware = {
    efi = { };
    bios.boot.loader.grub = {
      device = "/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_disk";
      splashImage = null;
      font = null;
      extraConfig = "serial; terminal_input serial; terminal_output serial";
    };
  };

  updates = {
    first = { };
    second.environment.etc.generation.text = "second";
    second.services.vpnguard.management.macAddress = "52:54:00:00:01:01";
    third.environment.etc.generation.text = "third";
    panics.boot.kernelParams = [ "rdinit=/missing" ];
  };

  efiOnly = {
    lame = {
      systemd.services.sshd.serviceConfig.ExecStart = lib.mkForce "${pkgs.coreutils}/bin/false";
      services.vpnguard.generations.fallback.seconds = 20;
    };
    stranded = {
      fileSystems."/boot".device = "/dev/disk/by-label/elsewhere";
      fileSystems."/".fsType = "xfs";
      services.vpnguard.management = {
        interface = "enp9s0";
        sshKeys = [ ];
      };
    };
  };

  systems =
    extra:
    lib.mapAttrs (
      _: update:
      (pkgs.nixos [
        base
        extra
        update
      ]).config.system.build.toplevel.drvPath
    );
in
{
  efi = systems firmware.efi (updates // efiOnly);
  bios = systems firmware.bios updates // {
    stranded = (systems firmware.efi updates).first;
  };
}
