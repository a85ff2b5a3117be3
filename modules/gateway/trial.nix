# A switch that has not proved itself is undone. The program judges it, and trial.sh knows the way back.
{
  config,
  lib,
  pkgs,
  ...
}:

let
  cfg = config.services.vpnguard.gateway;
  trial = lib.getExe (
    pkgs.writeShellApplication {
      name = "vpnguard-trial";
      runtimeInputs = [
        config.nix.package
        config.systemd.package
        pkgs.coreutils
        pkgs.util-linux
      ];
      runtimeEnv.GATEWAY = "${config.services.vpnguard.package}/libexec/vpnguard-gateway";
      text = builtins.readFile ./trial.sh;
    }
  );
in
{
  config = lib.mkIf (cfg.enable && config.system.switch.enable) {
    # Checks run in the order of their names, and another may still refuse the switch.
    system.preSwitchChecks.zz-vpnguard-trial = ''${trial} ${
      if cfg.rollback.enable then "begin" else "waive"
    } "$@"'';

    systemd.services.vpnguard-trial = {
      description = "vpnguard: go on with the trial of a switch";
      # It must run however little else does.
      wantedBy = [ "sysinit.target" ];
      after = [ "local-fs.target" ];
      unitConfig.DefaultDependencies = false;
      restartIfChanged = false;
      serviceConfig = {
        Type = "exec";
        RemainAfterExit = true;
        ExecStart = "${trial} resume";
      };
    };
  };
}
