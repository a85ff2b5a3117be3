"""The operator's tools: keygen, metrics, top and the manual."""

import re

import pytest

from harness.shell import LabError, eventually, run


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_keygen_gives_each_pair_its_own_private_key(tmp_path):
    run("vpnguard", "keygen", "network", "--out", tmp_path / "mesh", "a", "b", "c")
    keys = {name: (tmp_path / "mesh" / name).read_text() for name in files(tmp_path / "mesh")}
    assert len(keys) == 6 and len(set(keys.values())) == 3 and keys["a/site-c"] == keys["c/site-a"]
    assert (tmp_path / "mesh/a/site-b").stat().st_mode & 0o777 == 0o600
    run("vpnguard", "keygen", "network", "--out", tmp_path / "star", "--hub", "b", "a", "b", "c")
    assert files(tmp_path / "star") == ["a/site-b", "b/site-a", "b/site-c", "c/site-b"]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["z", "a", "b"], "nothing was written"),
        (["x", "../y"], "write a peer name"),
        (["x", "x"], "named twice"),
        (["--hub", "h", "x", "y"], "--hub must be"),
        (["x=age1nonsense", "y=age1nonsense"], "recipient"),
        (["x=age1nonsense", "y"], "every site a recipient"),
    ],
)
def test_keygen_refuses_and_leaves_what_was_there(tmp_path, arguments, error):
    run("vpnguard", "keygen", "network", "--out", tmp_path, "a", "b")
    key = (tmp_path / "a/site-b").read_text()
    with pytest.raises(LabError, match=error):
        run("vpnguard", "keygen", "network", "--out", tmp_path, *arguments)
    assert files(tmp_path) == ["a/site-b", "b/site-a"] and (tmp_path / "a/site-b").read_text() == key


def test_keygen_encrypts_each_sites_keys_to_that_site(tmp_path):
    run("age-keygen", "-o", tmp_path / "a")
    run("age-keygen", "-o", tmp_path / "b")
    sites = [f"{name}={run('age-keygen', '-y', tmp_path / name)}" for name in "ab"]
    run("vpnguard", "keygen", "network", "--out", tmp_path / "out", *sites)
    assert files(tmp_path / "out") == ["a/site-b.age", "b/site-a.age"]
    keys = {run("age", "-d", "-i", tmp_path / x, tmp_path / f"out/{x}/site-{y}.age") for x, y in ("ab", "ba")}
    assert [len(key) for key in keys] == [65]
    with pytest.raises(LabError, match="no identity matched"):
        run("age", "-d", "-i", tmp_path / "b", tmp_path / "out/a/site-b.age")


def test_metrics_and_top_follow_the_traffic(sites):
    net = sites(leakage={"policy": "adaptive"})
    gateway = net.gateway["a"]

    def metrics():
        return {
            name: float(value)
            for name, value in re.findall(r"^vpnguard_(\S+) (\S+)$", gateway.succeed("vpnguard metrics"), re.M)
        }

    assert metrics()['peer_leakage_spent_total{peer="b"}'] == 0
    net.lan["a"].succeed("vg-traffic flood 10.2.0.10 3 1400 1 >/dev/null 2>&1 & sleep 0.7")
    row = re.search(r"^b +up +(\S+) +(\S+) +\S+ +(\d+)%", gateway.succeed("vpnguard top --count 1"), re.M)
    assert 0 < float(row[2]) < float(row[1])
    now = metrics()
    assert now['peer_up{peer="b"}'] == now["gateway_confined"] == 1
    assert now['peer_leakage_spent_total{peer="b"}'] == pytest.approx(
        10.04 * now['peer_mode_changes_total{peer="b"}'], 0.01
    )
    assert now['peer_tokens{peer="b"}'] < 10 and now['peer_mode_bytes_per_second{peer="b"}'] == 3_750_000
    assert now['peer_drops_total{peer="b",direction="out",reason="early"}'] > 0

    tmux = f"tmux -S {net.scratch}/tmux"
    gateway.succeed(
        f"{tmux} -f /dev/null new -d -x 100 -y 20 'vpnguard top; echo left with $?; sleep 20' >/dev/null 2>&1"
    )
    gateway.wait_until_succeeds(f"{tmux} capture-pane -p | grep '^b  *up'", timeout=10)
    gateway.succeed(f"{tmux} send-keys q")
    gateway.wait_until_succeeds(f"{tmux} capture-pane -p | grep 'left with 0'", timeout=10)

    net.stop("a")
    assert eventually(lambda: metrics() == {"gateway_running": 0}, 5)


def test_the_manual_and_the_completions_cover_the_commands(tmp_path):
    run("vpnguard", "manual", tmp_path)
    assert "--keys" in run("man", "-l", tmp_path / "man/man1/vpnguard-check.1")
    complete = "COMP_WORDS=(vpnguard gateway relo); COMP_CWORD=2; _vpnguard vpnguard relo gateway; echo ${COMPREPLY[*]}"
    assert run("bash", "-c", f". {tmp_path}/bash-completion/completions/vpnguard.bash; {complete}") == "reload\n"
    assert {"zsh/site-functions/_vpnguard", "fish/vendor_completions.d/vpnguard.fish"} <= set(files(tmp_path))
