"""Floods of IKE calls. A tunnel that stands loses nothing, a known peer still connects, and charon stays small."""

import json
import random
import resource
import struct
from pathlib import Path

import pytest

from harness import frames

RATE = 30_000


def resident_mib(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) / 256


def forgeries(call, sources, mac):
    """Sound calls on both ports, and what would follow them. Each has an SPI of its own."""
    chance = random.Random(1)
    for _ in range(RATE // 3):
        spi, source = chance.randbytes(8), chance.choice(sources)
        sequel = spi + chance.randbytes(8) + struct.pack("!BBBBII", 46, 0x20, 43, 8, 1, 92) + b"\0\0\0\x40" + bytes(60)
        for port, message in (500, spi + call[8:]), (4500, bytes(4) + spi + call[8:]), (4500, bytes(4) + sequel):
            yield frames.frame(source, frames.udp(port, message, port), macs=f"{mac}020000000009")


@pytest.mark.parametrize(
    ("sources", "answers"),
    [(["192.0.2.2", "192.0.2.3"], False), ([f"198.18.{n >> 8}.{n & 255}" for n in range(256, 9000)], True)],
    ids=["from the peers' addresses", "from strangers who are answered"],
)
def test_a_flood_of_calls(sites, sources, answers):
    net = sites(3, start=False, leakage={"maxRate": "2Mbit"}, ike={"answerStrangers": answers, "rekeyInterval": "2s"})
    net.configure("a", peers={"b": {"endpoint": None}, "c": {"endpoint": None}})
    with net.tcpdump(net.wan, "to-c", "-Q in udp dst port 500") as file:
        net.start()
        for other in "bc":
            net.wait_for_traffic("a", other)
    call = next(frame[42:] for frame in frames.read_pcap(file) if len(frame) > 200)
    net.stop("c")
    mac = json.loads(net.gateway["a"].succeed("ip -j link show wan0"))[0]["address"].replace(":", "")
    before = net.status("a")
    size = resident_mib(before["charon"]["pid"])

    with net.unbroken("b", "a", 100):
        net.inject(net.wan, "to-a", forgeries(call, sources, mac), RATE, 20, wait=False)
        net.gateway["a"].wait_until_succeeds("sleep 3; vpnguard status | grep -E '[0-9]{5} (ike|stranger)'")
        net.start("c")
        net.wait_for("a", "c", lambda peer: peer["state"] == "up", timeout=10)
        net.wan.wait_until_fails("pgrep -f '[v]g-inject to-a'")
    after = net.status("a")
    assert after["charon"] == before["charon"] and resident_mib(after["charon"]["pid"]) < size + 10
    assert resource.prlimit(after["charon"]["pid"], resource.RLIMIT_DATA) == (1 << 30, 1 << 30)
    assert after["wan"]["droppedIke"] + after["wan"]["droppedStranger"] > 19 * RATE
    assert after["peers"]["b"]["sent"]["rekeys"] >= before["peers"]["b"]["sent"]["rekeys"] + 5
