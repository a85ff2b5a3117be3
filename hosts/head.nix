{
  imports = [ ./company.nix ];
  networking.hostName = "head";
  services.vpnguard.network.site = "head";
}
