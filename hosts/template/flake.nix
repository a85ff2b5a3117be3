{
  # Point this at your copy of vpnguard.
  inputs.vpnguard.url = "git+file:///src/vpnguard";
  inputs.nixpkgs.follows = "vpnguard/nixpkgs";

  outputs =
    { vpnguard, nixpkgs, ... }:
    let
      gateway =
        site: own:
        nixpkgs.lib.nixosSystem {
          modules = [
            vpnguard.nixosModules.appliance
            ./network.nix
            {
              networking.hostName = site;
              services.vpnguard.network.site = site;
            }
            { services.vpnguard = own; }
          ];
        };
    in
    {
      nixosConfigurations = builtins.mapAttrs gateway {
        office = {
          gateway.wan = {
            interface = "enp1s0";
            addresses = [ "192.0.2.1/24" ];
            routers = [ "192.0.2.254" ];
          };
          gateway.lan = {
            interface = "enp2s0";
            addresses = [ "10.1.0.1/24" ];
          };
        };
        branch = {
          gateway.wan = {
            interface = "enp1s0";
            dhcp = true;
          };
          gateway.lan = {
            interface = "enp2s0";
            addresses = [ "10.2.0.1/24" ];
          };
        };
      };
    };
}
