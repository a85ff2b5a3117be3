# A derivation's build steps, as shell variables.
derivation:

builtins.mapAttrs (name: _: toString (derivation.drvAttrs.${name} or "")) {
  buildCommand = null;
  cargoBuildType = null;
  configureFlags = null;
  installFlags = null;
  json = null;
  passAsFile = null;
  postInstall = null;
  postPatch = null;
  src = null;
}
// {
  out = derivation.outPath;
}
