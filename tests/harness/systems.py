"""Has Nix build a whole NixOS system with no binary cache.

Whatever NixOS's modules write (units, /etc, the activation script, the boot loader's installer) is really built,
under its real name. Each package that would have to be compiled is put into the store beforehand, as a stand-in.
"""

import functools
import json
import os
import shutil
from pathlib import Path

from . import boot_files, derivations, nix, stand_ins
from .network import Tree
from .shell import ROOT, run

OURS = {"vpnguard": "vpnguard", "vpnguard-strongswan": "strongswan"}


@functools.cache
def home() -> Path:
    """The root of a store that lasts as long as its stand-ins stay the same."""
    code = [Path(module.__file__ or "") for module in (boot_files, stand_ins)]
    given = [Path(os.environ[name]) for name in ("SWITCH_TO_CONFIGURATION", "VPNGUARD_PATCHED_KERNEL")]
    digest = boot_files.fingerprint(*code, *given, ROOT / "tests/vm/stage1", boot_files.shipped() / "complete")
    folder = stand_ins.root().parent / f"store-{digest}"
    for old in set(folder.parent.glob("store-*")) - {folder}:
        shutil.rmtree(old)
    return folder


def path_of(path: str) -> Path:
    return home() / path[1:]


def walls(debian: Path) -> list[str]:
    """Runs a command with nothing around it but Debian and this store."""
    walls = ["bwrap", "--unshare-pid", "--die-with-parent", "--clearenv", "--setenv", "HOME", "/tmp"]
    for name in "usr", "bin", "lib", "lib64", "etc":
        walls += ["--ro-bind", f"{debian}/{name}", f"/{name}"]
    walls += ["--bind", f"{home()}/nix", "/nix", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    settings = "build-users-group =\nsubstituters =\nsandbox = false\nmax-jobs = auto\nfsync-metadata = false"
    settings += "\nexperimental-features = nix-command flakes"
    return [*walls, "--setenv", "NIX_CONFIG", settings, "--setenv", "NIX_REMOTE", "local"]


def nix_store(*arguments: str, stdin: str = "") -> str:
    return run(*walls(stand_ins.root()), "--unshare-net", "/usr/bin/nix-store", *arguments, stdin=stdin)


def attributes_of(derivation: Tree) -> Tree:
    return dict(json.loads(derivation["env"]["__json"]) if "__json" in derivation["env"] else derivation["env"])


def is_written(attributes: Tree) -> bool:
    """Whether it only writes or links files."""
    if "outputHash" in attributes or stand_ins.special(attributes.get("name", "")):
        return False
    is_command = "buildCommand" in attributes and not attributes.get("src")
    return is_command or (bool(attributes.get("preferLocalBuild")) and "version" not in attributes)


def packages_under(graph: Tree, roots: list[str]) -> set[str]:
    written, packages, queue = set(), set(), list(roots)
    while queue:
        path = queue.pop()
        if not is_written(attributes_of(graph[path])):
            packages.add(path)
        elif path not in written:
            written.add(path)
            queue += graph[path]["inputDrvs"]
    return packages


def build(*roots: str) -> list[str]:
    """Takes derivations' paths, as evaluation gives them, and returns their outputs'."""
    graph = json.loads(nix.command("derivation", "show", "--recursive", *(f"{root}^*" for root in roots)))
    nix.command("copy", "--no-check-sigs", "--derivation", "--to", home(), *roots)
    records = ""
    for derivation in (graph[path] for path in sorted(packages_under(graph, list(roots)))):
        attributes = {"name": derivation["name"]} | attributes_of(derivation)
        for output, path in ((name, output["path"]) for name, output in derivation["outputs"].items()):
            if not os.path.lexists(path_of(path)):
                if ours := OURS.get(attributes.get("pname", "")):
                    run("cp", "-a", derivations.packages()[ours], path_of(path))
                elif attributes.get("pname") == "deploy-rs":
                    program = f"{os.environ['DEPLOY_RS']}/target/release/activate"
                    run("install", "-D", "--strip", program, path_of(path) / "bin/activate")
                else:
                    stand_ins.make(path_of(path), output, attributes)
            # No deriver, and no references.
            records += f"{path}\n\n0\n"
    nix_store("--register-validity", stdin=records)
    return nix_store("--realise", "--keep-going", "--quiet", "--no-build-output", *roots).split()


def closure(*systems: str) -> list[str]:
    return nix_store("--query", "--requisites", *systems).split()
