"""Runs derivations' build steps with this machine's tools, in a store of their own, with no network."""

import json
import re
import shutil
import tempfile
from pathlib import Path

from . import nix
from .network import Tree
from .shell import BUILD, run

# Outside any home folder, since hardened units must reach it.
STORE = Path("/var/cache/vpnguard/store")
STORE_PATH = re.compile(r"/nix/store/[0-9a-z]{32}-[\w.+-]+")

# What stdenv and buildRustPackage do for the attributes that our derivations set.
AUTOTOOLS = """
tar -xf "$tarball" --strip-components=1
eval "$postPatch"
./configure --prefix="$out" $configureFlags
make -j"$(nproc)"
make install $installFlags
eval "$postInstall"
"""
CARGO = """
cp -r --no-preserve=mode "$src"/. .
cargo build --frozen --release
cargo test --frozen --tests
install -D -t "$out/bin" "$CARGO_TARGET_DIR/release/vpnguard"
eval "$postInstall"
"""
COMMAND = """
for name in $passAsFile; do printf %s "${!name}" >"$name"; export "${name}Path=$PWD/$name"; done
eval "$buildCommand"
"""


def localise(text: str) -> str:
    """Points store paths at what was built here, or at the sources that evaluation copied."""

    def local(match: re.Match[str]) -> str:
        path, source = STORE / Path(match[0]).name, nix.in_store(match[0])
        if source.exists() and not path.exists():
            run("cp", "-r", source, path)
        return str(path)

    STORE.mkdir(parents=True, exist_ok=True)
    return STORE_PATH.sub(local, text)


def build(derivation: Tree, tools: str = "") -> Path:
    """Takes what tests/nix/steps.nix gives. The output's name is the digest of its inputs."""
    variables: dict[str, str] = json.loads(localise(json.dumps(derivation)))
    out = Path(variables["out"])
    done = STORE / f".{out.name}.done"
    if done.exists():
        return out
    run("rm", "-rf", out)
    script = COMMAND if variables["buildCommand"] else CARGO if variables["cargoBuildType"] else AUTOTOOLS
    # nixpkgs' strongSwan source cannot be fetched offline, so Debian's stands in.
    variables["tarball"] = str(next((BUILD / "strongswan").glob("strongswan_*.orig.tar.bz2")))
    folder = tempfile.mkdtemp()
    try:
        settings = [f"{name}={value}" for name, value in variables.items()]
        run("unshare", "--net", "env", "-C", folder, *settings, "bash", "-euc", tools + script)
    finally:
        shutil.rmtree(folder)
    done.touch()
    return out
