{
  imports = [ ./company.nix ];
  networking.hostName = "north";
  services.vpnguard.network.site = "north";
}
