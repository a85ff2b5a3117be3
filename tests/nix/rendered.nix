# From a NixOS test: its script, and what the modules render for each appliance.
test:

let
  inherit (test.config.hostPkgs) lib;

  render =
    config:
    let
      units = lib.filterAttrs (
        name: _:
        lib.match "(vpnguard|podman-.*-web).*" name != null
        || lib.elem name [
          "prometheus-node-exporter.service"
          "suricata.service"
          "etcd.service"
        ]
      ) config.systemd.units;
      under = folder: lib.mapAttrs' (name: unit: lib.nameValuePair "${folder}/${name}" unit.text);
      links =
        name: unit:
        map (by: "${by}.wants/${name}") unit.wantedBy ++ map (by: "${by}.requires/${name}") unit.requiredBy;
      table = _: table: "table ${table.family} ${table.name} {\n${table.content}\n}\n";
      user = name: "u ${name} -\n";

      # Of oci-containers. No image can be built here, so none is loaded.
      scripts =
        _: container:
        let
          service = config.systemd.services.${container.serviceName};
        in
        lib.mapAttrsToList
          (key: text: {
            name = builtins.unsafeDiscardStringContext (
              lib.removePrefix "/" (lib.trim (toString service.serviceConfig.${key}))
            );
            value = "#!/bin/sh -e\n${text}";
          })
          {
            ExecStartPre = "";
            ExecStart = service.script;
            ExecStop = service.preStop;
            ExecStopPost = service.postStop;
          };
      podman =
        lib.optionalAttrs config.services.vpnguard.containers.enable {
          "etc/containers/oci/hooks.d/vpnguard.json" =
            config.environment.etc."containers/oci/hooks.d/vpnguard.json".text;
          "etc/containers/containers.conf" =
            "[engine]\nhooks_dir = ${builtins.toJSON config.virtualisation.containers.containersConf.settings.engine.hooks_dir}";
        }
        // lib.listToAttrs (
          lib.concatLists (lib.mapAttrsToList scripts config.virtualisation.oci-containers.containers)
        );
    in
    {
      files =
        podman
        // under "etc/systemd/system" units
        // under "etc/systemd/network" config.systemd.network.units
        // {
          "etc/systemd/networkd.conf" = config.environment.etc."systemd/networkd.conf".text;
          "etc/nftables.conf" = lib.concatStrings (
            lib.mapAttrsToList table config.networking.nftables.tables
          );
          "etc/tmpfiles.d/nixos.conf" = lib.concatLines (
            lib.filter (rule: lib.match ".*(vpnguard|suricata).*" rule != null) config.systemd.tmpfiles.rules
          );
          "etc/sysusers.d/nixos.conf" = lib.concatMapStrings user (
            lib.filter (name: config.users.users ? ${name}) [
              "vpnguard"
              "node-exporter"
              "suricata"
              "etcd"
            ]
          );
        };
      links = map (link: "etc/systemd/system/${link}") (lib.concatLists (lib.mapAttrsToList links units));
      kernelParams = toString (
        lib.filter (param: lib.match "(isolcpus|irqaffinity)=.*" param != null) config.boot.kernelParams
      );
      suricata = lib.optionalAttrs config.services.suricata.enable {
        file = "${config.services.suricata.configFile}";
        settings = lib.filterAttrsRecursive (_: value: value != null) config.services.suricata.settings;
      };
      json = import ./steps.nix config.environment.etc."vpnguard/config.json".source;
    };
in
{
  script = test.config.testScript;
  sites = lib.mapAttrs' (name: node: lib.nameValuePair (lib.removePrefix "gw-" name) (render node)) (
    lib.filterAttrs (_: node: node.services ? vpnguard) test.nodes
  );
  changed = lib.mapNullable (changed: render changed.configuration) (
    test.nodes.gw-a.specialisation.changed or null
  );
}
