"""The tunnels that are compared. Each joins sites a and b in a fresh lab."""

import os
import secrets

from harness import lab
from harness.lab import Lab
from harness.swan import Swan

PAIRS = (("a", "b"), ("b", "a"))


def set_offload(network: Lab, on: bool) -> None:
    """On, a burst crosses the WAN as one unit, as if the cards cut and joined it."""
    for gateway in network.gateway.values():
        gateway.succeed(f"ethtool -K wan0 tx-udp-segmentation {'on' if on else 'off'}")


def bare(offload: bool) -> Lab:
    set_offload(network := Lab(lab.prepare(2, {})), offload)
    for gateway in network.gateway.values():
        gateway.succeed("sysctl -qw net.ipv4.ip_forward=1")
    return network


def strongswan(offload: bool) -> Lab:
    """Stock userspace ESP (kernel-libipsec), with the same cipher."""
    network, key = bare(offload), secrets.token_hex(16)
    for name, other in PAIRS:
        gateway, here, there = network.gateway[name], network.sites[name], network.sites[other]
        child = {"local_ts": here.subnets[0], "remote_ts": there.subnets[0], "esp_proposals": "aes256gcm16"}
        ends = {"local": {"auth": "psk"}, "remote": {"auth": "psk"}}
        swan = Swan(network, gateway, str(gateway.home), "kernel-libipsec kernel-netlink")
        swan.load({"remote_addrs": there.wan, "encap": "yes", **ends, "children": {"net": child}}, key)
    swan.swanctl("--initiate --child net")
    return network


def wireguard_go(offload: bool) -> Lab:
    network = bare(offload)
    public = {
        name: gateway.succeed(f"cd {gateway.home}; wg genkey 2>/dev/null | tee wg.key | wg pubkey").strip()
        for name, gateway in network.gateway.items()
    }
    for name, other in PAIRS:
        gateway, there, link = network.gateway[name], network.sites[other], f"vg-wg-{name}"
        gateway.succeed(f"{os.environ['WIREGUARD_GO']} -f {link} >{gateway.log} 2>&1 &")
        peer = f"peer {public[other]} endpoint {there.wan}:51820 allowed-ips {there.subnets[0]}"
        gateway.wait_until_succeeds(f"wg set {link} listen-port 51820 private-key {gateway.home}/wg.key {peer}")
        gateway.succeed(f"ip link set {link} up; ip route add {there.subnets[0]} dev {link}")
    return network


def stop(network: Lab) -> None:
    """wireguard-go removes its socket file once its link is gone."""
    for name, gateway in network.gateway.items():
        gateway.execute(f"ip link delete vg-wg-{name} 2>/dev/null && sleep 0.2")
    lab.down()
