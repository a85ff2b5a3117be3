"""Hosts that are told not to encrypt."""

from harness import tenants, wires
from harness.tenants import evaluate

ASKING = "[outcome(ask, to, 7, kind, 3) for to in ('10.88.0.21', 'fd88::15') for kind in (1, 2)]"
CLIENT = ["10.88.0.20"] * 2 + ["fd88::14"] * 2


def seen_as(host):
    """An answer starts with the server's label, which a test before this one may have changed."""
    return [answer.split()[-1] for answer in evaluate(host.machine, ASKING, "red-a")]


def restart(host, encrypts):
    host.configure(cluster={"encryption": {"enable": encrypts}})
    host.stop_agent()
    host.start_agent()


def test_they_talk_in_clear_only_once_both_say_so(both, a, b):
    restart(a, False)
    for host in a, b:
        host.machine.wait_until_succeeds("sleep 1; vpnguard status | grep 'is cut off: .* another containers.cluster'")
    with wires.on_the_wan() as ways:
        assert not set(seen_as(a)) & set(CLIENT)
    assert ways <= {"WireGuard"}

    restart(b, False)
    for host in a, b:
        both.wait_until_joined(host)
    with wires.on_the_wan() as ways:
        assert seen_as(a) == CLIENT
        assert evaluate(a.machine, "ping('10.88.0.21')", "red-a") == "10.88.0.21"
    assert ways == {"fast", "overlay"}
    # Only a node's address counts, and only at the address that this one has declared.
    assert wires.inject(a, b, "red/a", "wan0", "192.0.2.1", "192.0.2.2")
    for outer in ("192.0.2.77", "192.0.2.2"), ("192.0.2.77", "192.0.2.255"), ("192.0.2.1", "10.2.0.1"):
        assert not wires.inject(a, b, "red/a", "wan0", *outer)

    # The overlay uses the first address.
    for host in a, b:
        host.configure(cluster={"addresses": [host.site.wan6, host.site.wan]})
        restart(host, False)
    tenants.wait_for(a.machine, "ping('10.88.0.21', 5)", "red-a")
    assert wires.inject(a, b, "red/a", "wan0", "2001:db8::1", "2001:db8::2")
    for outer in ("2001:db8::77", "2001:db8::2"), ("2001:db8::77", "ff02::1"):
        assert not wires.inject(a, b, "red/a", "wan0", *outer)
    for host in a, b:
        host.configure(cluster={"addresses": [host.site.wan, host.site.wan6]})

    a.machine.succeed("ip link set wan0 mtu 1380")
    restart(a, True)
    assert "too small an MTU" in str(a.status()["problems"])
    with wires.on_the_wan() as ways:
        assert not set(seen_as(a)) & set(CLIENT)
    assert ways == set()
    a.machine.succeed("ip link set wan0 mtu 1500")
    restart(b, True)
    tenants.wait_for(a.machine, "ask('10.88.0.21', patience=5)", "red-a")
    with wires.within_wireguard(a) as ways:
        assert evaluate(a.machine, "ask('10.88.0.21')", "red-a").endswith(" 10.88.0.20")
