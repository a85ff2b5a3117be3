{ lib, rustPlatform, callPackage, vpnguard-strongswan ? callPackage ./strongswan { } }:

rustPlatform.buildRustPackage {
  pname = "vpnguard";
  inherit ((lib.importTOML ./Cargo.toml).workspace.package) version;

  src = lib.fileset.toSource {
    root = ./.;
    fileset = lib.fileset.unions [ ./Cargo.toml ./Cargo.lock ./audit ./cli ./core ./sys ];
  };
  cargoLock.lockFile = ./Cargo.lock;
  checkType = "debug";

  postInstall = ''
    mkdir -p $out/libexec/vpnguard
    ln -s ${vpnguard-strongswan}/libexec/ipsec/charon $out/libexec/vpnguard/charon
    # A cross-built program cannot run here to write its manual.
    if $out/bin/vpnguard --version; then
      $out/bin/vpnguard manual $out/share
    fi
  '';

  meta = {
    description = "VPN gateway whose WAN traffic leaks a stated number of bits";
    mainProgram = "vpnguard";
    platforms = lib.platforms.linux;
  };
}
