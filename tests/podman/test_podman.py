"""What podman's users type, on networks whose driver is vpnguard."""

import json
import shlex

import pytest

from harness import containers, crun, probes, tenants
from harness.tenants import OUTSIDE
from harness.topology import ROUTER

IMAGE = "localhost/busybox"
TENANTS = {"red": {"outbound": [{"networks": [ROUTER], "ports": [53]}], "hostPorts": {"tcp": [7]}}, "blue": {}}
# Each adds the page of the one behind it to its own.
SERVE = "mkdir /w; echo {0} >/w/index.html; until {1} >>/w/index.html; do sleep 1; done; exec httpd -f -h /w"


def serving(word, behind=None, port=80):
    return ["sh", "-c", SERVE.format(word, f"wget -qO- {behind}" if behind else "true") + f" -p {port}"]


@pytest.fixture(scope="module")
def host():
    probes.build()
    with crun.booted({"tenants": TENANTS, "quarantine": "1s"}, [probes.FOLDER]) as host:
        host.import_busybox()
        host.machine.succeed(f"setsid --fork {probes.command('server', 'host')} &>/dev/null")
        tenants.serve_names()
        podman(host, "network create -d vpnguard red")
        podman(host, "network create -d vpnguard -o tenant=blue other")
        yield host


def podman(host, arguments):
    return host.machine.succeed(f"podman {arguments}", timeout=600)


def run(host, options, script):
    return podman(host, f"run --rm {options} {IMAGE} sh -c {shlex.quote(script)}")


def start(host, options, command):
    podman(host, f"run --detach --stop-signal KILL {options} {IMAGE} {shlex.join(command)}")


def fetched(port):
    return OUTSIDE.wait_until_succeeds(f"sleep 1; busybox wget -qO- 192.0.2.1:{port}", timeout=300).split()


def is_closed(port):
    return tenants.evaluate(OUTSIDE, f"ask('192.0.2.1', {port})") == "ECONNREFUSED"


def test_a_port_is_published_for_as_long_as_its_container_runs(host):
    start(host, "--name web --network red -p 8080:80", serving("web"))
    assert fetched(8080) == ["web"]
    assert host.machine.succeed("busybox wget -qO- 127.0.0.1:8080") == "web\n"
    found = host.inspect("red/web")
    assert (
        json.loads(podman(host, "inspect web"))[0]["NetworkSettings"]["Networks"]["red"]["IPAddress"]
        in found["addresses"]
    )
    spaces = host.machine.succeed(f"stat -Lc %i /proc/{found['pid']}/ns/net {containers.EMPTY}").split()
    assert spaces[0] == spaces[1]

    host.stop_agent("KILL")
    assert fetched(8080) == ["web"]
    host.start_agent()
    assert fetched(8080) == ["web"]
    for command in "restart", "network reload":
        podman(host, f"{command} web")
        assert fetched(8080) == ["web"]
    podman(host, "rm --force web")
    assert is_closed(8080) and host.status()["problems"] == []


def test_a_pods_containers_share_its_address_and_loopback(host):
    podman(host, "pod create --name shop --network red -p 8081:80")
    start(host, "--pod shop", serving("back", port=81))
    start(host, "--pod shop", serving("front", "127.0.0.1:81"))
    assert fetched(8081) == ["front", "back"]
    asking = "for at in shop:81 127.0.0.1:81; do wget -qO- $at 2>/dev/null || echo none; done"
    assert run(host, "--network red", asking).split() == ["back", "none"]
    podman(host, "pod rm --force --time 0 shop")
    assert is_closed(8081)


def test_the_services_of_a_compose_file_find_each_other_and_not_another_tenants(host):
    for tenant, port in ("red", 8082), ("blue", 8083):
        services = {
            "db": {"command": serving(f"{tenant}-db")},
            "app": {"command": serving(f"{tenant}-app", "db"), "depends_on": ["db"]},
            "web": {"command": serving(f"{tenant}-web", "app"), "depends_on": ["app"], "ports": [f"{port}:80"]},
        }
        usual = {"image": IMAGE, "stop_signal": "KILL"}
        files = {
            "compose.yaml": {"services": {name: usual | service for name, service in services.items()}},
            "compose.override.yaml": {
                "networks": {"default": {"driver": "vpnguard", "driver_opts": {"tenant": tenant}}}
            },
        }
        for name, content in files.items():
            containers.write(host.machine, f"/run/{tenant}/{name}", content)
        host.machine.succeed(f"cd /run/{tenant}; podman-compose up --detach", timeout=1200)
        assert fetched(port) == [f"{tenant}-{name}" for name in ("web", "app", "db")]

    real = host.inspect("blue/blue_db_1")["realAddresses"][0]
    asking = f"for at in db blue_db_1 {real} 10.88.0.1:8083; do timeout 20 wget -qO- $at 2>/dev/null || echo none; done"
    assert host.machine.succeed(host.inside("red/red_web_1", asking)).split() == ["red-db", "none", "none", "none"]
    host.machine.succeed("cd /run/red; podman-compose down", timeout=1200)
    assert is_closed(8082) and fetched(8083)[0] == "blue-web"


RED = {"driver": "vpnguard", "driver_opts": {"tenant": "red"}}


def compose(host, project, service, networks):
    """What a project of one service prints."""
    service = {"image": IMAGE, "command": ["echo", "RAN"]} | service
    containers.write(host.machine, f"/run/{project}/compose.yaml", {"services": {"db": service}, "networks": networks})
    return host.machine.succeed(f"cd /run/{project}; podman-compose up 2>&1 || true", timeout=1200)


LEFT_OUT = {
    "forgotten": ({"networks": ["back"]}, {"default": RED, "back": {}}, "give its network forgotten_back"),
    # With several networks and no default, podman-compose takes podman's own bridge.
    "unnamed": ({}, {"front": RED, "back": RED}, "name a tenant's network"),
    # As an image could be labelled.
    "labelled": ({"network_mode": "bridge", "labels": {"vpnguard.tenant": "none"}}, {}, "take out any `network_mode`"),
    "runc": ({"runtime": "runc"}, {}, "give its network runc_default"),
}


@pytest.mark.parametrize("project", LEFT_OUT)
def test_a_service_that_is_left_out_of_its_tenant_is_refused(host, project):
    service, networks, remedy = LEFT_OUT[project]
    printed = compose(host, project, service, networks)
    assert f"{project}_db_1 is a compose service in no tenant" in printed and remedy in printed
    assert "RAN" not in printed


def test_whatever_is_in_no_tenant_on_purpose_runs(host):
    waived = {"network_mode": "bridge", "annotations": {"vpnguard.tenant": "none"}}
    assert "RAN" in compose(host, "waived", waived, {})
    assert "RAN" in compose(host, "offline", {"network_mode": "none"}, {})
    # An image that compose has built has this label.
    assert run(host, "--label com.docker.compose.project=shop", "echo RAN") == "RAN\n"
    host.machine.succeed(f"mkdir /run/image; printf 'FROM {IMAGE}\\nRUN echo R$((1 + 1))' >/run/image/Containerfile")
    assert "R2" in podman(host, "build /run/image")


@pytest.mark.parametrize(
    ("first", "options", "reason"),
    [
        ("true", "", "compose service in no tenant"),
        ("true", "--transient-store", "compose service in no tenant"),
        ("true", "--uidmap 0:100000:65536", "compose service in no tenant"),
        # As an older podman has left it.
        ("mkdir -p $at/root/libpod; touch $at/root/libpod/bolt_state.db", "", "--migrate-db"),
    ],
    ids=["plain", "transient", "in a user namespace", "BoltDB"],
)
def test_a_service_is_refused_wherever_podman_keeps_its_records(host, first, options, reason):
    store = "--storage-driver vfs --root $at/root --runroot $at/run --tmpdir $at/tmp"
    service = f"{options} --label com.docker.compose.project.working_dir=/srv --rootfs /run/busybox /bin/echo RAN"
    script = f"at=$(mktemp -d /run/%41#XXX); chmod 755 $at; {first}; podman {store} run --rm {service} 2>&1"
    printed = host.machine.fail(script, timeout=600)
    assert reason in printed and "RAN" not in printed


def test_names_and_the_host_are_within_the_tenants_policy(host):
    look_up = "nslookup -type=a example.org. 2>&1 | grep -o 198.51.100.7 || echo none"
    asking = f"{look_up}; (echo; sleep 3) | nc host.containers.internal 7 2>/dev/null | grep -o host || echo none"
    adding = "--add-host bank:198.51.100.9 --add-host home:host-gateway"
    found = run(
        host, f"--network red --dns {ROUTER} {adding}", f"{asking}; grep -E 'bank|home' /etc/hosts | sort"
    ).split()
    assert found == ["198.51.100.7", "host", "10.88.0.1", "home", "198.51.100.9", "bank"]

    host.machine.succeed(f"echo nameserver {ROUTER} >/etc/resolv.conf", "vpnguard containers reload")
    assert run(host, "--network red", asking).split() == ["198.51.100.7", "host"]
    assert run(host, "--network other", asking).split() == ["none", "none"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--network other --dns 192.0.2.253", "containers.tenants.blue.nameservers"),
        ("--network red --mac-address 02:00:00:00:00:01", "leave out --mac-address"),
        ("--network red --network other", "one network"),
        ("--network red -p 9000:80/sctp", "only TCP and UDP"),
        ("--network red -p 9000-9200:9000-9200", "keep -p to 128 ports"),
        ("--network red --uidmap 0:100000:65536", "user namespace"),
        ("--network red --cap-add NET_ADMIN", "CAP_NET_ADMIN"),
        ("--network red --annotation vpnguard.container=blue/x", "its network names its tenant"),
        ("--annotation vpnguard.tenant=red", "the only value is none"),
        ("--network red --runtime /usr/bin/crun", "by vpnguard's crun"),
    ],
)
def test_what_is_not_supported_is_refused_with_its_reason(host, options, reason):
    printed = host.machine.fail(f"podman run --rm {options} {IMAGE} echo RAN 2>&1", timeout=600)
    assert reason in printed and "RAN" not in printed


def test_a_network_cannot_overrule_its_tenant(host):
    for flag in "--internal", "--subnet 10.9.0.0/24":
        assert "is the tenant's to say" in host.machine.fail(f"podman network create -d vpnguard {flag} x 2>&1")
