"""A real etcd in the lab's WAN, which takes only clients with a certificate."""

import os
from pathlib import Path

from . import lab, topology
from .machine import Machine
from .network import Tree
from .shell import run

ENDPOINT = f"https://{topology.ROUTER}:2379"
# Where pods find the API server, which has a certificate from here too.
KUBERNETES = "10.96.0.1"


def certify(folder: Path, name: str, subject: str = "") -> None:
    """Makes NAME.pem and NAME.key there, and with the first its authority."""
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
    if not (folder / "ca.pem").exists():
        folder.mkdir(exist_ok=True)
        run(*new, "-subj", "/CN=lab", "-keyout", folder / "ca.key", "-out", folder / "ca.pem")
    new += ["-CA", f"{folder}/ca.pem", "-CAkey", f"{folder}/ca.key", "-subj", subject or f"/CN={name}"]
    new += ["-addext", f"subjectAltName=IP:{topology.ROUTER},IP:{KUBERNETES}", "-addext", "basicConstraints=CA:FALSE"]
    run(*new, "-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem")


class Etcd:
    def __init__(self) -> None:
        self.machine, self.keys, self.data = Machine(topology.WAN), lab.HOME / "pki", lab.HOME / "etcd"
        for name in "etcd", "client", "root":
            certify(self.keys, name)
        certify(self.keys, "nameless", "/O=lab")

    def options(self) -> Tree:
        """The first endpoint leads nowhere, so every test sees a host try the next."""
        files = {"certFile": "client.pem", "keyFile": "client.key", "caFile": "ca.pem"}
        certificate = {option: str(self.keys / file) for option, file in files.items()}
        return {"endpoints": [ENDPOINT.replace("2379", "2378"), ENDPOINT], "certificate": certificate, "lease": "10s"}

    def control(self, arguments: str, user: str = "client") -> str:
        keys = f"--cacert {self.keys}/ca.pem --cert {self.keys}/{user}.pem --key {self.keys}/{user}.key"
        command = f"{os.environ['VPNGUARD_ETCDCTL']} --endpoints {ENDPOINT} {keys} {arguments}"
        return self.machine.wait_until_succeeds(command)

    def start(self, more: str = "") -> None:
        flags = f"{more} --data-dir {self.data} --listen-client-urls {ENDPOINT} --advertise-client-urls {ENDPOINT}"
        flags += f" --cert-file {self.keys}/etcd.pem --key-file {self.keys}/etcd.key"
        flags += f" --client-cert-auth --trusted-ca-file {self.keys}/ca.pem"
        command = f"echo $$ >{self.data}.pid; exec {os.environ['VPNGUARD_ETCD']} {flags}"
        self.machine.succeed(f"setsid --fork sh -c '{command}' &>>{self.data}.log")
        self.control("endpoint health")

    def stop(self) -> None:
        self.machine.succeed(f"kill -KILL $(cat {self.data}.pid)")
        self.machine.wait_until_fails("ss -Hltn sport 2379 | grep .")
