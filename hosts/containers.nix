# A container host. Two tenants each serve a page, from the same address and port.
{ lib, pkgs, ... }:

let
  published = { red = 8081; blue = 8082; };

  image = pkgs.dockerTools.buildLayeredImage {
    name = "localhost/example";
    tag = "latest";
    contents = [ pkgs.busybox pkgs.curl pkgs.nginx pkgs.dockerTools.fakeNss ];
    extraCommands = "mkdir -m 1777 tmp";
  };

  web = tenant: ''
    echo 'events {} http { access_log off; server { listen 80; listen [::]:80;
      return 200 "${tenant} $server_addr $remote_addr"; } }' >/tmp/nginx.conf
    exec nginx -e stderr -c /tmp/nginx.conf -g "daemon off; pid /tmp/nginx.pid; user nobody $(id -gn nobody);"
  '';
in
{
  imports = [ ../modules/appliance.nix ];

  networking.hostName = "containers";

  services.vpnguard = {
    containers = {
      enable = true;
      tenants = lib.mapAttrs (_: port: { containers.web = { address = "10.88.0.10"; publish = [{ inherit port; to = 80; }]; }; }) published;
    };

    # Add sshKeys, and then drop consoleLogin.
    management = { interface = "mgmt0"; macAddress = "52:54:00:00:08:01"; addresses = [ "172.16.0.8/24" ]; consoleLogin = true; };
    metrics = { enable = true; listenAddress = "172.16.0.8"; };
  };

  virtualisation.oci-containers.containers = lib.mapAttrs'
    (tenant: _: lib.nameValuePair "${tenant}-web" {
      vpnguard = { inherit tenant; name = "web"; };
      image = "localhost/example";
      imageFile = image;
      cmd = [ "sh" "-ec" (web tenant) ];
    })
    published;

  system.stateVersion = "26.05";
}
