{ lib, ... }:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; })
    type
    required
    option
    optional
    flag
    on
    file
    list
    tunnelOptions
    ruleOptions
    ;

  peer.options = {
    endpoint =
      optional type.host "192.0.2.2"
        "Where to call the peer. Without it, the gateway waits to be called. A peer that runs vpnguard may call from any address.";
    moreEndpoints =
      list type.host [ "198.51.100.2" ]
        "Up to three more, in order of preference: the peer's backup line, or the other gateway of its pair.";
    port =
      optional types.port 4501
        "The UDP port at each endpoint that a router there forwards to the peer's port 4500. Unset, the peer is called on ports 500 and 4500.";
    subnets = required (types.listOf type.prefix) [
      "10.2.0.0/24"
      "fd00:2::/64"
    ] "The addresses behind the peer. `0.0.0.0/0` and `::/0` mean all that no other subnet claims.";
    pskFile =
      file optional "/run/secrets/site-b"
        "A run-time file with the key shared with this peer alone. Without it, the peer must show a certificate.";
    leakage = tunnelOptions;
    id =
      optional types.str "b.example.org"
        "The peer's IKE identity. Certificates need it; with a shared key, both ends derive one from the key.";
  };

  certificate.options = {
    certFile =
      file required "/run/secrets/a.pem"
        "The gateway's certificate and any intermediate ones, as PEM, DER, PKCS#7 or PKCS#12.";
    keyFile =
      file optional "/run/secrets/a.key"
        "A run-time file with its private key. Without it, the key must be in `certFile`.";
    passwordFile =
      file optional "/run/secrets/a.password"
        "A run-time file with the password of a PKCS#12 bundle or of an encrypted key.";
    caFile =
      file required "/run/secrets/ca.pem"
        "The authorities whose certificates peers may show, and any revocation lists.";
    crlFile = file optional "/run/secrets/ca.crl" "Revocation lists that are not in `caFile`.";
  };
in
{
  options.services.vpnguard.gateway = {
    enable = lib.mkEnableOption "the VPN gateway, which confines its LAN to the tunnels";

    peers = option (types.attrsOf (types.submodule peer)) { } {
      b = {
        endpoint = "192.0.2.2";
        subnets = [ "10.2.0.0/24" ];
        pskFile = "/run/secrets/site-b";
      };
    } "The other sites. `services.vpnguard.network` can derive them.";

    openFirewall = on "Whether UDP ports 500 and 4500 are opened on the WAN.";

    relay = flag "Whether to pass packets from one peer to another, as a hub does.";

    rules =
      list
        (types.submodule {
          options = ruleOptions "the name of a LAN link or of a peer, `lan` for the whole site";
        })
        [
          {
            from = [ "lan" ];
            to = [ "10.2.0.5" ];
            ports = [ 443 ];
          }
        ]
        "Who may reach whom. The first rule that matches decides, and answers pass. With any rule, all else is dropped; with none, nothing is.";

    rollback = {
      enable = on "Whether a switch or reload undoes itself if the tunnels do not return.";
      timeout = option type.span "5min" "2min" "How long a change has to prove itself.";
      confirm =
        optional types.bool false
          "Whether a change also needs `vpnguard confirm`. Unset, it does if there are `management.admins`.";
    };

    id =
      optional types.str "a.example.org"
        "The gateway's IKE identity, towards each peer that has an `id`.";

    certificate = optional (types.submodule certificate) {
      certFile = "/run/secrets/a.pem";
      keyFile = "/run/secrets/a.key";
      caFile = "/run/secrets/ca.pem";
    } "How the gateway proves itself to peers that have no `pskFile`.";

    ike = {
      keyExchange =
        option
          (types.enum [
            "hybrid"
            "classic"
            "cnsa"
            "cnsa-classic"
          ])
          "hybrid"
          "classic"
          "`hybrid` demands X25519 with ML-KEM-768. `classic` prefers that, but accepts X25519 alone. `cnsa` and `cnsa-classic` do the same with P-384 and ML-KEM-1024.";
      rekeyInterval =
        option type.span "1h" "10min"
          "How often the cells' keys change. IKE's own change a quarter as often.";
      rekeyGrace =
        option type.span "5min" "1min"
          "How long keys stay in use when a rekey fails. Then the tunnel stops.";
      rotationGrace =
        optional type.span "1h"
          "How long a tunnel may run on after its key or options changed, while the peer catches up. Unset means 5 s for a new shared key, and an hour for other changes. A peer's new `id` always ends it at once.";
      answerStrangers = flag "Whether a call from any address is answered. Only a peer that has no `endpoint` here, and does not run this release of vpnguard or a later one, needs it.";
    };
  };
}
