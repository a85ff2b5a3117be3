# What small appliances, servers and hypervisors need to boot, and to find their ports.
{
  config,
  lib,
  pkgs,
  modulesPath,
  ...
}:

let
  inherit (pkgs.stdenv.hostPlatform) isx86;
  inherit (config.services.vpnguard) json package;
in
{
  imports = [
    ../.
    "${modulesPath}/profiles/qemu-guest.nix"
  ];

  boot.initrd.availableKernelModules = [
    "ahci"
    "nvme"
    "sd_mod"
    "uas"
    "usb_storage"
    "xhci_pci"
    # eMMC and SD cards
    "mmc_block"
    "sdhci_pci"
  ]
  ++ lib.optionals isx86 [
    "sdhci_acpi"
    # Hyper-V, VMware and Xen
    "hv_storvsc"
    "hyperv_keyboard"
    "mptspi"
    "mptsas"
    "vmw_pvscsi"
    "xen_blkfront"
    # Servers' disk controllers
    "hpsa"
    "megaraid_sas"
    "mpt3sas"
    "smartpqi"
    "vmd"
  ];
  hardware.enableRedistributableFirmware = lib.mkDefault true;

  boot.kernelParams = [
    "console=tty0"
    "console=${if isx86 then "ttyS0" else "ttyAMA0"},115200"
  ];

  # It is silent unless an interface that the configuration names has no port.
  environment.loginShellInit = lib.mkIf (json != { }) ''
    if [ "$(id -u)" = 0 ] && [ -t 0 ]; then
      # A port has its name only once udev has seen it.
      ${config.systemd.package}/bin/udevadm settle && ${lib.getExe package} ports >/dev/null
    fi
  '';
}
