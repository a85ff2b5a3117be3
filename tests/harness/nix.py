"""Evaluating the flake offline, against the nixpkgs that `make test-nix` was given."""

import functools
import json
import os
import shlex
from pathlib import Path
from typing import Any
from urllib.parse import quote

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
    """With its hash, nixpkgs is copied to the store once, and not at every evaluation."""
    digest = command("hash", "path", os.environ["NIXPKGS"]).strip()
    return f"path:{quote(os.environ['NIXPKGS'])}?narHash={quote(digest, safe='')}"


def evaluate(attribute: str, *options: str, flake: Path = ROOT, nixpkgs: str = "nixpkgs") -> Any:
    override = ["--override-input", nixpkgs, checkout(), "--no-write-lock-file"]
    return json.loads(command("eval", "--json", *override, f"{flake}#{attribute}", *options))


def inspect(attribute: str, probe: str) -> Any:
    """Applies a function from tests/nix to one of the flake's outputs."""
    return evaluate(attribute, "--impure", "--apply", f"import (/. + {json.dumps(f'{ROOT}/tests/nix/{probe}.nix')})")
