import pytest

from harness import tenants


@pytest.fixture(scope="package")
def host():
    """Each test leaves it as it was."""
    with tenants.running() as host:
        yield host
