"""Options, assertions, and what the modules derive."""

import json
import os
import re

import pytest

from harness import derivations, nix
from harness.shell import ROOT, LabError, run

# For each configuration in cases.nix: the option that its message starts with, and part of the remedy.
SHARED_WITH_THE_PROGRAM = {
    "sameInterface": ("gateway.lan.interface", "an interface of its own"),
    "overlap": ("gateway.peers.b.subnets[0]", "overlaps 10.0.0.0/8 in lan.subnets[0]"),
    "overlap6": ("gateway.peers.b.subnets[0]", "overlaps fd00:1::/48"),
    "twoDefaults": ("gateway.peers.b.subnets[0]", "overlaps 0.0.0.0/0"),
    "keyInStore": ("gateway.peers.b.pskFile", "run-time path"),
    "bundleInStore": ("gateway.certificate.certFile", "run-time path"),
    "privateKeyInStore": ("gateway.certificate.keyFile", "run-time path"),
    "noCredential": ("gateway.peers.b.pskFile", "set gateway.certificate"),
    "tapOntoWan": ("tap.sessions.lan.to.interface", "name a monitoring link"),
    "managementOnLan": ("management.interface", "an interface of its own"),
}
ASSERTIONS = SHARED_WITH_THE_PROGRAM | {
    "oddPath": ("gateway.peers.b.pskFile", "rename the file"),
    "addressOutside": ("gateway.lan.addresses", "add its subnet"),
    "sharedIsOwn": ("gateway.lan.addresses", "an address of its own"),
    "routerAlone": ("gateway.wan.routers", "set wan.addresses"),
    "sshOnWan": ("gateway.wan.shared", "set management.interface"),
    "onePort": ("gateway.lan.interface", "give each its own port"),
    "coreZero": ("gateway.pacer.cpu", "pick another"),
    "otherIke": ("gateway.enable", "services.strongswan-swanctl holds"),
    "flush": ("gateway.enable", "flushRuleset = false"),
    "sshNowhere": ("management.interface", "name it"),
    "sshUnguarded": ("management.sshKeys", "firewall.enable = true"),
    "metricsOnWan": ("metrics.listenAddress", "management.addresses"),
    "unknownSite": ("network.site", "pick one of network.sites: a b c"),
    "unknownHub": ("network.hub", "pick one"),
    "nobodyCalls": ("network.sites.c.endpoint", "set network.hub"),
    "hubOverItsLine": ("network.sites.a.line.down", "whose rates add up to 218Mbit"),
    "noSuchTunnel": ("network.sites.b.to", "name one of its peers: a"),
    "noAddress": ("network.sites.c.address", "its gateway's address"),
    "unknownParty": ("network.rules[0].from", "one of: any a b c"),
    "vlanOfNothing": ("gateway.wan.port", "a VLAN needs a port"),
    "taggedBond": ("gateway.lan.links.lan1.bond", "a link of its own"),
    "sameTag": ("gateway.lan.links.lan1.vlan", "its own tag"),
    "bondedWan": ("gateway.lan.links.lan1.bond", "to the bond alone"),
    "routerElsewhere": ('gateway.lan.links.lan1.routes."10.1.0.128/25"', "within its addresses"),
    "pppoeWithLease": ("gateway.wan.pppoe.user", "remove wan.addresses"),
    "adminsWithoutGateway": ("management.admins", "use management.interface"),
    "serverOutOfReach": ("management.ntp", "within management.admins"),
    "dashboardOfNothing": ("dashboard.enable", "set network.sites.NAME.address"),
    "dashboardOnGateway": ("dashboard.enable", "on another machine"),
    "filterNowhere": ("filter.interfaces", "list the ports"),
    "vxlanShutOut": ("monitor.vxlanInterfaces", "list the links"),
    "containersWithoutIPv6": ("containers.enable", "enableIPv6 = true"),
    "tenantWithoutHost": ("containers.enable", "enable the container host"),
    "unknownTenant": ("containers.tenants", "web is in blue; declare that tenant"),
    "docker": ("containers.enable", "with podman, as root"),
    "podmanPorts": ("containers.tenants.red.containers.web.publish", "declare them here"),
    "etcdKeyInStore": ("containers.cluster.etcd.certificate.keyFile", "everyone can read"),
    "noWayToTheApi": ("containers.kubernetes.certificate", "either this or daemonSet"),
    "keysBeyondThePod": ("containers.cluster.etcd.certificate", "move them to /var/lib/secrets/vpnguard/"),
    "passwordBeyondThePod": ("containers.cluster.etcd.passwordFile", "move it to /var/lib/secrets/vpnguard/"),
    "unknownUnit": ("generations.fallback.units", "name one of systemd.services"),
    "noWayIn": ("management.sshKeys", "consoleLogin"),
}


@pytest.fixture(scope="module")
def cases():
    return nix.inspect("nixosConfigurations.site-a", "cases")


def check(text):
    return json.loads(run("vpnguard", "check", "--json", "--config", "/dev/stdin", stdin=text))


def gateway_of(cases, name):
    return json.loads(cases["passes"][name]["json"]["json"])["gateway"]


@pytest.mark.parametrize("name", ASSERTIONS)
def test_an_assertion_gives_the_path_and_the_remedy(cases, name):
    (option, remedy), (message,) = ASSERTIONS[name], cases["trips"][name]["failed"]
    assert message.startswith(f"services.vpnguard.{option} = ") and remedy in message
    if name in SHARED_WITH_THE_PROGRAM:
        with pytest.raises(LabError, match=rf"vpnguard\.{re.escape(option)}[ :].*{re.escape(remedy)}"):
            check(cases["trips"][name]["json"]["json"])


def test_every_assertion_has_a_case(cases):
    sources = "".join(path.read_text() for path in (ROOT / "modules").rglob("*.nix") if path.parent.name != "lib")
    tripped = [case["failed"][0] for case in cases["trips"].values()]
    remedies = re.findall(r'\bassertion\s+\(.*?"([^"\n]*; [^"\n$\\]*)', sources, re.S)
    assert len(remedies) > 12 and set(cases["trips"]) == set(ASSERTIONS)
    for remedy in remedies:
        assert any(remedy.rpartition("; ")[2] in message for message in tripped), remedy


def test_good_configurations_pass_both_judges(cases):
    for name, case in cases["passes"].items():
        assert case["failed"] == [], name
        assert check(case["json"]["json"])["gateway"]["bound"]["bitsPerSecond"] <= 1


def test_a_backup_line_and_a_partner_get_their_links(cases):
    found = cases["redundant"]
    backup, partner = (found["units"][f"10-vpnguard-{link}.network"] for link in ("wan1", "pair0"))
    assert "Gateway=198.51.100.254\nMetric=2048" in backup and "Domains=~b.example.org" in backup
    assert "Peer=172.31.0.2/32" in partner and "ConfigureWithoutCarrier=true" in partner
    assert "keepalived" in found["path"] and "pair0" in found["trustedInterfaces"]
    assert (found["checkReversePath"], found["ports"]) == ("loose", [500, 4500])
    assert gateway_of(cases, "redundant")["wan"]["backup"]["sendRate"] == "10Mbit"


def test_a_bad_configuration_fails_at_build_time(cases, packages):
    with pytest.raises(LabError, match=r"leakage\.tokens\.interval = \"1s\".*over leakage\.budget"):
        derivations.build(cases["overBudget"])
    assert json.loads(derivations.build(cases["passes"]["minimal"]["json"]).read_text())["gateway"]["enable"]


def test_the_filter_stands_alone_and_takes_a_list_from_the_store(cases):
    options = check(cases["alone"]["json"])["options"]
    assert options["gateway"] is None and options["filter"]["deny"] == ["192.0.2.7", "2001:db8::/32"]
    assert json.loads(cases["badList"]["json"])["filter"]["denyFiles"][0].startswith("/nix/store/")


def test_the_monitor_downloads_rules_only_if_asked(cases):
    offline, updating = cases["downloads"]
    assert (offline["service"], offline["timer"], offline["rules"][1:]) == (False, False, ["installed.rules"])
    assert (updating["service"], updating["timer"], updating["rules"][1:]) == (
        True,
        True,
        ["local.rules", "installed.rules", "suricata.rules"],
    )


def test_an_oci_container_joins_its_tenant(cases):
    found = cases["containers"]
    assert "--network=ns:/run/netns/vpnguard" in found["script"] and "vpnguard.container=red/web" in found["script"]
    assert "vpnguard-containers.service" in found["after"] and "-d 240.0.0.0/20" in found["firewall"]
    assert found["warnings"] == [] and "boot.kernelPackages" in found["otherKernel"][0]


def test_containerd_gets_the_handler_and_the_agent_one_way_to_run(cases):
    as_pod, as_unit = cases["pods"]
    options = check(as_pod["json"]["json"])["options"]["containers"]["kubernetes"]
    assert (options["node"], options["clusterDns"]) == ("nixos", "10.0.0.254")
    assert (as_pod["hasUnit"], as_unit["hasUnit"]) == (False, True) and "localhost/vpnguard" in as_pod["images"]
    assert "kubernetes.certificate.keyFile:/run/a.key" in as_unit["credentials"]
    assert as_pod["cri"]["cni"]["bin_dir"] == "/opt/cni/bin"
    assert as_unit["cri"]["cni"]["bin_dir"].endswith("-cni-plugins/bin")
    for found in as_pod, as_unit:
        assert found["cri"]["containerd"]["runtimes"]["vpnguard"]["options"]["BinaryName"].endswith("vpnguard-runtime")


def test_peers_follow_from_the_network(cases):
    mesh, hub, spoke, certified = (gateway_of(cases, name) for name in ("mesh", "hub", "spoke", "certificates"))
    assert mesh["peers"]["c"] == {
        "endpoint": None,
        "id": None,
        "leakage": {"maxRate": None, "minRate": None, "policy": None, "schedule": None, "share": 1},
        "moreEndpoints": [],
        "port": None,
        "pskFile": "/run/secrets/site-c",
        "subnets": ["10.3.0.0/24"],
    }
    assert (mesh["relay"], hub["relay"], spoke["relay"]) == (False, True, False) and hub["peers"] == mesh["peers"]
    assert {name: peer["subnets"] for name, peer in spoke["peers"].items()} == {"a": ["10.1.0.0/24", "10.3.0.0/24"]}
    assert spoke["lan"]["subnets"] == ["10.2.0.0/24"] and spoke["peers"]["a"]["endpoint"] == "192.0.2.1"
    assert (certified["id"], certified["peers"]["b"]["id"], certified["peers"]["b"]["pskFile"]) == (
        "a.example.org",
        "b.example.org",
        None,
    )


def test_rates_shares_and_budgets_follow_from_the_lines(cases):
    def terms(name):
        peers = gateway_of(cases, name)["peers"]
        return {peer: [own["leakage"][key] for key in ("policy", "maxRate", "share")] for peer, own in peers.items()}

    assert terms("starHub") == {"b": ["constant", "90Mbit", 9.49], "c": [None, "200Mbit", 14.15]}
    assert terms("starSpoke") == {"a": [None, "18Mbit", 4.25]}
    assert terms("meshByLines") == {"b": [None, "30Mbit", 5.48], "c": [None, "60Mbit", 7.75]}
    for name, own in ("starHub", 1), ("starSpoke", 0.5):
        stated = check(cases["passes"][name]["json"]["json"])["gateway"]
        assert (round(stated["bound"]["bitsPerSecond"], 3), round(stated["siteBound"], 3)) == (own, 2)


def test_a_links_name_in_a_rule_stands_for_its_subnets(cases):
    (rule,) = check(cases["passes"]["ruled"]["json"]["json"])["options"]["gateway"]["rules"]
    assert rule["from"] == ["10.2.0.128/26", "fd00:2:0:a::/64"]


def test_vlans_bonds_and_pppoe_are_rendered(cases):
    def lines(name):
        return set(cases["trunked"][f"10-vpnguard-{name}"].splitlines())

    assert {"Kind=vlan", "Id=7"} <= lines("wan0.netdev") and {"VLAN=wan0", "LinkLocalAddressing=no"} <= lines(
        "eth0.network"
    )
    assert "Mode=active-backup" in lines("lan0.netdev") and "Bond=lan0" in lines("eth1.network") & lines("eth2.network")
    assert {"VLAN=voice", "LinkLocalAddressing=no"} <= lines("lan0.network")
    assert {"Destination=10.1.64.0/18", "Gateway=10.1.20.2"} <= lines("voice.network")
    assert "DNS=192.0.2.53" in lines("vpnguard-ppp.network") - lines("wan0.network")
    assert gateway_of(cases, "trunked")["lan"]["links"]["voice"]["subnets"] == ["10.1.20.1/24", "10.1.64.0/18"]


def test_the_dashboard_asks_every_site_and_has_no_default_password(cases):
    desk = cases["desk"]
    assert [(one["labels"]["instance"], *one["targets"]) for one in desk["scrape"]] == [
        (name, f"10.{number}.0.0:9100") for number, name in enumerate("abc", 1)
    ]
    assert desk["security"]["admin_password"].startswith("$__file{") and desk["server"]["http_addr"] == "127.0.0.1"
    assert desk["failed"] == []


def test_the_module_does_nothing_until_enabled(cases):
    systems = cases["toplevels"]
    assert systems["disabled"] == systems["without"] != systems["existing"]


def test_the_image_for_a_bios_takes_the_hosts_size(cases):
    assert "truncate -s 8192M" in cases["biosImage"] and "mklabel msdos" in cases["biosImage"]


def test_it_fits_into_an_existing_system(cases):
    existing = cases["existing"]
    assert (existing["networkd"], existing["ports"], existing["wanPorts"]) == (False, [22], [500, 4500])
    assert ["describe LAN traffic" in warning for warning in existing["warnings"]] == [True]
    assert cases["ssh"] == {"everywhere": [], "management": [22]}


def test_links_cores_and_credentials_are_rendered(cases):
    office = cases["office"]
    lan, wan = (office["links"][f"10-vpnguard-{name}0.network"] for name in ("lan", "wan"))
    routes = re.findall(r"Destination=(\S+)\nGateway=10.1.0.254\n(?:Table=(\d+))?", lan)
    assert routes == [("0.0.0.0/0", "30312"), ("10.7.0.0/16", "")] and "IPv6AcceptRA=false" in lan
    assert {"DHCP=yes", "DNS=192.0.2.53", "NTP=192.0.2.123"} <= set(wan.splitlines())
    assert "DNSDefaultRoute=false" in wan and "~b.example.org" in wan and "~192" not in wan
    assert {"isolcpus=managed_irq,domain,2,3,6", "irqaffinity=0-1,4-5,7-N"} <= set(office["kernelParams"])
    assert "LoadCredential=peers.b.pskFile:/run/100%% secret\n" in office["keys"]


def test_the_options_page_is_current(cases):
    page = ROOT / "docs/options.md"
    if os.environ.get("UPDATE"):
        page.write_text(cases["doc"])
    assert page.read_text() == cases["doc"], "run `make options NIXPKGS=DIR`"
    rows = [line.split(" | ") for line in cases["doc"].splitlines() if line.startswith("| `gateway.leakage")]
    assert len(rows) > 10 and all(example for _, _, _, example, _ in rows)
