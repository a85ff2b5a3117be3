"""Updates, through real firmware, NixOS's own installers of the boot loaders, and the real switch."""

import pytest

from harness import host, nix, topology
from harness.host import PROFILE, Host
from harness.machine import Machine
from harness.network import Network

WAN = Machine(topology.WAN)


@pytest.fixture(scope="module")
def ssh(ssh_options):
    return f"ssh {ssh_options} root@192.0.2.1"


class Story:
    def __init__(self, machine, systems, firmware):
        self.machine, self.systems, self.firmware = machine, systems, firmware

    def boot(self):
        self.machine.start(self.firmware, loader=True)

    def verdict(self):
        said = "sleep 3; journalctl -b -o cat -u vpnguard-boot | grep -E 'has booted|did not boot'"
        return self.machine.wait_until_succeeds(said, timeout=200)

    def install(self, name, action):
        self.machine.switch(self.systems[name], action)

    def fails_twice(self, name, sign):
        self.install(name, "boot")
        self.machine.shut_down()
        for _ in range(2):
            self.boot()
            self.machine.wait_for_reboot()
            assert sign in self.machine.screen()
        self.boot()
        assert "did not boot" in self.verdict() and self.machine.failed_units() == ["vpnguard-boot.service"]


@pytest.fixture(scope="module", params=["efi", "bios"])
def story(request, build, ssh):
    """One machine for all the tests of a firmware, which run in their order."""
    systems = build(nix.inspect("nixosConfigurations.site-a", "generations", request.param))
    with host.lab_of(1) as ((site,), hosts):
        hosts.append(machine := Host(site, [systems["first"], *systems.values()]))
        story = Story(machine, systems, request.param)
        with Network({}, {}, WAN, machine.home).capture("a") as story.packets:
            machine.start(request.param)
            machine.assert_sound()
        machine.succeed(*(f"ln -s {path} /nix/var/nix/gcroots/test-{name}" for name, path in systems.items()))
        machine.install_loader()
        yield story


def test_it_has_a_way_out_but_asks_nobody_unnamed(story):
    assert "via 192.0.2.254" in story.machine.succeed("ip route get 198.18.0.1")
    assert story.packets and [packet for packet in story.packets if packet["kind"] != "discovery"] == []
    assert "FallbackDNS=" in story.machine.succeed("cat /etc/systemd/resolved.conf").splitlines()


def test_a_key_stick_is_mounted_when_it_comes(story):
    make = "mkdir /tmp/keys; echo key >/tmp/keys/site-b; mkfs.ext4 -q -L VPNGUARD -d /tmp/keys /tmp/stick 8M"
    device = story.machine.succeed(f"{make} >&2; losetup --find --show /tmp/stick").strip()
    story.machine.wait_until_succeeds("grep key /var/lib/secrets/site-b")
    story.machine.succeed(f"umount /var/lib/secrets; losetup --detach {device}")


def test_a_switch_that_would_strand_the_machine_is_refused(story, ssh):
    machine, stranded = story.machine, story.systems["stranded"]
    menu = "find /boot -type f -name '*.c*' | sort | xargs cat"
    before = machine.succeed(menu)
    refusal = WAN.fail(f"{ssh} {stranded}/bin/switch-to-configuration switch 2>&1", timeout=200)
    reasons = {
        "efi": [
            'fileSystems."/boot".device = "/dev/disk/by-label/elsewhere": this machine has no such disk',
            'fileSystems."/".fsType = "xfs": / is ext4',
            'management.interface = "enp9s0": this machine has no such port; name one of enp1s0',
            "management.sshKeys = []: someone is logged in by SSH",
        ],
        "bios": ["started by a BIOS; set boot.loader.grub.device"],
    }[story.firmware]
    assert [reason for reason in reasons if reason not in refusal] == [] and refusal.count("error: ") == len(reasons)
    assert (machine.running(), machine.succeed(menu)) == (story.systems["first"], before) and before


def test_a_switch_that_would_rename_a_port_is_refused(story):
    machine, folder = story.machine, "/etc/systemd/network"
    link = "printf '[Match]\\nPermanentMACAddress={}\\n[Link]\\nName=enp1s0\\n' >{}/{}.link".format
    rename = "udevadm control --reload; udevadm trigger --settle --action=add /sys/class/net/enp1s0"
    check = "{}/bin/switch-to-configuration check 2>&1".format

    machine.succeed(check(story.systems["second"]), link(machine.mac("lan0"), folder, "05-vpnguard-port-enp1s0"))
    assert "an answer to 'vpnguard ports' says otherwise" in machine.fail(check(story.systems["second"]))
    machine.succeed(f"rm {folder}/05-*", link(machine.mac("wan0"), folder, "10-vpnguard-old"), rename)
    assert "enp1s0 would lose its name" in machine.fail(check(story.systems["first"]))
    machine.succeed(f"rm {folder}/10-vpnguard-old.link", rename, check(story.systems["first"]))


def test_a_kernel_that_panics_gives_way_to_the_last_generation_that_booted(story):
    # By then, the first generation is older than those that the menu keeps.
    story.install("second", "switch")
    story.install("third", "boot")
    story.fails_twice("panics", "Kernel panic")
    assert story.machine.running() == story.systems["first"]


def test_a_generation_whose_units_do_not_start_gives_way_too(story):
    if story.firmware == "bios":
        pytest.skip("the judge is the same under both boot loaders")
    story.fails_twice("lame", "Failed to start")
    assert story.machine.running() == story.systems["first"]
    said = story.machine.succeed("journalctl -b -1 -o cat -u vpnguard-boot")
    print(said)
    # An emulated machine may be late with other units too.
    assert "sshd.service" in said.partition("not running: ")[2].partition("\n")[0].split(), said


def test_old_generations_are_collected_but_not_the_last_that_booted(story):
    machine, systems = story.machine, story.systems
    story.install("third", "switch")
    assert machine.failed_units() == []
    machine.succeed("rm /nix/var/nix/gcroots/test-*; systemctl start nix-gc", timeout=400)
    machine.succeed(f"test $(ls -d {PROFILE}-*-link | wc -l) = 2", "systemctl is-active nix-gc.timer")
    machine.fail(f"test -e {systems['second']}")
    assert machine.succeed(f"readlink -e {PROFILE}-profiles/booted").strip() == systems["first"]


def test_a_generation_that_boots_stays_and_the_menu_has_no_editor(story):
    machine = story.machine
    # As nixos-rebuild does before a switch that is then refused.
    machine.succeed(f"nix-env --profile {PROFILE} --set {story.systems['first']}")
    machine.shut_down()
    story.boot()
    if story.firmware == "bios":
        machine.expect("executed automatically")
        machine.type("e", "Enter username")
        machine.type("\r\r", "GNU GRUB")
        # An older generation can be chosen, but not edited.
        machine.type("vv\r", "Configuration")
        machine.type("e", "Enter username")
        machine.crash()
        story.boot()
    assert "has booted" in story.verdict() and machine.running() == story.systems["third"]
    assert machine.succeed(f"readlink -e {PROFILE}-profiles/booted").strip() == story.systems["third"]
    # The menu still names the first generation, so the collector must spare it.
    assert "gcroots/vpnguard/fallback" in machine.succeed(f"nix-store --query --roots {story.systems['first']}")
    if story.firmware == "efi":
        machine.succeed("grep -x 'editor 0' /boot/loader/loader.conf", "ls /boot/loader/entries/vpnguard-*")
        machine.fail("ls /boot/loader/entries/*+*")
    else:
        machine.fail("grep vpnguard /boot/grub/grubenv")
