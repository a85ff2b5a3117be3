"""Certificate files as authorities hand them out, and as people then save them. No daemon runs."""

import json
import subprocess
from pathlib import Path

import pytest

from harness.authority import DAY, Authority, joined, openssl
from harness.shell import ENVIRONMENT, LabError, run


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    folder = tmp_path_factory.mktemp("authority")
    root = Authority(folder, "root")
    issuing = Authority(folder, "issuing", root)
    issuing.root, issuing.files = root, issuing.issue_for("a")
    return issuing


def check(files, own="a.example.org"):
    """Returns the exit status and the messages."""
    links = {"wan": {"interface": "wan0"}, "lan": {"interface": "lan0", "subnets": ["10.1.0.0/24"]}}
    peers = {"b": {"subnets": ["10.2.0.0/24"], "id": "b.example.org"}}
    gateway = links | {"enable": True, "leakage": {"maxRate": "1Mbit"}, "id": own, "peers": peers}
    config = json.dumps(
        {"gateway": gateway | {"certificate": {key: file and str(file) for key, file in files.items()}}}
    )
    argv = ["vpnguard", "check", "--keys", "--config", "/dev/stdin"]
    done = subprocess.run(argv, input=config, capture_output=True, text=True, env=ENVIRONMENT, check=False)
    return done.returncode, done.stderr


SAVED = {
    "CRLF and a BOM": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "indented, with blank lines": lambda text: text.replace("\n", " \n\n    ").encode(),
    "a Latin-1 comment": lambda text: ("friendlyName: Müller\n" + text).encode("latin-1"),
    "joined with no last newline": lambda text: (text.strip() + text.strip()).encode(),
    "on one line": lambda text: text.replace("\n", " ").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_pem_is_read_however_it_was_saved(ca, tmp_path, way):
    for option, file in ca.files.items():
        (tmp_path / option).write_bytes(SAVED[way](Path(file).read_text()))
    assert check({option: tmp_path / option for option in ca.files}) == (0, "")


@pytest.mark.parametrize(
    ("option", "command"),
    [
        ("certFile", "x509 -in {certFile} -outform DER"),
        ("certFile", "crl2pkcs7 -nocrl -certfile {caFile} -certfile {certFile}"),
        ("certFile", "crl2pkcs7 -nocrl -certfile {certFile} -outform DER"),
        ("caFile", "x509 -in {caFile} -addtrust serverAuth -trustout"),
        ("keyFile", "ec -in {keyFile}"),
        ("keyFile", "ec -in {keyFile} -outform DER"),
        ("keyFile", "ec -in {keyFile} -aes128 -passout pass:secret"),
        ("keyFile", "pkcs8 -topk8 -in {keyFile} -passout pass:secret"),
        ("keyFile", "pkcs8 -topk8 -in {keyFile} -outform DER -passout pass:secret"),
        ("both", "pkcs12 -export -in {certFile} -inkey {keyFile} -passout pass:secret"),
        ("both", "pkcs12 -export -in {certFile} -inkey {keyFile} -passout pass:"),
        ("both", "pkcs12 -export -legacy -in {certFile} -inkey {keyFile} -passout pass:secret"),
    ],
)
def test_each_usual_format_is_read(ca, tmp_path, option, command):
    made, password = tmp_path / "made", tmp_path / "password"
    openssl(f"{command.format(**ca.files)} -out {made}")
    files = ca.files | ({"certFile": made, "keyFile": None} if option == "both" else {option: made})
    password.write_text("\ufeffsecret\r\n")
    assert check(files | {"passwordFile": password}) == (0, "")
    if "secret" in command:
        assert "certificate.passwordFile" in check(files)[1]
        password.write_text("wrong")
        assert "does not open it" in check(files | {"passwordFile": password})[1]


def test_one_file_may_hold_everything_in_any_order(ca, tmp_path):
    whole = joined(tmp_path / "all", ca.root.certificate, ca.files["keyFile"], ca.certificate, ca.files["certFile"])
    assert check({"certFile": whole, "caFile": whole}) == (0, "")


def test_a_file_that_will_not_work_is_named_with_the_cause(ca, tmp_path):
    files, other = ca.files, ca.issue_for("b")
    (tmp_path / "cut").write_text(Path(files["certFile"]).read_text()[:-100])
    (tmp_path / "page").write_text("<html>Please log in</html>")
    (tmp_path / "huge").write_bytes(bytes(2 << 20))
    namesake = Authority(tmp_path, "issuing")
    named = "subjectAltName=DNS:a.example.org"
    for option, change, cause in (
        ("keyFile", {"keyFile": other["keyFile"]}, "not the key of certFile"),
        ("certFile", {"certFile": files["keyFile"], "keyFile": files["certFile"]}, "swapped"),
        ("certFile", {"keyFile": None}, "no private key"),
        ("certFile", {"certFile": files["certFile"].replace(".pem", ".csr")}, "a request"),
        ("certFile", {"certFile": tmp_path / "cut"}, "cut short"),
        ("certFile", other, "it is for b.example.org"),
        ("certFile", ca.issue_for("a", (-2 * DAY, -DAY)), "expired on 20"),
        ("certFile", ca.issue_for("a", (DAY, 2 * DAY)), "not valid until 20"),
        ("certFile", ca.issue_for("a", key="rsa:1024"), "too weak"),
        ("certFile", ca.issue("/CN=a", named, digest="sha1"), "SHA-1"),
        ("certFile", ca.issue("/CN=a", named, "keyUsage=keyAgreement"), "digitalSignature"),
        ("certFile", ca.issue("/CN=a.example.org", "subjectAltName=DNS:*.example.org"), "it is for"),
        ("caFile", {"caFile": files["certFile"]}, "no authority"),
        ("caFile", {"caFile": tmp_path / "page"}, "holds no certificate"),
        ("caFile", {"caFile": tmp_path / "huge"}, "over 1024 KiB"),
        ("crlFile", {"crlFile": files["caFile"]}, "no revocation list"),
        ("crlFile", {"crlFile": namesake.revoke(namesake.issue_for("x")["certFile"])}, "not signed by"),
    ):
        status, message = check(files | change)
        assert status == 1 and f'certificate.{option} = "{(files | change)[option]}"'[:100] in message, message
        assert cause in message, message


def test_what_will_soon_not_work_gets_a_warning(ca, tmp_path):
    stranger = Authority(tmp_path, "stranger")
    for change, words in (
        ({"caFile": ca.root.certificate}, "add the missing CA"),
        (ca.issue_for("a", (-DAY, 20 * DAY)), "expires on"),
        ({"crlFile": stranger.revoke(stranger.issue_for("x")["certFile"])}, "is it the right list?"),
    ):
        status, message = check(ca.files | change)
        assert status == 0 and words in message


def test_openssl_accepts_what_our_authority_makes(tmp_path):
    def keygen(arguments):
        return run("vpnguard", "keygen", *arguments.split(), "--ca", tmp_path / "ca")

    def verify(name):
        command = (
            f"openssl verify -x509_strict -crl_check -CAfile {tmp_path}/ca/ca.pem {tmp_path}/{name}.pem 2>&1 || true"
        )
        return run("sh", "-c", command)

    run("vpnguard", "keygen", "ca", tmp_path / "ca")
    for name in "a.org", "b.org", "192.0.2.3":
        keygen(f"certificate {name} --out {tmp_path} --days 10")
    first = joined(tmp_path / "first.pem", tmp_path / "a.org.pem")
    keygen(f"renew a.org --out {tmp_path}")
    (tmp_path / "whole").mkdir()
    whole = joined(tmp_path / "whole/a.org.pem", first, tmp_path / "a.org.key")
    with pytest.raises(LabError, match="would be lost"):
        keygen(f"renew a.org --out {tmp_path}/whole")
    assert "PRIVATE KEY" in Path(whole).read_text()
    assert [row.split()[1] for row in keygen("list").splitlines()] == ["expiring", "expiring", "valid", "expiring"]
    # Its renewal has the same key.
    assert keygen(f"revoke {first}").count("is revoked") == 2
    for _ in range(2):
        keygen("revoke 192.0.2.3")
    assert all("certificate revoked" in verify(name) for name in ("first", "a.org", "192.0.2.3"))
    assert verify("b.org").endswith(": OK\n")
    assert openssl(f"crl -noout -text -in {tmp_path}/ca/ca.pem").count("Serial Number") == 3
