{ lib, ... }:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; })
    type
    required
    option
    optional
    list
    ;
  group = options: types.submodule { inherit options; };

  ends = name: Name: kind: example: {
    ${name} = list kind example "It matches if either end has one of these.";
    "source${Name}" = list kind example "The same, for the source only.";
    "destination${Name}" = list kind example "The same, for the destination only.";
  };

  rule =
    ends "macs" "Macs" type.mac [ "52:54:00:12:34:56" ]
    // ends "networks" "Networks" (types.either type.address type.prefix) [ "10.1.0.0/24" ]
    // ends "ports" "Ports" type.range [
      443
      "8000-8099"
    ]
    // {
      action = option (types.enum [
        "include"
        "exclude"
      ]) "include" "exclude" "Whether a packet that matches is copied.";
      vlans = list type.range [ 10 "20-29" ] "The outermost tag's id. A frame with no tag has 0.";
      protocols = list (types.either types.ints.u8 types.str) [
        "udp"
        47
      ] "IP protocols, by name or number.";
    };

  vxlan = {
    remote = required type.address "10.2.0.9" "The monitor's address.";
    vni = required types.ints.positive 101 "The number by which the monitor knows this session.";
    port = option types.port 4789 8472 "The monitor's UDP port.";
    local = optional type.address "10.1.0.1" "The source address, if not the route's.";
    via =
      optional type.interface "mgmt0"
        "The only link that copies may take. On a gateway, it is the tunnel or the LAN if either has `remote`.";
  };

  session = {
    sources = required (types.listOf type.pattern) [
      "lan0"
      "vnet*"
    ] "The Ethernet links to copy from. `*` and `?` match those that come later too.";
    direction = option (types.enum [
      "ingress"
      "egress"
      "both"
    ]) "both" "ingress" "What this machine receives there, what it sends, or both.";
    rules =
      list (group rule)
        [
          {
            action = "exclude";
            ports = [ 22 ];
          }
        ]
        "The first rule whose conditions all hold decides. Other packets get the opposite of the last rule's action.";
    truncate = optional type.size "128B" "The most that is kept of each packet.";
    oneFlowIn = option types.ints.positive 1 10 "Copy only one flow in so many, whole and both ways.";
    maxRate = optional type.rate "100Mbit" "Copies over this rate are skipped and counted.";
    burst = option type.span "100ms" "1s" "How much of that time's worth may come at once.";
    duplicateWindow =
      option type.span "100ms" "0s"
        "A packet that passes a second source or direction within this time is copied only once.";
    findings =
      option types.bool true false
        "Whether its monitor is also told what this machine's gateway and filter find out about a host.";
    to = {
      interface = optional type.interface "mon0" "A link to send copies on, as they are.";
      vlan =
        optional types.ints.positive 100
          "A VLAN tag that marks the copies. No source may carry this VLAN.";
      vxlan = optional (group vxlan) {
        remote = "10.2.0.9";
        vni = 101;
      } "A remote monitor, in place of `interface`.";
    };
  };
in
{
  options.services.vpnguard.tap = {
    enable = lib.mkEnableOption "the tap, which copies packets to a monitor";
    sessions = option (types.attrsOf (group session)) { } {
      lan = {
        sources = [ "lan0" ];
        to.interface = "mon0";
      };
    } "What is copied, and where to.";
  };
}
