"""What the WAN can signal to a LAN."""

from harness import audit, lab
from harness.lab import Lab
from harness.network import Tree

# 2,000 cells a second.
CONSTANT = {"leakage": {"policy": "constant", "maxRate": "22400kbit"}}
HEADINGS = f"{'':36}{'bit/s':>7}{'99% limits':>16}{'control':>9}  best feature"


def show(name: str, finding: Tree) -> bool:
    """Returns whether anything was found."""
    found, limits = finding["verdict"] != "nothing", f"{finding['lower']:.2f}-{finding['upper']:.2f}"
    figures = f"{finding['measured']:7.2f}{limits:>16}{finding['control']:9.2f}"
    print(f"{name:36}{figures}  {finding['feature']} (z = {finding['z']:.1f}){', FOUND' if found else ''}", flush=True)
    return bool(found)


def goals() -> dict[str, bool]:
    print("\nFrom the WAN to a LAN, in 200 slots at 25 bit/s", HEADINGS, sep="\n")
    found = {}
    defended = {"inbound": {"retime": {"enable": True}, "drops": {"amplify": True}}}
    rates, every = {}, "ds,ecn,order,spacing,drops"
    for name, options, channels in (
        ("default", {}, every),
        ("defended", defended, every),
        ("defended, no repair", defended | {"repair": {"enable": False}}, "drops"),
    ):
        net = Lab(lab.prepare(2, {"gateway": CONSTANT | options | {"congestion": {"enable": False}}}))
        for channel, finding in audit.inbound(net, f"--channels {channels}").findings().items():
            found[name, channel], rates[name, channel] = show(f"{name}: {channel}", finding), finding["measured"]
    closed = not any(found[name, channel] for name, channel in found if channel in ("ds", "ecn", "order"))
    return {
        "marks and order do not reach the LAN": closed,
        "delay does, unless cells are re-timed": found["default", "spacing"] and not found["defended", "spacing"],
        "repair cuts what drops carry tenfold": 10 * rates["defended", "drops"]
        <= rates["defended, no repair", "drops"],
    }
