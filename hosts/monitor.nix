# A monitor for the example sites: one tap on a cable of its own, and site a's by VXLAN.
{
  imports = [ ../modules/appliance ];

  networking.hostName = "monitor";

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
