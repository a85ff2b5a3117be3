"""Running commands, and waiting for conditions."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
PATH = f"{BUILD}/bin:{ROOT}/tests/tools:{os.environ['PATH']}:/usr/sbin:/sbin"
ENVIRONMENT = {**os.environ, "PATH": PATH, "PYTHONDONTWRITEBYTECODE": "1"}


class LabError(Exception):
    """The lab could not do as it was asked."""


def run(*argv: str | Path, stdin: str = "") -> str:
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, env=ENVIRONMENT, check=False)
    if done.returncode:
        raise LabError(f"`{' '.join(map(str, argv))}` failed:\n{done.stderr.strip()}")
    return done.stdout


def eventually(condition: Callable[[], object], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True
