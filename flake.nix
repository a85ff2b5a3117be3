{
  description = "NixOS appliances that keep a network sealed even from its own members";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-26.05";

  outputs =
    { self, nixpkgs }:
    let
      inherit (nixpkgs) lib;
      eachSystem =
        make:
        lib.genAttrs [ "x86_64-linux" "aarch64-linux" ] (system: make nixpkgs.legacyPackages.${system});
      host =
        system: name:
        lib.nixosSystem {
          modules = [
            ./hosts/${name}.nix
            { nixpkgs.hostPlatform = system; }
          ];
        };
    in
    {
      nixosModules = {
        default = ./modules;
        appliance = ./modules/appliance;
        hardening = ./modules/appliance/hardening.nix;
        hardware = ./modules/appliance/hardware.nix;
        generations = ./modules/appliance/generations;
        disk = ./modules/appliance/disk.nix;
      };

      overlays.default = import ./pkgs;

      nixosConfigurations = lib.genAttrs [
        "site-a"
        "site-b"
        "site-c"
        "head"
        "north"
        "south"
        "monitor"
        "containers"
        "cluster-1"
        "cluster-2"
      ] (host "x86_64-linux");

      packages = eachSystem (
        pkgs:
        let
          inherit (pkgs.extend self.overlays.default)
            vpnguard
            vpnguard-strongswan
            vpnguard-monitoring
            vpnguard-kernel
            vpnguard-agent-image
            ;
          images = name: (host pkgs.stdenv.hostPlatform.system name).config.system.build.vpnguard;
          gateway = images "site-a";
          monitor = images "monitor";
          containers = images "containers";
        in
        {
          inherit
            vpnguard
            vpnguard-strongswan
            vpnguard-monitoring
            vpnguard-kernel
            vpnguard-agent-image
            ;
          default = vpnguard;
          gateway-iso = gateway.iso;
          gateway-qcow2 = gateway.qcow2;
          monitor-iso = monitor.iso;
          monitor-qcow2 = monitor.qcow2;
          containers-iso = containers.iso;
          containers-qcow2 = containers.qcow2;
        }
      );

      checks = eachSystem (pkgs: import ./tests/nixos { inherit pkgs; });

      devShells = eachSystem (pkgs: {
        default = pkgs.callPackage ./pkgs/shell.nix { };
      });

      formatter = eachSystem (pkgs: pkgs.nixfmt-tree);

      templates.default = {
        path = ./hosts/template;
        description = "Two gateways, with the network declared once";
      };
      templates.encrypted = {
        path = ./hosts/encrypted;
        description = "A gateway with disko, an encrypted disk and Secure Boot";
      };
    };
}
