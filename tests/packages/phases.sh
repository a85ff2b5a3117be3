# shellcheck shell=bash disable=SC2154,SC2086 # The variables are a derivation's attributes, and lists are split.
# What stdenv and buildRustPackage do with the attributes in attributes.nix.
set -eo pipefail

runHook() { eval "${!1}"; }
# The sandbox has the interpreters where scripts expect them.
patchShebangs() { :; }

# phase NAME DEFAULT: the derivation's own, or else the default between its hooks.
phase() {
  local own=${1}Phase
  if [ -n "${!own}" ]; then
    eval "${!own}"
  else
    runHook "pre${1^}"
    "$2"
    runHook "post${1^}"
  fi
}

unpack() {
  mkdir source
  cd source
  if [ -d "$src" ]; then cp -r "$src"/. . && chmod -R u+w .; else tar -xf "$src" --strip-components=1; fi
}

apply() { for file in $patches; do patch -p1 <"$file"; done; }

make_configure() { [ ! -x configure ] || ./configure --prefix="$out" --disable-dependency-tracking $configureFlags; }
make_build() { [ ! -e Makefile ] || make ${enableParallelBuilding:+-j$NIX_BUILD_CORES}; }
make_check() { make check; }
make_install() { make install; }

cargo_configure() {
  mkdir .cargo
  printf '[source]\ncrates-io.replace-with = "copy"\ncopy.directory = "/tools/crates"\n' >.cargo/config.toml
}
cargo_build() { cargo build --frozen --profile "$cargoBuildType"; }
cargo_check() { cargo test --frozen --profile "${cargoCheckType/debug/test}" $cargoTestFlags; }
cargo_install() {
  find "$CARGO_TARGET_DIR/$cargoBuildType" -maxdepth 1 -type f -executable -exec install -D -t "$out/bin" {} +
}

check_version() {
  [[ $nativeBuildInputs = *-version-check-hook* ]] || return 0
  local printed
  printed=$(env -i "${versionCheckProgram:-$out/bin/$NIX_MAIN_PROGRAM}" "$versionCheckProgramArg" 2>&1)
  [[ $printed = *"$version"* ]] || { echo "expected version $version, but got: $printed"; return 1; }
}

for input in $nativeBuildInputs $depsBuildBuild; do PATH=$input/bin:$PATH; done
for name in $passAsFile; do
  printf %s "${!name}" >"$name"
  export "${name}Path=$PWD/$name"
done
if [ -n "$buildCommand" ]; then
  eval "$buildCommand"
  exit
fi

[ -n "$cargoBuildType" ] && tool=cargo || tool="make"
phase unpack unpack
phase patch apply
[ -n "$dontConfigure" ] || phase configure "${tool}_configure"
phase build "${tool}_build"
[ -z "$doCheck" ] || phase check "${tool}_check"
phase install "${tool}_install"
[ -z "$doInstallCheck" ] || phase installCheck check_version
