# The few functions of nixpkgs' library that our packages use.
let
  inherit (builtins) stringLength substring;
  hasPrefix = prefix: text: substring 0 (stringLength prefix) text == prefix;
  before = suffix: text: substring 0 (stringLength text - stringLength suffix) text;
in
builtins
// rec {
  hasSuffix =
    suffix: text: stringLength text >= stringLength suffix && before suffix text + suffix == text;
  removeSuffix = suffix: text: if hasSuffix suffix text then before suffix text else text;
  splitString = separator: text: builtins.filter builtins.isString (builtins.split separator text);
  optionalString = condition: text: if condition then text else "";
  versionAtLeast = version: least: builtins.compareVersions version least >= 0;
  genAttrs =
    names: make:
    builtins.listToAttrs (
      map (name: {
        inherit name;
        value = make name;
      }) names
    );

  fileContents = file: removeSuffix "\n" (builtins.readFile file);
  importTOML = file: fromTOML (builtins.readFile file);
  fileset.unions = map toString;
  fileset.toSource =
    { root, fileset }:
    builtins.path {
      name = "source";
      path = root;
      filter = path: _: builtins.any (kept: hasPrefix "${kept}/" "${path}/") fileset;
    };

  getExe' = package: name: "${package}/bin/${name}";
  makeBinPath = packages: builtins.concatStringsSep ":" (map (package: "${package}/bin") packages);
}
