"""A hub with very many peers. One gateway plays them all, with an address and a key for each."""

import json
import secrets

from .lab import Lab
from .network import Tree

# The WAN shows each gateway the other at an address of its own for every tunnel.
MIRRORS = """table ip mirrors { chain in { type filter hook prerouting priority raw
    ip daddr 100.64.0.0/16 ip saddr set ip daddr & 0.0.255.255 | 100.65.0.0 ip daddr set 192.0.2.2 accept
    ip daddr 100.65.0.0/16 ip saddr set ip daddr & 0.0.255.255 | 100.64.0.0 ip daddr set 192.0.2.1 accept
}; }"""


def gather(network: Lab, count: int) -> None:
    """Gives site a so many peers, b among them. The others are at site b too, and call a."""
    ours, theirs = {}, {}
    for number in range(1, count):
        high, low = divmod(number, 250)
        (key := network.gateway["a"].home / f"{number}.psk").touch(0o600)
        key.write_text(secrets.token_hex(32))
        hub = f"100.65.{high}.{low + 1}"
        ours[f"p{number}"] = {"pskFile": str(key), "subnets": [f"22.{high}.{low}.0/24"]}
        theirs[f"p{number}"] = {"pskFile": str(key), "subnets": [f"21.{high}.{low}.0/24"], "endpoint": hub}
    network.wan.succeed(f"nft '{MIRRORS}'", "sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.{all,br0}.send_redirects=0")
    network.configure("a", peers=ours, lan={"subnets": [*network.sites["a"].subnets, "21.0.0.0/8"]})
    network.configure("b", peers=theirs, lan={"subnets": [*network.sites["b"].subnets, "22.0.0.0/8"]})


def up(network: Lab) -> list[Tree]:
    """The hub's peers whose tunnels carry cells both ways."""
    status = json.loads(network.gateway["a"].execute("vpnguard status --json 2>/dev/null")[1] or "{}")
    return [peer for peer in (status.get("gateway") or {}).get("peers", {}).values() if peer["state"] == "up"]
