# A container host. Two tenants each serve a page, from the same address and port.
{ lib, pkgs, ... }:

let
  published = {
    red = 8081;
    blue = 8082;
  };
in
{
  imports = [ ../modules/appliance ];

  networking.hostName = "containers";

  services.vpnguard = {
    containers = {
      enable = true;
      tenants = lib.mapAttrs (_: port: {
        containers.web = {
          address = "10.88.0.10";
          publish = [
            {
              inherit port;
              to = 80;
            }
          ];
        };
      }) published;
    };

    # Add sshKeys, and then drop consoleLogin.
    management = {
      interface = "mgmt0";
      addresses = [ "172.16.0.8/24" ];
      consoleLogin = true;
    };
    metrics = {
      enable = true;
      listenAddress = "172.16.0.8";
    };
  };

  virtualisation.oci-containers.containers = lib.mapAttrs' (
    tenant: _: lib.nameValuePair "${tenant}-web" (import ./web.nix pkgs tenant)
  ) published;

  system.stateVersion = "26.05";
}
