# A head office and two branches. Each gateway imports this, and says which site it is.
{
  imports = [ ../modules/appliance ];

  services.vpnguard.network = {
    hub = "head";
    admins = [ "10.1.9.0/24" ];
    budget = 2.0;

    sites.head = {
      endpoint = "192.0.2.1";
      line = "1Gbit";
      subnets = [ "10.1.0.0/16" ];
      wan.addresses = [ "192.0.2.1/24" ];
      wan.routers = [ "192.0.2.254" ];
      lan.addresses = [ "10.1.0.1/24" ];
      lan.links.admin0.addresses = [ "10.1.9.1/24" ];
    };

    # Behind its provider's NAT, so it has no endpoint and calls head office.
    sites.north = {
      line.up = "20Mbit";
      line.down = "100Mbit";
      subnets = [ "10.2.0.0/24" ];
      wan.dhcp = true;
      lan.addresses = [ "10.2.0.1/24" ];
      lan.dhcp.range = "10.2.0.100-10.2.0.199";
      lan.dhcp.dns = [ "10.1.0.53" ];
    };

    # One LAN port, with a VLAN for the desks and one for the phones.
    sites.south = {
      endpoint = "192.0.2.3";
      line = "50Mbit";
      subnets = [ "10.3.0.0/16" ];
      address = "10.3.10.1";
      wan.addresses = [ "192.0.2.3/24" ];
      wan.routers = [ "192.0.2.254" ];
      lan.links.desks = {
        vlan = 10;
        addresses = [ "10.3.10.1/24" ];
        dhcp.relay = "10.1.0.10";
      };
      lan.links.phones = {
        vlan = 20;
        addresses = [ "10.3.20.1/24" ];
      };
    };

    rules = [
      {
        from = [
          "north"
          "south/desks"
        ];
        to = [ "10.1.0.0/24" ];
      }
      {
        from = [ "south/phones" ];
        to = [ "10.1.0.10" ];
        protocols = [ "udp" ];
      }
      {
        from = [ "head/admin0" ];
        to = [ "any" ];
      }
    ];
  };

  services.vpnguard = {
    gateway.enable = true;
    gateway.wan.interface = "wan0";
    gateway.lan.interface = "lan0";
    filter.enable = true;
    management = {
      # Add sshKeys, and then drop consoleLogin.
      consoleLogin = true;
      dns = [ "10.1.9.5" ];
      ntp = [ "10.1.9.5" ];
      logServer = "10.1.9.5";
    };
  };

  system.stateVersion = "26.05";
}
