import os
import platform

import pytest

from harness import derivations, nix

SYSTEM = f"{platform.machine()}-linux"


@pytest.fixture(scope="session")
def promtool():
    """The command that runs Debian 13's promtool."""
    return os.environ["VPNGUARD_PROMTOOL"]


@pytest.fixture(scope="session")
def packages(promtool):
    """The flake's packages, each built by its own steps."""
    steps = nix.inspect(f"packages.{SYSTEM}", "packages")
    tools = f'promtool() {{ {promtool} "$@"; }}\n'
    return {name: derivations.build(steps[name], tools) for name in ("strongswan", "vpnguard", "monitoring")}
