# VLANs and bonds, and the ports under them.
{
  config,
  lib,
  pkgs,
  utils,
  ...
}:

let
  inherit (import ../lib { inherit lib; })
    bare
    isMade
    isManaged
    isVlan
    lanLinks
    uplinks
    assertion
    ;
  inherit (config.services.vpnguard) management;
  cfg = config.services.vpnguard.gateway;
  links = map (link: link // { bond = [ ]; }) (uplinks cfg.wan) ++ lanLinks cfg.lan;
  made = lib.filter isMade links;
  configured = map (link: link.interface) (lib.filter isManaged (links ++ [ management ]));
  portsOf = link: if isVlan link then lib.remove null [ link.port ] else link.bond;
  each = make: lib.mkMerge (map make made);

  device =
    link:
    if isVlan link then
      {
        netdevConfig.Kind = "vlan";
        vlanConfig.Id = link.vlan;
      }
    else
      {
        netdevConfig.Kind = "bond";
        bondConfig.Mode = link.bondMode;
        bondConfig.MIIMonitorSec = "100ms";
      };
  digest =
    link:
    lib.substring 0 8 (
      builtins.hashString "sha256" (
        builtins.toJSON [
          (device link)
          (portsOf link)
        ]
      )
    );
  under = link: port: {
    "10-vpnguard-${port}" = lib.mkMerge [
      (lib.mkIf (!lib.elem port configured) (bare port))
      { ${if isVlan link then "vlan" else "bond"} = [ link.interface ]; }
    ];
  };

  count = name: lib.count (one: one == name);
  tagOf = link: "${toString link.port} ${toString link.vlan}";
  isBonded =
    port:
    count port (
      lib.concatMap (link: link.bond) links
      ++ map (link: link.interface) (links ++ [ management ])
      ++ map (link: link.port) links
    ) == 1;
  sound = link: [
    (assertion
      (
        !isVlan link
        || !lib.elem link.port [
          null
          link.interface
        ]
      )
      "gateway.${link.path}.port"
      link.port
      "a VLAN needs a port; name that here, and give the VLAN another name as its interface"
    )
    (assertion (!isVlan link || link.bond == [ ]) "gateway.${link.path}.bond" link.bond
      "a link is a VLAN or a bond; make the bond a link of its own, and name it as this one's port"
    )
    (assertion
      (!isVlan link || (lib.findFirst (other: tagOf other == tagOf link) null made).path == link.path)
      "gateway.${link.path}.vlan"
      link.vlan
      "another link has this tag on that port; give each its own tag"
    )
    (assertion (lib.all isBonded link.bond) "gateway.${link.path}.bond" link.bond
      "one of these ports has another use too; leave it to the bond alone"
    )
  ];
in
{
  config = lib.mkIf cfg.enable {
    assertions = lib.concatMap sound made;

    systemd.network.netdevs = each (link: {
      "10-vpnguard-${link.interface}" = lib.recursiveUpdate (device link) {
        netdevConfig.Name = link.interface;
        # networkd is restarted, and makes the device, only if this file changes.
        netdevConfig.Description = digest link;
      };
    });
    systemd.network.networks = each (link: lib.mkMerge (map (under link) (portsOf link)));
    networking.dhcpcd.denyInterfaces = lib.concatMap portsOf made;
    networking.networkmanager.unmanaged = lib.concatMap portsOf made;

    # networkd never changes or removes a device, so a wrong tag would show only after the next boot.
    systemd.services = each (link: {
      "vpnguard-link-${utils.escapeSystemdPath link.interface}-${digest link}" = {
        description = "vpnguard: remove ${link.interface} when it changes";
        wantedBy = [ "multi-user.target" ];
        before = [ "systemd-networkd.service" ];
        unitConfig.DefaultDependencies = false;
        # It stops when its name changes, and at no other time.
        restartIfChanged = false;
        serviceConfig = {
          Type = "oneshot";
          RemainAfterExit = true;
          ExecStop = "-${pkgs.iproute2}/bin/ip link delete ${link.interface}";
        };
      };
    });
  };
}
