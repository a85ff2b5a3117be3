"""A flood of 64-byte packets into site a's WAN port, made in the kernel."""

import platform
import re
from pathlib import Path

from harness import frames, lab
from harness.lab import Lab
from harness.shell import run

SOURCE = "100.64.0.1"
RANDOM = 1 << 22


def build(name: str, *options: str) -> Path:
    headers, out = f"/usr/include/{platform.machine()}-linux-gnu", lab.HOME / f"{name}.o"
    source = Path(__file__).with_name(f"{name}.c")
    run("clang", "-target", "bpf", "-O2", "-g", "-idirafter", headers, *options, "-c", source, "-o", out)
    return out


def command(net: Lab, seconds: float, sources: int = 1, rate: int = 0) -> str:
    """To run on the WAN. With no rate, it sends as fast as core 0 can."""
    port, mac = (
        net.wan.succeed("cat /sys/class/net/to-a/ifindex").strip(),
        net.gateway["a"].succeed("cat /sys/class/net/wan0/address"),
    )
    program = build("generator", f"-DPORT={port}", f"-DGAP={10**9 // rate if rate else 0}", f"-DSOURCES={sources}")
    (pin := lab.PINS / "generator").unlink(missing_ok=True)
    run("bpftool", "prog", "load", program, pin)
    frame = bytes.fromhex(mac.replace(":", "")) + frames.frame(SOURCE, frames.udp(9, bytes(18)))[6:]
    return f"taskset -c 0 vg-flood {pin} {frame.hex()} {seconds}"


def counts(net: Lab) -> tuple[int, int]:
    """The frames that site a's port has taken, and those for which its ring had no room."""
    statistics = net.wan.succeed("ethtool -S to-a")
    taken, refused = (
        sum(map(int, re.findall(rf"tx_queue_\d+_xdp_{name}: (\d+)", statistics))) for name in ("xmit", "xmit_errors")
    )
    return taken, refused


def receive_on_core_one(net: Lab) -> None:
    """Otherwise a veth receives on the sender's core."""
    before = set(run("ps", "-eo", "pid=,comm=").splitlines())
    net.gateway["a"].succeed("echo 1 >/sys/class/net/wan0/threaded")
    for line in set(run("ps", "-eo", "pid=,comm=").splitlines()) - before:
        if "napi/wan0" in line:
            run("taskset", "-pc", "1", line.split()[0])
