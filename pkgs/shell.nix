{ mkShell, pkgs }:

mkShell {
  packages = with pkgs; [
    age
    cargo
    clang-tools
    clippy
    deadnix
    mypy
    nixpkgs-fmt
    ruff
    rustc
    rustfmt
    shellcheck
    (callPackage ./vpnguard.nix { })
  ];
}
