import pytest

from harness import derivations


@pytest.fixture(scope="session")
def packages():
    return derivations.packages()
