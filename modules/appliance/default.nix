# A machine that does nothing but vpnguard. For a disk of your own, import all but ./disk.nix.
{
  imports = [
    ./hardening.nix
    ./hardware.nix
    ./generations
    ./disk.nix
  ];
}
