{
  imports = [ ./company.nix ];
  networking.hostName = "south";
  services.vpnguard.network.site = "south";
}
