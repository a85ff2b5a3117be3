"""One set of probes, in a network namespace and in a container."""

import re

import pytest

from harness import probes, tenants
from harness.shell import ROOT


def namespace(name, number):
    return f"""
ip netns add {name}
ip netns exec {name} sysctl -qw net.ipv4.ping_group_range='0 2147483647' net.ipv4.ip_unprivileged_port_start=0 \
  net.ipv4.tcp_fastopen=3 net.ipv6.conf.default.accept_dad=0
ip -n switch link add name {name} master bridge up type veth peer eth0 netns {name} index 2 \
  address 02:00:0a:58:00:{number:02x}
ip -n {name} -batch - <<END
link set lo up
link set eth0 up
address add 10.88.0.{number}/24 broadcast + dev eth0
address add fd88::{number:x}/64 dev eth0
route add default via 10.88.0.1
route add default via fd88::1
END
"""


SWITCH = """
ip netns add switch
ip -n switch -batch - <<END
link add bridge index 100 up address 02:00:0a:58:00:01 type bridge
address add 10.88.0.1/24 dev bridge
address add fd88::1/64 dev bridge nodad
END
"""


@pytest.fixture(scope="module")
def both(host):
    host.machine.succeed(SWITCH.strip(), namespace("a", 20).strip(), namespace("b", 21).strip())
    for name, command in ("a", "sleep infinity"), ("b", probes.command("server", "b")):
        config = host.spec(f"real-{name}", command) | {"hostname": name}
        config["linux"]["namespaces"].append({"type": "network", "path": f"/run/netns/{name}"})
        host.launch(f"real-{name}", config)
    tenants.wait_for(host.machine, "ask('fd88::15')", "real-a")
    yield [probes.results(host, container, "ordinary") for container in ("real-a", "red-a")]
    host.delete("real/a", "real/b")


def test_every_difference_is_in_the_docs(both):
    real, ours = both
    section = (ROOT / "docs/containers.md").read_text().partition("## Differences")[2].partition("\n## ")[0]
    listed = {name for row in re.findall(r"^\|.*\| (`.*`) \|$", section, re.M) for name in re.findall(r"\w+", row)}
    different = {name for name in real if real[name] != ours[name]}
    assert {name: ours[name] for name in different - listed} == {name: real[name] for name in different - listed}
    assert listed == different


def test_the_probes_did_something(both):
    for found in both:
        assert found["a_neighbour"][:3] == ["b 10.88.0.20", "b 10.88.0.20", "b fd88::14"]
        assert found["every_pair_of_addresses"]["tcp :: 10.88.0.20"][0] == ["::ffff:10.88.0.20", "server", 0, 0]
        assert found["nobody_by_tcp"] == ["EHOSTUNREACH"] * 2 and len(found["ss"]) == 10
        for tool in "ip_address", "ifconfig", "getifaddrs_glibc", "getifaddrs_musl", "go_interfaces":
            assert "10.88.0.20" in str(found[tool]) and "fd88::14" in str(found[tool]), tool
