{ lib, ... }:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; })
    type
    required
    option
    optional
    list
    on
    ;
  group = options: types.submodule { inherit options; };
  verdict = types.enum [
    "allow"
    "refuse"
  ];

  rule = {
    action = option verdict "allow" "refuse" "Whether what matches may leave.";
    networks = required (types.listOf (types.either type.address type.prefix)) [
      "0.0.0.0/0"
      "::/0"
    ] "Where to.";
    protocols = list (types.enum [
      "tcp"
      "udp"
      "ping"
    ]) [ "tcp" ] "With none, all three, or TCP and UDP if there are `ports`.";
    ports = list type.range [ 443 "8000-8099" ] "With none, all.";
  };

  access = whose: {
    outbound =
      list (group rule)
        [
          {
            networks = [ "0.0.0.0/0" ];
            ports = [ 443 ];
          }
        ]
        "What ${whose} may reach beyond the host. The first rule that matches decides, a container's before its tenant's. With none, nothing. Link-local and metadata addresses need a rule that names only them.";
    hostPorts =
      lib.mapAttrs
        (
          _: name:
          list type.range [
            5432
          ] "${name} ports of the host that ${whose} may reach, at the gateway's address."
        )
        {
          tcp = "TCP";
          udp = "UDP";
        };
  };

  published = {
    port = required types.port 8080 "The host's port.";
    to = optional types.port 80 "The container's port, if it differs.";
    protocol = option (types.enum [
      "tcp"
      "udp"
    ]) "tcp" "udp" "The protocol.";
    address =
      optional type.address "192.0.2.9"
        "The one address of the host to publish on, if not all.";
  };

  container = access "it" // {
    address =
      optional type.address "10.88.0.10"
        "Its address, if not any free one. It has the same place in `subnet6`.";
    publish = list (group published) [
      {
        port = 8080;
        to = 80;
      }
    ] "Ports of the host that lead to it. The firewall lets them in.";
  };

  tenant = access "its containers" // {
    subnet =
      option type.prefix "10.88.0.0/24" "10.7.0.0/16"
        "Its containers' addresses, which other tenants may have too. The first is the gateway.";
    subnet6 = option type.prefix "fd88::/64" "fd07::/64" "The same for IPv6.";
    containers = option (types.attrsOf (group container)) { } {
      web.address = "10.88.0.10";
    } "Containers with settings of their own, by name.";
    undeclared =
      option verdict "allow" "refuse"
        "Whether a container that is not in `containers` may start.";
    nameservers = list type.address [
      "192.0.2.53"
    ] "Where names outside the tenant are looked up. Queries are a way out, whatever `outbound` says.";
    podClients = list (types.either type.address type.prefix) [
      "198.51.100.0/24"
    ] "Who outside the tenant may reach its pods, where kube-proxy leads there. With none, nobody.";
  };

  sysctls = map (name: "net.${name}") [
    "core.rmem_max"
    "core.somaxconn"
    "core.wmem_max"
    "ipv4.ip_default_ttl"
    "ipv4.ip_local_port_range"
    "ipv4.ping_group_range"
    "ipv4.tcp_fastopen"
    "ipv4.tcp_keepalive_intvl"
    "ipv4.tcp_keepalive_probes"
    "ipv4.tcp_keepalive_time"
    "ipv4.tcp_rmem"
    "ipv4.tcp_wmem"
    "ipv6.bindv6only"
    "ipv6.conf.all.disable_ipv6"
  ];
  etcFiles = [
    "hostname"
    "hosts"
    "resolv.conf"
  ];
in
{
  options.services.vpnguard.containers = {
    enable = lib.mkEnableOption "the container host, which isolates containers without network namespaces";
    tenants = option (types.attrsOf (group tenant)) { } {
      red = { };
    } "Groups of containers that can reach each other, by name.";
    unlabelled =
      option verdict "refuse" "allow"
        "Whether a container with no tenant may start on the host's network, with no isolation.";
    openFirewall = on "Whether the firewall lets in connections to published ports.";
    pool = {
      ipv4 =
        option type.prefix "240.0.0.0/20" "198.18.0.0/18"
          "Real addresses, one for each container. Nothing that the host talks to may use them.";
      ipv6 = option type.prefix "fd76:706e:6775::/96" "fd01::/96" "The same for IPv6.";
    };
    quarantine =
      option type.span "60s" "5min"
        "How long an undeclared container's addresses rest after it stops.";
    mtu = option type.size "1500B" "9000B" "The MTU that containers are told of.";
    unprivilegedPortStart =
      option (types.ints.between 0 1024) 0 1024
        "The lowest port that a container can bind without CAP_NET_BIND_SERVICE.";
    extraFamilies = list (types.enum [
      "alg"
      "vsock"
    ]) [ "alg" ] "Socket families that containers may use, with no isolation.";
    etcFiles = option (types.listOf (types.enum etcFiles)) etcFiles [
      "resolv.conf"
    ] "The files in a container's /etc that are written for it.";
    sysctls = option (types.listOf types.str) sysctls [
      "net.core.somaxconn"
    ] "The host's settings that containers can read.";
    dns = {
      domain =
        option types.str "internal" "example.test"
          "A container's full name is NAME.TENANT.DOMAIN.";
      port =
        option (types.ints.between 1 1023) 753 853
          "The real port of the name server, which containers see as 53.";
    };
    requests = {
      perSecond =
        option types.ints.positive 5000 500
          "Netlink and DNS requests that one container may make.";
      burst = option type.span "100ms" "1s" "How much of that time's worth may come at once.";
      timeout = option type.span "5s" "1s" "How long a netlink request waits for the agent.";
    };
  };
}
