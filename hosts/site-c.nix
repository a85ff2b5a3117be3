{
  imports = [ ./network.nix ];

  networking.hostName = "site-c";

  services.vpnguard = {
    network.site = "c";
    gateway.wan = {
      addresses = [
        "192.0.2.3/24"
        "2001:db8::3/64"
      ];
    };
    gateway.lan = {
      addresses = [
        "10.3.0.1/24"
        "fd00:3::1/64"
      ];
    };
    management = {
      addresses = [ "172.16.0.3/24" ];
    };
    metrics.listenAddress = "172.16.0.3";
  };
}
