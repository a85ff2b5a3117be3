# Stands in for nixpkgs under our overlay, with Debian's tools. `make test-nix` compares it with the real one.
{
  # Differs whenever the tools do.
  salt,
  # The version and the tarball of Debian's sources.
  strongswan,
  linux,
}:

let
  lib = import ./lib.nix;
  inherit (import ./builders.nix { inherit salt; }) described mkDerivation buildRustPackage;

  # Each is a folder of links. tests/harness/sandbox.py provides /tools.
  tools = builtins.mapAttrs (name: links: described { inherit name; } // { inherit links; }) {
    age."bin/age" = "/usr/bin/age";
    clang."bin/clang" = "/tools/bin/clang";
    conntrack-tools."bin/conntrack" = "/usr/sbin/conntrack";
    elfutils = { };
    gcc = { };
    iproute2."bin/bridge" = "/usr/sbin/bridge";
    iproute2."bin/ip" = "/usr/sbin/ip";
    libbpf = { };
    linux-headers."include/asm" = "/usr/include/x86_64-linux-gnu/asm";
    linux-headers."include/asm-generic" = "/usr/include/asm-generic";
    linux-headers."include/linux" = "/usr/include/linux";
    nftables."bin/nft" = "/usr/sbin/nft";
    openssl = { };
    pkg-config."bin/pkg-config" = "/usr/bin/pkg-config";
    prometheus."bin/promtool" = "/tools/bin/promtool";
    rust.bin = "/tools/rust/bin";
    sqlite."bin/sqlite3" = "/usr/bin/sqlite3";
    version-check-hook = { };
    wireguard-tools."bin/wg" = "/usr/bin/wg";
    zlib = { };
  };

  kernel =
    arguments:
    arguments
    // linux
    // {
      override = change: kernel (arguments // change arguments);
    };

  callPackage =
    file: overrides:
    let
      make = import file;
    in
    make (builtins.intersectAttrs (builtins.functionArgs make) pkgs // overrides)
    // {
      override = more: callPackage file (overrides // more);
    };

  pkgs =
    tools
    // {
      inherit lib callPackage tools;
      buildPackages = pkgs;
      stdenvNoCC = { inherit mkDerivation; };
      stdenv = {
        inherit mkDerivation;
        cc = tools.gcc;
        buildPlatform.canExecute = _: true;
        hostPlatform.linuxArch = "x86_64";
      };
      rustPlatform.buildRustPackage = buildRustPackage tools.rust;
      dockerTools.buildLayeredImage = image: image;
      fetchurl =
        { url, hash }:
        described {
          inherit url;
          name = baseNameOf url;
          outputHash = hash;
        };

      linuxHeaders = tools.linux-headers;
      llvmPackages.clang-unwrapped = tools.clang;
      prometheus.cli = tools.prometheus;
      versionCheckHook = tools.version-check-hook;
      linux_6_12 = kernel { kernelPatches = [ ]; };
      strongswan = strongswan // {
        nativeBuildInputs = [ tools.pkg-config ];
      };
    }
    // import ../../../pkgs pkgs { };

in
pkgs
