"""How long a hub takes to apply its options, as its peers' subnets grow in number."""

import secrets
import time

from harness import lab
from harness.lab import Lab
from harness.network import Tree

SUBNETS, SIZES = 250, (64, 128, 256)


def peers(network: Lab, count: int, first: int = 20) -> Tree:
    """No two subnets are neighbours, so none can be merged."""

    def peer(number: int) -> Tree:
        (key := network.gateway["a"].home / f"{number}.psk").touch(0o600)
        key.write_text(key.read_text() or secrets.token_hex(32))
        return {"pskFile": str(key), "subnets": [f"{first}.{number}.{n}.0/25" for n in range(SUBNETS)]}

    return {f"p{number}": peer(number) for number in range(count)}


def timed(network: Lab, command: str) -> float:
    began = time.monotonic()
    network.gateway["a"].succeed(command, timeout=300)
    return time.monotonic() - began


def applying(count: int) -> list[float]:
    network = Lab(lab.prepare(1, {}))
    network.start()
    network.status("a")
    network.configure("a", leakage={"policy": "constant", "maxRate": "200kbit"}, peers=peers(network, count))
    times = [timed(network, "vpnguard check"), timed(network, "vpnguard gateway reload")]
    network.configure("a", peers=peers(network, 1, 21))
    return [*times, timed(network, "vpnguard gateway reload"), timed(network, "vpnguard status --json; true")]


def goals() -> dict[str, bool]:
    print(f"\nSeconds, for peers of {SUBNETS} subnets each")
    print(f"{'peers':>6}", *(f"{name:>18}" for name in ("check", "adding them all", "changing one", "status")))
    found = {}
    for count in SIZES:
        found[count] = applying(count)
        print(f"{count:6}", *(f"{seconds:18.2f}" for seconds in found[count]), flush=True)
    few, many = found[SIZES[0]], found[SIZES[-1]]
    return {
        "four times the subnets take at most five times as long": all(
            more <= 5 * less for less, more in zip(few, many, strict=True)
        ),
        f"{SIZES[-1]} peers of {SUBNETS} subnets are applied in under 1 s": max(many) < 1,
    }
