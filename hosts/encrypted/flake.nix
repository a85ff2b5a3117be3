# A gateway whose disk disko lays out and encrypts, and whose boot lanzaboote signs.
{
  # Point this at your copy of vpnguard.
  inputs.vpnguard.url = "git+file:///src/vpnguard";
  inputs.nixpkgs.follows = "vpnguard/nixpkgs";
  inputs.disko = {
    url = "github:nix-community/disko";
    inputs.nixpkgs.follows = "nixpkgs";
  };
  inputs.lanzaboote = {
    url = "github:nix-community/lanzaboote/v1.1.0";
    inputs.nixpkgs.follows = "nixpkgs";
  };

  outputs =
    {
      vpnguard,
      nixpkgs,
      disko,
      lanzaboote,
      ...
    }:
    {
      nixosConfigurations.office = nixpkgs.lib.nixosSystem {
        modules = [
          # All of the appliance but its disk.
          vpnguard.nixosModules.hardening
          vpnguard.nixosModules.hardware
          vpnguard.nixosModules.generations
          disko.nixosModules.disko
          lanzaboote.nixosModules.lanzaboote
          ./disk.nix
          ./office.nix
        ];
      };
    };
}
