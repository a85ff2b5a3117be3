# The network's rules, with each name replaced by its subnets.
{
  lib,
  sites,
  rules,
  # What a site's `lan.interface` is taken to be, if the declaration does not say.
  firstLink,
}:

let
  inherit (import ../lib { inherit lib; }) assertion claimedBy;
  inherit (import ../prefix.nix { inherit lib; }) subnetOf;

  linksOf =
    site:
    { lan, ... }:
    lib.mapAttrs' (name: link: lib.nameValuePair "${site}/${name}" (map subnetOf (claimedBy link))) (
      { ${lan.interface or firstLink} = removeAttrs lan [ "subnets" ]; } // lan.links or { }
    );
  names = lib.mapAttrs (_: site: map subnetOf site.subnets) sites // lib.concatMapAttrs linksOf sites;
  resolve = lib.concatMap (party: names.${party} or [ party ]);

  # A relay speaks for its hosts, and they renew their leases directly.
  relayed =
    site:
    let
      servers = map (link: link.dhcp.relay or null) (
        [ site.lan ] ++ lib.attrValues site.lan.links or { }
      );
      allow = from: to: ports: {
        inherit from to ports;
        protocols = [ "udp" ];
      };
    in
    lib.concatMap (server: [
      (allow (map subnetOf site.subnets) [ server ] [ 67 ])
      (allow [ server ] (map subnetOf site.subnets) [ "67-68" ])
    ]) (lib.unique (lib.remove null servers));

  known =
    index: rule: side:
    map (
      party:
      assertion
        (
          names.${party} or [ ] != [ ]
          || builtins.match "any|([0-9.]+|[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)(/[0-9]+)?" party != null
        )
        "network.rules[${toString index}].${side}"
        party
        "no addresses have this name; write a subnet, or one of: any ${
          toString (lib.attrNames (lib.filterAttrs (_: subnets: subnets != [ ]) names))
        }"
    ) rule.${side};
in
{
  assertions = lib.flatten (
    lib.imap0 (
      index: rule:
      map (known index rule) [
        "from"
        "to"
      ]
    ) rules
  );

  rules =
    lib.optionals (rules != [ ]) (lib.concatMap relayed (lib.attrValues sites))
    ++ map (
      rule:
      rule
      // {
        from = resolve rule.from;
        to = resolve rule.to;
      }
    ) rules;
}
