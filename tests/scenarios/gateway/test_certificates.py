"""A certificate's life: issued, renewed, revoked and expired, by our authority and by an outside one."""

import json
import time
from pathlib import Path

import pytest

from harness.authority import DAY, Authority, install, joined, keygen, openssl
from harness.faults import IKE, filter_wan, route_site_a
from harness.shell import BUILD

pytestmark = pytest.mark.patient

SLOW = {"maxRate": "2Mbit"}


def refused(net, name, other, words, timeout=20):
    net.wait_for(name, other, lambda peer: peer["state"] == "down" and words in peer["cause"], timeout)
    net.lan[other].fail(f"ping -c2 -i0.2 -w1 {net.sites[name].host}")


def test_a_revoked_peer_is_cut_off_and_no_other_notices(sites):
    # The IKE SAs are rekeyed meanwhile, and each successor must be held to its certificate.
    net = sites(3, start=False, leakage=SLOW, ike={"rekeyInterval": "1s"})
    for name in "abc":
        keygen(net, name)
    net.start()
    net.wait_for_traffic("a", "b")
    net.wait_for_traffic("a", "c")
    a, ca = net.gateway["a"], f"--ca {net.scratch}/ca"
    stale = joined(net.scratch / "stale", net.scratch / "ca/ca.pem")
    with net.unbroken("c", "a", 50):
        a.wait_until_succeeds(f"grep 'IKE_SA b.* rekeyed between' {a.log}")
        assert "b.example.org is revoked" in a.succeed(f"vpnguard keygen revoke b.example.org {ca}")
        net.reload("a")
        refused(net, "a", "b", "was revoked on", timeout=5)
    assert not net.peer("a", "c")["outdated"]
    net.configure("a", certificate={"caFile": stale})
    assert "has a newer revocation list" in a.fail("vpnguard gateway reload 2>&1")
    states = {row["id"]: row["state"] for row in json.loads(a.succeed(f"vpnguard keygen list --json {ca}"))}
    assert states == {"a.example.org": "valid", "b.example.org": "revoked", "c.example.org": "valid"}
    assert "is revoked" in a.fail(f"vpnguard keygen renew b.example.org {ca} --out {net.scratch} 2>&1")
    assert "was revoked on" in net.gateway["b"].fail("vpnguard check --keys 2>&1")

    keygen(net, "b")
    net.reload("b")
    net.wait_for_traffic()


def test_a_peer_cannot_outlast_its_revocation_by_stalling_a_rekey(sites):
    net = sites(start=False, leakage=SLOW)
    for name in "ab":
        keygen(net, name)
    net.configure("a", peers={"b": {"endpoint": None}})
    net.start()
    net.wait_for_traffic()
    # IKE_FOLLOWUP_KE is exchange 44.
    filter_wan(net, f"{IKE} @th,240,8 44 drop")
    swanctl = f'cd "$VPNGUARD_RUNTIME_DIR/gateway/charon"; {BUILD}/strongswan/sbin/swanctl'
    net.gateway["b"].succeed(f"{swanctl} --rekey --ike a")
    net.gateway["a"].wait_until_succeeds(f"{swanctl} --list-sas | grep REKEYING")
    net.gateway["a"].succeed(f"vpnguard keygen revoke b.example.org --ca {net.scratch}/ca", "vpnguard gateway reload")
    refused(net, "a", "b", "was revoked on", timeout=5)


@pytest.mark.parametrize("form", ["beside the CA", "DER", "of the issuing CA"])
def test_an_outside_list_cuts_a_peer_off(sites, form):
    net = sites(start=False, leakage=SLOW)
    root = Authority(net.scratch, "root")
    issuing = Authority(net.scratch, "issuing", root)
    install(net, "a", root.issue_for("a"))
    files = issuing.issue_for("b")
    chain = joined(net.scratch / "chain", files["certFile"], issuing.certificate)
    install(net, "b", files | {"certFile": chain, "caFile": str(root.certificate)})
    net.start()
    net.wait_for_traffic()
    crl = root.revoke(issuing.certificate) if form == "of the issuing CA" else issuing.revoke(files["certFile"])
    if form == "beside the CA":
        change = {"caFile": joined(net.scratch / "both", root.certificate, issuing.certificate, crl)}
    else:
        openssl(f"crl -in {crl} -outform DER -out {crl}.der")
        change = {"crlFile": f"{crl}.der"}
    net.reload("a", certificate=change)
    refused(net, "a", "b", "was revoked on", timeout=5)
    assert "gateway_revocation_list_expiry_timestamp_seconds 1" in net.gateway["a"].succeed("vpnguard metrics")


@pytest.mark.parametrize("change", ["id", "authority"])
def test_the_old_holder_is_cut_off_by_a_new(sites, change):
    net = sites(start=False, leakage=SLOW, ike={"rotationGrace": "1h"})
    ca = Authority(net.scratch, "ca")
    for name in "ab":
        install(net, name, ca.issue_for(name))
    net.start()
    net.wait_for_traffic()
    if change == "id":
        net.reload("a", peers={"b": {"id": "b2.example.org"}})
    else:
        net.reload("a", certificate={"caFile": str(Authority(net.scratch, "other").certificate)})
    net.wait_for("a", "b", lambda peer: peer["state"] == "down", timeout=5)
    net.lan["b"].fail("ping -c5 -i0.5 -w4 10.1.0.10")


def test_renewal_loses_nothing_even_at_a_hub_that_never_calls(sites):
    net = sites(start=False, leakage=SLOW, ike={"rotationGrace": "20s"})
    route_site_a(net)
    nat = "type nat hook postrouting priority 100; ip saddr 203.0.113.1 meta l4proto udp masquerade to :20000-30000"
    net.wan.succeed(f"nft 'table ip nat {{ chain nat {{ {nat}; }}; }}'")
    folders = {name: Path(keygen(net, name)["certFile"]).parent for name in "ab"}
    net.configure("b", peers={"a": {"endpoint": None}})
    net.start()
    net.wait_for_traffic()
    with net.unbroken("a", "b", 100):
        for name, other in "ba", "ab":
            renew = f"vpnguard keygen renew {name}.example.org --ca {net.scratch}/ca --out {folders[name]} --days 999"
            net.gateway[name].succeed(renew, "vpnguard gateway reload")
            net.wait_for(other, name, lambda peer: peer["certificate"]["expiresSeconds"] > time.time() + 998 * DAY)
            net.wait_for(name, other, lambda peer: not peer["outdated"])


def test_expiry_is_announced_then_ends_the_tunnel_and_is_named_at_both_ends(sites):
    net = sites(start=False, leakage=SLOW)
    ca = Authority(net.scratch, "ca")
    install(net, "a", ca.issue_for("a"))
    install(net, "b", files := ca.issue_for("b", (-DAY, 15)))
    net.start()
    net.wait_for_traffic()
    ends = net.status("b")["certificate"]
    for name, metric in ("a", 'peer_certificate_expiry_timestamp_seconds{peer="b"}'), ("b", "_seconds"):
        assert any(f"expires on {ends['expires']}" in warning for warning in net.status(name)["warnings"])
        assert f"{metric} {ends['expiresSeconds']}" in net.gateway[name].succeed("vpnguard metrics")
    refused(net, "a", "b", f"expired on {ends['expires']}")
    (problem,) = net.status("b")["problems"]
    assert problem["cause"] == "certificate" and files["certFile"] in problem["text"] and "expired" in problem["text"]
    # Other changes still go through.
    net.reload("b", queue={"delay": "60ms"})
    net.configure("b", certificate=ca.issue_for("b", (DAY, 2 * DAY)))
    assert "is not valid until" in net.gateway["b"].fail("vpnguard gateway reload 2>&1")
    net.reload("b", certificate=ca.issue_for("b"))
    net.wait_for_traffic()


def test_an_issuing_ca_alone_and_a_pkcs12_bundle(sites):
    net = sites(start=False, leakage=SLOW)
    root = Authority(net.scratch, "root")
    issuing, sibling = (Authority(net.scratch, name, root) for name in ("issuing", "sibling"))
    own, bundle, password = issuing.issue_for("a", key="rsa:2048"), f"{net.scratch}/a.p12", net.scratch / "password"
    password.write_text("pass word\r\n")
    export = f"pkcs12 -export -in {own['certFile']} -inkey {own['keyFile']} -certfile {issuing.certificate}"
    openssl(f"{export} -out {bundle} -passout", "pass:pass word")
    install(net, "a", {"certFile": bundle, "caFile": bundle, "passwordFile": str(password)})
    files = sibling.issue_for("b")
    chain = joined(net.scratch / "chain", files["certFile"], sibling.certificate, root.certificate)
    install(net, "b", files | {"certFile": chain, "caFile": str(root.certificate)})
    net.start()
    refused(net, "a", "b", '"CN=root", which is not in certificate.caFile')
    net.reload("b", certificate=issuing.issue_for("b", key="ed25519"))
    net.wait_for_traffic()


def test_subjects_in_any_spelling_tell_peers_apart(sites):
    net = sites(3, start=False, leakage=SLOW)
    ca = Authority(net.scratch, "ca")
    spellings = {
        "a": "C=DE, O=Müller, Inc., CN={}",
        "b": "cn={},o=M\\C3\\BCLLER\\, INC.,c=de",
        "c": 'subject=C = DE, O = "Müller, Inc.", CN = {}',
    }
    for name, spelling in spellings.items():
        install(net, name, ca.issue(f"/C=DE/O=Müller, Inc./CN={name}"))
        peers = {other: {"id": spelling.format(other)} for other in "abc" if other != name}
        net.configure(name, id=spelling.format(name), peers=peers)
    net.configure("a", peers={"b": {"endpoint": None}, "c": {"endpoint": None}})
    net.start()
    for ends in "ab", "ac", "bc":
        net.wait_for_traffic(*ends)

    # c claims b's subnet, with its own certificate.
    net.stop("b")
    net.stop("c")
    net.configure("c", lan={"subnets": ["10.2.0.0/24"]}, peers={"b": None})
    net.start("c")
    net.wait_for("a", "c", lambda peer: "no subnets in common" in (peer["cause"] or ""))
    assert net.peer("a", "b")["state"] == "down"


def test_a_common_name_counts_only_without_host_names(sites):
    net = sites(start=False, leakage=SLOW)
    ca = Authority(net.scratch, "ca")
    install(net, "a", ca.issue("/CN=A.Example.org"))
    install(net, "b", ca.issue("/CN=b.example.org"))
    net.start()
    net.wait_for_traffic()
    net.stop("b")
    # Site b's own check would refuse this id, so it goes by its subject.
    net.configure("b", id="CN=b.example.org", certificate=ca.issue("/CN=b.example.org", "subjectAltName=DNS:x.org"))
    net.configure("b", peers={"a": {"endpoint": None}}, ike={"answerStrangers": True})
    net.start("b")
    net.wait_for("a", "b", lambda peer: peer["state"] == "down")
    net.lan["b"].fail("ping -c5 -i0.5 -w4 10.1.0.10")


def test_the_cnsa_suites(sites):
    net = sites(start=False, leakage=SLOW, ike={"keyExchange": "cnsa"})
    ca = Authority(net.scratch, "ca")
    install(net, "a", ca.issue_for("a"))
    install(net, "b", ca.issue_for("b", key="rsa:2048"))
    assert "CNSA does not allow" in net.gateway["b"].fail("vpnguard check --keys 2>&1")
    net.configure("b", certificate=ca.issue_for("b", key="rsa:3072"), ike={"keyExchange": "hybrid"})
    net.start()
    net.wait_for("a", "b", lambda peer: "no proposal in common" in peer["cause"])
    net.reload("b", ike={"keyExchange": "cnsa-classic"})
    net.wait_for_traffic()
    agreed = net.peer("a", "b")["ike"]
    assert (agreed["keyExchange"], agreed["cipher"]) == ("ECP_384 + ML_KEM_1024", "AES_GCM_16-256 with ESN")
    assert "with RSA_EMSA_PKCS1_SHA2_384 successful" in net.gateway["a"].log.read_text()
