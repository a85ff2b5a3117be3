"""Programs that were written for release 15e80a2 keep working, and its files open."""

import json
import shutil
import subprocess

from harness import lab, release
from harness.shell import BUILD

# Members of the filter's tables that are where they were, under another name or within a union.
# `spared` is a time, and whatever the release left there reads as long ago.
RENAMED = {
    "pin filter/bans-v1 ban.contacted 192": "pin filter/bans-v1 ban.spared 192",
    "pin filter/blocks-v1 ban.contacted 192": "pin filter/blocks-v1 ban.spared 192",
    "pin filter/clients-v1 client.ports 64": "pin filter/clients-v1 client.spared 64",
    "pin filter/flows-v1 flow.noted 128": "pin filter/flows-v1 flow.(anon) 128",
    "pin filter/flows-v1 flow.checked 192": "pin filter/flows-v1 flow.(anon) 128",
    "pin filter/flows-v1 flow.unused 416": "pin filter/flows-v1 flow.is_own 416",
}


def test_every_command_field_metric_and_pinned_table_is_still_there():
    kept = {RENAMED.get(line, line) for line in (release.KEPT / "interface").read_text().splitlines()}
    try:
        missing = kept - release.interface(release.up())
    finally:
        lab.down()
    assert missing == set()


def test_the_gateway_goes_on_with_its_tokens_and_its_rate(sites):
    net = sites(start=False, leakage={"policy": "adaptive", "maxRate": "20Mbit", "tokens": {"interval": "100h"}})
    state = net.gateway["a"].home / "state"
    shutil.copy(release.KEPT / "gateway.state", state)
    saved = json.loads((state / "gateway.state").read_text().splitlines()[0])["peers"]["b"]
    net.start("a")
    net.wait_for("a", "b", lambda peer: peer["mode"])
    peer = net.peer("a", "b")
    assert 1 < saved["bucket"]["tokens"] < 9.5 and int(peer["tokens"]) == int(saved["bucket"]["tokens"])
    assert peer["mode"]["bitsPerSecond"] == saved["bitsPerSecond"] > 1_000_000


def test_an_audits_record_gives_the_same_finding_in_the_same_fields():
    files = release.KEPT / "audit.pcap", "--record", release.KEPT / "audit.json"
    command = BUILD / "bin/vpnguard", "audit", "analyse", *files, "--from", "192.0.2.1", "--budget", "100", "--json"
    new = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    old = json.loads((release.KEPT / "report.json").read_text())
    assert set(release.fields("", old)) - {".notes[]"} <= set(release.fields("", new))
    for field in "channel", "slots", "bound", "verdict":
        assert new["channels"][0][field] == old["channels"][0][field]
    assert new["channels"][0]["lower"] < old["channels"][0]["measured"] < new["channels"][0]["upper"]
    # That release had no witness.
    assert (new["packets"], new["overBudget"], new["verdict"]) == (old["packets"], False, "inconclusive")
