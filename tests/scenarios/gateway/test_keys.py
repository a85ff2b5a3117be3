"""Pre-shared keys and certificates."""

import time

import pytest

from harness import swan
from harness.authority import keygen
from harness.shell import BUILD

KEY = "an-example-key-for-one-test-only"


def use_key(net, name, other, text):
    path = f"{net.scratch}/{name}.key"
    net.write(net.gateway[name], path, text)
    net.configure(name, peers={other: {"pskFile": path}})


def test_a_key_file_may_end_in_a_newline_or_crlf(sites):
    net = sites(start=False)
    use_key(net, "a", "b", KEY)
    use_key(net, "b", "a", f"{KEY}\n")
    net.start()
    net.wait_for_traffic()
    use_key(net, "b", "a", f"\ufeff{KEY}\r\n\r\n")
    net.stop("b")
    net.start("b")
    net.wait_for_traffic()

    status = net.status("a")
    pids = (status["pid"], status["charon"]["pid"])
    exposed = " ".join(f"/proc/{pid}/{file}" for pid in pids for file in ("cmdline", "environ"))
    net.gateway["a"].fail(f'grep -r {KEY} {exposed} {net.gateway["a"].log} "$VPNGUARD_RUNTIME_DIR"')
    assert KEY not in str(status)
    assert "CapEff:\t0000000000000000" in net.gateway["a"].succeed(f"cat /proc/{pids[1]}/status")
    assert "charon" not in net.gateway["a"].succeed("ss -Hulpn")


def test_a_wrong_key_is_named_as_the_cause_and_a_reload_mends_it(sites):
    net = sites(start=False)
    use_key(net, "a", "b", KEY)
    use_key(net, "b", "a", KEY.upper())
    net.start()
    net.wait_for("a", "b", lambda peer: "authentication failed" in peer["cause"])
    use_key(net, "b", "a", KEY)
    net.reload("b")
    net.wait_for_traffic()


def test_one_site_cannot_pose_as_another(sites):
    net = sites(3, start=False)
    net.configure("a", id="a", peers={"b": {"id": "b", "endpoint": None}, "c": {"id": "c", "endpoint": None}})
    # c claims b's name and b's subnet, with its own key.
    net.configure("c", id="b", lan={"subnets": ["10.2.0.0/24"]}, peers={"a": {"id": "a"}, "b": None})
    net.start("a", "c")
    net.wait_for("c", "a", lambda peer: "authentication failed" in peer["cause"])
    net.reload("c", id="c")
    net.wait_for("a", "c", lambda peer: "no subnets in common" in peer["cause"])
    assert net.peer("a", "b")["state"] == "down"
    net.reload("c", lan={"subnets": ["10.3.0.0/24"]})
    net.wait_for_traffic("a", "c")


@pytest.mark.parametrize("kind", ["key", "certificate"])
def test_rotation_loses_no_packet(sites, kind):
    def renew(name, other, key):
        if kind == "key":
            use_key(net, name, other, key)
        else:
            keygen(net, name, "ca")

    net = sites(start=False, leakage={"maxRate": "10Mbit"}, ike={"rotationGrace": "1h"})
    renew("a", "b", KEY)
    renew("b", "a", KEY)
    net.start()
    net.wait_for_traffic()
    with net.numbered("a", "b", 1600, 200) as numbers:
        for name, other in ("a", "b"), ("b", "a"):
            renew(name, other, KEY.upper())
            net.reload(name)
            net.wait_for(name, other, lambda peer: peer["outdated"])
            time.sleep(1)
        for name, other in ("a", "b"), ("b", "a"):
            net.wait_for(name, other, lambda peer: not peer["outdated"])
    assert numbers == list(range(1600))


def test_a_tunnel_on_a_replaced_key_is_cut_within_seconds(sites):
    net = sites()
    use_key(net, "a", "b", KEY)
    net.reload("a")
    net.lan["a"].succeed("ping -c1 -w1 10.2.0.10")
    net.wait_for("a", "b", lambda peer: peer["state"] == "down", timeout=10)


def test_certificates_must_come_from_the_authority(sites):
    net = sites(start=False)
    own = keygen(net, "a", "ca")
    foreign = keygen(net, "b", "rogue")
    net.start()
    net.wait_for("a", "b", lambda peer: "not in certificate.caFile" in peer["cause"])
    keygen(net, "b", "ca")
    net.reload("b")
    net.wait_for_traffic()
    assert net.peer("a", "b")["ike"]["remoteId"] == "b.example.org"

    net.write(net.gateway["a"], f"{net.scratch}/junk", "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n")
    for change, error in (
        ({"keyFile": f"{net.scratch}/junk"}, "block is damaged"),
        ({"keyFile": foreign["keyFile"]}, "not the key of certFile"),
        (foreign, "it is for b.example.org"),
    ):
        net.configure("a", certificate=own | change)
        assert error in net.gateway["a"].fail("vpnguard gateway reload 2>&1")
    # The old key must still be loaded, to answer a new handshake.
    net.stop("b")
    net.start("b")
    net.wait_for_traffic()


@pytest.mark.parametrize(
    ("proposal", "mode", "cause"),
    [("x25519-ke1_mlkem768", "tunnel", "declined IP-TFS"), ("x25519", "iptfs", None)],
)
def test_a_peer_that_offers_less_is_refused(sites, proposal, mode, cause):
    """Site b's charon is given a weaker connection by hand."""
    net = sites(start=False)
    for name, other in ("a", "b"), ("b", "a"):
        use_key(net, name, other, KEY)
        net.configure(name, id=name, peers={other: {"id": other, "endpoint": None}}, ike={"answerStrangers": True})
    net.start()
    net.wait_for("b", "a", lambda _: net.status("b")["charon"])
    net.status("a")
    child = {"mode": mode, "reqid": 1, "local_ts": "10.2.0.0/24", "remote_ts": "10.1.0.0/24"}
    weak = {"remote_addrs": "192.0.2.1", "proposals": f"aes256gcm16-prfsha384-{proposal}"}
    weak |= {"local": {"auth": "psk", "id": "b"}, "remote": {"auth": "psk", "id": "a"}}
    weak |= {"children": {"a": child | {"esp_proposals": "aes256gcm16-esn"}}}
    net.write(net.gateway["b"], f"{net.scratch}/weak.conf", swan.conf({"connections": {"a": weak}}))
    swanctl = f'cd "$VPNGUARD_RUNTIME_DIR/gateway/charon"; {BUILD}/strongswan/sbin/swanctl'
    net.gateway["b"].succeed(f"{swanctl} --load-conns --file {net.scratch}/weak.conf")
    assert "NO_PROPOSAL_CHOSEN" in net.gateway["b"].fail(f"{swanctl} --initiate --child a")
    assert net.peer("a", "b")["sent"]["cells"] == 0
    if cause:
        assert cause in net.peer("a", "b")["cause"]
    else:
        net.reload("a", ike={"keyExchange": "classic"})
        net.gateway["b"].wait_until_succeeds(f"{swanctl} --initiate --child a", timeout=10)
        net.wait_for_traffic()
