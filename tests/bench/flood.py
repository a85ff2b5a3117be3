"""A flood of 64-byte packets into site a's WAN port, made in the kernel."""

import platform
import re
from collections.abc import Callable
from pathlib import Path

from harness import frames, lab
from harness.lab import Lab
from harness.machine import Machine
from harness.shell import BUILD, run

SOURCE = "100.64.0.1"
RANDOM = 1 << 22
# Half of what a veth's ring holds.
COPIES = 128


def build(name: str, *options: str) -> Path:
    headers, out = f"/usr/include/{platform.machine()}-linux-gnu", BUILD / f"{name}.o"
    source = Path(__file__).with_name(f"{name}.c")
    run("clang", "-target", "bpf", "-O2", "-g", "-idirafter", headers, *options, "-c", source, "-o", out)
    return out


def frame(net: Lab) -> bytes:
    mac = net.gateway["a"].succeed("cat /sys/class/net/wan0/address").replace(":", "")
    return bytes.fromhex(mac) + frames.frame(SOURCE, frames.udp(9, bytes(18)))[6:]


def command(net: Lab, seconds: float, sources: int = 1, rate: int = 100_000_000) -> str:
    """Sets the generator up, once in a lab, and returns what to run on the WAN. It keeps to core 0."""
    for hop in "seed", "copy":
        net.wan.succeed(f"ip link add {hop} type veth peer name {hop}-end")
        net.wan.succeed(*(f"ip link set {end} addrgenmode none; ip link set {end} up" for end in (hop, f"{hop}-end")))
    port, copy = map(int, net.wan.succeed("cat /sys/class/net/{to-a,copy}/ifindex").split())
    program = build("generator", f"-DPORT={port}", f"-DCOPIES={COPIES}", f"-DSOURCES={sources}")
    pins, seed = lab.PINS / "generator", lab.HOME / "seed"
    entries = (
        f"map update pinned {pins}/copies key {n} 0 0 0 value {copy % 256} {copy // 256} 0 0" for n in range(COPIES)
    )
    (lab.HOME / "entries").write_text("\n".join(entries) + "\n")
    seed.write_text(frame(net).hex())
    net.wan.succeed(
        f"bpftool prog loadall {program} {pins} pinmaps {pins}; bpftool batch file {lab.HOME}/entries",
        f"ip link set seed-end xdpdrv pinned {pins}/multiply; ip link set copy-end xdpdrv pinned {pins}/vary",
    )
    return f"timeout {seconds} taskset -c 0 vg-inject seed {seed} {rate // COPIES} {seconds} || [ $? = 124 ]"


def counts(wan: Machine) -> tuple[int, int]:
    """The frames that site a's port has taken, and those for which its ring had no room."""
    statistics = wan.succeed("ethtool -S to-a")
    taken, refused = (
        sum(map(int, re.findall(rf"tx_queue_\d+_xdp_{name}: (\d+)", statistics))) for name in ("xmit", "xmit_errors")
    )
    return taken, refused


def receive_on_core_one(net: Lab) -> Callable[[], float]:
    """Otherwise a veth receives on the sender's core. Returns a clock of the time that receiving takes."""
    before = set(run("ps", "-eo", "pid=,comm=").splitlines())
    net.gateway["a"].succeed("echo 1 >/sys/class/net/wan0/threaded")
    (thread,) = (
        line.split()[0] for line in set(run("ps", "-eo", "pid=,comm=").splitlines()) - before if "napi/" in line
    )
    run("taskset", "-pc", "1", thread)
    return lambda: int(Path(f"/proc/{thread}/schedstat").read_text().split()[0]) / 1e9
