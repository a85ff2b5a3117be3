# nixpkgs' Suricata, set up for mirrored traffic. Each setting can be changed in services.suricata.settings.
{
  config,
  lib,
  pkgs,
  ...
}:

let
  cfg = config.services.vpnguard.monitor;
  inherit (config.services.suricata) package settings;
  owner = "${settings.run-as.user} ${settings.run-as.group}";
  downloaded = "${settings.default-rule-path}/suricata.rules";
  installed = "/var/lib/vpnguard-rules";
  base = lib.importJSON ../../pkgs/monitor/suricata.json;
  isWanted = output: cfg.history.enable || output.eve-log.filename != "records.json";
  # Lists stay plain, so that an operator's outputs are added to ours.
  defaults = lib.mapAttrsRecursive (
    _: value: if lib.isList value then value else lib.mkDefault value
  );
in
{
  config = lib.mkIf cfg.enable {
    services.suricata = {
      enable = true;
      enabledSources = cfg.updates.sources;
      settings = defaults (
        lib.recursiveUpdate base {
          outputs = lib.filter isWanted base.outputs;
          vars.address-groups.HOME_NET = "[${lib.concatStringsSep "," cfg.homeNetworks}]";
          default-packet-size = lib.toInt (lib.removeSuffix "B" cfg.maxFrame);
          # The module's default is a file that only a download makes.
          classification-file = "${package}/etc/suricata/classification.config";
          rule-files =
            map (file: "${file}") (lib.optional cfg.ownRules ../../pkgs/monitor/vpnguard.rules ++ cfg.ruleFiles)
            ++ [ "${installed}/installed.rules" ]
            ++ lib.optional cfg.updates.enable downloaded;
        }
      );
    };

    # `vpnguard monitor rules` checks a new set with it.
    environment.etc."vpnguard/suricata".source = pkgs.writeShellScript "suricata" ''
      exec ${package}/bin/suricata -c ${config.services.suricata.configFile} "$@"
    '';

    systemd.tmpfiles.rules = lib.mkAfter (
      # Alerts describe LAN traffic, and the daemon must rotate them.
      [
        "z ${settings.default-log-dir} 2770 ${owner}"
        "d ${installed} 0755 root root"
        "f ${installed}/installed.rules 0644 root root"
      ]
      # Suricata must start before any download has worked.
      ++ lib.optional cfg.updates.enable "f ${downloaded} 0644 ${owner}"
    );

    systemd.services.suricata = {
      # The daemon makes the device on which Suricata listens.
      wants = [ "vpnguard-monitor.service" ];
      after = [ "vpnguard-monitor.service" ];
      startLimitIntervalSec = 0;
      serviceConfig = {
        ExecReload = "${pkgs.coreutils}/bin/kill -USR2 $MAINPID";
        Restart = lib.mkForce "always";
        RestartSec = 5;
        # The module has a value that systemd ignores.
        ProtectProc = lib.mkForce "invisible";
        # The module's check would keep the sensor down for one bad rule. Status reports those.
        ExecStartPre = lib.mkForce [ ];
      };
    };

    # The module would download at every boot, even from no source.
    systemd.services.suricata-update = {
      inherit (cfg.updates) enable;
      wantedBy = lib.mkForce [ ];
      serviceConfig.ExecStartPost = "+${config.systemd.package}/bin/systemctl --no-block try-reload-or-restart suricata.service";
    };
    systemd.timers.suricata-update = {
      inherit (cfg.updates) enable;
      wantedBy = [ "timers.target" ];
      timerConfig.OnUnitActiveSec = cfg.updates.interval;
    };
  };
}
