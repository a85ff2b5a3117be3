"""The packages, built by their own steps."""

import json
import re
import shlex

from harness import lab
from harness.shell import ENVIRONMENT, ROOT, run


def test_the_package_runs_a_tunnel_with_nothing_from_the_checkout(packages, promtool, monkeypatch):
    tap = {"enable": True, "sessions": {"lan": {"sources": ["lan0"], "to": {"interface": "mon0"}}}}
    monitor = {"enable": True, "feeds": {"lan": {"interface": "eth0"}}}
    sites = lab.prepare(2, {"filter": {"enable": True}, "tap": tap, "monitor": monitor})
    try:
        monkeypatch.setitem(ENVIRONMENT, "PATH", f"{packages['vpnguard']}/bin:/usr/sbin:/usr/bin")
        lab.start(sites)
        net = lab.Lab(sites)
        status = net.status("a")
        for pid in status["pid"], status["charon"]["pid"]:
            mapped = net.gateway["a"].succeed(f"cat /proc/{pid}/maps")
            assert str(ROOT) not in mapped and ".cache" not in mapped and str(packages["vpnguard"].parent) in mapped
        metrics = net.gateway["a"].succeed("vpnguard metrics") + net.monitor["a"].succeed("vpnguard metrics")
    finally:
        lab.down()
    run(*shlex.split(promtool), "check", "metrics", stdin=metrics)

    monitoring = packages["monitoring"]
    dashboard = json.loads((monitoring / "dashboards/vpnguard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    used = set(re.findall(r"vpnguard_\w+", " ".join(queries) + (monitoring / "alerts.yml").read_text()))
    # The container host's need its kernel, so tests/kernel checks those.
    used = {name for name in used if not name.startswith("vpnguard_container")}
    assert len(used) > 15 and used <= set(re.findall(r"# TYPE (\w+)", metrics))
    rules = [
        {"record": f"panel:{n}", "expr": query.replace("$__rate_interval", "1m")} for n, query in enumerate(queries)
    ]
    run(*shlex.split(promtool), "check", "rules", stdin=json.dumps({"groups": [{"name": "panels", "rules": rules}]}))


def test_the_package_has_its_manual_and_completions(packages):
    for path in "man/man1/vpnguard.1", "man/man1/vpnguard-gateway-run.1", "bash-completion/completions/vpnguard.bash":
        assert (packages["vpnguard"] / "share" / path).stat().st_size > 0
