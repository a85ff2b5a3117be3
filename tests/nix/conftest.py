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
def packages():
    """The flake's packages, each built by its own steps, where what the modules render looks for them."""
    built = dict(derivations.packages())
    for name in "vpnguard", "monitoring":
        out = nix.evaluate(f"packages.{SYSTEM}.{derivations.PACKAGES[name]}.outPath")
        built[name] = derivations.copy_as(built[name], out)
    return built
