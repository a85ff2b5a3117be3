"""VLANs, bonds and PPPoE, which need a kernel that has them. The guest holds the switch and the provider too."""

import json

import pytest

from harness import guest, lab, stories
from harness.lab import Lab
from harness.topology import Site

SLOW = {"gateway": {"leakage": {"policy": "constant", "maxRate": "1Mbit"}, "pathMtu": {"sizes": []}}}
PASSWORD = 'a "pass\\word # with all'
# Two cables in a bond, with two VLANs on it. The far end is a host on each, and one that sends no tag.
LAN = """
ip netns add desk
for n in 1 2; do ip link add port$n type veth peer name port$n netns desk; done
for at in "" "-n desk"; do
  ip $at link add trunk0 type bond mode active-backup miimon 100
  for n in 1 2; do ip $at link set port$n master trunk0; done
  ip $at link set trunk0 up
  for tag in 10 20; do ip $at link add link trunk0 name vlan$tag up type vlan id $tag; done
done
ip netns add phone
ip -n desk link set vlan20 netns phone
for at in desk:10 phone:20; do
  ip address add 10.1.${at#*:}.1/24 dev vlan${at#*:}
  ip -n ${at%:*} address add 10.1.${at#*:}.10/24 dev vlan${at#*:}
  ip -n ${at%:*} link set vlan${at#*:} up
  ip -n ${at%:*} route add default via 10.1.${at#*:}.1
done
"""
# The provider takes over the lab's cable, and routes 192.0.2.1 into a session on VLAN 7.
WAN = """
ip netns add isp
ip link set wan0 netns isp
ip link add fibre up type veth peer name fibre netns isp
ip link add link fibre name wan7 up type vlan id 7
ip netns exec isp sh -ec '
  ip link set fibre up; ip link set wan0 up; ip address add 192.0.2.200/24 dev wan0
  ip link add link fibre name wan7 up type vlan id 7
  sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.wan0.proxy_arp=1
  echo "require-chap lcp-echo-interval 2 lcp-echo-failure 10" >/etc/ppp/pppoe-server-options
  pppoe-server -k -g pppoe.so -I wan7 -L 198.51.100.1 -R 192.0.2.1 -N 1' &>/dev/null
"""


@pytest.fixture(scope="module")
def net():
    with guest.booted(2, SLOW) as machine:
        net = Lab([Site(1), Site(2)])
        links = {f"vlan{tag}": {"port": "trunk0", "subnets": [f"10.1.{tag}.0/24"]} for tag in (10, 20)}
        own = {
            "wan": {"interface": "wan7", "port": "fibre", "pppoe": {"user": "a@isp", "passwordFile": "/password"}},
            "lan": {"subnets": ["10.1.0.0/16"], "links": links},
            "rules": [{"from": ["lan0", "vlan10", "b"], "to": ["any"]}, {"from": ["vlan20"], "to": ["b"]}],
        }
        config = lab.merge(json.loads(net.gateway["a"].config.read_text()), {"gateway": own})
        net.configure("b", peers={"a": {"subnets": ["10.1.0.0/16"]}})
        net.gateway["a"] = machine
        net.write(machine, "$VPNGUARD_CONFIG", json.dumps(config))
        net.write(machine, "/password", PASSWORD + "\r\n")
        net.write(machine, "/etc/ppp/chap-secrets", f"a@isp * {json.dumps(PASSWORD)} *\n")
        machine.succeed(LAN, WAN, timeout=200)
        net.start("b")
        machine.start("gateway")
        yield net


def test_a_tunnel_runs_over_pppoe_on_a_tagged_uplink(net):
    machine = net.gateway["a"]
    assert "there is no session" in machine.succeed("vpnguard status")
    machine.succeed("setsid --fork vpnguard gateway pppoe &>>/log")
    machine.wait_until_succeeds("ip address show vpnguard-ppp | grep 192.0.2.1 || { cat /log; false; }")
    net.wait_for_traffic()
    net.copy_file("a", "b", 100_000)
    net.copy_file("b", "a", 100_000)
    assert "# with all" not in machine.succeed("cat /log; ps -ww -o args= -C pppd")
    assert net.status("a")["healthy"], machine.succeed("vpnguard status")


def test_the_provider_sees_cells_and_the_sessions_own_frames_and_nothing_of_the_lan(net):
    machine = net.gateway["a"]
    machine.succeed("ip netns exec isp tcpdump -Z root -U -Q in -i wan7 -w /seen &>/seen.log &")
    machine.wait_until_succeeds("grep listening /seen.log")
    with net.capture("a") as packets:
        net.lan["a"].succeed("vg-traffic noise 10.2.0.10 1", "vg-provoke", "sleep 2")
    stories.assert_sealed(packets)
    seen = machine.succeed("pkill -x tcpdump; sleep 1; tcpdump -Z root -nr /seen").splitlines()
    kinds = {
        next((kind for kind in ("ESP(", "LCP, Echo", "NONESP", "isakmp", "solicitation") if kind in line), line)
        for line in seen
    }
    assert {"ESP(", "LCP, Echo"} <= kinds <= {"ESP(", "LCP, Echo", "NONESP", "isakmp", "solicitation"}


def test_the_tunnel_follows_a_new_session(net):
    machine = net.gateway["a"]
    index = machine.succeed("cat /sys/class/net/vpnguard-ppp/ifindex").strip()
    machine.succeed('kill $(ip netns pids isp | grep -Fx "$(pgrep -x pppd)")')
    machine.wait_until_succeeds(
        f"grep -vx {index} /sys/class/net/vpnguard-ppp/ifindex || ! ip address show vpnguard-ppp | grep 192.0"
    )
    machine.wait_until_succeeds("ip address show vpnguard-ppp | grep 192.0.2.1")
    net.wait_for_traffic()


def test_vlans_on_a_bond_follow_the_rules_and_outlast_a_cable(net):
    machine, ping = net.gateway["a"], "ip netns exec {} ping -c1 -w{} {}".format
    for _ in range(2):
        machine.wait_until_succeeds(" && ".join(ping(host, 5, "10.2.0.10") for host in ("desk", "phone")))
        machine.succeed(ping("desk", 9, "10.1.20.10"), ping("desk", 9, "10.1.0.10"))
        machine.fail(ping("phone", 2, "10.1.10.10"))
        machine.succeed("ip link set port1 down")


def test_a_frame_with_no_tag_gets_nowhere(net):
    machine = net.gateway["a"]
    machine.succeed(
        "ip -n desk route replace default via 10.1.10.1 dev trunk0 onlink",
        "ip -n desk neighbour replace 10.1.10.1 dev trunk0 lladdr $(cat /sys/class/net/trunk0/address)",
    )
    with net.tcpdump(net.lan["b"], "eth0", "icmp") as file:
        machine.fail("ip netns exec desk ping -c3 -w4 -I 10.1.10.10 10.2.0.10")
    assert net.wan.succeed(f"tcpdump -nr {file}") == ""
