"""An insider who signals a message, and the observer on the WAN who tries to read it."""

import random
import time
from dataclasses import dataclass
from statistics import fmean

from .network import Network, Packet, cells

CHANNELS = ("size", "timing")
SLOT = 0.04


@dataclass(frozen=True)
class Reading:
    text: str
    # The share of bits that were read correctly; guessing gets about half.
    accuracy: float


def scramble(bits: list[int]) -> list[int]:
    """Its own inverse. It balances ones and zeros, whatever the message."""
    pad = random.Random(0)
    return [bit ^ pad.getrandbits(1) for bit in bits]


def decode(packets: list[Packet], channel: str, start: float, length: int) -> list[int]:
    """The observer knows the code and the clock, and splits the slots at their mean."""
    slots: list[list[int]] = [[] for _ in range(length)]
    for cell in cells(packets):
        if 0 <= (index := int((cell["time"] - start) // SLOT)) < length:
            slots[index].append(cell["size"])
    # By bytes, since a count would take an idle tunnel's small cells for a signal.
    levels = [fmean(sizes or [0]) if channel == "size" else sum(sizes) for sizes in slots]
    return [int(level > fmean(levels)) for level in levels]


def encode(message: str) -> list[int]:
    return scramble([byte >> shift & 1 for byte in message.encode() for shift in range(7, -1, -1)])


def send(network: Network, channel: str, message: str) -> float:
    """Signals from site a's LAN towards site b's, and returns when the first slot began."""
    start, bits = time.time() + 0.5, "".join(map(str, encode(message)))
    network.lan["a"].succeed(f"vg-traffic signal {network.sites['b'].host} {channel} {bits} {start} {SLOT}")
    return start


def read(packets: list[Packet], channel: str, start: float, message: str) -> Reading:
    """Decodes a WAN capture. The message gives only the length, and the score."""
    sent = encode(message)
    got = decode(packets, channel, start, len(sent))
    digits = "".join(map(str, scramble(got)))
    codes = (int(digits[at : at + 8], 2) for at in range(0, len(digits), 8))
    text = "".join(chr(code) if 32 <= code < 127 else "." for code in codes)
    return Reading(text, fmean(one == other for one, other in zip(got, sent, strict=True)))
