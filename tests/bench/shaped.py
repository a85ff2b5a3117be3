"""What shaping costs small packets and short exchanges. A goal counts only at settings that pass the audit."""

from pathlib import Path

from harness.lab import Lab
from harness.network import Tree
from harness.shell import BUILD, run

from . import rig, speed, tunnels
from .rig import SECONDS, constant, measured

PLACES = {"own core": True, "shared cores": False}
# Half this tick leaves too little room for jitter, and leaks.
QUICK: Tree = constant("100Mbit") | {"pacer": {"tick": "250us", "spin": "50us"}}
# Longer ticks make larger batches for every thread.
SMALL: Tree = {"pacer": {"tick": "2ms"}}


def compiled(name: str) -> Path:
    run("cc", "-O2", "-Wall", Path(__file__).with_name(f"{name}.c"), "-o", BUILD / name)
    return BUILD / name


def flood(name: str, network: Lab, peer: float = 0) -> float:
    network.lan["a"].wait_until_succeeds("ping -c1 -w1 10.2.0.10")
    chain = "chain sink { type filter hook prerouting priority 0; udp dport >= 20000 counter name seen drop; }"
    network.lan["b"].succeed(f"nft 'table ip sink {{ counter seen {{ }}; {chain}; }}'")

    def once() -> float:
        # The sender gets what time the tunnel leaves, so little is spent on packets that are then dropped.
        seconds = network.lan["a"].succeed(f"nice -n 5 {BUILD}/sender 10.2.0.10 64 {1000 * SECONDS}").split()[1]
        words = network.lan["b"].succeed("sleep 0.2; nft reset counter ip sink seen").split()
        return int(words[words.index("packets") + 1]) / float(seconds) / 1000

    return measured(name, once, peer)


def small() -> dict[str, bool]:
    print("\n64-byte packets to 256 ports: thousands delivered a second")
    compiled("sender")
    best, met = 0.0, False
    for name, connect in ("strongSwan", tunnels.strongswan), ("wireguard-go", tunnels.wireguard_go):
        with rig.peer(connect(True)) as network:
            best = max(best, flood(name, network))
    for place, own_core in PLACES.items():
        with rig.ours(constant("200Mbit") | SMALL, constant("1Mbit") | SMALL, own_core, True) as network:
            is_fast = flood(f"constant 200Mbit, {place}", network, best) >= 2 * best
            met |= rig.is_sealed(network) and is_fast
    return {"twice as many small packets as the better peer": met}


def exchanges(name: str, network: Lab, peer: float = 0) -> float:
    network.lan["b"].succeed(f"{BUILD}/exchange &>/dev/null &")
    network.lan["a"].wait_until_succeeds(f"{BUILD}/exchange 10.2.0.10 0.1")
    return measured(name, lambda: float(network.lan["a"].succeed(f"{BUILD}/exchange 10.2.0.10 1")), peer)


def overhead(network: Lab) -> float:
    """During a transfer: what a's gateway puts on the WAN beyond the LAN's packets, in percent."""

    def counts() -> tuple[int, int]:
        sent = network.peer("a", "b")["sent"]
        return sent["bytes"], sent["dataBytes"]

    # Past TCP's start, when it does not yet fill the link.
    network.lan["a"].succeed("iperf3 -c 10.2.0.10 -t 6 &>/dev/null & sleep 2")
    before = counts()
    network.lan["a"].succeed("sleep 3")
    wan, lan = (now - then for now, then in zip(counts(), before, strict=True))
    network.lan["b"].wait_until_fails("ss -Htn state established sport 5201 | grep .")
    return 100 * (wan / lan - 1)


def added_delay(network: Lab) -> float:
    idle = speed.round_trip(network)
    network.lan["a"].succeed("iperf3 -c 10.2.0.10 -R -t 2 &>/dev/null & sleep 0.2")
    added = speed.round_trip(network) - idle
    network.lan["b"].wait_until_fails("ss -Htn state established sport 5201 | grep .")
    return added


def prompt() -> dict[str, bool]:
    print("\nRequest and response by TCP, at a constant 100Mbit each way: round trips a second")
    compiled("exchange")
    with rig.peer(tunnels.wireguard_go(False)) as network:
        exchanges("wireguard-go", network)
    with rig.peer(tunnels.strongswan(False)) as network:
        peer = exchanges("strongSwan", network)
    with rig.ours(QUICK | {"pacer": QUICK["pacer"] | rig.TIMED["pacer"]}, QUICK, True, True) as network:
        exchanges("a tick of 250us, own core", network, peer)
        rig.is_sealed(network)
    with rig.ours(constant("100Mbit") | rig.TIMED, constant("100Mbit"), True, True) as network:
        is_quick = exchanges("the defaults, own core", network, peer) >= 0.8 * peer
        speed.serve(network)
        added = measured("  ms that a download adds to a ping", lambda: added_delay(network), digits=2)
        extra = measured("  % more bytes on the WAN than on the LAN", lambda: overhead(network), digits=1)
        is_sealed = rig.is_sealed(network)
    return {
        "0.8 of strongSwan's round trips": is_sealed and is_quick,
        "a download adds at most 10 ms to a ping": is_sealed and added <= 10,
        "a steady transfer costs at most 12% more bytes": is_sealed and extra <= 12,
    }
