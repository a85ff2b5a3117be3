{ lib, ... }:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; })
    type
    option
    list
    flag
    on
    ;
  count = option types.ints.positive;
  network = list (types.either type.address type.prefix);

  limit = what: packets: rate: {
    packetsPerSecond = count packets 5000 "The packets a second for ${what}.";
    rate = option type.rate rate "50Mbit" "The rate for ${what}, counting whole frames.";
    burst = option type.span "500ms" "2s" "How much of that time's worth may come at once.";
  };
in
{
  options.services.vpnguard.filter = {
    enable = lib.mkEnableOption "the XDP filter against floods and scans";
    interfaces = list type.interface [
      "wan0"
    ] "The Ethernet ports to filter. With none, it is the gateway's WAN.";
    mode =
      option
        (types.enum [
          "auto"
          "native"
          "generic"
        ])
        "auto"
        "native"
        "`auto` runs in the driver, and falls back to the slower generic XDP. An attached interface keeps its mode.";
    monitorOnly = flag "Whether to count verdicts and record bans, but drop nothing.";
    dropMalformed = on "Whether packets with cut or impossible headers are dropped. Otherwise they pass with no limit.";

    synCookies = on "Whether a call that the limits have no room for is answered with a SYN cookie. On a gateway, that also needs `wan.shared`.";

    allow = network [
      "192.0.2.0/28"
    ] "Sources that pass unfiltered, and so do packets that forge them.";
    allowFiles = list types.path [
      "/var/lib/lists/partners"
    ] "Files with more of `allow`, read at each reload.";
    protect = network [
      "198.51.100.7"
    ] "Sources that are limited, but never banned or denied, such as administrators.";
    deny = network [
      "203.0.113.0/24"
    ] "Sources that are dropped, unless `allow` or `protect` has them.";
    denyFiles = list types.path [
      "/var/lib/lists/drop.txt"
    ] "Blocklists, as they are published. They are read at each reload.";

    limits = {
      connections = limit "one source's open connections, and its replies to ours" 2000000 "25Gbit";
      source = limit "all else from one IPv4 address or IPv6 /64" 15000 "150Mbit";
      prefix = limit "the unknown sources of one prefix" 30000 "300Mbit" // {
        ipv4Length = option (types.ints.between 1 32) 24 22 "The length of an IPv4 prefix.";
        ipv6Length = option (types.ints.between 1 64) 48 56 "The length of an IPv6 prefix.";
      };
      unknown = limit "all unknown sources together" 50000 "500Mbit";
      cookies = limit "the SYN cookies that are sent" 1000000 "600Mbit";
    };

    scan = {
      enable = on "Whether to detect scans.";
      ports = count 20 10 "How many distinct ports that do not answer make a scan.";
      hosts = count 16 8 "How many distinct addresses of ours make a sweep.";
      window = option type.span "5min" "1h" "The time within which they are counted.";
    };

    bans = {
      floodAfter =
        option type.span "2s" "10s"
          "How long a source must stay over `limits.source` to be banned. With 0s, it never is.";
      time = option type.span "5min" "1min" "The length of a first ban.";
      growth = count 4 2 "How many times longer each further ban is.";
      maxTime = option type.span "24h" "168h" "The longest ban.";
      forget = option type.span "24h" "1h" "How long after a ban ends the next one counts as a first.";
    };

    remember = {
      clients =
        option type.span "6h" "24h"
          "How long a source stays known after it last used a connection.";
      tcp =
        option type.span "3h" "30min"
          "How long a TCP connection stays open after we last sent on it.";
      udp = option type.span "2min" "30s" "The same for UDP and other protocols.";
    };

    tables = {
      sources =
        count 65536 262144
          "Sources whose rates and scans are followed. The least recently seen is evicted.";
      prefixes = count 16384 65536 "The same for prefixes.";
      flows = count 131072 1048576 "The same for connections.";
      clients = count 65536 262144 "Known clients. None is evicted.";
      bans = count 65536 262144 "Bans. None is evicted.";
    };

    eventsPerMinute =
      option types.ints.unsigned 60 10
        "The most lines in the journal. The rest are summed up.";
  };
}
