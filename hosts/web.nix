# An oci-container that serves its tenant's name, and both ends' addresses.
pkgs: tenant:

let
  image = pkgs.dockerTools.buildLayeredImage {
    name = "localhost/example";
    tag = "latest";
    contents = [
      pkgs.busybox
      pkgs.curl
      pkgs.nginx
      pkgs.dockerTools.fakeNss
    ];
    extraCommands = "mkdir -m 1777 tmp";
  };

  web = ''
    echo 'events {} http { access_log off; server { listen 80; listen [::]:80;
      return 200 "${tenant} $server_addr $remote_addr"; } }' >/tmp/nginx.conf
    exec nginx -e stderr -c /tmp/nginx.conf -g "daemon off; pid /tmp/nginx.pid; user nobody $(id -gn nobody);"
  '';
in
{
  vpnguard = {
    inherit tenant;
    name = "web";
  };
  image = "localhost/example";
  imageFile = image;
  cmd = [
    "sh"
    "-ec"
    web
  ];
}
