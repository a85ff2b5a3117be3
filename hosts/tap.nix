# Import this beside site-a.nix to show its LAN to monitor.nix.
{
  services.vpnguard.tap = {
    enable = true;
    sessions.lan = {
      sources = [ "lan0" ];
      to.vxlan = {
        remote = "172.16.0.9";
        vni = 101;
        via = "mgmt0";
      };
    };
  };
}
