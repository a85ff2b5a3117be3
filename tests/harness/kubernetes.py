"""Kubernetes: a control plane in the lab's WAN, and two container hosts with containerd and a kubelet.

Node a's agent is a process with a certificate. Node b's is the DaemonSet's pod.
"""

import contextlib
import json
import os
import shlex
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import cluster, containers, etcd, images, lab, probes, topology
from .crun import IMAGE, PROGRAM
from .machine import Machine
from .network import Tree
from .shell import ROOT, run
from .vm import IN_TURNS

SERVER = f"https://{topology.ROUTER}:6443"
HOME = lab.HOME / "kubernetes"
SECRETS = "/var/lib/secrets/vpnguard"
CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:latest"
cni = { bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/default" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { BinaryName = "crun" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.vpnguard]
runtime_type = "io.containerd.runc.v2"
cni_conf_dir = "/etc/cni/vpnguard"
pod_annotations = ["vpnguard.*"]
options = { BinaryName = "/usr/local/bin/vpnguard-runtime" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.without-plugin]
runtime_type = "io.containerd.runc.v2"
options = { BinaryName = "/usr/local/bin/vpnguard-runtime" }
"""
SCRIPTS = {"/usr/local/bin/vpnguard-runtime": 'runtime /usr/bin/crun -- "$@"', "/usr/lib/cni/vpnguard": "cni"}
NETWORKS = {
    "vpnguard": {"type": "vpnguard", "capabilities": {"cgroupPath": True}},
    "default": {
        "type": "ptp",
        "ipam": {"type": "host-local", "subnet": "10.66.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]},
    },
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": ["10.96.0.10"],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "makeIPTablesUtilChains": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
}


def program(name: str) -> Path:
    return Path(os.environ["VPNGUARD_KUBERNETES"]) / name


def container(name: str, *command: str, **more: object) -> Tree:
    """With Debian's programs from the node, since an image of them would take minutes to import."""
    mounts = [{"name": "usr", "mountPath": "/usr"}, {"name": "probes", "mountPath": str(probes.FOLDER)}]
    image = {"image": "localhost/busybox", "imagePullPolicy": "Never"}
    return {"name": name, **image, "command": command, "volumeMounts": mounts, **more}


def pod(identity: str, node: str, *members: Tree, **spec: object) -> Tree:
    """`identity` is NAMESPACE/NAME, and the name's first word is the label `app`."""
    namespace, name = identity.split("/")
    paths = {"usr": f"{IMAGE}/usr", "probes": str(probes.FOLDER)}
    usual = {
        "runtimeClassName": "vpnguard",
        "nodeSelector": {"kubernetes.io/hostname": node},
        "containers": members or [container("main")],
        "volumes": [{"name": volume, "hostPath": {"path": path}} for volume, path in paths.items()],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 0,
    }
    metadata = {"namespace": namespace, "name": name, "labels": {"app": name.partition("-")[0]}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": usual | spec}


class Kubernetes(cluster.Cluster):
    def __init__(self, options: Tree) -> None:
        super().__init__(options, [probes.FOLDER], IN_TURNS)
        self.outside, keys = Machine(topology.WAN), self.etcd.keys
        for name, subject in ("admin", "/O=system:masters/CN=admin"), ("agent", "/O=vpnguard/CN=a"):
            etcd.certify(keys, name, subject)
        user = {"client-certificate": f"{keys}/admin.pem", "client-key": f"{keys}/admin.key"}
        self.config = keys / "kubeconfig"
        config = {
            "clusters": [{"name": "lab", "cluster": {"server": SERVER, "certificate-authority": f"{keys}/ca.pem"}}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        self.config.write_text(json.dumps(config))
        run("openssl", "ec", "-in", keys / "etcd.key", "-pubout", "-out", keys / "tokens.pub")
        images.build(HOME)

    def kubectl(self, arguments: str) -> str:
        """The command."""
        return f"{program('kubectl')} --kubeconfig {self.config} --cache-dir {HOME}/cache {arguments}"

    def control(self, arguments: str, timeout: int = 300) -> str:
        return self.outside.succeed(self.kubectl(arguments), timeout=timeout)

    def apply(self, *objects: Tree) -> None:
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        # A new namespace has no service account at first.
        self.outside.wait_until_succeeds(f"echo {shlex.quote(listed)} | {self.kubectl('apply -f -')}")

    def get(self, identity: str) -> dict[str, Any]:
        found: dict[str, Any] = json.loads(self.control("get pod -o json -n " + identity.replace("/", " ")))
        return found

    def wait_until_ready(self, *identities: str) -> None:
        for identity in identities:
            self.control("wait pod --for condition=Ready --timeout 10m -n " + identity.replace("/", " "), 660)

    def serve(self, name: str, flags: str) -> None:
        command = f"echo $$ >{HOME}/{name}.pid; exec {program(name)} {flags}"
        self.outside.succeed(f"setsid --fork sh -c '{command}' &>>{lab.HOME}/{name}.log")

    def start_api(self) -> None:
        keys = self.etcd.keys
        flags = f"--etcd-servers {etcd.ENDPOINT} --etcd-cafile {keys}/ca.pem --etcd-certfile {keys}/client.pem"
        flags += f" --etcd-keyfile {keys}/client.key --advertise-address {topology.ROUTER}"
        flags += f" --tls-cert-file {keys}/etcd.pem --tls-private-key-file {keys}/etcd.key"
        flags += f" --client-ca-file {keys}/ca.pem --authorization-mode RBAC --allow-privileged"
        flags += f" --service-account-key-file {keys}/tokens.pub --service-account-signing-key-file {keys}/etcd.key"
        flags += f" --service-account-issuer {SERVER} --service-cluster-ip-range 10.96.0.0/16"
        flags += (
            " --feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true"
        )
        self.serve("kube-apiserver", flags + " --kubelet-preferred-address-types InternalIP")
        self.outside.wait_until_succeeds("sleep 1; " + self.kubectl("get --raw /readyz"), timeout=180)

    def stop_api(self) -> None:
        self.outside.succeed(f"kill -KILL $(cat {HOME}/kube-apiserver.pid)")

    def start_control_plane(self) -> None:
        self.etcd.start()
        self.start_api()
        flags = f"--kubeconfig {self.config} --leader-elect=false --secure-port 0"
        self.serve("kube-scheduler", flags)
        # An emulated node is slow to report.
        flags += f" --root-ca-file {self.etcd.keys}/ca.pem --node-monitor-grace-period 1h"
        self.serve("kube-controller-manager", flags)
        self.control(f"apply -f {ROOT}/pkgs/kubernetes")

    def start_node(self, number: int) -> None:
        keys, is_pod = self.etcd.keys, number == 2
        host = self.start_host(number, [program("kubelet"), *HOME.glob("*.tar"), *[program("traefik")] * (not is_pod)])
        machine, labels = host.machine, "vpnguard.runtime=true" + is_pod * ",vpnguard.agent=pod"
        machine.succeed(f"mkdir -p /etc/containerd; echo {shlex.quote(CONTAINERD)} >/etc/containerd/config.toml")
        for path, arguments in SCRIPTS.items():
            machine.succeed(f"printf '#!/bin/sh\\nexec {PROGRAM} containers {arguments}\\n' >{path}; chmod +x {path}")
        for name, plugin in NETWORKS.items():
            network = {"cniVersion": "1.0.0", "name": name, "plugins": [plugin]}
            containers.write(machine, f"/etc/cni/{name}/10.conflist", network)
        machine.succeed(
            "sysctl -qw net.ipv4.ip_forward=1", "mount --make-rshared /; setsid --fork containerd &>/containerd.log"
        )
        if is_pod:
            config = lab.Gateway(host.site).config
            machine.succeed(f"mkdir -p {SECRETS} /etc/vpnguard; cp {keys}/{{ca,client}}.* {SECRETS}")
            machine.succeed(f"sed 's|{keys}|{SECRETS}|g' {config} >/etc/vpnguard/config.json")
        else:
            files = {"certFile": f"{keys}/agent.pem", "keyFile": f"{keys}/agent.key", "caFile": f"{keys}/ca.pem"}
            host.configure(kubernetes={"certificate": files})
            host.start_agent()
        for image in HOME.glob("*.tar"):
            if is_pod or image.stem != "agent":
                machine.wait_until_succeeds(f"sleep 1; ctr -n k8s.io image import {image}", timeout=300)
        serving = {"tlsCertFile": f"{keys}/etcd.pem", "tlsPrivateKeyFile": f"{keys}/etcd.key"}
        containers.write(machine, "/etc/kubelet.json", KUBELET | serving)
        flags = f"--config /etc/kubelet.json --kubeconfig {self.config} --node-ip {host.site.wan}"
        machine.succeed(f"setsid --fork {program('kubelet')} {flags} --node-labels {labels} &>/kubelet.log")
        self.wait_until_joined(host, 600)

    def start(self) -> None:
        self.start_control_plane()
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.start_node, (1, 2)))


@contextlib.contextmanager
def running(options: Tree, save_image: Callable[[Path], None] | None = None) -> Iterator[Kubernetes]:
    """`save_image` makes one more image for the nodes."""
    probes.build()
    cluster.prepare()
    kubernetes = Kubernetes(options | {"kubernetes": {"enable": True, "server": SERVER}})
    if save_image:
        save_image(HOME / "more.tar")
    with cluster.started(kubernetes):
        yield kubernetes
