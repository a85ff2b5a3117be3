# Mistakes that are worth reporting before anything is built. `vpnguard check` has the full rules.
{ config, lib, ... }:

let
  inherit (import ../lib { inherit lib; })
    assertion
    isManaged
    lanLinks
    keepsTime
    ;
  inherit ((import ../lib { inherit lib; }).keyFiles "gateway") outsideStore plainPath;
  prefix = import ../prefix.nix { inherit lib; };
  cfg = config.services.vpnguard.gateway;

  owned =
    path:
    lib.imap0 (
      index: subnet: {
        inherit subnet;
        path = "${path}[${toString index}]";
        bits = prefix.bits subnet;
      }
    );
  subnets =
    owned "lan.subnets" cfg.lan.subnets
    ++ lib.concatLists (
      lib.mapAttrsToList (name: peer: owned "peers.${name}.subnets" peer.subnets) cfg.peers
    );
  # Sorted, the first subnet inside another comes straight after it. A default route clashes only with itself.
  sorted = lib.sortOn (entry: entry.bits) subnets;
  apart =
    outer: inner:
    assertion
      (
        !(
          if prefix.isDefault outer.subnet then
            outer.bits == inner.bits
          else
            lib.hasPrefix outer.bits inner.bits
        )
      )
      "gateway.${inner.path}"
      inner.subnet
      "it overlaps ${outer.subnet} in ${outer.path}; give each address one owner";

  ofPeer = name: peer: [
    (outsideStore "peers.${name}.pskFile" peer.pskFile)
    (plainPath "peers.${name}.pskFile" peer.pskFile)
    (assertion (
      peer.pskFile != null || cfg.certificate != null
    ) "gateway.peers.${name}.pskFile" null "set it, or set gateway.certificate to use certificates")
  ];

  ofCertificate =
    files:
    map (name: outsideStore "certificate.${name}" files.${name}) [
      (if files.keyFile == null then "certFile" else "keyFile")
      "passwordFile"
    ]
    ++ lib.mapAttrsToList (name: plainPath "certificate.${name}") files;

  inLan =
    link:
    let
      inSite =
        option: subnet:
        assertion (prefix.isWithin cfg.lan.subnets subnet) "gateway.${link.path}.${option}" subnet
          "its hosts would be dropped; add its subnet to lan.subnets";
      onLink =
        subnet: router:
        assertion
          (prefix.isWithin link.addresses router || lib.hasPrefix "fe80:" router && link.addresses != [ ])
          "gateway.${link.path}.routes.\"${subnet}\""
          router
          "it is not on this link; name a router within its addresses";
    in
    map (inSite "addresses") link.addresses
    ++ map (inSite "routes") (lib.attrNames link.routes)
    ++ lib.mapAttrsToList onLink link.routes;

  routed =
    link:
    assertion (link.routers == [ ] || isManaged link) "gateway.${link.path}.routers" link.routers
      "this link is not configured here; set ${link.path}.addresses too";

  inherit (config.services.vpnguard) management;
  links = lanLinks cfg.lan;
  portOf =
    link:
    lib.defaultTo (config.networking.vlans.${link.interface}.interface or link.interface) link.port;
  ownPort =
    link:
    assertion (!keepsTime cfg || link.interface == cfg.wan.interface || portOf link != portOf cfg.wan)
      "gateway.${link.path}${lib.optionalString (link.path == "lan") ".interface"}"
      link.interface
      "it shares the port ${portOf link} with the WAN, so the LAN's frames delay the WAN's; give each its own port";
  # Without a management port, a switch over SSH would lock its author out.
  mayNeedWan =
    config.services.openssh.enable
    && management.interface == null
    && management.sshKeys == [ ]
    && management.admins == [ ];

  otherIke = lib.filter (name: config.services.${name}.enable or false) [
    "strongswan"
    "strongswan-swanctl"
    "libreswan"
  ];
in
{
  config.assertions = lib.mkIf cfg.enable (
    lib.flatten [
      (assertion (cfg.lan.interface != cfg.wan.interface) "gateway.lan.interface" cfg.lan.interface
        "this is also wan.interface; give the LAN an interface of its own"
      )
      (map ownPort links)
      (assertion (cfg.wan.shared != null || !mayNeedWan) "gateway.wan.shared" null
        "SSH will stop answering on the WAN; set management.interface, or write false if you come in another way, or true to keep SSH and have no bound"
      )
      (lib.zipListsWith apart sorted (lib.drop 1 sorted))
      (lib.mapAttrsToList ofPeer cfg.peers)
      (lib.optionals (cfg.certificate != null) (ofCertificate cfg.certificate))
      (map inLan links)
      (map routed (links ++ [ (cfg.wan // { path = "wan"; }) ]))
      (assertion (!lib.elem 0 ([ cfg.pacer.cpu ] ++ cfg.pacer.moreCpus)) "gateway.pacer.${
        if cfg.pacer.cpu == 0 then "cpu" else "moreCpus"
      }" 0 "core 0 cannot be cleared of the kernel's own work; pick another")
      (assertion (otherIke == [ ]) "gateway.enable" true
        "services.${toString otherIke} holds UDP ports 500 and 4500; disable it, since the gateway runs its own charon"
      )
      (assertion (!(config.networking.nftables.enable && config.networking.nftables.flushRuleset))
        "gateway.enable"
        true
        "each firewall reload would remove the confinement; set networking.nftables.flushRuleset = false"
      )
    ]
  );
}
