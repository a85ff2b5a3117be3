"""An observer who times the cells, and the answer to every kind of question, while the LAN floods in random slots.

Site a has its defaults. A rank test compares the slots that were flooded with the others.
"""

import itertools
import json
import math
import random
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, median, pstdev

from harness import lab, questions
from harness.network import Tree

from . import hub
from .rig import constant, timekeeping
from .tunnels import set_offload

# Not every slot has each kind of answer, so more are run than are compared.
SLOTS, COMPARED, SLOT, TICK = 1250, 800, 0.06, 500_000
LIMIT = 4
# The rate, offload and peers.
SETTINGS = [
    ("20Mbit", False, 1),
    ("200Mbit", True, 1),
    ("10Gbit", True, 1),
    ("10Gbit", False, 1),
    ("100Mbit", True, 3),
    ("1Mbit", False, 16),
]
ASKED = questions.ANSWERED | questions.IGNORED
# For each feature, its values by slot.
Features = dict[str, dict[int, list[float]]]
SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    ", shortest": min,
    ", shortest tenth": lambda values: sorted(values)[len(values) // 10],
    ", median": median,
    ", spread": pstdev,
    ", longest tenth": lambda values: sorted(values)[len(values) * 9 // 10],
}


def rank_z(values: dict[int, float], bits: dict[int, str]) -> float:
    """Mann and Whitney's, with no correction for ties."""
    ranks, ones, done = 0.0, 0, 0
    for _, tied in itertools.groupby(sorted(values, key=values.__getitem__), values.__getitem__):
        flooded = [bits[slot] == "1" for slot in tied]
        ranks, ones, done = (
            ranks + sum(flooded) * (done + (len(flooded) + 1) / 2),
            ones + sum(flooded),
            done + len(flooded),
        )
    return abs(ranks - ones * (done + 1) / 2) / math.sqrt(max(ones * (done - ones) * (done + 1) / 12, 1e-9))


def captured(file: Path) -> Iterator[tuple[int, bytes]]:
    with file.open("rb") as pcap:
        pcap.read(24)
        while header := pcap.read(16):
            seconds, nanos, length, _ = struct.unpack("=IIII", header)
            yield seconds * 10**9 + nanos, pcap.read(length)


def read(file: Path, mac: bytes, sent: dict[bytes, int], start: int) -> Features:
    found: Features = defaultdict(lambda: defaultdict(list))
    asked: dict[int, tuple[int, int]] = {}
    kinds, last, burst, pause = list(ASKED), 0, 0, 0
    for time, frame in captured(file):
        slot = math.floor((time - start) / SLOT / 1e9)
        if frame[6:12] != mac:
            if frame in sent:
                asked[sent[frame]] = time, slot
        elif frame[34:38] == b"\x11\x94\x11\x94" and any(frame[42:46]):
            found["cells: how many"][slot].append(1)
            found["cells: all gaps"][slot].append(time - last)
            # Between two ticks, the pacer nearly always sleeps for longer.
            if time - last < (170_000 if last == burst else 85_000):
                found["cells: gaps within a burst"][slot].append(time - last)
                if last == burst:
                    found["cells: first gaps of a burst"][slot].append(time - last)
            else:
                found["cells: gaps between bursts"][slot].append(abs(time - burst - pause))
                found["cells: time within the tick"][slot].append((time - start) % TICK)
                burst, pause = time, time - burst
            last = time
        elif (number := questions.number_in(frame)) in asked:
            then, slot = asked.pop(number)
            found[kinds[number % len(kinds)]][slot].append(time - then)
        elif any(address in frame for address in (bytes([192, 0, 2, 99]), bytes(7) + b"\x99")):
            found["anything for a stranger"][slot].append(1)
    return found


def observe(rate: str, offload: bool = False, peers: int = 1, waived: bool = False) -> dict[str, float]:
    net = hub.star(peers, constant(rate) | {"pacer": {"waiveTiming": waived}})
    set_offload(net, offload)
    with lab.off_the_last_core():
        net.start()
        hub.wait_for_all(net)
        mac = bytes.fromhex(net.gateway["a"].succeed("cat /sys/class/net/wan0/address").strip().replace(":", ""))
        # Time for the gateway to find the rate that it can keep.
        net.lan["a"].succeed("sleep 5")
        frames = [
            questions.frame(mac, ask(len(ASKED) * turn + at))
            for turn in range(SLOTS + 260)
            for at, ask in enumerate(ASKED.values())
        ]
        sent = {frame[:96]: number for number, frame in enumerate(frames)}
        # Shuffled a little, so that no kind keeps one place in the slot or the round.
        frames = [
            frame for _, frame in sorted((at + 2 * len(ASKED) * random.random(), one) for at, one in enumerate(frames))
        ]
        record = net.scratch / "record.json"
        with net.tcpdump(net.wan, "to-a", "-s 96 --nano", 1024) as file:
            net.inject(net.wan, "to-a", frames, round(len(ASKED) / SLOT), wait=False)
            flood = f"--channels load --slots {SLOTS} --slot {SLOT * 1000:.0f}ms --record {record}"
            net.lan["a"].succeed(f"vpnguard audit send --to 10.2.0.10 {flood}; sleep 0.5", timeout=300)
    signal: Tree = json.loads(record.read_text())
    # The other slots are the rests between phases, and those of the audit's planted leak.
    phases, status = [phase for phase in signal["phases"] if phase["channel"] == "load"], net.status("a")
    bits = {phase["firstSlot"] + at: bit for phase in phases for at, bit in enumerate(phase["bits"])}
    found, scores = read(file, mac, sent, signal["startMicros"] * 1000), {}
    timing, carried = status["timing"], status["peers"]["b"]["queued"]["packets"]
    deadlines = "waived" if waived else timekeeping(timing)
    print(f"\n{peers} at {rate}, offload {offload}: {carried} LAN packets taken; deadlines: {deadlines}")
    for name, slots in sorted(found.items()):
        for word, summary in (SUMMARIES if "gaps" in name else {"": sum if "how many" in name else fmean}).items():
            compared = sorted(slot for slot in slots if slot in bits)[:COMPARED]
            values = {slot: float(summary(slots[slot])) for slot in compared}
            z = rank_z(values, bits) if name in questions.ANSWERED or "cells" in name else math.inf
            scores[name + word] = z
            print(f"  {name + word:48} z = {z:4.1f} over {len(values)} slots", flush=True)
    is_whole = len(found["cells: how many"]) > SLOTS and set(questions.ANSWERED) <= set(scores)
    return scores | {"halted": 0 if is_whole else math.inf}


def goals() -> dict[str, bool]:
    print(f"\nAnswers and cells against a flood in {COMPARED} slots. Chance stays under z = {LIMIT}")
    met = {
        f"nothing is read at {rate}, offload {offload}, {peers} peer(s)": max(observe(rate, offload, peers).values())
        < LIMIT
        for rate, offload, peers in SETTINGS
    }
    return met | {"a gateway whose timing is waived is read": max(observe("20Mbit", waived=True).values()) > LIMIT}
