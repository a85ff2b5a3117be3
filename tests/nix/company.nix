# The example company, slowed for emulated processors, and changes to it.
hosts:

let
  inherit (hosts.head.pkgs) lib;

  emulated = {
    services.vpnguard.management.sshKeys = [ (builtins.getEnv "TEST_SSH_KEY") ];
    services.vpnguard.gateway = {
      leakage.policy = "constant";
      leakage.maxRate = "1Mbit";
      pacer.waiveTiming = true;
      pathMtu.sizes = [ ];
      queue.delay = "1s";
      congestion.enable = false;
      rollback.timeout = "90s";
    };
    services.openssh.hostKeys = [
      {
        type = "ed25519";
        path = "/etc/ssh/ssh_host_ed25519_key";
      }
    ];
    boot.kernelParams = [
      "quiet"
      "mitigations=off"
      "norandmaps"
    ];
    boot.loader.timeout = 1;
  };
  changed = name: changes: hosts.${name}.extendModules { modules = [ emulated ] ++ changes; };
  system = name: changes: (changed name changes).config.system.build.toplevel.drvPath;

  # Only the overlay is used, and that needs none of the flake's inputs.
  deployRs = (import "${builtins.getEnv "DEPLOY_RS"}/flake.nix").outputs {
    self = { };
    nixpkgs = { };
    utils.lib.eachSystem = _: _: { };
  };
  inherit ((hosts.north.pkgs.extend deployRs.overlays.default).deploy-rs.lib) activate;
  profile = changes: (activate.nixos (changed "north" changes)).drvPath;

  slower.services.vpnguard.network.sites.north.to.head.maxRate = "800kbit";
  cutOff.services.vpnguard.gateway.wan.dhcp = lib.mkForce false;
  cutOff.services.vpnguard.gateway.wan.addresses = [ "198.51.100.7/24" ];
  retagged.services.vpnguard.gateway.lan.links = {
    phones.vlan = lib.mkForce 21;
    guests.vlan = 30;
    guests.addresses = [ "10.3.30.1/24" ];
  };
  dialling.services.vpnguard.gateway.wan = {
    interface = lib.mkForce "wan7";
    port = "fibre";
    vlan = 7;
    addresses = lib.mkForce [ ];
    routers = lib.mkForce [ ];
    pppoe.user = "south@isp";
    pppoe.passwordFile = "/var/lib/secrets/pppoe";
  };
in
{
  systems = {
    head = system "head" [ ];
    north = system "north" [ ];
    south = system "south" [ ];
    updated = system "north" [ slower ];
    cutOff = system "north" [
      slower
      cutOff
    ];
    retagged = system "south" [ retagged ];
    dialling = system "south" [ dialling ];
  };
  profiles = {
    north = profile [ ];
    cutOff = profile [
      slower
      cutOff
    ];
  };
}
