"""Suricata's configuration in the lab. modules/monitor/suricata.nix adds the same to the same base."""

import json
from pathlib import Path

from .network import Tree
from .shell import ROOT, run

PROGRAM = ROOT / "tests/suricata"


def yaml(settings: Tree) -> str:
    return f"%YAML 1.1\n---\n{json.dumps(settings, indent=2)}\n"


def configure(home: Path) -> Path:
    """Takes the folder of a machine's config.json."""
    options = json.loads(run("vpnguard", "check", "--json", "--config", home / "config.json"))["options"]["monitor"]
    own = [str(ROOT / "pkgs/monitor/vpnguard.rules")] if options["ownRules"] else []
    settings = json.loads((ROOT / "pkgs/monitor/suricata.json").read_text()) | {
        "vars": {
            "address-groups": {"HOME_NET": f"[{','.join(options['homeNetworks'])}]", "EXTERNAL_NET": "!$HOME_NET"}
        },
        "default-packet-size": int(options["maxFrame"].removesuffix("B")),
        "rule-files": own + options["ruleFiles"],
        "default-log-dir": str(home / "logs"),
        "unix-command": {"enabled": True, "filename": str(home / "suricata.sock")},
    }
    (home / "logs").mkdir(exist_ok=True)
    (file := home / "suricata.yaml").write_text(yaml(settings))
    return file
