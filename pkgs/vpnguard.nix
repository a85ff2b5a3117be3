{
  lib,
  stdenv,
  rustPlatform,
  buildPackages,
  pkg-config,
  elfutils,
  openssl,
  zlib,
  linuxHeaders,
  versionCheckHook,
  age,
  conntrack-tools,
  iproute2,
  nftables,
  sqlite,
  wireguard-tools,
  callPackage,
  vpnguard-strongswan ? callPackage ./gateway/strongswan { },
}:

let
  inherit (lib.importTOML ./Cargo.toml) workspace;

  charon =
    assert (import ./gateway/strongswan/flaws.nix { inherit lib; }).check vpnguard-strongswan;
    "${vpnguard-strongswan}/libexec/ipsec/charon";

  # The program looks for these in libexec before it looks on PATH.
  tools = [
    charon
    (lib.getExe' age "age")
    (lib.getExe' conntrack-tools "conntrack")
    (lib.getExe' iproute2 "bridge")
    (lib.getExe' iproute2 "ip")
    (lib.getExe' nftables "nft")
    (lib.getExe' sqlite "sqlite3")
    (lib.getExe' wireguard-tools "wg")
  ];
in
rustPlatform.buildRustPackage {
  pname = "vpnguard";
  inherit (workspace.package) version;

  src = lib.fileset.toSource {
    root = ./.;
    fileset = lib.fileset.unions (
      [
        ./Cargo.toml
        ./Cargo.lock
      ]
      ++ map (crate: ./. + "/${crate}") workspace.members
    );
  };
  cargoLock.lockFile = ./Cargo.lock;

  strictDeps = true;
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
    openssl
    zlib
  ];
  # The wrapped clang adds hardening flags that eBPF does not have.
  env.BPF_CLANG = lib.getExe' buildPackages.llvmPackages.clang-unwrapped "clang";
  env.BPF_HEADERS = "${linuxHeaders}/include";

  checkType = "debug";
  # Building the crates that have no test would take minutes.
  cargoTestFlags = [
    "--tests"
    "--package=vpnguard-audit"
    "--package=vpnguard-containers"
    "--package=vpnguard-filter"
    "--package=vpnguard-gateway"
    "--package=vpnguard-monitor"
    "--package=vpnguard-tap"
    "--package=vpnguard-tunnel"
  ];

  postInstall = ''
    mkdir -p $out/libexec/{vpnguard,podman,netavark}
    mv $out/bin/vpnguard-{gateway,hook} $out/libexec
    ln -s ../vpnguard-hook $out/libexec/podman/crun
    ln -s ../vpnguard-hook $out/libexec/netavark/vpnguard
    ln -s ${toString tools} $out/libexec/vpnguard
  ''
  + lib.optionalString (stdenv.buildPlatform.canExecute stdenv.hostPlatform) ''
    $out/bin/vpnguard manual $out/share
  '';

  doInstallCheck = true;
  nativeInstallCheckInputs = [ versionCheckHook ];
  versionCheckProgramArg = "--version";

  meta = {
    description = "VPN gateway whose WAN traffic leaks a stated number of bits";
    longDescription = ''
      The daemons and the command line of vpnguard: shaped IPsec tunnels, a flood and scan filter,
      a traffic tap, a monitor, and containers that are isolated without network namespaces.
    '';
    mainProgram = "vpnguard";
    platforms = lib.platforms.linux;
  };
}
