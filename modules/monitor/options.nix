{ config, lib, ... }:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; })
    type
    option
    optional
    list
    file
    flag
    on
    ;
  inherit (config.services.vpnguard) management;
  network = types.either type.address type.prefix;

  feed.options = {
    interface =
      optional type.interface "mon0"
        "A link on which copies arrive. Without `vlan`, the feed takes all its frames.";
    vlan =
      optional types.ints.positive 100
        "The tag that marks this feed's copies there. It is removed.";
    vni =
      optional types.ints.positive 101
        "The VNI with which copies arrive by VXLAN, in place of `interface`.";
    from = list network [ "10.1.0.1" ] "The senders that may use this VNI. With none, any may.";
    silentAfter =
      option type.span "5min" "1h"
        "How long it may bring nothing before it counts as silent.";
  };
in
{
  options.services.vpnguard.monitor = {
    enable = lib.mkEnableOption "the monitor, which runs Suricata on the taps' copies";
    feeds = option (types.attrsOf (types.submodule feed)) { } {
      lan.interface = "mon0";
    } "Where copies come from: one feed for each session of a tap.";
    vxlanPort = option types.port 4789 8472 "The UDP port for VXLAN.";
    vxlanInterfaces =
      list type.interface [ "eth1" ] "The links on which the firewall opens that port."
      // {
        default = lib.optional (management.interface != null) management.interface;
        defaultText = lib.literalExpression "[ management.interface ]";
      };
    openFirewall = on "Whether that port is opened on those links, if a feed has a `vni`.";
    duplicateWindow =
      option type.span "100ms" "0s"
        "A packet that a second feed brings within this time is dropped.";
    maxFrame = option (
      types.strMatching "[0-9]+B" // { description = "size in B"; }
    ) "9216B" "1522B" "The longest frame that Suricata sees whole. Its buffers grow with it.";
    homeNetworks =
      option (types.listOf network)
        [ "10.0.0.0/8" "172.16.0.0/12" "192.168.0.0/16" "fc00::/7" ]
        [ "10.1.0.0/16" ]
        "Suricata's `HOME_NET`.";
    ownRules = on "Whether to load the few rules that come with vpnguard.";
    ruleFiles = list types.path [
      "/var/lib/rules/local.rules"
    ] "Suricata rules. `systemctl reload suricata` reads them again.";

    updates = {
      enable = flag "Whether to download rules, at boot and then at each interval.";
      sources =
        option (types.listOf (types.strMatching "[A-Za-z0-9][A-Za-z0-9./_-]*"))
          [ "et/open" ]
          [ "et/open" "oisf/trafficid" ]
          "Their names, as `suricata-update list-sources` has them.";
      interval = option type.span "24h" "6h" "The time between downloads.";
    };

    logs = {
      maxSize = option type.size "1GiB" "100MiB" "The room for alerts. The oldest are removed.";
      files = option types.ints.positive 8 4 "Into how many files that room is divided.";
    };

    history = {
      enable = on "Whether to keep Suricata's flow, DNS, TLS and HTTP records, and the packets around each alert.";
      diskShare =
        option (types.numbers.between 0.001 0.9) 0.25 0.6
          "How much of the log folder's file system they may take. The oldest are removed.";
      maxSize = optional type.size "20GiB" "Their room, in place of `diskShare`.";
      packets = {
        enable = on "Whether packets are kept. They get a third of the room.";
        before = option type.span "1min" "5min" "How far they go back from an alert.";
        after = option type.span "1min" "5min" "How long they go on after it.";
        memory = option type.size "128MiB" "1GiB" "The memory in which packets wait for an alert.";
      };
    };

    forward = {
      to = optional type.host "siem.example.org" "A SIEM, to which alerts and records are sent over TCP.";
      port = option types.port 6514 514 "Its port.";
      format = option (types.enum [
        "syslog"
        "eve"
      ]) "syslog" "eve" "Each record inside a syslog message, or as a bare line of JSON.";
      records = on "Whether the history's records are sent, as well as alerts.";
      tls = on "Whether the connection is encrypted, and the SIEM's certificate is checked.";
      caFile =
        file optional "/run/secrets/siem-ca.pem"
          "The authorities that may sign that certificate, in place of the system's.";
      certFile =
        file optional "/run/secrets/siem-client.pem"
          "This monitor's certificate, if the SIEM asks for one.";
      keyFile = file optional "/run/secrets/siem-client.key" "Its private key.";
    };
  };
}
