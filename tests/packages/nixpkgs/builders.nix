# Makes derivations with the attributes that nixpkgs' would have. ../phases.sh runs them, and Nix never does.
{ salt }:

let
  known = import ../attributes.nix;
  # These only feed others, or do not change what is built.
  folded = [
    "cargoLock"
    "checkType"
    "env"
    "meta"
    "nativeCheckInputs"
    "nativeInstallCheckInputs"
  ];
in
rec {
  # The output's name is a digest of the attributes and the salt.
  described =
    attributes:
    derivation (
      attributes
      // {
        inherit salt;
        system = builtins.currentSystem;
        builder = "none";
      }
    );

  mkDerivation =
    argument:
    let
      given = if builtins.isFunction argument then argument given else argument;
      unknown = builtins.attrNames (removeAttrs given (known ++ folded));
      inputsIf = phase: inputs: if given.${phase} or false then given.${inputs} or [ ] else [ ];
      built = described (
        removeAttrs given folded
        // given.env or { }
        // {
          name = "${given.pname}-${given.version}";
          nativeBuildInputs =
            given.nativeBuildInputs or [ ]
            ++ inputsIf "doCheck" "nativeCheckInputs"
            ++ inputsIf "doInstallCheck" "nativeInstallCheckInputs";
          ${if given.meta or { } ? mainProgram then "NIX_MAIN_PROGRAM" else null} = given.meta.mainProgram;
        }
      );
    in
    assert unknown == [ ] || throw "tests/packages/phases.sh would ignore ${toString unknown}";
    built
    // {
      inherit (given) meta;
      environment = builtins.attrNames (given.env or { });
      overrideAttrs =
        change:
        mkDerivation (
          final:
          let
            old = if builtins.isFunction argument then argument final else argument;
          in
          old // change old
        );
    };

  buildRustPackage =
    rust: given:
    mkDerivation (
      {
        doCheck = true;
        cargoBuildType = "release";
        cargoCheckType = given.checkType or "release";
      }
      // given
      // {
        nativeBuildInputs = given.nativeBuildInputs ++ [ rust ];
      }
    );
}
