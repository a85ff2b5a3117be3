import pytest

from harness import lab
from harness.lab import Lab

# Light enough that two cores keep time, and fast enough that ticks carry bursts.
CONSTANT = {"leakage": {"policy": "constant", "maxRate": "30Mbit"}}


@pytest.fixture
def sites():
    """Makes a fresh lab. The keywords are gateway options for every site."""
    made = []

    def make(count=2, start=True, **options):
        sites = lab.prepare(count, {"gateway": lab.merge(CONSTANT, options)})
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
