# From a NixOS test: its script, and the system of each appliance in it.
test:

let
  inherit (test.config.hostPkgs) lib;

  # The driver shares folders with its machines and has a shell in them. Ours have a disk and an agent.
  withoutDriver = {
    virtualisation.fileSystems = lib.mkForce {
      "/" = {
        device = "/dev/disk/by-label/nixos";
        fsType = "ext4";
      };
    };
    systemd.services.backdoor.enable = false;
    services.journald.console = lib.mkForce "";
    services.journald.extraConfig = lib.mkAfter "ForwardToConsole=no";
  };
  inherit (test.extend { modules = [ { defaults = withoutDriver; } ]; }) nodes;
  appliances = lib.filterAttrs (_: node: node.services ? vpnguard) nodes;
in
{
  script = test.config.testScript;
  systems = lib.mapAttrs (_: node: node.system.build.toplevel.drvPath) appliances;
}
