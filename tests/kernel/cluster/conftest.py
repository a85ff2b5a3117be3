import pytest

from harness import cluster, probes, tenants

# Sixteen ports for connections, so that they can run out.
OPTIONS = {"tenants": tenants.TENANTS, "quarantine": "1s", "cluster": {"fastPath": {"portsPerContainer": 32}}}


@pytest.fixture(scope="package")
def both():
    """red/a is on host a. red/b and blue/victim are servers on host b."""
    probes.build()
    with cluster.running(OPTIONS, [probes.FOLDER]) as both:
        a, b = both.hosts[1], both.hosts[2]
        a.start("red/a")
        b.start("red/b", probes.command("server", "b"))
        b.start("blue/victim", probes.command("server", "victim"))
        for identity in "red/b", "blue/victim":
            both.wait_to_see(a, identity, "listeners +7")
        yield both


@pytest.fixture
def a(both):
    return both.hosts[1]


@pytest.fixture
def b(both):
    return both.hosts[2]
