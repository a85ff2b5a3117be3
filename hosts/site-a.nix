{
  imports = [ ./network.nix ];

  networking.hostName = "site-a";

  services.vpnguard = {
    network.site = "a";
    gateway.wan = {
      addresses = [
        "192.0.2.1/24"
        "2001:db8::1/64"
      ];
    };
    gateway.lan = {
      addresses = [
        "10.1.0.1/24"
        "fd00:1::1/64"
      ];
    };
    management = {
      addresses = [ "172.16.0.1/24" ];
    };
    metrics.listenAddress = "172.16.0.1";
  };
}
