"""The fast path and the overlay, and who is kept off them."""

from harness import probes, tenants, wires
from harness.machine import Machine
from harness.tenants import OUTSIDE, evaluate

PEER = ["10.88.0.21", "fd88::15", "::ffff:10.88.0.21"]
GREETINGS = ["b 10.88.0.20"] * 2 + ["b fd88::14"] * 2 + ["b 10.88.0.20"] * 2
ASKING = f"[outcome(ask, to, 7, kind) for to in {PEER} for kind in (1, 2)]"
INNER = "240.255.0.1", "240.255.0.2"
NAMES = """
def names(to, kind):
    client = new(to, kind); client.connect((to, 7)); client.send(b'ports')
    answer, sender = client.recvfrom(99)
    own, peer = client.getsockname()[:2], client.getpeername()[:2]
    return [own[0], *peer, kind == 1 or sender[:2] == peer, answer.decode().replace(str(own[1]), 'OWN')]
print(json.dumps([names(to, kind) for to in ('10.88.0.21', 'fd88::15') for kind in (1, 2)]))
"""


def check_addresses(a):
    assert evaluate(a.machine, ASKING, "red-a") == GREETINGS
    expected = [
        [own, peer, 7, True, f"{own} OWN to {peer} 7"]
        for own, peer in (("10.88.0.20", "10.88.0.21"), ("fd88::14", "fd88::15"))
        for _ in ["tcp", "udp"]
    ]
    assert tenants.printed(a.machine, NAMES, "red-a") == expected


def test_the_fast_path_shows_containers_addresses(a):
    before = a.inspect("red/a")
    with wires.within_wireguard(a) as ways:
        check_addresses(a)
        unconnected = "[(one := new('', 2)).sendto(b'?', ('10.88.0.21', 7)), one.recvfrom(99)[1]]"
        assert evaluate(a.machine, unconnected, "red-a") == [1, ["10.88.0.21", 7]]
    after = a.inspect("red/a")
    assert ways == {"fast"} and (after["fastPath"], after["overlay"]) == (before["fastPath"] + 11, before["overlay"])


def test_so_does_the_overlay(both, a):
    for host in both.hosts.values():
        host.reload(cluster={"fastPath": {"enable": False}})
    with wires.within_wireguard(a) as ways:
        check_addresses(a)
        assert evaluate(a.machine, f"[ping(to) for to in {PEER[:2]}] + [ask('b')]", "red-a") == [
            *PEER[:2],
            GREETINGS[0],
        ]
        closed = f"[outcome(ask, to, 9, kind) for to in {PEER[:2]} for kind in (1, 2)]"
        assert evaluate(a.machine, closed, "red-a") == ["ECONNREFUSED"] * 4
    for host in both.hosts.values():
        host.reload(cluster={"fastPath": {"enable": True}})
    assert ways == {"overlay"}


def test_when_ports_run_out_the_overlay_takes_the_rest(a):
    script = """
held = [socket.create_connection(('10.88.0.21', 7), 20) for _ in range(40)]
print(json.dumps(sorted({one.send(b'?') and one.recv(99).decode() for one in held})))"""
    before = a.inspect("red/a")
    assert tenants.printed(a.machine, script, "red-a") == GREETINGS[:1]
    full = a.inspect("red/a")
    assert [full[way] - before[way] for way in ("fastPath", "overlay")] == [16, 24]
    # Closed connections give their ports back at once.
    assert evaluate(a.machine, "{ask('10.88.0.21') for _ in range(40)}.pop()", "red-a") == GREETINGS[0]
    assert a.inspect("red/a")["overlay"] == full["overlay"]


def test_a_listener_that_is_not_yet_known_is_reached_by_the_overlay(both, a, b):
    a.signal_agent("STOP")
    try:
        b.machine.succeed(f"crun exec --detach red-b {probes.command('server', 'late', '8')} &>/dev/null")
        tenants.wait_for(b.machine, "ask('::1', 8)", "red-b")
        asking = "[ask('10.88.0.21', 8, kind) for kind in (1, 2)]"
        with wires.within_wireguard(a) as ways:
            assert evaluate(a.machine, asking, "red-a") == ["late 10.88.0.20"] * 2
    finally:
        a.signal_agent("CONT")
    both.wait_to_see(a, "red/b", "listeners +7, 8")
    with wires.within_wireguard(a) as later:
        assert evaluate(a.machine, asking, "red-a") == ["late 10.88.0.20"] * 2
    assert (ways, later) == ({"overlay"}, {"fast"})


def first_port(container):
    return 13000 + int(container["realAddresses"][0].rpartition(".")[2]) % 128 * 32


def test_nobody_passes_for_a_container_by_choosing_a_port(a, b):
    alias, source = first_port(a.inspect("red/b")), first_port(a.inspect("red/a")) + 16
    script = f"""
def pose(to, port, kind):
    client = new(to, kind, patience=2); client.setsockopt(1, 2, 1); client.bind(('', {source}))
    client.connect((to, port)); client.send(b'?')
    return client.recv(99).decode()
print(json.dumps([outcome(pose, to, port, kind) for to, port in PLACES for kind in (1, 2)]))"""
    node, inner = ["192.0.2.2", "2001:db8::2"], [INNER[1], "fd76:706e:6776::2"]

    def pose(machine, hosts, port, container=""):
        return tenants.printed(machine, script.replace("PLACES", str([(to, port) for to in hosts])), container)

    assert pose(OUTSIDE, node, 7007) == ["b 192.0.2.254"] * 2 + ["b 2001:db8::254"] * 2
    assert pose(OUTSIDE, node, alias) == pose(a.machine, node, alias) == ["ECONNREFUSED"] * 4
    assert pose(a.machine, inner, alias) == ["silence", "EPERM"] * 2
    # On the link, in the other node's name.
    OUTSIDE.succeed(f"ip address add {INNER[0]} dev lo", f"ip route add {INNER[1]} via 192.0.2.2 src {INNER[0]}")
    before = b.inspect("red/b")["receivedBytes"]
    assert pose(OUTSIDE, inner[:1], alias) == ["silence"] * 2 and b.inspect("red/b")["receivedBytes"] == before

    a.reload(tenants={"blue": {"outbound": [{"networks": ["0.0.0.0/0", "::/0"]}]}})
    a.start("blue/thief")
    assert pose(a.machine, inner, alias, "blue-thief") == ["ENETUNREACH"] * 4
    # As kube-proxy would, for a Service with that endpoint.
    rule = f"ip daddr 10.96.0.9 dnat to {INNER[1]}"
    a.machine.succeed(f"nft 'table ip proxy {{ chain out {{ type nat hook output priority -100; {rule}; }}; }}'")
    assert evaluate(a.machine, "new('', 2).sendto(b'?', ('10.96.0.9', 8473))", "blue-thief") == "ENETUNREACH"
    a.machine.succeed("nft delete table ip proxy")
    real = a.inspect("red/b")["realAddresses"]
    asking = f"[outcome(ask, to, 7, kind) for to in {['10.88.0.21', *real]} for kind in (1, 2)] + [ask('victim')[:6]]"
    assert evaluate(a.machine, asking, "blue-thief") == ["EHOSTUNREACH"] * 2 + ["ENETUNREACH"] * 4 + ["victim"]
    a.delete("blue/thief")
    a.reload(tenants={"blue": {"outbound": []}})

    # What a node forwards, it masquerades. It keeps the port unless the attempts above still hold it.
    a.machine.succeed(
        "conntrack --flush",
        "sysctl -qw net.ipv4.ip_forward=1",
        "nft 'table ip out { chain out { type nat hook postrouting priority 0; ip saddr 10.1.0.10 masquerade; }; }'",
    )
    forwarded = pose(Machine("vg-lan-a"), inner[:1], alias)
    a.machine.succeed("sysctl -qw net.ipv4.ip_forward=0", "nft delete table ip out")
    assert forwarded == ["silence"] * 2


def test_the_overlay_takes_only_a_nodes_packets_for_a_neighbour(a, b):
    # As a stranger on the link could send them, in the node's name or in nobody's.
    forged = [("192.0.2.1", "192.0.2.2"), INNER, ("192.0.2.77", "192.0.2.255"), ("192.0.2.77", "224.0.0.1")]
    assert [outer for outer in forged if wires.inject(a, b, "red/a", "wan0", *outer)] == []
    assert not wires.inject(a, b, "red/a", "socket", *INNER)
    # Root on a node is trusted, and can get round its own guard.
    a.start("blue/thief")
    assert wires.inject(a, b, "red/a", "vgnodes", *INNER) and not wires.inject(a, b, "blue/thief", "vgnodes", *INNER)
    a.delete("blue/thief")


def test_nothing_goes_in_clear_once_wireguard_is_gone_and_it_comes_back(both, a):
    key = a.machine.succeed("wg show vgnodes public-key")
    a.signal_agent("STOP")
    try:
        a.machine.succeed("ip link delete vgnodes", f"ip address add {INNER[0]} dev wan0")
        with wires.on_the_wan() as ways:
            asking = "[outcome(ask, '10.88.0.21', port, kind, 2) for port in (7, 9) for kind in (1, 2)]"
            assert not any(answer.startswith("b ") for answer in evaluate(a.machine, asking, "red-a"))
        a.machine.succeed(f"ip address delete {INNER[0]}/32 dev wan0")
    finally:
        a.signal_agent("CONT")
    assert ways <= {"WireGuard"}
    tenants.wait_for(a.machine, "ask('10.88.0.21', patience=5)", "red-a")
    secret = a.machine.succeed("wg show vgnodes private-key").strip()
    assert a.machine.succeed("wg show vgnodes public-key") != key
    assert secret not in a.machine.succeed("cat /log") + both.etcd.control("get --prefix /vpnguard/")
