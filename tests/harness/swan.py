"""Stock strongSwan, as a peer to compare with or to talk to."""

from .machine import Machine
from .network import Network, Tree
from .shell import BUILD

HOME = (BUILD / "strongswan").resolve()


def conf(tree: Tree) -> str:
    lines = (f"{key} {{\n{conf(v)}}}" if isinstance(v, dict) else f"{key} = {v}" for key, v in tree.items())
    return "".join(f"{line}\n" for line in lines)


class Swan:
    def __init__(self, net: Network, machine: Machine, folder: str, plugins: str) -> None:
        """Starts charon. `plugins` names its IPsec backend."""
        self.net, self.machine, self.folder = net, machine, folder
        self.enter = f"cd {folder}; export STRONGSWAN_CONF=strongswan.conf"
        load = f"random nonce openssl ml kdf {plugins} socket-default vici"
        settings = {"load": load, "filelog": {"stderr": {"flush_line": "yes"}}}
        net.write(machine, f"{folder}/strongswan.conf", conf({"charon": settings}))
        machine.succeed(f"{self.enter}; {HOME}/libexec/ipsec/charon >log 2>&1 &")

    def swanctl(self, arguments: str) -> str:
        return self.machine.wait_until_succeeds(f"{self.enter}; {HOME}/sbin/swanctl {arguments}")

    def load(self, connection: Tree, key: str) -> None:
        text = conf({"connections": {"net": connection}, "secrets": {"ike": {"secret": key}}})
        self.net.write(self.machine, f"{self.folder}/swanctl.conf", text)
        self.swanctl("--load-all --file swanctl.conf")
