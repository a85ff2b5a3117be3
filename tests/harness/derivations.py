"""Runs derivations' build steps in the sandbox, into a store of their own."""

import fcntl
import functools
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import nix, sandbox
from .network import Tree
from .shell import BUILD, run

# Outside any home folder, since hardened units must reach it.
STORE = Path("/var/cache/vpnguard/store")
STORE_PATH = re.compile(r"/nix/store/[0-9a-z]{32}-[\w.+-]+")
PACKAGES = {"strongswan": "vpnguard-strongswan", "vpnguard": "vpnguard", "monitoring": "vpnguard-monitoring"}


def localise(text: str) -> str:
    """Points store paths at what was built here, or at the sources that evaluation copied."""

    def local(match: re.Match[str]) -> str:
        path, source = STORE / Path(match[0]).name, nix.in_store(match[0])
        if source.exists() and not path.exists():
            draft = f"{path}.{os.getpid()}"
            run("cp", "-r", source, draft)
            os.rename(draft, path)
        return str(path)

    STORE.mkdir(parents=True, exist_ok=True)
    return STORE_PATH.sub(local, text)


def build(derivation: Tree) -> Path:
    """Takes a derivation's attributes as shell variables. The output's name is the digest of its inputs."""
    variables: dict[str, str] = json.loads(localise(json.dumps(derivation)))
    out, writable = Path(variables["out"]), {str(STORE): STORE}
    done = STORE / f".{out.name}.done"
    # Builds of one name take turns, since they may share cargo's folder.
    with (STORE / f".{out.name.partition('-')[2]}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if done.exists():
            return out
        run("rm", "-rf", out)
        # The builder may add to the store, but not change what is there.
        os.chown(STORE, 0, sandbox.NOBODY)
        STORE.chmod(0o1775)
        if variables.get("cargoBuildType"):
            variables["CARGO_TARGET_DIR"] = "/target"
            writable["/target"] = compiled_crates()
        log = sandbox.execute((sandbox.SCRIPTS / "phases.sh").read_text(), variables, writable)
        run("chown", "-hR", "0:0", out)
        lead_to_debian(out)
        done.write_text(log)
    return out


def log_of(out: Path) -> str:
    return (STORE / f".{out.name}.done").read_text()


def compiled_crates() -> Path:
    """Other people's crates are compiled once for each lock file. Ours are new copies, so cargo compiles them again."""
    folder = Path(f"{os.environ['VPNGUARD_CRATES']}-built-{sandbox.compilers()}")
    folder.mkdir(exist_ok=True)
    os.chown(folder, sandbox.NOBODY, sandbox.NOBODY)
    return folder


def lead_to_debian(out: Path) -> None:
    """Shortens links that reach /usr through a stand-in, so that a VM needs only the outputs."""
    for link in [path for path in out.rglob("*") if path.is_symlink()]:
        between = link.readlink()
        if between.is_relative_to(STORE) and between.is_symlink() and between.readlink().is_relative_to("/usr"):
            link.unlink()
            link.symlink_to(between.readlink())


def strongswan_tarball() -> Path:
    """Upstream's release, which `make` took from Debian."""
    return next((BUILD / "strongswan").glob("strongswan_*.orig.tar.bz2"))


def evaluate(expression: str) -> Any:
    """It may use `pkgs`, the stand-in for nixpkgs with our overlay, and `steps`, which gives what `build` takes."""
    tarball, folder = strongswan_tarball(), f"/. + {json.dumps(str(sandbox.SCRIPTS))}"
    scope = f"""
      steps = import ({folder} + "/steps.nix");
      pkgs = import ({folder} + "/nixpkgs") {{
        salt = "{sandbox.fingerprint()}";
        strongswan.version = "{tarball.name.removeprefix("strongswan_").partition(".orig")[0]}";
        strongswan.src = builtins.path {{ path = {json.dumps(str(tarball.resolve()))}; }};
        linux.version = "6.12";
        linux.src = builtins.path {{ path = builtins.getEnv "VPNGUARD_LINUX_SOURCE"; }};
      }};
    """
    return json.loads(nix.command("eval", "--json", "--impure", "--expr", f"let {scope} in {expression}"))


@functools.cache
def install_tools() -> None:
    for out, links in evaluate("map (tool: [ tool.outPath tool.links ]) (builtins.attrValues pkgs.tools)"):
        for name, target in links.items():
            link = Path(localise(out), name)
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(target)


def package(expression: str) -> Path:
    """Builds one derivation of the stand-in, but not the packages that it refers to."""
    install_tools()
    return build(evaluate(f"steps ({expression})"))


@functools.cache
def packages() -> dict[str, Path]:
    """Whatever they refer to is one of them, or in /usr."""
    install_tools()
    steps = evaluate(f"map steps (with pkgs; [ {' '.join(PACKAGES.values())} ])")
    # Side by side, since much of each build uses one core, and the program only links to charon.
    with ThreadPoolExecutor() as pool:
        return dict(zip(PACKAGES, pool.map(build, steps), strict=True))


def copy_as(built: Path, out: str) -> Path:
    """Gives a package that does not refer to itself the name that the real nixpkgs has for it."""
    copy = Path(localise(out))
    origin = STORE / f".{copy.name}.origin"
    if not origin.exists() or origin.read_text() != str(built):
        run("rm", "-rf", copy)
        run("cp", "-a", built, copy)
        origin.write_text(str(built))
    return copy
