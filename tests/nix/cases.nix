# Configurations to judge, each on top of a plain machine that imports the module.
host:

let
  inherit (host) pkgs;
  inherit (pkgs) lib;

  plain = {
    boot.loader.grub.device = "/dev/sda";
    fileSystems."/" = {
      device = "/dev/sda1";
      fsType = "ext4";
    };
    documentation.nixos.enable = false;
    system.stateVersion = "26.05";
  };
  machine = modules: (pkgs.nixos { imports = [ plain ] ++ modules; }).config;

  base = lib.mapAttrsRecursive (_: lib.mkDefault) {
    enable = true;
    wan.interface = "wan0";
    lan.interface = "lan0";
    leakage.maxRate = "200Mbit";
  };
  byHand = lib.mapAttrsRecursive (_: lib.mkDefault) {
    lan.subnets = [ "10.1.0.0/24" ];
    peers.b = {
      endpoint = "192.0.2.2";
      subnets = [ "10.2.0.0/24" ];
      pskFile = "/run/secrets/site-b";
    };
  };
  system =
    own: rest:
    machine [
      ../../modules
      { services.vpnguard.gateway = base; }
      { services.vpnguard = own; }
      rest
    ];
  vpnguard =
    own: rest:
    system (lib.mkMerge [
      { gateway = byHand; }
      own
    ]) rest;
  gateway = options: vpnguard { gateway = options; } { };
  filter =
    options:
    machine [
      ../../modules
      {
        services.vpnguard.filter = {
          enable = true;
        }
        // options;
      }
    ];
  monitor =
    options:
    machine [
      ../../modules
      {
        services.vpnguard.monitor = {
          enable = true;
          feeds.lan.interface = "eth1";
        }
        // options;
      }
    ];
  containers =
    own: container: rest:
    machine [
      ../../modules
      {
        services.vpnguard.containers = {
          enable = true;
          tenants.red = { };
        }
        // own;
        virtualisation.oci-containers.containers.web = {
          image = "web";
          vpnguard.tenant = "red";
        }
        // container;
      }
      rest
    ];
  withIptables = containers { } { } { };
  pods =
    options:
    containers {
      kubernetes = {
        enable = true;
        server = "https://192.0.2.10:6443";
      }
      // options;
    } { };
  withKubelet = pods { daemonSet = true; } {
    services.kubernetes = {
      roles = [ "node" ];
      masterAddress = "192.0.2.10";
      kubelet.clusterDns = [ "10.0.0.254" ];
    };
  };
  withContainerd = pods { inherit certificate; } { };
  updating = monitor {
    updates.enable = true;
    ruleFiles = [ "/var/lib/local.rules" ];
  };
  alone = filter {
    interfaces = [ "eth0" ];
    deny = [
      "192.0.2.7"
      "2001:db8::/32"
    ];
  };

  sites = {
    a = {
      endpoint = "192.0.2.1";
      subnets = [ "10.1.0.0/24" ];
    };
    b.subnets = [ "10.2.0.0/24" ];
    c.subnets = [ "10.3.0.0/24" ];
  };
  network =
    options:
    system {
      network = {
        inherit sites;
      }
      // options;
    } { };
  star =
    site: changes: options:
    network (
      {
        inherit site;
        hub = "a";
        sites = lib.foldl' lib.recursiveUpdate sites [
          {
            a.line = "2Gbit";
            b.line = {
              up = "20Mbit";
              down = "0.1 gbit/s";
            };
            c.line = "1Gbit";
          }
          changes
        ];
      }
      // options
    );
  link = options: gateway { lan.links.lan1 = options; };
  pppoe = {
    user = "a@isp";
    passwordFile = "/run/pppoe";
  };
  desk =
    admins:
    machine [
      ../../modules
      {
        services.vpnguard.dashboard.enable = true;
        services.vpnguard.network = {
          inherit admins;
          sites = lib.mapAttrs (_: site: site // { lan.addresses = site.subnets; }) sites;
        };
      }
    ];
  standby = {
    interface = "pair0";
    address = "172.31.0.1";
    partner = "172.31.0.2";
    shared.lan0 = [ "10.1.0.1" ];
  };
  redundant = gateway {
    inherit standby;
    lan.addresses = [ "10.1.0.2/24" ];
    peers.b.moreEndpoints = [ "b.example.org" ];
    wan.dhcp = true;
    wan.backup = {
      interface = "wan1";
      addresses = [ "198.51.100.1/24" ];
      routers = [ "198.51.100.254" ];
      sendRate = "10Mbit";
    };
  };
  trunked = gateway {
    wan = {
      inherit pppoe;
      port = "eth0";
      vlan = 7;
      dns = [ "192.0.2.53" ];
    };
    lan = {
      subnets = [ "10.1.0.0/16" ];
      bond = [
        "eth1"
        "eth2"
      ];
      links.voice = {
        vlan = 20;
        addresses = [ "10.1.20.1/24" ];
        routes."10.1.64.0/18" = "10.1.20.2";
        dhcp.range = "10.1.20.100-10.1.20.199";
      };
    };
  };
  certificate = {
    certFile = "/run/a.pem";
    keyFile = "/run/a.key";
    caFile = "/run/ca.pem";
  };
  admin = {
    interface = "mgmt0";
    addresses = [ "172.16.0.1/24" ];
    sshKeys = [ "ssh-ed25519 AAAA admin" ];
  };

  failed =
    config: map (entry: entry.message) (lib.filter (entry: !entry.assertion) config.assertions);
  json = config: import ./steps.nix config.environment.etc."vpnguard/config.json".source;
  judge = lib.mapAttrs (
    _: config: {
      failed = failed config;
      json = if config.services.vpnguard.json == { } then null else json config;
    }
  );

  existing = vpnguard { } {
    services.openssh.enable = true;
    services.vpnguard.gateway.wan.shared = true;
    services.prometheus.exporters.node.enable = true;
  };
  managed = vpnguard { management = admin; } { };
  office = gateway {
    lan = {
      subnets = [
        "10.1.0.0/24"
        "10.7.0.0/16"
        "0.0.0.0/0"
      ];
      addresses = [ "10.1.0.1/24" ];
      routers = [ "10.1.0.254" ];
    };
    wan = {
      dhcp = true;
      dns = [ "192.0.2.53" ];
      ntp = [ "192.0.2.123" ];
      lookups = [ "b.example.org" ];
    };
    peers.b.pskFile = "/run/100% secret";
    pacer = {
      cpu = 2;
      moreCpus = [
        6
        3
      ];
    };
  };
in
{
  trips = judge {
    sameInterface = gateway { lan.interface = "wan0"; };
    overlap = gateway { lan.subnets = [ "10.0.0.0/8" ]; };
    overlap6 = gateway {
      lan.subnets = [ "fd00:1::/48" ];
      peers.b.subnets = [ "FD00:0001:0:7::/64" ];
    };
    twoDefaults = gateway {
      lan.subnets = [ "0.0.0.0/0" ];
      peers.b.subnets = [ "0.0.0.0/0" ];
    };
    keyInStore = gateway { peers.b.pskFile = pkgs.writeText "key" "0123456789abcdef"; };
    privateKeyInStore = gateway {
      certificate = certificate // {
        keyFile = pkgs.writeText "key" "";
      };
    };
    bundleInStore = gateway {
      certificate = certificate // {
        certFile = pkgs.writeText "bundle" "";
        keyFile = null;
      };
    };
    noCredential = gateway { peers.b.pskFile = null; };
    managementOnLan = vpnguard { management.interface = "lan0"; } { };
    oddPath = gateway { peers.b.pskFile = "/run/key\nUser=root"; };
    addressOutside = gateway { lan.addresses = [ "10.9.0.1/24" ]; };
    sharedIsOwn = gateway {
      inherit standby;
      lan.addresses = [ "10.1.0.1/24" ];
    };
    routerAlone = gateway { wan.routers = [ "192.0.2.254" ]; };
    sshOnWan = vpnguard { } { services.openssh.enable = true; };
    onePort = vpnguard { } {
      networking.vlans.lan0 = {
        id = 10;
        interface = "wan0";
      };
    };
    coreZero = gateway { pacer.cpu = 0; };
    otherIke = vpnguard { } { services.strongswan-swanctl.enable = true; };
    flush = vpnguard { } {
      networking.nftables = {
        enable = true;
        flushRuleset = true;
      };
    };
    sshNowhere = vpnguard { management.sshKeys = admin.sshKeys; } { };
    sshUnguarded = vpnguard { management = admin; } { networking.firewall.enable = false; };
    metricsOnWan = vpnguard {
      metrics = {
        enable = true;
        listenAddress = "0.0.0.0";
      };
    } { };
    unknownSite = network { site = "z"; };
    unknownHub = network {
      site = "a";
      hub = "z";
    };
    nobodyCalls = network { site = "b"; };
    hubOverItsLine = star "b" {
      a.line = {
        up = "2Gbit";
        down = "210Mbit";
      };
      c.to.a.maxRate = "200Mbit";
    } { };
    noSuchTunnel = star "a" { b.to.c.policy = "constant"; } { };
    noAddress = star "a" {
      a.address = "10.1.0.1";
      b.address = "10.2.0.1";
    } { admins = [ "10.2.0.0/24" ]; };
    unknownParty = star "a" { } {
      rules = [
        {
          from = [ "a/phones" ];
          to = [ "any" ];
        }
      ];
    };
    vlanOfNothing = gateway { wan.vlan = 7; };
    taggedBond = link {
      vlan = 7;
      bond = [ "eth1" ];
    };
    sameTag = gateway {
      lan = {
        vlan = 7;
        port = "eth1";
        links.lan1 = {
          vlan = 7;
          port = "eth1";
        };
      };
    };
    bondedWan = link { bond = [ "wan0" ]; };
    routerElsewhere = link { routes."10.1.0.128/25" = "10.1.0.2"; };
    pppoeWithLease = gateway {
      wan = {
        inherit pppoe;
        dhcp = true;
      };
    };
    adminsWithoutGateway = machine [
      ../../modules
      { services.vpnguard.management.admins = [ "10.1.0.0/24" ]; }
    ];
    serverOutOfReach = vpnguard {
      management = {
        admins = [ "10.2.0.0/24" ];
        ntp = [ "pool.example.org" ];
      };
    } { };
    dashboardOfNothing = desk [ ];
    dashboardOnGateway = vpnguard {
      dashboard.enable = true;
      management.sites.b = "10.2.0.1";
    } { };
    filterNowhere = filter { };
    tapOntoWan = vpnguard {
      tap = {
        enable = true;
        sessions.lan = {
          sources = [ "lan0" ];
          to.interface = "wan0";
        };
      };
    } { };
    vxlanShutOut = monitor { feeds.far.vni = 1; };
    containersWithoutIPv6 = containers { } { } { networking.enableIPv6 = false; };
    tenantWithoutHost = containers { enable = false; } { } { };
    unknownTenant = containers { } { vpnguard.tenant = "blue"; } { };
    docker = containers { } { } { virtualisation.oci-containers.backend = "docker"; };
    podmanPorts = containers { } { ports = [ "80:80" ]; } { };
    etcdKeyInStore = containers {
      cluster = {
        enable = true;
        etcd.certificate = {
          certFile = "/a";
          caFile = "/b";
          keyFile = "${builtins.storeDir}/key";
        };
      };
    } { } { };
    noWayToTheApi = pods { } { };
    keysBeyondThePod = pods { daemonSet = true; } {
      services.vpnguard.containers.cluster.etcd = { inherit certificate; };
    };
    passwordBeyondThePod = pods { daemonSet = true; } {
      services.vpnguard.containers.cluster.etcd.passwordFile = "/run/secrets/etcd";
    };
    unknownUnit =
      (host.extendModules {
        modules = [
          {
            services.vpnguard.generations.fallback.units = [
              "nscd.service"
              "ngnix.service"
            ];
          }
        ];
      }).config;
    noWayIn = (pkgs.nixos ../../modules/appliance).config;
  };

  passes = judge {
    inherit redundant;
    minimal = gateway { };
    besideDefault = gateway {
      peers.b.subnets = [
        "0.0.0.0/0"
        "::/0"
        "10.1.1.0/24"
      ];
    };
    mesh = network { site = "a"; };
    hub = network {
      site = "a";
      hub = "a";
    };
    spoke = network {
      site = "b";
      hub = "a";
    };
    certificates = system {
      gateway = { inherit certificate; };
      network = {
        site = "a";
        sites = lib.mapAttrs (name: site: site // { id = "${name}.example.org"; }) sites;
      };
    } { };
    everything = vpnguard {
      management = admin;
      metrics.enable = true;
      filter.enable = true;
      tap = {
        enable = true;
        sessions.lan = {
          sources = [ "lan0" ];
          rules = [ { ports = [ 1 ]; } ];
          to.vxlan = {
            remote = "10.2.0.9";
            vni = 1;
          };
        };
      };
      monitor = {
        enable = true;
        feeds.lan.interface = "mon0";
      };
      containers = {
        enable = true;
        tenants.red = {
          outbound = [ { networks = [ "::/0" ]; } ];
          containers.web.publish = [ { port = 80; } ];
        };
      };
    } { };
    inherit office trunked;
    starHub = star "a" { a.to.b.policy = "constant"; } { budget = 2; };
    starSpoke = star "b" { } { budget = 2; };
    ruled =
      star "a"
        {
          b.subnets = [
            "10.2.0.0/24"
            "fd00:2::/48"
          ];
          b.lan.links.phones.addresses = [
            "10.2.0.129/26"
            "fd00:2:0:a::1/64"
          ];
        }
        {
          rules = [
            {
              from = [ "b/phones" ];
              to = [ "a" ];
            }
          ];
        };
    meshByLines = star "a" {
      a.line = "100Mbit";
      a.to.b.maxRate = "30Mbit";
    } { hub = null; };
  };

  alone = json alone;
  badList = json (filter {
    interfaces = [ "eth0" ];
    denyFiles = [ ./cases.nix ];
  });
  overBudget = json (gateway {
    leakage.tokens.interval = "1s";
  });

  toplevels = lib.mapAttrs (_: config: config.system.build.toplevel.drvPath) {
    without = machine [ ];
    disabled = machine [ ../../modules ];
    inherit
      alone
      updating
      existing
      managed
      office
      trunked
      withIptables
      withKubelet
      withContainerd
      ;
    bios = (host.extendModules { modules = [ { boot.loader.grub.device = "/dev/sda"; } ]; }).config;
  };
  biosImage =
    (host.extendModules {
      modules = [
        {
          boot.loader.grub.device = "/dev/sda";
          virtualisation.diskSize = 8192;
        }
      ];
    }).config.system.build.vpnguard.qcow2.preVM;

  existing = {
    inherit (existing) warnings;
    networkd = existing.systemd.network.enable;
    ports = existing.networking.firewall.allowedTCPPorts;
    wanPorts = existing.networking.firewall.interfaces.wan0.allowedUDPPorts;
  };
  ssh = {
    everywhere = managed.networking.firewall.allowedTCPPorts;
    management = managed.networking.firewall.interfaces.mgmt0.allowedTCPPorts;
  };
  office = {
    inherit (office.boot) kernelParams;
    keys = office.systemd.units."vpnguard-keys.service".text;
    links = lib.mapAttrs (_: unit: unit.text) office.systemd.network.units;
  };
  redundant = {
    units = lib.mapAttrs (_: unit: unit.text) redundant.systemd.network.units;
    path = map lib.getName redundant.systemd.services.vpnguard-gateway.path;
    inherit (redundant.networking.firewall) checkReversePath trustedInterfaces;
    ports = redundant.networking.firewall.interfaces.wan1.allowedUDPPorts;
  };
  trunked = lib.mapAttrs (_: unit: unit.text) trunked.systemd.network.units;
  desk =
    let
      config = desk [ "10.1.0.0/24" ];
    in
    {
      failed = failed config;
      unit = config.systemd.units."grafana.service".text;
      scrape = (lib.head config.services.prometheus.scrapeConfigs).static_configs;
      inherit (config.services.grafana.settings) security server;
    };
  containers = {
    inherit (withIptables) warnings;
    inherit (withIptables.systemd.services.podman-web) script after;
    firewall = withIptables.networking.firewall.extraCommands;
    otherKernel = (containers { } { } { boot.kernelPackages = pkgs.linuxPackages; }).warnings;
  };
  pods =
    map
      (config: {
        json = json config;
        hasUnit = config.systemd.units."vpnguard-containers.service".enable;
        credentials = config.systemd.services.vpnguard-containers.serviceConfig.LoadCredential;
        cri = config.virtualisation.containerd.settings.plugins."io.containerd.grpc.v1.cri";
        images = map (image: image.imageName) config.services.kubernetes.kubelet.seedDockerImages;
      })
      [
        withKubelet
        withContainerd
      ];
  downloads =
    map
      (config: {
        service = config.systemd.units."suricata-update.service".enable;
        timer = config.systemd.units."suricata-update.timer".enable;
        rules = map baseNameOf config.services.suricata.settings.rule-files;
      })
      [
        (monitor { })
        updating
      ];
  doc = import ../nixos/options-doc.nix { inherit pkgs; };
}
