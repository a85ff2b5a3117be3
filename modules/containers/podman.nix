# Podman's hook and network driver, and tenants for virtualisation.oci-containers.
{
  config,
  lib,
  pkgs,
  ...
}:

let
  inherit (lib) types;
  inherit (import ../lib { inherit lib; }) assertion option optional;
  inherit (config.services.vpnguard) package;
  inherit (config.virtualisation) oci-containers;
  cfg = config.services.vpnguard.containers;
  ours = lib.filterAttrs (_: container: container.vpnguard.tenant != null) oci-containers.containers;

  member = { config, name, ... }: {
    options.vpnguard = {
      tenant =
        optional types.str "red"
          "The tenant in services.vpnguard.containers that isolates this container.";
      name = option types.str name "web" "Its name within the tenant." // {
        defaultText = "its own";
      };
    };
    config = lib.mkIf (config.vpnguard.tenant != null) {
      networks = [ "ns:/run/netns/vpnguard" ];
      extraOptions = [
        "--annotation=vpnguard.container=${config.vpnguard.tenant}/${config.vpnguard.name}"
      ];
    };
  };

  # Without the hook, each of these would have no network.
  judge =
    name:
    {
      vpnguard,
      ports,
      podman,
      ...
    }:
    [
      (assertion cfg.enable "containers.enable" false
        "oci-container ${name} has a tenant; enable the container host"
      )
      (assertion (cfg.tenants ? ${vpnguard.tenant}) "containers.tenants" (lib.attrNames cfg.tenants)
        "oci-container ${name} is in ${vpnguard.tenant}; declare that tenant"
      )
      (assertion (oci-containers.backend == "podman" && podman.user == "root") "containers.enable"
        cfg.enable
        "oci-container ${name} needs the hook; run it with podman, as root"
      )
      (assertion (ports == [ ])
        "containers.tenants.${vpnguard.tenant}.containers.${vpnguard.name}.publish"
        ports
        "podman would ignore the ports of oci-container ${name}; declare them here instead"
      )
    ];
in
{
  options.virtualisation.oci-containers.containers = lib.mkOption {
    type = types.attrsOf (types.submodule member);
  };

  config = lib.mkMerge [
    { assertions = lib.concatLists (lib.mapAttrsToList judge ours); }

    (lib.mkIf cfg.enable {
      virtualisation.podman.enable = lib.mkDefault true;
      virtualisation.containers.containersConf.settings = {
        engine.hooks_dir = [ "/etc/containers/oci/hooks.d" ];
        engine.runtimes.crun = [ "${package}/libexec/podman/crun" ];
        network.netavark_plugin_dirs = [ "${package}/libexec/netavark" ];
      };
      environment.etc."vpnguard/crun".source = lib.mkDefault (lib.getExe pkgs.crun);
      environment.etc."containers/oci/hooks.d/vpnguard.json".text = builtins.toJSON {
        version = "1.0.0";
        hook.path = "${package}/libexec/vpnguard-hook";
        when.always = true;
        stages = [
          "createRuntime"
          "poststop"
        ];
      };

      # Only wanted, since containers outlive the agent.
      systemd.services = lib.mapAttrs' (
        _: container:
        lib.nameValuePair container.serviceName rec {
          wants = [ "vpnguard-containers.service" ];
          after = wants;
          restartTriggers =
            let
              tenant = cfg.tenants.${container.vpnguard.tenant} or { };
            in
            [
              (builtins.toJSON [
                tenant.subnet or null
                tenant.subnet6 or null
                tenant.containers.${container.vpnguard.name}.address or null
                cfg.pool
                cfg.cluster.enable
                cfg.cluster.node
              ])
            ];
        }
      ) ours;
    })
  ];
}
