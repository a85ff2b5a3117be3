"""Suricata's configuration in the lab. modules/monitor/suricata.nix adds the same to the same base."""

import json
import socket
from pathlib import Path

from .network import Tree
from .shell import ROOT, run

PROGRAM = ROOT / "tests/suricata"
SETTINGS = ROOT / "pkgs/monitor/suricata.json"


def yaml(settings: Tree) -> str:
    return f"%YAML 1.1\n---\n{json.dumps(settings, indent=2)}\n"


def configure(home: Path) -> Path:
    """Takes the folder of a machine's config.json."""
    options = json.loads(run("vpnguard", "check", "--json", "--config", home / "config.json"))["options"]["monitor"]
    own = [str(ROOT / "pkgs/monitor/vpnguard.rules")] if options["ownRules"] else []
    base, installed = json.loads(SETTINGS.read_text()), home / "rules/installed.rules"
    base["vars"]["address-groups"]["HOME_NET"] = f"[{','.join(options['homeNetworks'])}]"
    settings = base | {
        "default-packet-size": int(options["maxFrame"].removesuffix("B")),
        "rule-files": [*own, *options["ruleFiles"], str(installed)],
        "default-log-dir": str(home / "logs"),
        "unix-command": {"enabled": True, "filename": str(home / "suricata.sock")},
    }
    (file := home / "suricata.yaml").write_text(yaml(settings))
    installed.parent.mkdir(exist_ok=True)
    installed.touch()
    (home / "suricata").write_text(f'#!/bin/sh\nexec {PROGRAM} -c {file} "$@"\n')
    (home / "suricata").chmod(0o755)
    return file


def ask(home: Path, command: str, **arguments: str) -> Tree:
    with socket.socket(socket.AF_UNIX) as link, link.makefile() as answers:
        link.connect(str(home / "suricata.sock"))
        for request in {"version": "0.2"}, {"command": command, "arguments": arguments}:
            link.sendall(f"{json.dumps(request)}\n".encode())
            answer = json.loads(answers.readline())
    return dict(answer["message"])
