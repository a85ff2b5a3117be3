# charon with few plugins, and ours built from the same source, since there is no stable ABI.
{
  lib,
  strongswan,
  openssl,
}:

strongswan.overrideAttrs (old: {
  pname = "vpnguard-strongswan";

  buildInputs = [ openssl ];
  configureFlags = lib.splitString "\n" (lib.fileContents ./configure-flags);
  installFlags = [ ];
  postPatch = "";

  postInstall = ''
    make -C ${./plugin} STRONGSWAN=$PWD PLUGINS=$out/lib/ipsec/plugins install
  '';

  passthru = { };
  meta = old.meta // {
    description = "strongSwan with the vpnguard plugin";
  };
})
