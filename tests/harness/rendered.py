"""An appliance under Debian's kernel and systemd, given what the NixOS modules render."""

import re
from pathlib import Path

from . import derivations, suricata
from .derivations import STORE
from .network import Tree
from .topology import Site
from .vm import Vm

UNITS = "etc/systemd/system"


def files_of(system: Tree) -> dict[str, str]:
    """Takes what tests/nix/rendered.nix gives, and returns each file's text by its path."""
    files = {derivations.localise(f"/{path}")[1:]: derivations.localise(text) for path, text in system["files"].items()}
    if sensor := system["suricata"]:
        files[derivations.localise(sensor["file"])[1:]] = derivations.localise(suricata.yaml(sensor["settings"]))
    return files | {"etc/vpnguard/config.json": derivations.build(system["json"]).read_text()}


def boot(site: Site, system: Tree, packages: dict[str, Path], extra: dict[str, str], role: str = "gw") -> Vm:
    files, paths = files_of(system) | extra, list(packages.values())
    start = ["#!/bin/sh -e", "ln -s /usr/bin/prometheus-node-exporter /usr/local/bin/node_exporter"]
    start.append("ln -s /etc /usr/etc")
    # Each store path that was not built here leads to Debian's programs.
    for name in set(re.findall(rf"{STORE}/([\w.+-]+)", "".join(files.values()))):
        if (STORE / name).is_file():
            paths.append(STORE / name)
        elif not (STORE / name).exists() and str(STORE / name)[1:] not in files:
            programs = "/usr/local" if "node_exporter" in name else "/usr"
            start.append(f"ln -s {programs} {STORE}/{name}")
    start.append(f"mkdir -p {' '.join({f'/{Path(link).parent}' for link in system['links']})}")
    start += [f"ln -sf ../{Path(link).name} /{link}" for link in system["links"]]
    start += [
        "rm /etc/systemd/system/timers.target.wants/* /usr/lib/systemd/system-generators/*",
        "systemctl --root=/ mask ldconfig systemd-binfmt systemd-journal-catalog-update systemd-logind getty.target",
        "systemctl --root=/ enable systemd-networkd.service nftables.service",
        f"PATH={packages['vpnguard']}/bin:/usr/local/bin:$PATH /vm-agent &",
        "exec /sbin/init",
    ]
    return Vm(site, files | {"vm-start": "\n".join(start)}, paths, system["kernelParams"], role)


def switch(old: Tree, new: Tree, script: str) -> dict[str, str]:
    """Files that do what NixOS's switch would: a changed unit restarts, unless only its reload triggers differ."""
    before, after = files_of(old), files_of(new)
    commands = ["#!/bin/sh -e", "cp -r /opt/new/etc/. /etc", "systemctl daemon-reload"]
    for path in (path for path in after if after[path] != before.get(path) and path != "etc/vpnguard/config.json"):
        assert path.startswith(UNITS), f"a change of peers must not touch {path}"
        same = len({re.sub(r"X-Reload-Triggers=.*", "", files[path]) for files in (before, after)}) == 1
        unit = Path(path).name
        commands.append(f"! systemctl is-active {unit} || systemctl {'reload' if same else 'restart'} {unit}")
    return {f"opt/new/{path}": text for path, text in after.items()} | {script: "\n".join(commands)}
