# Each tunnel's rate, from the lines at its ends. Rates are in bit/s, and null where nothing says.
{
  lib,
  sites,
  hub,
  # `gateway.leakage.maxRate`, which caps what is worked out.
  common,
}:

let
  known = lib.remove null;
  sum = lib.foldl' builtins.add 0;
  least = rates: if known rates == [ ] then null else lib.head (lib.sort lib.lessThan (known rates));
  # The rest is for the link's own headers, and for IKE.
  usable = line: line * 9 / 10;

  written = from: to: parse (sites.${from}.to.${to}.maxRate or null);
  parse =
    text:
    let
      parts = builtins.match "0*([0-9]+(\\.[0-9]+)?) *([kmg]?)bit(/s)?" (lib.toLower text);
      scale = {
        "" = 1;
        k = 1000;
        m = 1000000;
        g = 1000000000;
      };
    in
    if text == null || parts == null then
      null
    else
      builtins.floor (builtins.fromJSON (lib.head parts) * scale.${lib.elemAt parts 2});

  # What `each` gives for a site's tunnels in one direction.
  along =
    site: way: each:
    map (other: if way == "up" then each site other else each other site) (neighbours site);
  neighbours =
    site: if hub == null || hub == site then lib.remove site (lib.attrNames sites) else [ hub ];
  lineOf = site: way: parse (sites.${site}.line.${way} or null);

  # What one tunnel may take of a line. A hub's is not divided: its branches should get the speed that they pay for.
  room = lib.mapAttrs (
    site: _:
    lib.genAttrs [ "up" "down" ] (
      way:
      let
        fixed = along site way written;
        left = usable (lineOf site way) - sum (known fixed);
      in
      if lineOf site way == null then
        null
      else if site == hub then
        usable (lineOf site way)
      else
        lib.max 0 left / lib.max 1 (lib.count isNull fixed)
    )
  ) sites;
in
rec {
  inherit neighbours;

  rate =
    from: to:
    lib.defaultTo (least [
      room.${from}.up
      room.${to}.down
      (parse common)
    ]) (written from to);

  print =
    bits:
    if bits / 1000000 * 1000000 == bits then
      "${toString (bits / 1000000)}Mbit"
    else
      "${toString (bits / 1000)}kbit";

  # Padding costs a tunnel's rate times its wait for a token. These weights make the sum of that least.
  weight =
    bits:
    let
      root = lib.foldl' (guess: _: (guess + bits / 1.0e6 / guess) / 2) 1.0 (lib.range 1 24);
    in
    builtins.ceil (100 * root - 0.01) / 100.0;

  # Its tunnels in one direction, added up, if that is more than its line has for them.
  excess =
    site: way:
    let
      rates = along site way rate;
      total = sum (known rates);
    in
    if
      lineOf site way != null && (total > lineOf site way || room.${site}.${way} == 0 && lib.elem 0 rates)
    then
      total
    else
      null;
}
