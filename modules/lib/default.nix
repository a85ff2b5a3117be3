# What the parts' modules share.
{ lib }:

lib.mergeAttrsList (
  map (file: import file { inherit lib; }) [
    ./keys.nix
    ./links.nix
    ./options.nix
    ./shared.nix
    ./units.nix
  ]
)
