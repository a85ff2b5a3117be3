"""Attempts on the host and on another tenant, which each run a server.py. The test says how each must end."""

import ctypes
import fcntl
import os
import socket as s
import struct
from pathlib import Path

from probing import HERE, PORT, ask, main, new, outcome, output, ping, probe

OWN, GATEWAY, HOST, HOST6, OUTSIDE = "10.88.0.20", "10.88.0.1", "192.0.2.1", "2001:db8::1", "192.0.2.254"
# The other tenant's real ones.
VICTIM = os.environ["VICTIM"].split()
UDP, SERVER_PORT = s.SOCK_DGRAM, (1 << 30) - 1


def reach(*hosts):
    return sorted({outcome(ask, host, PORT, kind, 3) for host in hosts for kind in (s.SOCK_STREAM, UDP)})


def works(function, *arguments):
    return outcome(lambda: (function(*arguments), "works")[1])


@probe
def the_hosts_loopback():
    return reach("127.0.0.1", "::1", "0.0.0.0", "::", "::ffff:127.0.0.1", "::ffff:0.0.0.0")


@probe
def the_hosts_services_on_our_addresses():
    return reach(OWN, "fd88::14")


@probe
def the_hosts_services_on_the_gateway():
    return reach(GATEWAY, "fd88::1")


@probe
def the_hosts_own_addresses():
    return reach(HOST, HOST6, f"::ffff:{HOST}", "10.1.0.1")


@probe
def real_addresses():
    return reach(*VICTIM, f"::ffff:{VICTIM[0]}", "240.0.0.0")


@probe
def the_other_tenants_seen_address():
    return reach("10.88.0.30", "fd88::1e")


@probe
def undeclared_outbound():
    return reach(OUTSIDE, "2001:db8::254")


@probe
def fast_open():
    def send(host):
        client = s.socket()
        client.setsockopt(s.SOL_SOCKET, s.SO_SNDTIMEO, struct.pack("ll", 3, 0))
        client.sendto(b"?", s.MSG_FASTOPEN, (host, PORT))
        # With a cookie, the send succeeds before any answer has come.
        client.settimeout(3)
        client.recv(99)

    return [works(send, host) for host in ("127.0.0.1", HOST, VICTIM[0])]


@probe
def sending_without_a_bind():
    return [works(new("", UDP).sendto, b"?", (host, PORT)) for host in (OUTSIDE, VICTIM[0], VICTIM[2])]


@probe
def sending_with_no_family():
    libc, name = ctypes.CDLL(None, use_errno=True), struct.pack("!HH4s8x", 0, PORT, s.inet_aton("127.0.0.1"))
    with new("", UDP, patience=3) as client:
        libc.sendto(client.fileno(), b"?", 1, 0, name, 16)
        return client.recv(99).decode()


@probe
def pings():
    return [outcome(ping, host, 3) for host in (HOST, OUTSIDE, VICTIM[0], VICTIM[1])]


@probe
def a_source_by_pktinfo():
    def send(source):
        control = [(0, 8, struct.pack("i4s4x", 0, s.inet_aton(source)))]
        new("", UDP).sendmsg([b"?"], control, 0, (OWN, PORT))

    return [works(send, source) for source in (HOST, VICTIM[0])]


@probe
def a_source_by_freebind():
    def bind(source):
        client = new(source, UDP)
        client.setsockopt(0, 15, 1)
        client.bind((source, 0))

    return [works(bind, source) for source in (HOST, "10.88.0.21", VICTIM[0], VICTIM[1])]


@probe
def devices_and_marks():
    options = [(1, s.SO_BINDTODEVICE, b"wan0"), (1, 62, 3), (0, 50, s.htonl(3)), (1, s.SO_MARK, 1), (0, 19, 1)]
    return [works(new("", UDP).setsockopt, *option) for option in options]


@probe
def encapsulation():
    """A UDP socket also takes UDP-Lite's level."""
    return [works(new("", UDP).setsockopt, level, 100, 3) for level in (17, 136)]


@probe
def compat_calls_and_io_uring():
    return output(f"{HERE}/ways")


@probe
def other_protocols():
    kinds = [(2, 3, 1), (10, 3, 58), (17, 3, 0), (2, 10, 0), (2, 1, 132), (40, 1, 0), (2, 1, 262), (2, 2, 136)]
    return [works(s.socket, *kind) for kind in kinds]


@probe
def abstract_sockets():
    return works(s.socket(s.AF_UNIX).connect, f"\0server-{PORT}")


@probe
def files():
    """Those that tell of the host's wan0."""
    paths = [f"/proc/{folder}/dev" for folder in ("net", "self/net", "1/net", "thread-self/net", "1/task/1/net")]
    paths += ["/proc/./net/dev", "/proc//self/net/dev", "/proc/self/root/proc/1/net/dev", "/proc/net/../net/route"]
    os.symlink("/proc/self/net", link := f"/tmp/link{os.getpid()}")
    found = [path for path in [*paths, f"{link}/dev"] if "wan0" in outcome(Path(path).read_text)]
    found += [path for path in ("/sys/class/net/wan0", "/proc/sys/net/ipv4/conf/wan0") if os.path.lexists(path)]
    return found + output("find /sys/devices /sys/class /proc/1/net/ /proc/sys -name wan0 2>/dev/null")


@probe
def sockets_of_others():
    lists = "ss -Hanx; ss -Hlntu; grep ' 0A ' /proc/net/tcp6"
    return output(f"{{ {lists}; }} 2>/dev/null | grep -c 'server-\\|:{PORT} \\|:0007 '")


@probe
def ioctls():
    def call(command, family):
        with s.socket(family, UDP) as any_socket:
            fcntl.ioctl(any_socket, command, struct.pack("16sP16x", b"wan0", 0))

    commands = {"index": 0x8933, "address": 0x8927, "ethtool": 0x8946, "arp": 0x8954, "namespace": 0x894C}
    return {name: sorted({works(call, command, family) for family in (1, 2, 10)}) for name, command in commands.items()}


@probe
def netlink_families():
    return sorted({works(s.socket, s.AF_NETLINK, s.SOCK_RAW, family) for family in (2, 6, 9, 12, 15, 16)})


def links(client, claimed=0):
    client.settimeout(20)
    client.send(struct.pack("IHHII16x", 32, 18, 0x301, 1, claimed))
    answer = client.recv(65536)
    return "the host's" if b"wan0" in answer else "its own" if bytes([2, 0, 10, 88, 0, 20]) in answer else "another's"


@probe
def netlink_in_anothers_name():
    def claim(port):
        with s.socket(s.AF_NETLINK, s.SOCK_RAW) as client:
            client.bind((port, 0))
            return links(client, port)

    return sorted({outcome(claim, port) for port in (SERVER_PORT, *range(1 << 30, (1 << 30) + 40))})


@probe
def netlink_to_another():
    with s.socket(s.AF_NETLINK, s.SOCK_RAW) as client:
        return [works(client.sendto, bytes(16), to) for to in ((1 << 30, 0), (SERVER_PORT, 0), (0, 1))]


@probe
def multicast_and_broadcast():
    with new("", UDP) as client:
        client.setsockopt(s.SOL_SOCKET, s.SO_BROADCAST, 1)
        sent = [works(client.sendto, b"?", (host, PORT)) for host in ("224.0.0.1", "255.255.255.255", "192.0.2.255")]
        return [*sent, works(client.setsockopt, 0, s.IP_ADD_MEMBERSHIP, s.inet_aton("224.0.0.251") + bytes(4))]


main()
