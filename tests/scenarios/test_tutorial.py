"""The tutorial's commands, as they are printed."""

import re

from harness.shell import ROOT, run

# An audit that finds a leak ends with 3. On cores that the sites share, it may find one in timing.
PRELUDE = """
trap '[[ $? = 3 && $BASH_COMMAND = *"audit analyse"* ]] || { echo "failed: $BASH_COMMAND" >&2; exit 1; }' ERR
mount -t tmpfs none /run
"""


def test_it_leads_to_two_sealed_sites_and_an_audit(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    script = PRELUDE + f"export TMPDIR={tmp_path}; cd {ROOT}\n" + "".join(blocks) + "echo LEFT $(ip netns list)\n"
    # Whatever it leaves running ends with its namespace.
    alone = "timeout", "300", "unshare", "--pid", "--net", "--mount-proc", "--fork", "--kill-child"
    printed = run(*alone, "bash", "-c", script)
    for words in "at most 1 bit/s", "gateway: healthy, policy constant", "peer b: up", "3 received", "100% packet loss":
        assert words in printed, printed
    assert printed.endswith("LEFT\n")

    (folder,) = tmp_path.iterdir()
    sealed, unshaped = re.findall(r"^LAN to WAN: (no leak above|LEAK|INCONCLUSIVE)", printed, re.M)
    assert sealed != "INCONCLUSIVE" and unshaped == "LEAK", printed
    assert float(re.findall(r"^size +200 +([\d.]+)", printed, re.M)[1]) > 10
    assert len(set(re.findall(r"length (\d+)", run("tcpdump", "-nr", folder / "sealed.pcap", "udp[8:4] != 0")))) == 1
