# Options that a gateway has, and the whole network's declaration too.
{ lib }:

let
  inherit (lib) types;
  inherit (import ./options.nix { inherit lib; })
    type
    required
    option
    optional
    list
    ;
in
rec {
  keepsTime =
    gateway:
    let
      own = lib.mapAttrsToList (_: peer: peer.leakage.policy) gateway.peers;
      policies = map (lib.defaultTo gateway.leakage.policy) (if own == [ ] then [ null ] else own);
    in
    !gateway.pacer.waiveTiming && !lib.elem "unshaped" policies;

  policy = types.enum [
    "constant"
    "schedule"
    "adaptive"
    "unshaped"
  ];

  period = types.submodule {
    options = {
      from =
        required (types.strMatching "[0-9]{1,2}(:[0-9]{2}){1,2}") "08:00"
          "When the period starts. It lasts until the next one does.";
      rate = required type.rate "50Mbit" "The rate to each peer, up to `maxRate`.";
    };
  };

  tunnelOptions = {
    policy =
      optional policy "constant"
        "The policy of what is sent this way, in place of `gateway.leakage.policy`.";
    maxRate = optional type.rate "18Mbit" "Likewise, the most that is sent.";
    minRate = optional type.rate "1Mbit" "Likewise, the slowest mode.";
    schedule = optional (types.listOf period) [
      {
        from = "08:00";
        rate = "10Mbit";
      }
    ] "Likewise, the rates by time of day.";
    share =
      option types.numbers.nonnegative 1.0 3
        "Its weight in `gateway.leakage.budget`. With twice another's, it earns mode changes about twice as fast.";
  };

  ruleOptions = names: {
    action = option (types.enum [
      "allow"
      "deny"
    ]) "allow" "deny" "What happens to the traffic that matches.";
    from = required (types.listOf types.str) [
      "10.1.0.0/24"
    ] "Who calls: addresses, subnets, ${names}, or `any`.";
    to = required (types.listOf types.str) [ "10.2.0.5" ] "Who is called, in the same form.";
    protocols = list (types.enum [
      "tcp"
      "udp"
      "sctp"
      "icmp"
      "gre"
      "esp"
    ]) [ "tcp" ] "With none, it means TCP and UDP if there are `ports`, and otherwise all.";
    ports = list type.range [
      443
    ] "The ports that are called, or ranges such as `\"5060-5069\"`. With none, it means all.";
  };
}
