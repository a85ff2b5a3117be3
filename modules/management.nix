# The administrators' ways in: an interface to and from which nothing is forwarded, or a gateway's tunnels.
{ config, lib, ... }:

let
  inherit (import ./lib { inherit lib; })
    type
    option
    optional
    list
    flag
    on
    linkOptions
    uplinkOptions
    networkd
    isManaged
    assertion
    ;
  inherit (config.services.vpnguard) gateway;
  inherit (import ./prefix.nix { inherit lib; }) isWithin;
  cfg = config.services.vpnguard.management;
  hasAdmins = cfg.admins != [ ];
  onLink = lib.filter (server: !isWithin cfg.admins server);
  hasSsh = cfg.sshKeys != [ ];
  # The WAN's default route must win.
  RouteMetric = 4096;
  via = route: map (Gateway: route // { inherit Gateway; }) cfg.routers;
in
{
  imports = [ ./management-servers.nix ];

  options.services.vpnguard.management =
    uplinkOptions
    // linkOptions {
      addresses = [ "172.16.0.1/24" ];
      router = "172.16.0.254";
      routers = "Routers that lead beyond the link, one for each address family. Replies from `addresses` always take them.";
    }
    // {
      interface =
        optional type.interface "mgmt0"
          "An interface for SSH and metrics, which no LAN host may be able to reach.";
      sshKeys = list lib.types.singleLineStr [
        "ssh-ed25519 AAAA... admin"
      ] "Public keys that may log in as root, on `interface` or from `admins`.";
      admins =
        list type.network [ "10.1.9.0/24" ]
          "Subnets, at any site, that may reach this gateway from inside. Servers in `dns` and `ntp` that lie in them are reached that way too.";
      ports =
        option (lib.types.listOf lib.types.port) [ 22 ] [ 22 8443 ]
          "The TCP ports that `admins` may open here, besides that of the metrics. SSH's are filled in.";
      share =
        option (lib.types.numbers.between 0 1) 0.1 0.2
          "How much of a full tunnel is kept for traffic between `admins` and gateways.";
      sites = option (lib.types.attrsOf type.address) { } {
        north = "10.2.0.1";
      } "Where `admins` reach each site's gateway. `services.vpnguard.network` can derive them.";
      logServer =
        optional type.address "10.1.9.5"
          "A host in `admins` that runs systemd-journal-remote, to which the journal is sent.";
      defaultRoute =
        flag "Whether the machine's own traffic takes `routers` too, where no other link has a default route."
        // {
          default = !gateway.enable;
          defaultText = lib.literalExpression "!gateway.enable";
        };
      openFirewall = on "Whether SSH's ports are opened on `interface`, if there are `sshKeys`.";
      consoleLogin = flag "Whether the console logs in as root with no password, so that whoever is at the machine is trusted.";
    };

  config = lib.mkMerge [
    {
      assertions = [
        (assertion (
          !hasAdmins || gateway.enable
        ) "management.admins" cfg.admins "only a gateway has an inside; use management.interface here")
        (assertion (
          cfg.interface != null || !(hasSsh && !hasAdmins || isManaged cfg)
        ) "management.interface" null "SSH and addresses need an interface of their own; name it")
        (assertion (!hasSsh || config.networking.firewall.enable) "management.sshKeys" (map (
          _: "..."
        ) cfg.sshKeys) "SSH would be open on the WAN; set networking.firewall.enable = true")
        (assertion
          (
            !gateway.enable
            || !lib.elem cfg.interface [
              gateway.lan.interface
              gateway.wan.interface
            ]
          )
          "management.interface"
          cfg.interface
          "this is also the gateway's LAN or WAN; give management an interface of its own"
        )
      ];
      services.getty.autologinUser = lib.mkIf cfg.consoleLogin "root";
    }

    (lib.mkIf (cfg.interface != null || hasAdmins) {
      services.vpnguard.json.management = {
        inherit (cfg)
          interface
          admins
          ports
          share
          sites
          ;
      };
      services.vpnguard.management.ports = lib.mkIf config.services.openssh.enable config.services.openssh.ports;
    })

    (lib.mkIf (cfg.interface != null) {
      systemd.network =
        networkd
          (
            cfg
            // {
              dns = onLink cfg.dns;
              ntp = onLink cfg.ntp;
            }
          )
          {
            routes =
              via { Table = 30313; }
              ++ lib.optionals cfg.defaultRoute (via {
                Metric = RouteMetric;
              });
            routingPolicyRules = lib.optionals (cfg.routers != [ ]) (
              map (address: {
                From = lib.head (lib.splitString "/" address);
                Table = 30313;
                Priority = 30309;
              }) cfg.addresses
            );
            dhcpV4Config = { inherit RouteMetric; };
            ipv6AcceptRAConfig = { inherit RouteMetric; };
          };
      networking.dhcpcd.denyInterfaces = lib.optional (isManaged cfg) cfg.interface;
      networking.networkmanager.unmanaged = lib.optional (isManaged cfg) cfg.interface;
      networking.firewall.interfaces.${cfg.interface}.allowedTCPPorts = lib.optionals (
        hasSsh && cfg.openFirewall
      ) config.services.openssh.ports;
    })

    (lib.mkIf hasSsh {
      users.users.root.openssh.authorizedKeys.keys = cfg.sshKeys;
      services.openssh = {
        enable = true;
        openFirewall = lib.mkDefault false;
        settings = {
          PasswordAuthentication = lib.mkDefault false;
          KbdInteractiveAuthentication = lib.mkDefault false;
          # A forwarded port would join the management network to the WAN or the tunnels.
          DisableForwarding = lib.mkDefault true;
        };
      };
    })
  ];
}
