"""What ordinary programs do. It runs in a network namespace and in a container, beside a server.py."""

import ctypes
import os
import select
import socket as s
import struct
from pathlib import Path

from probing import HERE, PORT, ask, main, new, outcome, output, ping, probe

OWN, PEER, NOBODY = ("10.88.0.20", "fd88::14"), ("10.88.0.21", "fd88::15"), ("10.88.0.99", "fd88::63")
GATEWAY, LOOPBACK, ANY = ("10.88.0.1", "fd88::1"), ("127.0.0.1", "::1"), ("0.0.0.0", "::")
TCP, UDP = s.SOCK_STREAM, s.SOCK_DGRAM
IP_PKTINFO, IP_RECVERR, IP_MTU, IP_FREEBIND, IP_RECVORIGDSTADDR, IPV6_RECVERR = 8, 11, 14, 15, 20, 25


def serving(host, kind=TCP, port=0):
    server = new(host, kind)
    server.bind((host, port))
    if kind == TCP:
        server.listen()
    return server


def port_of(server):
    return server.getsockname()[1]


def meet(listen_on, dial, kind, source=None):
    """Every address that either end is shown."""
    with serving(listen_on, kind) as server, new(dial, kind) as client:
        if source:
            client.bind((source, 0))
        client.connect((dial, port_of(server)))
        client.send(b"x")
        if kind == TCP:
            accepted, sender = server.accept()
            names = [accepted.getsockname(), accepted.getpeername()]
        else:
            sender, names = server.recvfrom(1)[1], []
        names += [sender, server.getsockname(), client.getsockname(), client.getpeername()]
        ports = {port_of(server): "server", port_of(client): "client"}
        return [[name[0], ports.get(name[1]), *name[2:]] for name in names]


@probe
def every_pair_of_addresses():
    listeners = [*ANY, *LOOPBACK, *OWN, "127.0.0.53", "::ffff:127.0.0.1"]
    dialled = [*listeners, f"::ffff:{OWN[0]}"]
    pairs = [(one, other) for one in listeners for other in dialled]
    found = {f"tcp {one} {other}": outcome(meet, one, other, TCP) for one, other in pairs}
    # A datagram that TCP would refuse brings only silence.
    heard = [pair for pair in pairs if found["tcp {} {}".format(*pair)] != "ECONNREFUSED"]
    return found | {f"udp {one} {other}": outcome(meet, one, other, UDP) for one, other in heard}


@probe
def chosen_sources():
    pairs = [
        (OWN[0], LOOPBACK[0]),
        (LOOPBACK[0], OWN[0]),
        ("127.0.0.2", LOOPBACK[0]),
        (OWN[0], ANY[0]),
        (OWN[1], "::1"),
    ]
    return [outcome(meet, "::", dial, kind, source) for source, dial in pairs for kind in (TCP, UDP)]


@probe
def a_neighbour():
    return [ask(host, PORT, kind) for host in (*PEER, f"::ffff:{PEER[0]}") for kind in (TCP, UDP)]


@probe
def closed_ports():
    return [outcome(ask, host, 9, kind) for host in (*PEER, *OWN, *LOOPBACK) for kind in (TCP, UDP)]


@probe
def nobody_by_tcp():
    return [outcome(ask, host) for host in NOBODY]


@probe
def nobody_by_udp():
    return outcome(new("", UDP).sendto, b"x", (NOBODY[0], PORT))


@probe
def pings():
    return [ping(host) for host in (*PEER, *OWN, *LOOPBACK, *GATEWAY)]


@probe
def ping_itself():
    return [output(f"ping -qc1 -W20 {host} | grep -o '. received'") for host in PEER]


@probe
def foreign_addresses():
    return [outcome(serving, host) for host in (*PEER, *GATEWAY, "192.0.2.1", "240.0.0.1")]


@probe
def loopback_source_to_a_neighbour():
    with serving(LOOPBACK[0], UDP) as client:
        return client.sendto(b"x", (PEER[0], PORT))


@probe
def conflicts():
    hosts = [*ANY, *LOOPBACK, *OWN]

    def both(first, second, kind, option):
        with new(first, kind) as one, new(second, kind) as other:
            for each in (one, other) if option else ():
                each.setsockopt(s.SOL_SOCKET, option, 1)
            one.bind((first, 0))
            other.bind((second, port_of(one)))

    options = (0, s.SO_REUSEADDR, s.SO_REUSEPORT)
    return [
        outcome(both, a, b, kind, option) for a in hosts for b in hosts for kind in (TCP, UDP) for option in options
    ]


@probe
def the_whole_port_space():
    """The host has a server on 7, and the agent on 753."""
    return [port_of(serving("::", kind, port)) for port in (1, 7, 53, 80, 753, 65535) for kind in (TCP, UDP)]


@probe
def a_low_port_without_privilege():
    if not (child := os.fork()):
        os.setuid(65534)
        os._exit(outcome(lambda: port_of(serving(ANY[0], TCP, 80))) == 80)
    return os.waitpid(child, 0)[1]


@probe
def no_bind():
    with new("") as server, new("", UDP) as client:
        server.listen()
        s.create_connection((OWN[0], port_of(server))).close()
        client.sendto(b"?", (PEER[0], PORT))
        return [server.getsockname()[0], client.getsockname()[0], repr(client.recvfrom(99))]


@probe
def fast_open():
    with s.socket() as client:
        client.sendto(b"?", s.MSG_FASTOPEN, (PEER[0], PORT))
        return [client.recv(99).decode(), client.getpeername(), client.getsockname()[0]]


@probe
def an_address_buffer_is_left_alone():
    name = ctypes.create_string_buffer(struct.pack("H", s.AF_INET) + struct.pack("!H4s8x", PORT, s.inet_aton(PEER[0])))
    with s.socket() as one, s.socket() as other:
        results = [ctypes.CDLL(None).connect(each.fileno(), name, 16) for each in (one, other)]
        return [results, name.raw.hex(), other.getpeername(), other.getsockopt(s.SOL_SOCKET, 28, 16).hex()]


@probe
def dissolving_a_udp_connection():
    with new("", UDP) as client:
        client.connect((PEER[0], PORT))
        names = [client.getsockname()[0]]
        ctypes.CDLL(None).connect(client.fileno(), bytes(16), 16)
        names += [client.getsockname()[0], outcome(client.getpeername)]
        client.connect((LOOPBACK[0], PORT))
        return [*names, client.getsockname()[0]]


@probe
def control_messages():
    def exchange(family, host):
        with serving(ANY[family], UDP, 5353) as server, serving(ANY[family], UDP, 5354) as client:
            for option in [[(0, IP_PKTINFO), (0, IP_RECVORIGDSTADDR)], [(41, s.IPV6_RECVPKTINFO), (41, 74)]][family]:
                server.setsockopt(*option, 1)
            client.sendto(b"x", (host, 5353))
            _, control, _, sender = server.recvmsg(1, 200)
            server.sendmsg([b"y"], control[:1], 0, sender)
            return [repr(control), client.recvfrom(1)[1]]

    return [outcome(exchange, family, hosts[family]) for hosts in (LOOPBACK, OWN) for family in (0, 1)]


def queued_error(family):
    with new(PEER[family], UDP) as client:
        client.setsockopt(*[(0, IP_RECVERR), (41, IPV6_RECVERR)][family], 1)
        client.sendto(b"x", (PEER[family], 9))
        select.select([client], [], [], 20)
        _, [(_, _, error)], _, name = client.recvmsg(1, 200, s.MSG_ERRQUEUE)
        return [name, error[:16].hex(), error[16:].hex()]


@probe
def the_error_queue():
    return [queued_error(0), queued_error(1)[:2]]


@probe
def icmpv6_sender():
    return queued_error(1)[2]


@probe
def ipv4_options():
    record = bytes.fromhex("07070400 00000000")
    sending = outcome(new("", UDP).sendmsg, [b"x"], [(0, s.IP_RETOPTS, record)], 0, (PEER[0], 9))
    return [outcome(new("").setsockopt, 0, s.IP_OPTIONS, record), sending]


@probe
def clearing_ipv4_options():
    return outcome(new("").setsockopt, 0, s.IP_OPTIONS, b"")


def timestamp(flags):
    with new("", UDP) as client:
        client.setsockopt(s.SOL_SOCKET, 37, 0x12 | flags)
        client.sendto(b"x", (LOOPBACK[0], 9))
        client.setblocking(False)
        return outcome(lambda: len(client.recvmsg(99, 200, s.MSG_ERRQUEUE)[0]))


@probe
def timestamped_packets():
    return timestamp(0)


@probe
def timestamps_alone():
    return timestamp(1 << 11)


@probe
def binding_to_eth0():
    with new("") as client:
        client.setsockopt(s.SOL_SOCKET, s.SO_BINDTODEVICE, b"eth0")
        client.connect((PEER[0], PORT))
        missing = outcome(new("").setsockopt, s.SOL_SOCKET, s.SO_BINDTODEVICE, b"wan0")
        return [repr(client.getsockopt(s.SOL_SOCKET, s.SO_BINDTODEVICE, 16)), missing]


@probe
def abstract_names():
    longest = b"\0" + b"n" * 107
    with s.socket(s.AF_UNIX) as server, s.socket(s.AF_UNIX) as client:
        server.bind(longest)
        server.listen()
        client.connect(longest)
        again, others = outcome(s.socket(s.AF_UNIX).bind, longest), outcome(s.socket(s.AF_UNIX).connect, "\0server-7")
        return [repr(client.getpeername()), again, others]


@probe
def names():
    files = [Path(path).read_text() for path in ("/proc/sys/kernel/hostname", "/proc/sys/net/core/somaxconn")]
    return [s.gethostname(), s.if_nameindex(), outcome(s.if_nametoindex, "wan0"), *files]


@probe
def getaddrinfo():
    return [repr(s.getaddrinfo(host, 80, type=TCP, flags=s.AI_ADDRCONFIG)) for host in (*PEER, None)]


@probe
def netlink_names():
    with s.socket(s.AF_NETLINK, s.SOCK_RAW) as one:
        before = one.getsockname()
        one.bind((0, 1))
        one.send(struct.pack("IHHII16x", 32, 18, 0x301, 77, 0))
        answer, sender = one.recvfrom(65536, s.MSG_DONTWAIT)
        own = (os.getpid(), 1)
        return [before, one.getsockname() == own, sender, struct.unpack("8xII", answer[:16]) == (77, own[0]), one.proto]


def command(name, text):
    def function():
        return output(text)

    function.__name__ = name
    probe(function)


# Those that have no counterpart here are taken out, and have probes of their own below.
PLAIN = (
    "sed -E 's/,?MULTICAST//; s/@if[0-9]+//; s/ link-netnsid.*//; s/flags=[0-9]+//; s/ nodad//' | grep -v 'fe80\\|ff00'"
)
for name, text in {
    "ip_link": f"ip link | {PLAIN}",
    "ip_address": f"ip -oneline address | {PLAIN}",
    "ip_route": f"ip route; ip -6 route | {PLAIN}",
    "ip_route_get": "for a in 10.88.0.21 192.0.2.9 127.0.0.1 10.88.0.20; do ip route get $a | sed 's/uid.*//;q'; done",
    "ip_rule": "ip rule; ip -6 rule",
    "ip_changes": "ip link set eth0 down; ip address add 10.88.0.3/24 dev eth0; ip route del default",
    "ip_missing": "ip link show wan0",
    "ifconfig": f"ifconfig -a | grep -v '[RT]X' | {PLAIN}",
    "route": "route -n",
    "sysfs": "cd /sys/class/net; ls -d */; cat */address */mtu */ifindex */operstate */type",
    "getifaddrs_glibc": f"{HERE}/interfaces-glibc | {PLAIN}",
    "getifaddrs_musl": f"{HERE}/interfaces-musl | {PLAIN}",
    "go_interfaces": f"{HERE}/interfaces-go | sed 's/|multicast//' | {PLAIN}",
    "link_local": "ip -6 address show scope link | grep -c fe80",
    "neighbours": "ip -4 neighbour | cut -d' ' -f1 | sort",
    "link_kind": "ip -details link show eth0 | grep -c veth",
    "ss_details": "ss -ti 2>&1 >/dev/null; ss -s | grep -c ^TCP",
    "proc_net_listing": "test -r /proc/net/snmp && cat /proc/net/snmp | grep -c ^Ip:",
    "sysctl_listing": "test -e /proc/sys/net/ipv4/ip_forward && echo there",
}.items():
    command(name, text)


@probe
def ss():
    with serving(OWN[0], TCP, 8000), serving("::", UDP, 8001), serving(ANY[0], TCP, 8002) as client:
        client = new("")
        client.bind((OWN[0], 8003))
        client.connect((OWN[0], 8000))
        lines = output("ss -Htuanp 2>&1 | grep :800 | sed 's/pid=[0-9]*//'; netstat -tuan | grep :800")
        # The third field of a listener is its backlog, which /proc/net does not have.
        return sorted(" ".join(line.split()[:2] + line.split()[3:][line[4] != "0" :]) for line in lines)


@probe
def multicast():
    return new("", UDP).setsockopt(0, s.IP_ADD_MEMBERSHIP, s.inet_aton("224.0.0.251") + s.inet_aton(OWN[0]))


@probe
def broadcast():
    with new("", UDP) as client:
        client.setsockopt(s.SOL_SOCKET, s.SO_BROADCAST, 1)
        return client.sendto(b"x", ("10.88.0.255", 9))


@probe
def far_loopback():
    return serving("127.9.9.9").getsockname()[0]


@probe
def binding_to_lo():
    return new("").setsockopt(s.SOL_SOCKET, s.SO_BINDTODEVICE, b"lo")


@probe
def freebind():
    with new("") as server:
        server.setsockopt(0, IP_FREEBIND, 1)
        return server.bind((NOBODY[0], 0))


@probe
def path_mtu():
    with s.create_connection((PEER[0], PORT)) as client:
        return client.getsockopt(0, IP_MTU)


@probe
def other_protocols():
    return [outcome(lambda protocol: new("", TCP, protocol).close(), protocol) for protocol in (132, 262)]


@probe
def other_netlink():
    return outcome(lambda: s.socket(s.AF_NETLINK, s.SOCK_RAW, 16).close())


main()
