{
  imports = [ ./network.nix ];

  networking.hostName = "site-b";

  services.vpnguard = {
    network.site = "b";
    gateway.wan = {
      macAddress = "52:54:00:00:02:01";
      addresses = [
        "192.0.2.2/24"
        "2001:db8::2/64"
      ];
    };
    gateway.lan = {
      macAddress = "52:54:00:00:02:02";
      addresses = [
        "10.2.0.1/24"
        "fd00:2::1/64"
      ];
    };
    management = {
      macAddress = "52:54:00:00:02:03";
      addresses = [ "172.16.0.2/24" ];
    };
    metrics.listenAddress = "172.16.0.2";
  };
}
