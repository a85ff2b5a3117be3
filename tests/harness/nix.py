"""Evaluating the flake offline, against the nixpkgs that `make test-nix` was given."""

import functools
import json
import os
import shlex
from pathlib import Path
from typing import Any

from .shell import ROOT, run


def command(*arguments: str | Path) -> str:
    store = f"{os.environ['CACHE']}/nix-store"
    options = ["--extra-experimental-features", "nix-command flakes", "--store", store, "--offline"]
    return run(*shlex.split(os.environ["VPNGUARD_NIX"]), *options, "--option", "build-users-group", "", *arguments)


def in_store(path: str) -> Path:
    """Where evaluation put a source path."""
    return Path(f"{os.environ['CACHE']}/nix-store{path[path.rindex('/nix/store/') :]}")


@functools.cache
def checkout() -> str:
    """Nix would copy a folder outside the store again at every evaluation."""
    return "path:" + command("store", "add", "--name", "source", os.environ["NIXPKGS"]).strip()


def evaluate(attribute: str, *options: str, flake: Path = ROOT, nixpkgs: str = "nixpkgs") -> Any:
    override = ["--override-input", nixpkgs, checkout(), "--no-write-lock-file"]
    return json.loads(command("eval", "--json", *override, f"{flake}#{attribute}", *options))


def inspect(attribute: str, probe: str, *path: str) -> Any:
    """Applies a function from tests/nix to one of the flake's outputs, and takes the attribute at `path`."""
    function = f"import (/. + {json.dumps(f'{ROOT}/tests/nix/{probe}.nix')})"
    return evaluate(attribute, "--impure", "--apply", ".".join([f"output: ({function} output)", *path]))
