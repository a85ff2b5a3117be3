"""An insider who knows the manager, its ladder and its grid, and puts all that it can into each token.

In each token interval it makes one change, a rise and a fall by turns, and chooses its moment and a fall's rung.
"""

import json
import math
import random
import time
from collections import Counter

from harness import lab
from harness.network import Packet, Tree, cells

BUDGET, CHANGES = 1.0, 14
DECISION = 0.2
# The manager reads demand this long before each decision, and falls after this many low readings.
AHEAD, CALM = 0.04, 15
# A rise passes over the rungs that earlier ones have filled, so only a fall can be aimed.
HIGH, LOW = range(7, 8), range(7)

Change = tuple[int, int]


def message(first: int, frame: int) -> dict[Change, float]:
    """Each change's decision number and rung, with the bits that it carries."""
    chance, changes = random.Random(1), {}
    for index in range(CHANGES):
        moments, rungs = (frame, LOW) if index % 2 else (frame - CALM, HIGH)
        change = first + index * frame + chance.randrange(moments), chance.choice(rungs)
        changes[change] = math.log2(moments * len(rungs))
    return changes


def demand(change: Change, modes: list[Tree]) -> list[tuple[float, float]]:
    """From when to offer which bit/s. It is a little more than the rung below would carry."""
    (decision, rung), mode = change, modes[change[1]]
    early = (CALM + 1) * DECISION + 0.01 if rung in LOW else DECISION - 0.004
    rate = 0.55 * mode["bitsPerSecond"] * (1 - 106 / mode["cellSize"])
    start = decision * DECISION - AHEAD - early
    return [(start, rate if rung else 0)] if rung in LOW else [(start, 5 * rate), (start + DECISION - 0.01, rate)]


def observe(packets: list[Packet], modes: list[Tree]) -> set[Change]:
    offset, sent = time.time() - time.monotonic(), Counter[int]()
    for cell in cells(packets):
        sent[int((cell["time"] - offset - 0.0004) // DECISION)] += 8 * cell["size"]
    rungs = {
        decision: min(range(len(modes)), key=lambda r: abs(math.log(bits / DECISION / modes[r]["bitsPerSecond"])))
        for decision, bits in sorted(sent.items())[1:-1]
    }
    return {(decision, rung) for decision, rung in rungs.items() if rungs.get(decision - 1, rung) != rung}


def goals() -> dict[str, bool]:
    print(f"\nAn insider's best signal under `adaptive`, with a budget of {BUDGET} bit/s")
    net = lab.Lab(lab.up(2, {"gateway": {"leakage": {"maxRate": "10Mbit", "budget": BUDGET}}}))
    plan = json.loads(net.gateway["a"].succeed("vpnguard check --json"))["gateway"]
    frame = math.ceil(float(plan["tokens"]["interval"].removesuffix("s")) / DECISION)
    sent = message(int(time.monotonic() / DECISION) + 10, frame)
    steps = [step for change in sent for step in demand(change, plan["modes"])]
    with net.capture("a") as packets:
        net.lan["a"].succeed(f"vg-traffic steer 10.2.0.10 '{json.dumps([*steps, (steps[-1][0] + 5, 0)])}'", timeout=300)
    read = observe(packets, plan["modes"]) & set(sent)
    seconds = CHANGES * frame * DECISION
    rate = sum(sent[change] for change in read) / seconds
    print(f"{len(read)} of {CHANGES} changes were read exactly, in {seconds:.0f} s: {rate:.2f} bit/s")
    # A strategy that fails would meet the budget too.
    return {"the best signal works, and stays within the budget": BUDGET / 2 < rate <= BUDGET}
