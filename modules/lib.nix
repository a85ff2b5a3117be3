# What the parts share: option types, the options of a link, and unit hardening.
{ lib }:

let
  inherit (lib) types;
  # Only the shape: the program judges the value when the system is built.
  text =
    description: pattern:
    types.strMatching pattern
    // {
      inherit description;
      descriptionClass = "noun";
    };
  withUnit = what: text "${what} with its unit" "[0-9.]+ *[^0-9. ].*";
in
rec {
  type = {
    rate = withUnit "rate";
    span = withUnit "time";
    size = withUnit "size";
    interface = text "interface name" "[A-Za-z0-9][A-Za-z0-9_.-]{0,14}";
    prefix = text "address with its prefix length" "([0-9]{1,3}(\\.[0-9]{1,3}){3}|[0-9A-Fa-f]*:[0-9A-Fa-f:.]+)/[0-9]{1,3}";
    address = text "IP address" "[0-9A-Fa-f:.]+";
    pattern = text "interface name or pattern" "[A-Za-z0-9*?][A-Za-z0-9_.*?-]*";
    range = types.either types.ints.u16 (text "range of numbers" "[0-9]+-[0-9]+");
    host = text "IP address or DNS name" "[A-Za-z0-9:][A-Za-z0-9:._-]*";
    mac = text "MAC address" "[0-9A-Fa-f]{2}(:[0-9A-Fa-f]{2}){5}";
  };

  required =
    type: example: description:
    lib.mkOption { inherit type example description; };
  option =
    type: default: example: description:
    lib.mkOption {
      inherit
        type
        default
        example
        description
        ;
    };
  optional = type: option (types.nullOr type) null;
  list = type: option (types.listOf type) [ ];
  flag = option types.bool false true;
  on = option types.bool true false;

  # toString keeps a Nix path from being copied to the store.
  file =
    base: example: description:
    base types.path example description // { apply = lib.mapNullable toString; };

  linkOptions = examples: {
    macAddress =
      optional type.mac "52:54:00:00:01:01"
        "The port with this address is renamed to `interface` at boot.";
    addresses =
      list type.prefix examples.addresses
        "Static addresses. With none, and no DHCP, the link is left to your own configuration.";
    routers = list type.address [ examples.router ] examples.routers;
  };

  uplinkOptions = {
    dhcp = flag "Whether to take addresses from DHCP and from router advertisements.";
    dns = list type.address [ "192.0.2.53" ] "Name servers on this link, for the machine itself.";
    ntp = list type.host [ "192.0.2.123" ] "Time servers on this link, for the machine itself.";
  };

  isManaged = link: link.addresses != [ ] || link.dhcp or false;

  # A link that says nothing unasked.
  networkd = link: extra: {
    networks."10-vpnguard-${link.interface}" = lib.mkIf (isManaged link) (
      lib.mkMerge [
        {
          matchConfig.Name = link.interface;
          address = link.addresses;
          dns = link.dns or [ ];
          ntp = link.ntp or [ ];
          networkConfig = {
            DHCP = if link.dhcp or false then "yes" else "no";
            IPv6AcceptRA = link.dhcp or false;
            LLMNR = false;
            MulticastDNS = false;
            LLDP = false;
            # Addresses stay when a cable is pulled, so that nothing else reacts to it.
            ConfigureWithoutCarrier = link.addresses != [ ];
          };
          dhcpV4Config.SendHostname = false;
        }
        extra
      ]
    );
    links."10-vpnguard-${link.interface}" = lib.mkIf (link.macAddress != null) {
      matchConfig.PermanentMACAddress = link.macAddress;
      linkConfig.Name = link.interface;
    };
    enable = lib.mkIf (isManaged link) true;
  };

  # Ports that carry nothing but copies, and devices that a daemon makes. A port's own configuration wins.
  copyLinks = part: ports: devices: {
    networking.dhcpcd.denyInterfaces = ports ++ devices;
    networking.networkmanager.unmanaged = map (name: "interface-name:${name}") (ports ++ devices);
    systemd.network.networks = {
      "10-vpnguard-${part}-devices" = {
        matchConfig.Name = devices;
        linkConfig.Unmanaged = true;
      };
      "70-vpnguard-${part}-ports" = lib.mkIf (ports != [ ]) {
        matchConfig.Name = ports;
        networkConfig = {
          LinkLocalAddressing = "no";
          IPv6AcceptRA = false;
          LLDP = false;
        };
        linkConfig.RequiredForOnline = false;
      };
    };
  };

  assertion = holds: path: value: remedy: {
    assertion = holds;
    message = "services.vpnguard.${path} = ${builtins.toJSON value}: ${remedy}";
  };

  # Assertions on a file that systemd hands to a daemon.
  keyFiles = part: rec {
    outsideStore =
      path: file:
      assertion (file == null || !lib.hasPrefix "${builtins.storeDir}/" file) "${part}.${path}" file
        "everyone can read the Nix store; name a run-time path as a string, such as \"/run/secrets/...\"";

    plainPath =
      path: file:
      assertion (file == null || builtins.match "[^\\\\[:cntrl:]]*[^\\\\[:space:]]" file != null)
        "${part}.${path}"
        file
        "systemd cannot take a backslash, a control character or a final space here; rename the file";

    # The option at `path`, for a daemon that is a client of `server`.
    clientCertificate =
      path: server: value:
      let
        files = lib.mapAttrs' (name: lib.nameValuePair "${path}.${name}") (lib.defaultTo { } value);
        example = {
          certFile = "/run/secrets/${server}-client.pem";
          keyFile = "/run/secrets/${server}-client.key";
          caFile = "/run/secrets/${server}-ca.pem";
        };
        options = lib.mapAttrs (name: file required example.${name}) {
          certFile = "This host's certificate, then any intermediate ones.";
          keyFile = "Its private key.";
          caFile = "The authorities whose certificates the server may show.";
        };
      in
      {
        option = optional (types.submodule { inherit options; }) example;
        assertions = [
          (outsideStore "${path}.keyFile" (value.keyFile or null))
        ]
        ++ lib.mapAttrsToList plainPath files;
        credentials = lib.mapAttrsToList (
          name: file: "${name}:${lib.replaceStrings [ "%" ] [ "%%" ] file}"
        ) files;
      };
  };

  pins = "/sys/fs/bpf/vpnguard";

  # What the daemons share. Only root can enter /sys/fs/bpf, so they get their folder elsewhere.
  daemon = {
    Type = "notify";
    Restart = "always";
    RestartSec = 1;
    RestartSteps = 3;
    RestartMaxDelaySec = 8;
    RuntimeDirectory = "vpnguard";
    RuntimeDirectoryMode = "0700";
    RuntimeDirectoryPreserve = true;
    BindPaths = "-${pins}:/run/vpnguard-bpf";
    Environment = "VPNGUARD_BPF_DIR=/run/vpnguard-bpf";
    SystemCallFilter = "@system-service bpf";
  };

  hardened = {
    User = "vpnguard";
    Group = "vpnguard";
    UMask = "0077";
    CapabilityBoundingSet = "";
    NoNewPrivileges = true;
    DevicePolicy = "closed";
    LockPersonality = true;
    MemoryDenyWriteExecute = true;
    PrivateTmp = true;
    ProtectClock = true;
    ProtectControlGroups = true;
    ProtectHome = true;
    ProtectHostname = true;
    ProtectKernelLogs = true;
    ProtectKernelModules = true;
    ProtectKernelTunables = true;
    ProtectProc = "invisible";
    ProtectSystem = "strict";
    RestrictAddressFamilies = "AF_UNIX";
    RestrictNamespaces = true;
    RestrictRealtime = true;
    RestrictSUIDSGID = true;
    SystemCallArchitectures = "native";
    SystemCallFilter = "@system-service";
    LimitCORE = 0;
  };
}
