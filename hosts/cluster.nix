# What the two example hosts of a cluster share. Each serves one tenant's page.
{ node, tenant }:
{ pkgs, ... }:

let
  n = toString node;
in
{
  imports = [ ../modules/appliance ];

  networking.hostName = "cluster-${n}";

  services.vpnguard = {
    containers = {
      enable = true;
      tenants = {
        red.containers.web.address = "10.88.0.10";
        blue.containers.web.address = "10.88.0.10";
      };
      cluster = {
        enable = true;
        inherit node;
        addresses = [
          "192.0.2.${n}"
          "2001:db8::${n}"
        ];
        etcd.endpoints = [ "https://192.0.2.1:2379" ];
        etcd.certificate = {
          certFile = "/var/lib/secrets/host.pem";
          keyFile = "/var/lib/secrets/host.key";
          caFile = "/var/lib/secrets/ca.pem";
        };
      };
    };

    # Add sshKeys, and then drop consoleLogin.
    management = {
      interface = "mgmt0";
      addresses = [
        "192.0.2.${n}/24"
        "2001:db8::${n}/64"
      ];
      consoleLogin = true;
    };
  };

  virtualisation.oci-containers.containers."${tenant}-web" = import ./web.nix pkgs tenant;

  system.stateVersion = "26.05";
}
