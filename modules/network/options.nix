{ lib, ... }:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; })
    type
    required
    option
    optional
    list
    tunnelOptions
    ruleOptions
    ;
  inherit (import ../prefix.nix { inherit lib; }) addressOf;

  speed = types.strMatching "[0-9]+(\\.[0-9]+)? *[kKmMgG]?[bB][iI][tT](/s)?" // {
    description = "rate in bit, kbit, Mbit or Gbit";
    descriptionClass = "noun";
  };
  line =
    types.coercedTo speed
      (both: {
        up = both;
        down = both;
      })
      (
        types.submodule {
          options = {
            up = required speed "20Mbit" "What the line can send.";
            down = required speed "100Mbit" "What it can receive.";
          };
        }
      );
  tunnel.options = tunnelOptions // {
    maxRate =
      optional speed "18Mbit"
        "The most that is sent this way. Unset, it follows from the two sites' lines.";
    share =
      optional types.numbers.nonnegative 3
        "Its weight in the sender's budget. Unset, it is the square root of its rate in Mbit/s.";
  };

  site =
    { config, ... }:
    {
      options = {
        endpoint =
          optional type.host "a.example.org"
            "Where the others call this site. Of two sites with a tunnel, one needs it.";
        moreEndpoints = list type.host [
          "b.example.org"
        ] "Its backup line, or the other gateway of its pair.";
        port =
          optional types.port 4501
            "The UDP port there that a router forwards to the gateway's port 4500, if it cannot forward 500 and 4500.";
        subnets = required (types.listOf type.prefix) [ "10.1.0.0/24" ] "The addresses at this site.";
        id = optional types.str "a.example.org" "The site's IKE identity, which certificates need.";
        line =
          optional line "100Mbit"
            "The speed of its line: one rate, or one each way. Its tunnels use up to 90% of that.";
        to = option (types.attrsOf (types.submodule tunnel)) { } {
          b.policy = "constant";
        } "The terms on which it sends to other sites, by their names.";
        address =
          option (types.nullOr type.address) (lib.head (
            map addressOf config.lan.addresses or [ ] ++ [ null ]
          )) "10.1.0.1" "Where administrators reach its gateway."
          // {
            defaultText = lib.literalMD "the first of lan.addresses";
          };
        wan = option (types.attrsOf types.anything) { } { dhcp = true; } "Its `gateway.wan`.";
        lan = option (types.attrsOf types.anything) { } {
          addresses = [ "10.1.0.1/24" ];
        } "Its `gateway.lan`.";
      };
    };
in
{
  options.services.vpnguard.network = {
    sites = option (types.attrsOf (types.submodule site)) { } {
      a = {
        endpoint = "192.0.2.1";
        subnets = [ "10.1.0.0/24" ];
      };
      b.subnets = [ "10.2.0.0/24" ];
    } "Every site. Keep this in one file that all gateways import.";
    site =
      optional types.str "a"
        "Which site this machine is. Setting it derives `gateway.lan.subnets` and `gateway.peers`.";
    hub =
      optional types.str "a"
        "The site that relays for all others. Without one, every pair of sites has a tunnel.";
    admins = list type.network [
      "10.1.9.0/24"
    ] "Every gateway's `management.admins`. With any, each serves its metrics to them.";
    budget =
      optional types.numbers.nonnegative 2.0
        "The bit/s that all gateways together may leak. Each gets a part by its number of tunnels. Unset, each has its `gateway.leakage.budget`, and takes the others' to be the same.";
    rules =
      list
        (types.submodule { options = ruleOptions "the name of a site, one of its links as `SITE/LINK`"; })
        [
          {
            from = [ "b/voice" ];
            to = [ "a" ];
            protocols = [ "udp" ];
          }
        ]
        "Every gateway's `gateway.rules`.";
    keyDirectory =
      option types.path "/run/secrets" "/run/agenix" "Where the key for each peer is, as `site-NAME`."
      // {
        apply = toString;
      };
  };
}
