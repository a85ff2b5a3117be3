"""What the modules decide about a machine's network, keys and drivers, and the ISO's boot menus."""

import re

import pytest
from conftest import SYSTEM

from harness import boot_files, host, nix, systems, vm
from harness.shell import ROOT, run

# What the hardware calls itself.
DISK_CONTROLLERS = {
    "eMMC on an Atom": "acpi:80860F14:",
    "eMMC by PCI": "pci:v00008086d000031CCsv00000000sd00000000bc08sc05i01",
    "the card itself": "mmc:block",
    "Hyper-V": "vmbus:d96361baa104294db60572e2ffb1dc7f",
    "VMware": "pci:v000015ADd000007C0sv00000000sd00000000bc01sc07i00",
    "Xen": "xen:vbd",
    "MegaRAID": "pci:v00001000d0000005Dsv00000000sd00000000bc01sc04i00",
}


@pytest.fixture(scope="module")
def found():
    return nix.inspect("nixosConfigurations.site-a", "appliance")


def test_a_machine_waits_only_for_a_link_that_can_come_online(found):
    assert found["waits"] == {
        "consoleOnly": [False, False],
        "lanOnly": [False, True],
        "gateway": [True, False],
        "managedMonitor": [True, True],
        "managedGateway": [True, True],
    }


def test_management_is_a_gateways_way_out_only_if_asked(found):
    assert found["managementRoutes"] == {"monitor": [30313, "main"], "gateway": [30313], "asked": [30313, "main"]}


def test_the_resolver_that_networkd_brings_knows_no_public_server(found):
    assert "FallbackDNS=" in found["resolver"].splitlines()


def test_each_part_opens_the_firewall_unless_told_not_to(found):
    opened, closed = found["firewall"]
    assert sorted(opened["ports"]) == [22, 500, 4500, 4789, 8473, 8474, 9100] and opened["rules"].count("accept") == 3
    # What is left is inside the cluster's encryption, or the answers to a gateway's own pings inside.
    assert closed["ports"] == [8473] and closed["rules"].count("accept") == closed["rules"].count("echo-reply") == 1


def test_an_appliances_keys_outlast_a_reboot(found):
    assert found["keyDirectories"] == ["/var/lib/secrets", "/run/secrets", "/run/secrets"]


def test_the_fallback_has_grubs_tools_under_efi_too(found):
    (hook,) = (path for path in found["grubUnderEfi"] if path.endswith("-vpnguard-grub.drv"))
    assert re.search(r"-grub-[\d.]+/bin", nix.in_store(hook).read_text())


def modprobe(*arguments):
    return run("modprobe", "-d", boot_files.shipped(), "-S", boot_files.release(), *arguments)


@pytest.mark.parametrize("name", DISK_CONTROLLERS)
def test_the_initrd_has_the_driver_for_a_usual_disk(found, name):
    assert set(modprobe("--resolve-alias", DISK_CONTROLLERS[name]).split()) & set(found["drivers"])


def test_no_driver_is_misspelt(found):
    # A name that the kernel lacks would fail the build.
    ours = re.findall(r'^ +"(\w+)"$', (ROOT / "modules/appliance/hardware.nix").read_text(), re.M)
    assert len(ours) > 15 and set(ours) <= set(found["drivers"])
    modprobe("--show-depends", "--all", *ours)


def test_the_isos_menus_have_no_editor(build):
    sources = "iso: map (file: { inherit (file) target; path = file.source.drvPath or null; })"
    contents = nix.evaluate(
        f"packages.{SYSTEM}.gateway-iso", "--apply", f"{sources} iso.passthru.config.isoImage.contents"
    )
    menus = ("/EFI", "/boot/efi.img", "/isolinux/isolinux.cfg")
    built = build({file["target"]: file["path"] for file in contents if file["target"] in menus})
    folder, image, isolinux = (systems.path_of(built[target]) for target in menus)
    assert {"ALLOWOPTIONS 0", "NOESCAPE 1"} <= set(isolinux.read_text().splitlines())
    assert run("mtype", "-i", image, "::/EFI/BOOT/grub.cfg") == (folder / "BOOT/grub.cfg").read_text()

    with host.lab_of(1) as ((site,), _):
        machine = vm.Emulated(site, "gw")
        machine.power_on([*vm.ONE_CPU, *host.FIRMWARE["efi"], "-drive", f"file={image},format=raw,snapshot=on"])
        machine.expect("executed automatically", timeout=100)
        machine.type("e", "Enter username")
        # The kernel is not on this part of the medium, but GRUB goes for it without a password.
        machine.type("\r\r", "GNU GRUB")
        machine.type("\r", "you need to load the kernel first")
