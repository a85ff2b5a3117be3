"""The programs in tests/probes, built where guests and their containers can run them."""

import json
import shutil
from typing import Any

from .containers import Host
from .shell import BUILD, ROOT, run

FOLDER = BUILD / "probes"


def build() -> None:
    sources = ROOT / "tests/probes"
    shutil.copytree(sources, FOLDER, dirs_exist_ok=True)
    for compiler, source, name in (
        ("cc", "interfaces.c", "interfaces-glibc"),
        ("musl-gcc -static", "interfaces.c", "interfaces-musl"),
        ("cc -pthread", "fuzz.c", "fuzz"),
        ("cc -no-pie", "ways.c", "ways"),
    ):
        run(*compiler.split(), "-O2", "-Wall", "-Werror", sources / source, "-o", FOLDER / name)
    run("env", "CGO_ENABLED=0", "go", "build", "-o", FOLDER / "interfaces-go", sources / "interfaces.go")


def command(script: str, *arguments: str) -> str:
    return " ".join(["python3 -S", str(FOLDER / f"{script}.py"), *arguments])


def results(host: Host, container: str, script: str, *names: str, environment: str = "") -> dict[str, Any]:
    """`container` is crun's name for it."""
    line = f"crun exec {container} env {environment} {command(script, *names)}"
    found: dict[str, Any] = json.loads(host.machine.succeed(line, timeout=600))
    return found
