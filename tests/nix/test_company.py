"""hosts/company.nix, run from one desk at head office. The tests share three machines, and run in their order."""

import json
import os
import secrets
import shlex
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import given

from harness import audit, host, lab, nix, systems, topology
from harness.host import PROFILE, Host
from harness.inside import answering, lease, serve
from harness.machine import Machine
from harness.network import Network, cells
from harness.shell import ROOT

REBUILD = "pkgs/by-name/ni/nixos-rebuild-ng/src"
KEYS = "var/lib/secrets"
ADDRESS = {"head": "10.1.0.1", "north": "10.2.0.1", "south": "10.3.10.1"}
DNSMASQ = "dnsmasq -k -C /dev/null --pid-file= --leasefile-ro --no-resolv --no-hosts --no-ping --bind-interfaces"
# The provider takes over south's cable, and routes its address into a session on VLAN 7.
PROVIDER = """
PATH=$PATH:/usr/sbin:/usr/bin
ip netns add isp
ip link add fibre type veth peer name fibre netns isp
ip link add uplink type bridge; ip link add end type veth peer name end netns isp
ip address flush wan0; ip link set wan0 master uplink; ip link set end master uplink up; ip link set uplink up
mkdir -p /etc/netns/isp/ppp /etc/ppp; cd /etc/netns/isp/ppp
echo 'south@isp * secret *' >chap-secrets; echo require-chap >pppoe-server-options
systemd-run ip netns exec isp sh -ec 'PATH=/usr/sbin:/usr/bin
  ip link set fibre up; ip link set end up; ip address add 192.0.2.200/24 dev end
  ip link add link fibre name wan7 up type vlan id 7
  sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.end.proxy_arp=1
  exec pppoe-server -F -k -g pppoe.so -I wan7 -L 198.51.100.1 -R 192.0.2.3 -N 1'
"""


def prepare(net, ssh_options):
    """The desk, with its servers, and north's provider."""
    tools = lab.HOME / "tools"
    tools.mkdir()
    (tools / "ssh").write_text(f'#!/bin/sh\nexec /usr/bin/ssh {ssh_options} -o ServerAliveInterval=10 "$@"\n')
    (tools / "ssh").chmod(0o755)
    # The Debian that has Nix lacks ssh, so this machine's is lent to it.
    libraries = "/own/lib/x86_64-linux-gnu"
    lent = f'#!/bin/sh\nexec {libraries}/ld-linux-x86-64.so.2 --library-path {libraries} /own/bin/ssh "$@"\n'
    (lab.HOME / "walled-ssh").write_text(lent)
    (lab.HOME / "walled-ssh").chmod(0o755)
    desk = Machine("vg-mon-a")
    desk.succeed(
        "ip address add 10.1.9.5/24 dev eth0; ip route add default via 10.1.9.1",
        f"{DNSMASQ} -a 10.1.9.5 --host-record=files.example.org,10.1.0.10 &>/dev/null &",
        f"tcpdump -lnA -i eth0 tcp dst port 19532 &>{lab.HOME}/journals &",
    )
    nat = "type nat hook postrouting priority 100; ip saddr 203.0.113.0/24 masquerade"
    net.wan.succeed(
        "ip link set to-b nomaster; ip address add 203.0.113.254/24 dev to-b; sysctl -qw net.ipv4.ip_forward=1",
        f"nft 'table ip nat {{ chain out {{ {nat}; }}; }}'",
        f"{DNSMASQ} --port=0 -i to-b --dhcp-range=203.0.113.9,203.0.113.9 &>/dev/null &",
    )
    return desk


@pytest.fixture(scope="module")
def company(build, ssh_options):
    built = build(nix.inspect("nixosConfigurations", "company", "systems"))
    north, south = secrets.token_hex(32), secrets.token_hex(32)
    with host.lab_of(3) as (sites, hosts):
        own = [
            ({"site-north": north, "site-south": south}, ["wan0", "lan0", "admin0"]),
            ({"site-head": north}, ["wan0", "lan0"]),
            ({"site-head": south, "pppoe": "secret"}, ["wan0", "lan0"]),
        ]
        for site, name, (keys, ports) in zip(sites, ADDRESS, own, strict=True):
            files = {f"{KEYS}/{file}": key for file, key in keys.items()}
            hosts.append(Host(site, [built[name]], files=files, ports=ports))
        lans = {site.name: Machine(site.namespace("lan")) for site in sites}
        net = Network(dict(zip("abc", hosts, strict=True)), lans, Machine(topology.WAN), lab.HOME)
        desk = prepare(net, ssh_options)
        for machine in hosts:
            machine.start("efi")
        for machine in hosts:
            machine.assert_sound()
        hosts[1].install_loader()
        named = dict(zip(ADDRESS, hosts, strict=True))
        yield SimpleNamespace(net=net, desk=desk, systems=built, ssh_options=ssh_options, **named)


def at_desk(company, command, timeout=300):
    return company.desk.succeed(f"PATH={lab.HOME}/tools:$PATH; {command}", timeout=timeout)


def ssh(company, site, command):
    log = lab.HOME / "ssh.log"
    run = f"ssh -v -E {log} root@{ADDRESS[site]} '{command}'"
    return at_desk(company, f"rm -f {log}; {run} || {{ tail {log} >&2; false; }}")


def with_nix(company, command, *paths):
    """At the desk, with the systems' store as /nix. Returns what it printed, whether or not SSH outlasts it."""
    shown = [word for path in (*paths, f"{os.environ['CACHE']}/test-ssh-key") for word in ("--ro-bind", path, path)]
    shown += ["--ro-bind", "/usr", "/own", "--ro-bind", lab.HOME / "walled-ssh", "/opt/ssh"]
    shown += ["--chdir", "/tmp", "--setenv", "PATH", "/usr/bin:/opt"]
    walls = shlex.join(map(str, [*systems.walls(Path(os.environ["VPNGUARD_TRIXIE"])), *shown]))
    return company.desk.succeed(f"{walls} {command} 2>&1 || echo FAILED", timeout=900)


def rebuild(company, site, name, action="switch"):
    source = Path(os.environ["NIXPKGS"]) / REBUILD
    settings = f"PYTHONPATH={source} NIX_SSHOPTS='{company.ssh_options} -o ServerAliveInterval=10'"
    options = f"--no-reexec --store-path {company.systems[name]} --target-host root@{ADDRESS[site]}"
    return with_nix(company, f"env {settings} python3 -m nixos_rebuild {action} {options}", source)


def deploy(company, profile):
    """Returns what deploy-rs printed."""
    (flake := lab.HOME / "deploy").mkdir(exist_ok=True)
    node = f'hostname = "10.2.0.1"; sshUser = "root"; fastConnection = true; profiles.system.path = "{profile}";'
    (flake / "flake.nix").write_text(f"{{ outputs = _: {{ deploy.nodes.north = {{ {node} }}; }}; }}")
    program = f"{os.environ['DEPLOY_RS']}/target/release/deploy"
    options = f"--skip-checks --ssh-opts={shlex.quote(company.ssh_options + ' -o ServerAliveInterval=10')}"
    return with_nix(company, f"{program} {options} path:{flake}#north", program, flake)


def wait_for(company, site, name):
    """Until the desk finds it on that system, with no trial under way."""
    ask = "test ! -L /var/lib/vpnguard-trial/candidate && readlink -f /run/current-system"
    look = f"ssh -o ConnectTimeout=20 root@{ADDRESS[site]} '{ask}'"
    company.desk.wait_until_succeeds(
        f"sleep 5; {lab.HOME}/tools/{look} | grep -Fx {company.systems[name]}", timeout=700
    )


def test_the_declaration_has_under_100_lines():
    assert len((ROOT / "hosts/company.nix").read_text().splitlines()) < 100


def test_the_desk_sees_every_site_and_no_other_host_does(company):
    company.head.wait_until_succeeds("sleep 5; vpnguard sites", timeout=300)
    found = json.loads(at_desk(company, f"vpnguard sites --json {' '.join(map('='.join, ADDRESS.items()))}"))
    assert {name: list(site["tunnels"]) for name, site in found.items()} == {
        "head": ["north", "south"],
        "north": ["head"],
        "south": ["head"],
    }
    assert [ssh(company, name, "uname -n").strip() for name in ADDRESS] == list(ADDRESS)
    for name in "ab":
        company.net.lan[name].fail(*(f"timeout 3 bash -c 'exec 3<>/dev/tcp/10.2.0.1/{port}'" for port in (22, 9100)))
    assert company.net.peer("a", "north")["endpoint"].startswith("192.0.2.254:")


def test_a_branch_has_names_time_and_logs_through_its_tunnel(company):
    serve(company.desk, 123, 19532)
    assert "10.1.0.10" in company.north.succeed("resolvectl query -4 files.example.org")
    company.north.succeed("date --set 2019-01-01")
    company.north.wait_until_succeeds(f"sleep 5; test $(date +%s) -gt {int(time.time())}", timeout=200)
    company.desk.wait_until_succeeds(
        f"grep -a 'POST /upload' {lab.HOME}/journals && grep -a ' 10.2.0.1' {lab.HOME}/journals"
    )


def test_leases_and_rules(company):
    net = company.net
    assert lease(net.lan["b"], tries=30)["dns"] == "10.1.0.53"
    for name in "ab":
        serve(net.lan[name], 80)
    net.lan["b"].wait_until_succeeds("vg-echo ask 10.1.0.10 tcp/80 | grep 80")
    assert answering(net.lan["a"], "10.2.0.10", "tcp/80") == answering(net.lan["b"], "10.1.9.5", "udp/123") == ""
    assert "id 10" in company.south.succeed("ip -details link show desks")


def test_an_update_goes_through_the_tunnel_and_a_call_beside_a_backup_loses_nothing(company):
    net, new = company.net, lab.HOME / "new"
    new.mkdir()
    (config,) = (path for path in systems.closure(company.systems["updated"]) if path.endswith("-vpnguard.json"))
    (new / "north.json").write_text(systems.path_of(config).read_text())
    assert "to head    stays up, on new terms: constant 1Mbit -> constant 800kbit" in at_desk(
        company, f"vpnguard preview {new}"
    )

    with net.capture("b") as packets:
        said = rebuild(company, "north", "updated")
        assert "this switch is undone after 90s" in said and "FAILED" not in said, said
        assert ssh(company, "north", "vpnguard confirm") == "the change is kept\n"
        wait_for(company, "north", "updated")
        serve(net.lan["a"], 5004)
        net.lan["a"].succeed("iperf3 -s -1 &>/dev/null & sleep 1")
        net.lan["b"].succeed(f"iperf3 -c 10.1.0.10 -t30 --json >{lab.HOME}/backup 2>&1 & sleep 3")
        assert net.lan["b"].succeed("vg-traffic call 10.1.0.10 20") == "0\n"
        net.lan["b"].wait_until_succeeds(f"sleep 1; grep '^}}' {lab.HOME}/backup")
    backup = json.loads((lab.HOME / "backup").read_text())["end"]["sum_received"]["bits_per_second"]
    print(f"the backup ran at {backup / 1000:.0f} kbit/s")
    assert backup > 500_000, "the backup must fill the tunnel"
    assert net.peer("b", "head")["maxBitsPerSecond"] == 800_000 and {cell["size"] for cell in cells(packets)} == {1400}
    assert [packet for packet in packets if packet["kind"] == "other" and packet.get("dport") not in (67, 547)] == []


def test_the_audit_finds_nothing_on_the_updated_branchs_line(company):
    net, north = company.net, company.north
    record, witness = lab.HOME / "record.json", lab.HOME / "witness.json"
    signals = "--to 10.1.0.10 --wan 203.0.113.9 --channels size,ds,ttl --slots 64 --slot 200ms"
    with (
        net.tcpdump(net.wan, "to-b", "-s 128 --nano") as capture,
        audit.beside(north, "witness --out /run/witness.json", Path("/run/witness.log")),
    ):
        net.lan["b"].succeed(f"vpnguard audit send --record {record} {signals}", timeout=200)
    witness.write_text(north.succeed("cat /run/witness.json"))
    inputs = f"--record {record} --witness {witness} --from 203.0.113.9 --listen-only"
    status, report = company.desk.execute(f"vpnguard audit analyse {capture} {inputs} 2>&1")
    print(report)
    assert status == audit.STATUS["noLeak"]


def test_a_change_that_cuts_the_branch_off_is_undone_unaided(company):
    with company.net.capture("b") as packets:
        rebuild(company, "north", "cutOff")
        assert company.north.running() == company.systems["cutOff"]
        company.desk.fail("ping -c1 -w3 10.2.0.1")
        wait_for(company, "north", "updated")
    assert ssh(company, "north", f"readlink -f {PROFILE}").strip() == company.systems["updated"]
    assert "was undone, since the tunnel to head did not return" in ssh(company, "north", "vpnguard status")
    assert [packet for packet in packets if packet["kind"] == "other" and packet.get("dport") not in (67, 547)] == []


def test_so_is_one_that_takes_effect_at_the_next_boot(company):
    rebuild(company, "north", "cutOff", "boot")
    company.north.shut_down()
    company.north.start("efi", loader=True)
    company.north.wait_until_succeeds(
        f"sleep 3; readlink /run/current-system | grep {company.systems['cutOff']}", timeout=300
    )
    company.north.wait_for_reboot(600)
    company.north.start("efi", loader=True)
    wait_for(company, "north", "updated")
    assert "was undone" in ssh(company, "north", "vpnguard status")


def test_deploy_rs_makes_a_change_and_one_that_cuts_the_branch_off_is_undone(company, build):
    given("DEPLOY_RS", "a built checkout of deploy-rs")
    profiles = build(nix.inspect("nixosConfigurations", "company", "profiles"))

    # deploy-rs cannot go back to a generation that it did not make, so the trial must.
    assert "FAILED" in (said := deploy(company, profiles["cutOff"])) and "this switch is undone after" in said, said
    wait_for(company, "north", "updated")
    assert ssh(company, "north", f"readlink -f {PROFILE}").strip() == company.systems["updated"]

    assert "Deployment confirmed" in (said := deploy(company, profiles["north"])), said
    assert ssh(company, "north", "vpnguard confirm") == "the change is kept\n"
    wait_for(company, "north", "north")

    assert "FAILED" in (said := deploy(company, profiles["cutOff"])) and "this switch is undone after" in said, said
    wait_for(company, "north", "north")
    assert ssh(company, "north", f"readlink -f {PROFILE}").strip() == profiles["north"]
    assert company.north.failed_units() == []


def test_vlans_change_with_a_switch_and_change_back_if_nobody_confirms(company):
    assert "FAILED" not in (said := rebuild(company, "south", "retagged", "test")), said
    company.south.wait_until_succeeds(
        "ip -details link show phones | grep 'id 21' && ip address show guests | grep 10.3.30.1"
    )
    company.desk.wait_until_succeeds("ping -c1 -w3 10.3.30.1")
    wait_for(company, "south", "south")
    assert "nobody confirmed it" in company.south.succeed("vpnguard status")
    company.south.wait_until_succeeds("ip -details link show phones | grep 'id 20' && ! ip link show guests")


def test_a_branch_moves_to_pppoe(company):
    south, system = company.south, company.systems["dialling"]
    # Its port does not exist yet, so the switch is refused, but the system has been copied by then.
    assert "this machine has no such port" in (said := rebuild(company, "south", "dialling", "dry-activate")), said
    south.succeed(PROVIDER, f"{system}/bin/switch-to-configuration test 2>&1", timeout=400)
    south.wait_until_succeeds(
        "sleep 2; ip address show vpnguard-ppp | grep 192.0.2.3 || { journalctl -n 20 -u vpnguard-pppoe; false; }"
    )
    company.desk.wait_until_succeeds("ping -c1 -w3 10.3.10.1")
    assert ssh(company, "south", "vpnguard confirm") == "the change is kept\n" and south.failed_units() == []
