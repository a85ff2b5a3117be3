{
  imports = [ ./network.nix ];

  networking.hostName = "site-b";

  services.vpnguard = {
    network.site = "b";
    gateway.wan = {
      addresses = [
        "192.0.2.2/24"
        "2001:db8::2/64"
      ];
    };
    gateway.lan = {
      addresses = [
        "10.2.0.1/24"
        "fd00:2::1/64"
      ];
    };
    management = {
      addresses = [ "172.16.0.2/24" ];
    };
    metrics.listenAddress = "172.16.0.2";
  };
}
