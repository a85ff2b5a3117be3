"""Certificate authorities: an outside one, run with the openssl command, and our own."""

import itertools
import time
from pathlib import Path

from .lab import Lab
from .network import Tree
from .shell import run

DAY = 86400
P384 = "ec -pkeyopt ec_paramgen_curve:P-384"
SETTINGS = """\
[ca]
default_ca = own
[own]
database = {0}/index
serial = {0}/serial
new_certs_dir = {0}
certificate = {0}/ca.pem
private_key = {0}/ca.key
default_md = sha384
default_crl_days = 7
unique_subject = no
copy_extensions = copy
preserve = yes
policy = any
[any]
C = optional
O = optional
CN = optional
"""


def openssl(arguments: str, *more: str | Path) -> str:
    return run("openssl", *arguments.split(), *more)


def stamp(seconds: float) -> str:
    return time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + seconds))


class Authority:
    def __init__(self, folder: Path, name: str, parent: "Authority | None" = None, days: int = 900) -> None:
        self.folder, self.numbers = folder / name, itertools.count()
        self.folder.mkdir()
        self.certificate, key = self.folder / "ca.pem", self.folder / "ca.key"
        (self.folder / "index").touch()
        (self.folder / "serial").write_text("1000\n")
        (self.folder / "settings").write_text(SETTINGS.format(self.folder))
        signer = f"-CA {parent.certificate} -CAkey {parent.folder}/ca.key" if parent else ""
        files = f"-keyout {key} -out {self.certificate}"
        openssl(f"req -x509 -newkey {P384} -noenc -subj /CN={name} -days {days} {files} {signer}")

    def issue(
        self,
        subject: str,
        *extensions: str,
        life: tuple[float, float] = (-DAY, 100 * DAY),
        key: str = P384,
        digest: str = "sha384",
    ) -> Tree:
        """Returns options for `gateway.certificate`. `life` is in seconds from now."""
        stem = self.folder / f"issued-{next(self.numbers)}"
        added = [word for extension in extensions for word in ("-addext", extension)]
        openssl(f"req -new -utf8 -newkey {key} -noenc -keyout {stem}.key -out {stem}.csr -subj", subject, *added)
        dates = f"-startdate {stamp(life[0])} -enddate {stamp(life[1])}"
        # It writes its text form before the block, as many CAs do.
        self.command(f"-batch -md {digest} {dates} -in {stem}.csr -out {stem}.pem")
        return {"certFile": f"{stem}.pem", "keyFile": f"{stem}.key", "caFile": str(self.certificate)}

    def issue_for(self, site: str, life: tuple[float, float] = (-DAY, 100 * DAY), key: str = P384) -> Tree:
        return self.issue(f"/CN={site}", f"subjectAltName=DNS:{site}.example.org", life=life, key=key)

    def command(self, arguments: str) -> None:
        openssl(f"ca -config {self.folder}/settings {arguments}")

    def revoke(self, certificate: str | Path) -> Path:
        self.command(f"-revoke {certificate}")
        self.command(f"-gencrl -out {self.folder}/ca.crl")
        return self.folder / "ca.crl"


def joined(target: Path, *files: str | Path) -> str:
    target.write_bytes(b"".join(Path(file).read_bytes() for file in files))
    return str(target)


def install(net: Lab, name: str, files: Tree) -> None:
    """Has a site show these files, and ask every other for a certificate."""
    peers = {other: {"pskFile": None, "id": f"{other}.example.org"} for other in net.sites if other != name}
    net.configure(name, id=f"{name}.example.org", certificate=files, peers=peers)


def keygen(net: Lab, name: str, authority: str = "ca") -> Tree:
    """Installs a new certificate from one of our own authorities, saved with CRLF. It trusts the one called ca."""
    folder = net.scratch / f"{name}-{len(list(net.scratch.iterdir()))}"
    stem = f"{folder}/{name}.example.org"
    for ca in "ca", authority:
        net.gateway[name].succeed(f"[ -e {net.scratch}/{ca} ] || vpnguard keygen ca {net.scratch}/{ca}")
    net.gateway[name].succeed(
        f"vpnguard keygen certificate {name}.example.org --ca {net.scratch}/{authority} --out {folder}",
        f"sed -i 's/$/\\r/' {stem}.pem {stem}.key",
    )
    files = {"certFile": f"{stem}.pem", "keyFile": f"{stem}.key", "caFile": f"{net.scratch}/ca/ca.pem"}
    install(net, name, files)
    return files
