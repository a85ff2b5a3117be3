# A derivation's build steps as shell variables, whether nixpkgs or its stand-in made it.
derivation:

let
  # Unlike toString, interpolation copies a source file to the store.
  text =
    value:
    if builtins.isList value then
      toString (map text value)
    else if builtins.isPath value then
      "${value}"
    else
      builtins.replaceStrings [ (placeholder "out") ] [ derivation.outPath ] (toString value);
  variable = name: {
    inherit name;
    value = text (derivation.drvAttrs.${name} or "");
  };
in
builtins.listToAttrs (map variable (import ./attributes.nix ++ derivation.environment or [ ]))
// {
  out = derivation.outPath;
}
