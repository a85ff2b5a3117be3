{ mkShell, pkgs }:

let
  vpnguard = pkgs.callPackage ./vpnguard.nix { };
in
mkShell {
  inputsFrom = [ vpnguard ];
  inherit (vpnguard) BPF_CLANG BPF_HEADERS;
  packages = with pkgs; [
    age
    cargo
    clang-tools
    clippy
    deadnix
    mypy
    nixfmt
    ruff
    rustc
    rustfmt
    shellcheck
    vpnguard
  ];
}
