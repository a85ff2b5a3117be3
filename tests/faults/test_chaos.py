"""`make test-faults` runs this, since it takes ten minutes."""

from harness import chaos, lab
from harness.lab import Lab


def test_a_hundred_line_cuts_kills_and_partitions():
    try:
        chaos.check(chaos.run(Lab(lab.prepare(2, {"gateway": chaos.OPTIONS})), 100))
    finally:
        lab.down()
