# One declaration of all sites, from which each gateway's options follow.
{ config, lib, ... }:

let
  inherit (import ../lib { inherit lib; }) assertion;
  inherit (config.services.vpnguard) gateway;
  cfg = config.services.vpnguard.network;
  rates = import ./rates.nix {
    inherit lib;
    inherit (cfg) sites hub;
    common = gateway.leakage.maxRate;
  };
  access = import ./rules.nix {
    inherit lib;
    inherit (cfg) sites rules;
    firstLink = gateway.lan.interface;
  };

  known = cfg.site != null && cfg.sites ? ${cfg.site} && (cfg.hub == null || cfg.sites ? ${cfg.hub});
  here = cfg.sites.${cfg.site};
  others = removeAttrs cfg.sites [ cfg.site ];
  isSpoke = cfg.hub != null && cfg.hub != cfg.site;
  viaHub = cfg.sites.${cfg.hub} // {
    subnets = lib.concatMap (other: other.subnets) (lib.attrValues others);
  };
  neighbours = if isSpoke then { ${cfg.hub} = viaHub; } else others;

  hasLines = lib.any (site: site.line != null) (lib.attrValues cfg.sites);
  terms =
    name:
    let
      rate = rates.rate cfg.site name;
    in
    lib.optionalAttrs (hasLines && rate != null) {
      maxRate = lib.mkDefault (rates.print rate);
      share = lib.mkDefault (rates.weight rate);
    }
    // lib.filterAttrs (_: value: value != null) here.to.${name} or { };

  peer = name: other: {
    inherit (other) subnets;
    endpoint = lib.mkDefault other.endpoint;
    moreEndpoints = lib.mkDefault other.moreEndpoints;
    port = lib.mkDefault other.port;
    leakage = terms name;
    id = lib.mkIf (here.id != null) other.id;
    pskFile = lib.mkIf (gateway.certificate == null) (lib.mkDefault "${cfg.keyDirectory}/site-${name}");
  };

  isUnshaped =
    site:
    lib.any (
      other:
      lib.defaultTo gateway.leakage.policy (cfg.sites.${site}.to.${other}.policy or null) == "unshaped"
    ) (rates.neighbours site);
  tunnels = site: lib.length (rates.neighbours site);
  allTunnels = lib.foldl' (sum: site: sum + tunnels site) 0 (lib.attrNames cfg.sites);
  ownBudget = cfg.budget * 1.0 * lib.max 1 (tunnels cfg.site) / lib.max 1 allTunnels;

  named =
    name:
    assertion (cfg.${name} == null || cfg.sites ? ${cfg.${name}}) "network.${name}" cfg.${name}
      "there is no such site; pick one of network.sites: ${toString (lib.attrNames cfg.sites)}";
  reachable =
    name: other:
    assertion (here.endpoint != null || other.endpoint != null) "network.sites.${name}.endpoint" null
      "site ${cfg.site} has none either, so neither can call; give one an endpoint, or set network.hub";
  sound =
    name: site:
    let
      fits =
        way:
        assertion (rates.excess name way == null) "network.sites.${name}.line.${way}" site.line.${way}
          "the line is too slow for all its tunnels, whose rates add up to ${rates.print (rates.excess name way)}; lower their maxRate in network.sites.${
            if way == "up" then "${name}.to.SITE" else "SITE.to.${name}"
          }";
      exists =
        other:
        assertion (lib.elem other (rates.neighbours name)) "network.sites.${name}.to" other
          "it has no such tunnel; name one of its peers: ${toString (rates.neighbours name)}";
    in
    map fits [
      "up"
      "down"
    ]
    ++ map exists (lib.attrNames site.to)
    ++ [
      (assertion (cfg.admins == [ ] || site.address != null) "network.sites.${name}.address" null
        "administrators could not reach this site; write its gateway's address on its LAN"
      )
    ];
in
{
  imports = [ ./options.nix ];

  config = lib.mkMerge [
    (lib.mkIf (cfg.admins != [ ]) {
      services.vpnguard.management.sites = lib.filterAttrs (_: address: address != null) (
        lib.mapAttrs (_: site: site.address) cfg.sites
      );
    })

    (lib.mkIf (cfg.site != null) {
      assertions =
        map named [
          "site"
          "hub"
        ]
        ++ lib.optionals known (
          lib.mapAttrsToList reachable neighbours
          ++ lib.concatLists (lib.mapAttrsToList sound cfg.sites)
          ++ access.assertions
        );

      services.vpnguard = {
        gateway = {
          wan = lib.optionalAttrs known here.wan;
          lan = lib.mkMerge [
            (lib.optionalAttrs known here.lan)
            { subnets = lib.optionals known here.subnets; }
          ];
          id = lib.mkIf known (lib.mkDefault here.id);
          relay = lib.mkIf (cfg.hub == cfg.site) true;
          peers = lib.optionalAttrs known (lib.mapAttrs peer neighbours);
          # A gateway's own come first, so that they can narrow these.
          rules = lib.mkAfter access.rules;
          leakage.budget = lib.mkIf (known && cfg.budget != null) ownBudget;
          leakage.othersBudget = lib.mkDefault (
            if !known || lib.any isUnshaped (lib.attrNames cfg.sites) then
              null
            else if cfg.budget == null then
              lib.length (lib.attrNames others) * gateway.leakage.budget
            else
              cfg.budget - ownBudget
          );
        };
        management = { inherit (cfg) admins; };
        metrics = lib.mkIf (known && cfg.admins != [ ] && here.address != null) {
          enable = lib.mkDefault true;
          listenAddress = lib.mkDefault here.address;
        };
      };
    })
  ];
}
