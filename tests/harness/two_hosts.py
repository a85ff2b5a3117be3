"""The NixOS test of hosts/cluster-1.nix and cluster-2.nix."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from .containers import WEB, WEB6, Host
from .machine import Machine

KEYS = "/var/lib/secrets"
NEW = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
OURS = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:192.0.2.1 -addext basicConstraints=CA:FALSE"
MAKE_KEYS = f"{NEW} -subj /CN=ca -keyout ca.key -out ca.pem; {NEW} {OURS} -subj /CN=host -keyout host.key -out host.pem"


def deliver_keys(first: Machine, second: Machine) -> None:
    first.succeed(f"mkdir -p {KEYS}; cd {KEYS}; {MAKE_KEYS}")
    packed = first.succeed(f"tar -cz -C {KEYS} ca.pem host.pem host.key | base64 -w0")
    second.succeed(f"mkdir -p {KEYS}; echo {packed} | base64 -d | tar -xz -C {KEYS}")


def run(a: Machine, b: Machine, image: str, subtest: Callable[[str], AbstractContextManager[object]]) -> None:
    # Each client is on the host that its server is not.
    clients = {"blue": Host(a, image), "red": Host(b, image)}

    def each_reaches_its_own() -> None:
        for tenant, host in clients.items():
            sources = host.inspect(f"{tenant}/client")["addresses"]
            for asked, server, source in ("web -4", WEB, sources[0]), (f"[{WEB6}]", WEB6, sources[1]):
                command = host.inside(f"{tenant}/client", f"curl -sS -m 20 {asked}")
                assert host.machine.wait_until_succeeds(command, timeout=120) == f"{tenant} {server} {source}"

    with subtest("both hosts join once they have keys"):
        deliver_keys(a, b)
        a.succeed("systemctl restart etcd", timeout=300)
        for machine, tenant in (a, "red"), (b, "blue"):
            machine.wait_until_succeeds("sleep 2; vpnguard status | grep '^containers: healthy'", timeout=300)
            machine.succeed(f"systemctl reset-failed; systemctl start podman-{tenant}-web", timeout=300)
    with subtest("each tenant reaches its own server on the other host"):
        for tenant, host in clients.items():
            host.machine.succeed(host.podman(f"{tenant}/client", "exec sleep infinity"), timeout=300)
            host.machine.wait_until_succeeds(
                f"vpnguard containers inspect {tenant}/web | grep 'listeners  80'", timeout=300
            )
        each_reaches_its_own()
        assert all(host.inspect(f"{tenant}/client")["fastPath"] >= 2 for tenant, host in clients.items())
    with subtest("and by the overlay"):
        for tenant, host in clients.items():
            refusal = host.machine.fail(host.inside(f"{tenant}/client", "curl -sSv -m 20 web:81") + " 2>&1")
            assert "refused" in refusal and host.inspect(f"{tenant}/client")["overlay"] > 0
    with subtest("traffic outlasts etcd"):
        a.succeed("systemctl stop etcd", timeout=300)
        each_reaches_its_own()
