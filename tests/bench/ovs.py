"""The tap beside Open vSwitch's port mirroring, in one VM.

Each contender has a switch of its own, between a sender and a receiver. As in the paper's first testbed, the
tap runs on the receiver.
"""

import json
import shlex
from pathlib import Path
from statistics import median

from harness import guest
from harness.machine import Machine
from harness.shell import run
from harness.vm import COUNTING

from .tap import SENDER, SINK, SIZES

# The switch, and who makes the copies.
CONTENDERS = {
    "mirror": ("ovs", "ovs"),
    "tap": ("bridge", "tap"),
    "tap-on-ovs": ("ovs", "tap"),
    "bare-ovs": ("ovs", None),
    "bare-bridge": ("bridge", None),
}


def build(machine: Machine, name: str, switch: str, copier: str | None) -> None:
    number = list(CONTENDERS).index(name)
    bridge, inside = f"sw{number}", f"ip netns exec {name}-receiver"
    ovs = switch == "ovs"
    machine.succeed(f"ovs-vsctl add-br {bridge}" if ovs else f"ip link add {bridge} up type bridge", timeout=300)
    for host, role in enumerate(("sender", "receiver", "monitor"), 1):
        namespace, port = f"{name}-{role}", f"{role}{number}"
        machine.succeed(f"ip netns add {namespace}; ip link add {port} up type veth peer name eth0 netns {namespace}")
        machine.succeed(f"ip -n {namespace} link set eth0 up")
        if role != "monitor":
            machine.succeed(f"ip -n {namespace} address add 10.9.0.{host}/24 dev eth0")
        if role != "monitor" or copier == "ovs":
            machine.succeed(f"ovs-vsctl add-port {bridge} {port}" if ovs else f"ip link set {port} master {bridge}")
    if copier == "ovs":
        ports = f"-- --id=@from get port sender{number} -- --id=@to get port monitor{number}"
        mirror = "-- --id=@mirror create mirror name=copies select-src-port=@from output-port=@to"
        machine.succeed(f"ovs-vsctl {ports} {mirror} -- set bridge {bridge} mirrors=@mirror")
    elif copier == "tap":
        session = {"sources": ["eth0"], "direction": "ingress", "to": {"interface": "mon0"}}
        config = shlex.quote(json.dumps({"tap": {"enable": True, "sessions": {"all": session}}}))
        machine.succeed(
            f"ip link set monitor{number} down; ip link set monitor{number} netns {name}-receiver name mon0"
        )
        machine.succeed(f"{inside} ip link set mon0 up; echo {config} >/{name}.json; mkdir /{name}")
        machine.succeed(f"mount -t bpf bpf /{name}")
        paths = f"env VPNGUARD_CONFIG=/{name}.json VPNGUARD_RUNTIME_DIR=/run/{name} VPNGUARD_BPF_DIR=/{name}"
        machine.succeed(f"{inside} {paths} vpnguard tap run &>/{name}.log &")
        machine.wait_until_succeeds(f"sleep 0.2; {inside} {paths} vpnguard status", timeout=300)
    machine.succeed(f"{inside} python3 -c '{SINK.replace('600', '6000')}' &>/dev/null &")
    machine.wait_until_succeeds(f"{inside} grep -c : /proc/net/udp | grep -x 256", timeout=300)
    machine.wait_until_succeeds(f"ip netns exec {name}-sender ping -c1 -w1 10.9.0.2", timeout=300)


def rate(machine: Machine, name: str, size: int) -> float:
    """Where copies are due, as many must reach the monitor."""
    copies = f"ip netns exec {name}-monitor cat /sys/class/net/eth0/statistics/rx_packets"
    send = f"ip netns exec {name}-sender {SENDER} 10.9.0.2 {size}"
    # The first burst puts Open vSwitch's flow into the kernel.
    before, sent, seconds, after = map(
        float, machine.succeed(f"{send} 1 >/dev/null; sleep 0.1", copies, f"{send} 20", copies).split()
    )
    assert 0 <= after - before - (sent if CONTENDERS[name][1] else 0) < 20, "copies went astray"
    return sent / seconds


def goals() -> dict[str, bool]:
    run("cc", "-O2", "-Wall", Path(__file__).with_name("sender.c"), "-o", SENDER)
    least = 9.0
    with guest.booted(paths=[SENDER], cpus=COUNTING) as machine:
        machine.succeed("sysctl -qw net.ipv6.conf.default.disable_ipv6=1; mkdir -p /run/openvswitch /etc/openvswitch")
        machine.succeed("ovsdb-tool create /switch.db /usr/share/openvswitch/vswitch.ovsschema", timeout=300)
        machine.succeed("ovsdb-server /switch.db --remote=punix:/run/openvswitch/db.sock --detach &>/log", timeout=300)
        machine.succeed("ovs-vsctl --no-wait init; ovs-vswitchd --detach &>/log", timeout=300)
        for name, (switch, copier) in CONTENDERS.items():
            build(machine, name, switch, copier)

        print("\nInstructions for each packet, and packets a second against Open vSwitch's mirror; median of 3 runs")
        print(f"{'bytes':>6}", *(f"{name:>16}" for name in CONTENDERS))
        for size in SIZES:
            rates = {name: median(rate(machine, name, size) for _ in range(3)) for name in CONTENDERS}
            cells = (f"{1e9 / value:10.0f}{value / rates['mirror']:6.2f}" for value in rates.values())
            print(f"{size:6}", *cells, flush=True)
            least = min(least, rates["tap"] / rates["mirror"])
    return {"the tap copies 1.3 times as fast as Open vSwitch's mirror": least >= 1.3}
