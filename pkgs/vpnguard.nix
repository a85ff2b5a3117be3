{
  lib,
  rustPlatform,
  buildPackages,
  pkg-config,
  elfutils,
  zlib,
  linuxHeaders,
  callPackage,
  vpnguard-strongswan ? callPackage ./strongswan { },
}:

rustPlatform.buildRustPackage {
  pname = "vpnguard";
  inherit ((lib.importTOML ./Cargo.toml).workspace.package) version;

  src = lib.fileset.toSource {
    root = ./.;
    fileset = lib.fileset.unions [
      ./Cargo.toml
      ./Cargo.lock
      ./audit
      ./bpf
      ./cli
      ./core
      ./sys
    ];
  };
  cargoLock.lockFile = ./Cargo.lock;
  checkType = "debug";

  # libbpf is built for the program, and for the build script that turns the C's types into Rust's.
  depsBuildBuild = [
    buildPackages.stdenv.cc
    pkg-config
    elfutils
    zlib
  ];
  nativeBuildInputs = [ pkg-config ];
  buildInputs = [
    elfutils
    zlib
  ];
  # The wrapped clang adds hardening flags that eBPF does not have.
  env.BPF_CLANG = "${buildPackages.llvmPackages.clang-unwrapped}/bin/clang";
  env.BPF_HEADERS = "${linuxHeaders}/include";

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
