import pytest

from harness import lab
from harness.lab import Lab
from harness.sieve import Sieve

# Light enough that two cores keep time, and fast enough that ticks carry bursts.
CONSTANT = {"leakage": {"policy": "constant", "maxRate": "30Mbit"}}


@pytest.fixture
def sites():
    """Makes a fresh lab. The keywords are gateway options for every site; `parts` has the other parts."""
    made = []

    def make(count=2, start=True, parts=None, **options):
        sites = lab.prepare(count, {"gateway": lab.merge(CONSTANT, options)} | (parts or {}))
        made.append(Lab(sites))
        if start:
            lab.start(sites)
        return made[-1]

    yield make
    # pytest shows this only for a test that failed.
    for name, gateway in made[-1].gateway.items() if made else ():
        if gateway.log.exists():
            print(f"--- {name}", *gateway.log.read_text().splitlines()[-40:], sep="\n")
    lab.down()


@pytest.fixture
def sieve(sites):
    """Makes one machine with the filter and no gateway. The keywords are filter options."""

    def make(start=True, **options):
        parts = {"gateway": {"enable": False}, "filter": {"enable": True, "interfaces": ["wan0"], **options}}
        return Sieve(sites(1, start, parts))

    return make
