# Each part's user, and the folders that are its own. No part is in another's group, except that the
# metrics are in each, to read its status.
{ config, lib, ... }:

let
  inherit (import ./lib { inherit lib; }) daemons pins userOf;
  cfg = config.services.vpnguard;
  enabled = lib.filter (part: cfg.${part}.enable);
  users = map userOf (enabled (daemons ++ [ "metrics" ]));

  pinsOf =
    part:
    let
      # The gateway looks into the filter's folder, and one pin there is writable by the folder's group.
      isShared = part == "filter" && cfg.gateway.enable;
      owner = "${userOf part} ${userOf (if isShared then "gateway" else part)}";
    in
    [
      "d ${pins}/${part} ${if part == "filter" then "2711" else "0700"} ${owner}"
      # Pins outlast a switch, whoever made them.
      "Z ${pins}/${part} - ${owner}"
    ];
in
{
  config = lib.mkIf (users != [ ]) {
    users.groups = lib.genAttrs users (_: { }) // {
      # These may hand the tap a finding for the monitor.
      vpnguard-findings.members = map userOf (enabled [
        "gateway"
        "filter"
      ]);
    };
    users.users = lib.genAttrs users (group: {
      isSystemUser = true;
      inherit group;
    });

    systemd.tmpfiles.rules = [
      "d /run/vpnguard 0711 root root"
      "d ${pins} 0711 root root"
    ]
    # Root locks the ports at boot, and the daemon takes those pins over by the group.
    ++ lib.optionals cfg.gateway.enable [
      "d ${pins}/gateway 2770 root ${userOf "gateway"}"
      "z ${pins}/gateway/* 0660 - ${userOf "gateway"}"
    ]
    ++ lib.concatMap pinsOf (enabled (lib.remove "gateway" daemons));
  };
}
