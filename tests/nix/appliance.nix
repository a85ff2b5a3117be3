# What the modules decide about a machine's network, keys and drivers.
host:

let
  inherit (host) pkgs;
  inherit (pkgs) lib;
  system = modules: (pkgs.nixos modules).config;
  plain =
    vpnguard:
    system [
      ../../modules
      { services.vpnguard = vpnguard; }
    ];
  appliance =
    vpnguard: rest:
    system [
      ../../modules/appliance
      { services.vpnguard = vpnguard; }
      rest
    ];

  management = {
    interface = "mgmt0";
    addresses = [ "172.16.0.1/24" ];
    routers = [ "172.16.0.254" ];
    sshKeys = [ "ssh-ed25519 AAAA" ];
  };
  monitor = {
    enable = true;
    feeds.lan.interface = "mon0";
  };
  gateway = {
    enable = true;
    wan.interface = "wan0";
    lan = {
      interface = "lan0";
      addresses = [ "10.1.0.1/24" ];
      subnets = [ "10.1.0.0/24" ];
    };
    leakage.maxRate = "1Mbit";
  };
  withWan = lib.recursiveUpdate gateway { wan.addresses = [ "192.0.2.1/24" ]; };

  everything =
    openFirewall:
    appliance (lib.mapAttrs (_: part: part // { inherit openFirewall; }) {
      inherit gateway management;
      metrics = {
        enable = true;
        listenAddress = "172.16.0.1";
      };
      monitor = {
        enable = true;
        feeds.far.vni = 1;
      };
      containers = {
        enable = true;
        cluster = {
          enable = true;
          addresses = [ "172.16.0.1" ];
          inherit openFirewall;
        };
      };
    }) { };
in
{
  waits =
    lib.mapAttrs
      (
        _: config: with config.systemd.network.wait-online; [
          enable
          anyInterface
        ]
      )
      {
        consoleOnly = appliance { inherit monitor; } { };
        managedMonitor = appliance { inherit monitor management; } { };
        lanOnly = plain { inherit gateway; };
        gateway = appliance { gateway = withWan; } { };
        managedGateway = appliance {
          gateway = withWan;
          inherit management;
        } { };
      };

  managementRoutes =
    lib.mapAttrs
      (
        _: config:
        map (route: route.Table or "main") config.systemd.network.networks."10-vpnguard-mgmt0".routes
      )
      {
        monitor = plain { inherit monitor management; };
        gateway = plain { inherit gateway management; };
        asked = plain {
          inherit gateway;
          management = management // {
            defaultRoute = true;
          };
        };
      };

  resolver = (plain { gateway = withWan; }).environment.etc."systemd/resolved.conf".text;

  firewall =
    map
      (
        open: with (everything open).networking.firewall; {
          ports =
            allowedUDPPorts
            ++ lib.concatMap (link: link.allowedTCPPorts ++ link.allowedUDPPorts) (lib.attrValues interfaces);
          rules = extraInputRules;
        }
      )
      [
        true
        false
      ];

  keyDirectories = map (config: config.services.vpnguard.network.keyDirectory) [
    (appliance { } { })
    (appliance { } { options.sops.secrets = lib.mkOption { default.site-b = { }; }; })
    (plain { })
  ];

  # NixOS has no GRUB for a BIOS then.
  grubUnderEfi = builtins.attrNames (
    builtins.getContext
      (appliance { } {
        boot.loader.grub = {
          device = "nodev";
          efiSupport = true;
        };
      }).boot.loader.grub.extraInstallCommands
  );

  drivers = host.config.boot.initrd.availableKernelModules;
}
