"""Where build steps run: as nobody, with no network, no home folder, and only the tools that stdenv has."""

import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .shell import ROOT, LabError, run

NOBODY = 65534
SCRIPTS = ROOT / "tests/packages"
# Debian's names for what every derivation has on its PATH.
STDENV = "bash binutils bzip2 coreutils diffutils file findutils gawk grep gzip make patch sed tar xz-utils"
LIBRARIES = "usr/lib/x86_64-linux-gnu"


def mounts() -> dict[str, Path]:
    """The folders under /tools."""
    return {
        "clang": Path(os.environ["VPNGUARD_CLANG"]),
        "crates": Path(os.environ["VPNGUARD_CRATES"]),
        "rust": Path(run("rustc", "--print", "sysroot").strip()),
        "trixie": Path(os.environ["VPNGUARD_DISK"]).with_name("root"),
    }


def digest(*texts: str) -> str:
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:12]


@functools.cache
def compilers() -> str:
    """Changes with them, or with their flags."""
    versions = run("rustc", "--version"), run("gcc", "--version"), os.environ["VPNGUARD_CLANG_MAJOR"]
    return digest((SCRIPTS / "cc").read_text(), *versions)


def fingerprint() -> str:
    """Changes when anything here would build differently."""
    return digest(compilers(), Path(__file__).read_text(), (SCRIPTS / "phases.sh").read_text())


def furnish(tools: Path) -> None:
    """/tools/stdenv is the PATH. A derivation reaches /tools/bin only through its inputs."""
    stdenv, extra = tools / "stdenv", tools / "bin"
    for folder in stdenv, extra, *(tools / name for name in mounts()):
        folder.mkdir(parents=True)
    listed = map(Path, run("dpkg-query", "--listfiles", *STDENV.split()).splitlines())
    for name, path in ({path.name: path for path in listed if path.parent.name == "bin"}).items():
        (stdenv / name).symlink_to(path)
    for name, target in {"awk": "gawk", "sh": "bash", "gcc": "cc"}.items():
        (stdenv / name).symlink_to(target)
    shutil.copy(SCRIPTS / "cc", stdenv)

    loader = f"/tools/trixie/{LIBRARIES}/ld-linux-x86-64.so.2"
    loader += f" --library-path /tools/trixie/{LIBRARIES}:/tools/clang/{LIBRARIES}"
    # nixpkgs' clang knows its own headers, and no /usr/include.
    clang = (
        f"/tools/clang/usr/lib/llvm-{os.environ['VPNGUARD_CLANG_MAJOR']}/bin/clang -no-canonical-prefixes -nostdlibinc"
    )
    for name, command in {"clang": clang, "promtool": "/tools/trixie/usr/bin/promtool"}.items():
        (extra / name).write_text(f'#!/bin/sh\nexec {loader} {command} "$@"\n')
        (extra / name).chmod(0o755)
    run("chmod", "-R", "a+rX", tools)


def execute(script: str, variables: Mapping[str, str], writable: Mapping[str, Path]) -> str:
    """Returns what the script printed. `writable` has folders of this machine, by where they appear."""
    environment = {
        "CC": "gcc",
        "GCC_MAJOR": run("gcc", "-dumpversion").strip(),
        "HOME": "/homeless-shelter",
        "NIX_BUILD_CORES": str(len(os.sched_getaffinity(0))),
        "PATH": "/tools/stdenv",
        "TMPDIR": "/build",
        **variables,
    }
    with tempfile.TemporaryDirectory(dir=os.environ["CACHE"]) as folder:
        tools, build = Path(folder, "tools"), Path(folder, "build")
        furnish(tools)
        build.mkdir()
        os.chown(build, NOBODY, NOBODY)
        argv: list[str | Path] = ["bwrap", "--die-with-parent", "--unshare-net", "--unshare-pid", "--unshare-ipc"]
        argv += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/tmp"]
        for name in "usr", "bin", "sbin", "lib", "lib64":
            argv += ["--ro-bind", f"/{name}", f"/{name}"]
        argv += ["--ro-bind", tools, "/tools"]
        for name, path in mounts().items():
            argv += ["--ro-bind", path, f"/tools/{name}"]
        for place, path in {"/build": build, **writable}.items():
            for parent in reversed(Path(place).parents[:-1]):
                argv += ["--dir", parent]
            argv += ["--bind", path, place]
        argv += ["--chdir", "/build", "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        argv += ["--no-new-privs", "env", "-i", *(f"{name}={value}" for name, value in environment.items())]
        argv += ["/bin/bash", "-c", script]
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, umask=0o022, check=False
        )
    printed = done.stdout.decode(errors="replace")
    if done.returncode:
        raise LabError(f"building {variables.get('out', 'it')} failed:\n{printed[-8000:]}")
    return printed
