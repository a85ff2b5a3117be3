# A monitor for the example sites: one tap on a cable of its own, and site a's by VXLAN.
{
  imports = [ ../modules/appliance.nix ];

  networking.hostName = "monitor";

  systemd.network.links."10-mon0" = {
    matchConfig.PermanentMACAddress = "52:54:00:00:09:02";
    linkConfig.Name = "mon0";
  };

  services.vpnguard = {
    monitor = {
      enable = true;
      feeds.cable.interface = "mon0";
      feeds.site-a = {
        vni = 101;
        from = [ "172.16.0.1" ];
      };
    };

    # Add sshKeys, and then drop consoleLogin.
    management = {
      interface = "mgmt0";
      macAddress = "52:54:00:00:09:01";
      addresses = [ "172.16.0.9/24" ];
      consoleLogin = true;
    };
    metrics = {
      enable = true;
      listenAddress = "172.16.0.9";
    };
  };

  system.stateVersion = "26.05";
}
