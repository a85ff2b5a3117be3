"""Making the lab's WAN worse."""

from .network import Network

# The first four bytes after the UDP header are zero in IKE, and the SPI in a cell.
IKE = "udp dport 4500 @th,64,32 0"
CELLS = "udp dport 4500 @th,64,32 != 0"


def filter_wan(net: Network, rules: str) -> None:
    """Replaces the nftables rules for frames that cross the bridge."""
    chain = "type filter hook forward priority 0"
    net.wan.succeed(f"nft 'flush ruleset; table bridge faults {{ chain faults {{ {chain}; {rules}; }}; }}'")


def cut(net: Network, name: str) -> tuple[str, str]:
    """Cuts a site's cable. Returns the two ends in vg-wan, the gateway's first."""
    near, far = f"to-{name}", f"cut-{name}"
    net.wan.succeed(
        f"ip link add {far} arp off type veth peer name {far}-br",
        f"ip link set {far} addrgenmode none; ip link set {far} up",
        f"ip link set {far}-br addrgenmode none; ip link set {far}-br master br0 up",
        f"ip link set {near} nomaster arp off",
    )
    return near, far


def impair(net: Network, name: str, **faults: float) -> None:
    """The keywords are vg-impair's options."""
    options = " ".join(f"--{fault} {amount}" for fault, amount in faults.items())
    net.wan.succeed(f"vg-impair {' '.join(cut(net, name))} {options} >/dev/null 2>&1 &")


def route_site_a(net: Network) -> None:
    """Puts a router between site a, now at 203.0.113.1 and 2001:db8:a::1, and the other sites."""
    net.wan.succeed(
        "ip link set to-a nomaster; sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1",
        "ip address add 203.0.113.254/24 dev to-a; ip address add 2001:db8:a::254/64 dev to-a",
        "ip address add fe80::254/64 dev to-a",
    )
    net.gateway["a"].succeed(
        "ip address flush wan0 scope global",
        "ip address add 203.0.113.1/24 dev wan0; ip route replace default via 203.0.113.254",
        "ip address add 2001:db8:a::1/64 dev wan0; ip route replace ::/0 via 2001:db8:a::254",
    )
