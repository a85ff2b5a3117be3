# The encrypted template, with checkouts in place of its inputs.
{ disko, lanzaboote }:
host:

let
  inherit (host) pkgs;
  inherit (pkgs) lib;
  vpnguard = (import ../../flake.nix).outputs {
    self = null;
    nixpkgs = null;
  };
  template = (import (vpnguard.templates.encrypted.path + "/flake.nix")).outputs {
    inherit vpnguard;
    nixpkgs.lib.nixosSystem =
      { modules }:
      import (pkgs.path + "/nixos/lib/eval-config.nix") {
        inherit modules;
        system = null;
      };
    disko.nixosModules.disko = /. + disko + "/module.nix";
    lanzaboote.nixosModules.lanzaboote = {
      imports = [ (/. + lanzaboote + "/nix/modules/lanzaboote.nix") ];
      # Its tool comes from further flakes, and nothing is built here.
      boot.lanzaboote.package = pkgs.hello;
    };
  };
  inherit (template.nixosConfigurations.office) config;
in
{
  inherit (config) warnings;
  path = config.system.build.toplevel.drvPath;
  devices = lib.mapAttrs (_: mount: mount.device) config.fileSystems;
  luks = lib.attrNames config.boot.initrd.luks.devices;
  loader = lib.findSingle (name: config.boot.loader.${name}.enable) "none" "several" [
    "external"
    "grub"
    "systemd-boot"
  ];
  inherit (config.boot.lanzaboote.settings) editor;
  tries = config.boot.lanzaboote.bootCounting.initialTries;
  limit = config.boot.lanzaboote.configurationLimit;
  grows = config.boot.growPartition;
  consoleLogin = config.services.getty.autologinUser;
}
