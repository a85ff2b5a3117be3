{ lib, ... }:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; })
    type
    required
    option
    optional
    list
    flag
    on
    file
    linkOptions
    uplinkOptions
    ;

  peer.options = {
    endpoint =
      optional type.host "192.0.2.2"
        "Where to call the peer. Without it, the gateway waits to be called. A peer that runs vpnguard may call from any address.";
    subnets = required (types.listOf type.prefix) [
      "10.2.0.0/24"
      "fd00:2::/64"
    ] "The addresses behind the peer. `0.0.0.0/0` and `::/0` mean all that no other subnet claims.";
    pskFile =
      file optional "/run/secrets/site-b"
        "A run-time file with the key shared with this peer alone. Without it, the peer must show a certificate.";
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

    wan =
      uplinkOptions
      // linkOptions {
        addresses = [ "192.0.2.1/24" ];
        router = "192.0.2.254";
        routers = "Default routers, one for each address family.";
      }
      // {
        interface = required type.interface "wan0" "The interface that cells leave by.";
        forwardFrom =
          list type.interface [ "docker0" ]
            "Other interfaces whose packets may be forwarded to the WAN in clear. Unless `shared` is set, each waits about 0.2 s, and 2,000 pass in a second. With any, no leakage bound holds.";
        shared =
          optional types.bool true
            "Whether this machine's other programs, such as SSH and Nix, may use the WAN. If so, no leakage bound holds. Unset means no, but is refused where SSH may be the only way in.";
        lookups =
          list type.host [ "time.example.org" ]
            "Host names that may be looked up on the WAN. The peers' endpoints and the machine's time servers always may.";
      };

    lan =
      linkOptions {
        addresses = [ "10.1.0.1/24" ];
        router = "10.1.0.254";
        routers = "Routers on the LAN, one for each address family, that lead to those `subnets` which are not on the link.";
      }
      // {
        interface = required type.interface "lan0" "The interface whose hosts are confined.";
        subnets = required (types.listOf type.prefix) [
          "10.1.0.0/24"
          "fd00:1::/64"
        ] "The addresses behind this gateway. A site with the only way out adds `0.0.0.0/0` and `::/0`.";
      };

    peers = option (types.attrsOf (types.submodule peer)) { } {
      b = {
        endpoint = "192.0.2.2";
        subnets = [ "10.2.0.0/24" ];
        pskFile = "/run/secrets/site-b";
      };
    } "The other sites. `services.vpnguard.network` can derive them.";

    openFirewall = on "Whether UDP ports 500 and 4500 are opened on `wan.interface`.";

    relay = flag "Whether to pass packets from one peer to another, as a hub does.";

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
