"""A container host, and the story that every one must pass. The NixOS test runs it too."""

import json
import shlex
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from .machine import Machine

# With no CAP_NET_RAW, as podman's are.
CAPABILITIES = [f"CAP_{name}" for name in ("CHOWN", "DAC_OVERRIDE", "KILL", "NET_BIND_SERVICE", "SETGID", "SETUID")]
EMPTY = "/run/netns/vpnguard"
# The same in both tenants. hosts/containers.nix has them too.
WEB, WEB6, DATABASE = "10.88.0.10", "fd88::a", "10.88.0.11"
PUBLISHED = {"red": 8081, "blue": 8082}
TENANTS = {
    tenant: {
        "containers": {"web": {"address": WEB, "publish": [{"port": port, "to": 80}]}, "db": {"address": DATABASE}}
    }
    for tenant, port in PUBLISHED.items()
}
NGINX = """
echo 'events {} http { access_log off; server { listen 80; listen [::]:80;
  return 200 "TENANT $server_addr $remote_addr"; } }' >/tmp/nginx.conf
exec nginx -e stderr -c /tmp/nginx.conf -g 'daemon off; pid /tmp/nginx.pid; user nobody nogroup;'
"""
POSTGRES = """
cd /etc/postgresql/*/main
echo 'host all all samenet trust' >pg_hba.conf
exec setpriv --reuid postgres --regid postgres --clear-groups /usr/lib/postgresql/*/bin/postgres -D "$PWD" \
  -c listen_addresses='*' -c cluster_name=TENANT -c ssl=off -c fsync=off -c unix_socket_directories=/tmp \
  -c external_pid_file=/tmp/pid
"""


def write(machine: Machine, path: str, content: object) -> None:
    machine.succeed(f"mkdir -p $(dirname {path}); echo {shlex.quote(json.dumps(content))} >{path}")


def spec(root: str, command: str, cgroup: str, mounts: Iterable[str] = ()) -> dict[str, Any]:
    """For crun. It has the host's network, and no hook."""

    def mount(kind: str, at: str, *options: str) -> dict[str, Any]:
        return {"type": kind, "source": at if kind == "bind" else kind, "destination": at, "options": options}

    return {
        "ociVersion": "1.0.2",
        "root": {"path": root, "readonly": True},
        "process": {
            "args": shlex.split(command),
            "cwd": "/",
            "env": ["PATH=/usr/sbin:/usr/bin:/bin"],
            "user": {"uid": 0, "gid": 0},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), CAPABILITIES),
        },
        "mounts": [
            mount("proc", "/proc"),
            mount("sysfs", "/sys", "ro"),
            *(mount("tmpfs", at) for at in ("/dev", "/tmp")),
            *(mount("bind", at, "rbind", "ro") for at in mounts),
        ],
        "linux": {"cgroupsPath": cgroup, "namespaces": [{"type": kind} for kind in ("pid", "mount", "ipc", "uts")]},
    }


def in_empty_namespace(config: dict[str, Any]) -> dict[str, Any]:
    namespaces = [*config["linux"]["namespaces"], {"type": "network", "path": EMPTY}]
    return config | {"linux": config["linux"] | {"namespaces": namespaces}}


def hooked(config: dict[str, Any], command: list[str], identity: str) -> dict[str, Any]:
    hook = [{"path": command[0], "args": command}]
    return in_empty_namespace(config) | {
        "annotations": {"vpnguard.container": identity},
        "hooks": {"createRuntime": hook, "poststop": hook},
    }


class Host:
    def __init__(self, machine: Machine, image: str) -> None:
        """`image` is what `podman run` takes before the command."""
        self.machine, self.image = machine, image

    def podman(self, identity: str, script: str, options: str = "--detach") -> str:
        """The command that runs a container."""
        name = identity.replace("/", "-")
        options += f" --name {name} --network=ns:{EMPTY} --annotation vpnguard.container={identity}"
        return f"podman run {options} {self.image} sh -ec {shlex.quote(script)}"

    def inspect(self, identity: str) -> dict[str, Any]:
        found: dict[str, Any] = json.loads(self.machine.succeed(f"vpnguard containers inspect {identity} --json"))
        return found

    def inside(self, identity: str, script: str) -> str:
        """The command that runs a script in a container. podman's own would take seconds under emulation."""
        return f"crun exec {self.inspect(identity)['id']} sh -ec {shlex.quote(script)}"

    def status(self) -> dict[str, Any]:
        found: dict[str, Any] = json.loads(self.machine.succeed("vpnguard status --json"))["containers"]
        return found


def each_tenant_reaches_its_own_web_server(host: Host) -> None:
    for tenant in TENANTS:
        client = host.inspect(f"{tenant}/client")["addresses"]
        ways = [(WEB, WEB, client[0]), (f"[{WEB6}]", WEB6, client[1]), ("web -4", WEB, client[0])]
        for asked, server, source in ways:
            command = host.inside(f"{tenant}/client", f"curl -sS {asked}")
            assert host.machine.wait_until_succeeds(command, timeout=120) == f"{tenant} {server} {source}"
        own = host.machine.succeed(host.inside(f"{tenant}/web", "curl -sS 127.0.0.1"))
        assert own == f"{tenant} 127.0.0.1 127.0.0.1"
        host.machine.fail(host.inside(f"{tenant}/client", "curl -sS 127.0.0.1"))


def run(machine: Machine, image: str, subtest: Callable[[str], AbstractContextManager[object]]) -> None:
    """On hosts/containers.nix, whose web servers are oci-containers."""
    host = Host(machine, image)
    for tenant in TENANTS:
        machine.wait_until_succeeds(f"systemctl is-active podman-{tenant}-web", timeout=300)
        machine.succeed(host.podman(f"{tenant}/client", "exec sleep infinity"), timeout=300)
    with subtest("two tenants at one address"):
        each_tenant_reaches_its_own_web_server(host)
    with subtest("published ports"):
        for tenant, port in PUBLISHED.items():
            assert machine.succeed(f"curl -sS 127.0.0.1:{port}") == f"{tenant} {WEB} 10.88.0.1"
    with subtest("nothing starts without the agent"):
        machine.succeed("systemctl stop vpnguard-containers")
        assert "agent is not running" in machine.fail(host.podman("red/late", "true", "--rm") + " 2>&1", timeout=300)
        machine.succeed(f"curl -sS 127.0.0.1:{PUBLISHED['red']}", "systemctl start vpnguard-containers", timeout=300)
        each_tenant_reaches_its_own_web_server(host)
        assert host.status()["healthy"]
