"""What the packages hold, and that they run with nothing else."""

import json
import os
import re
import shlex
import tomllib

from harness import derivations, lab
from harness.shell import ENVIRONMENT, ROOT, run


def test_the_package_runs_a_tunnel_with_no_path_and_nothing_from_the_checkout(packages, monkeypatch, tmp_path):
    promtool, program = os.environ["VPNGUARD_PROMTOOL"], tmp_path / "vpnguard"
    program.write_text(f'#!/bin/sh\nPATH=/nowhere exec {packages["vpnguard"]}/bin/vpnguard "$@"\n')
    program.chmod(0o755)
    tap = {"enable": True, "sessions": {"lan": {"sources": ["lan0"], "to": {"interface": "mon0"}}}}
    monitor = {"enable": True, "feeds": {"lan": {"interface": "eth0"}}, "forward": {"to": "127.0.0.1"}}
    sites = lab.prepare(2, {"filter": {"enable": True}, "tap": tap, "monitor": monitor})
    try:
        monkeypatch.setitem(ENVIRONMENT, "PATH", f"{tmp_path}:/usr/sbin:/usr/bin")
        lab.start(sites)
        net = lab.Lab(sites)
        status = net.status("a")
        running = net.gateway["a"].succeed(f"readlink /proc/{status['pid']}/exe")
        assert running == f"{packages['vpnguard']}/libexec/vpnguard-gateway\n"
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


def test_it_carries_every_tool_that_the_program_runs(packages):
    sources = "".join(path.read_text() for path in (ROOT / "pkgs").rglob("*.rs"))
    carried = {path.name for path in (packages["vpnguard"] / "libexec/vpnguard").iterdir() if path.exists()}
    # A preview uses the administrator's own Nix and SSH.
    assert carried | {"nix", "ssh"} == {"charon", *re.findall(r'tool::run\(\s*"([\w-]+)"', sources)}


def test_every_crate_with_tests_is_tested_in_the_build(packages):
    manifests = (ROOT / "pkgs").glob("*/Cargo.toml")
    tested = [path for path in manifests if any("#[test]" in file.read_text() for file in path.parent.rglob("*.rs"))]
    expected = {f"--package={tomllib.loads(path.read_text())['package']['name']}" for path in tested}
    assert expected <= set(derivations.evaluate("pkgs.vpnguard.cargoTestFlags"))
    assert re.search(r"test result: ok\. [1-9]\d+ passed", derivations.log_of(packages["vpnguard"]))


def test_the_programs_and_the_plugin_are_hardened(packages):
    plugin = packages["strongswan"] / "lib/ipsec/plugins/libstrongswan-vpnguard.so"
    ours = [packages["vpnguard"] / path for path in ("bin/vpnguard", "libexec/vpnguard-gateway")]
    for path in plugin, packages["strongswan"] / "libexec/ipsec/charon", *ours:
        printed = run("readelf", "--wide", "--dynamic", "--dyn-syms", path)
        assert "BIND_NOW" in printed and "__stack_chk_fail" in printed and "printf_chk" in printed, path


def test_the_agents_image_has_what_the_daemonset_runs(packages):
    image = derivations.evaluate("{ inherit (pkgs.vpnguard-agent-image) name tag config; }")
    daemonset = (ROOT / "pkgs/kubernetes/daemonset.yaml").read_text()
    assert re.findall(r"image: (\S+)", daemonset) == [f"{image['name']}:{image['tag']}"]
    environment = derivations.localise(" ".join(image["config"]["Env"])).split()
    commands = re.findall(r"command: \[(.*)\]", daemonset)
    assert commands and environment == [f"PATH={packages['vpnguard']}/bin"]
    for command in commands:
        assert "Usage:" in run("env", "-i", *environment, *command.split(", "), "--help")
