"""Containers that restart, redial, make random calls and are killed, on a kernel with lockdep and KASAN."""

import collections
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import cluster, guest, hooks, probes, tenants

MINUTES = float(os.environ.get("VPNGUARD_CHURN_MINUTES", "3"))
RED = {"outbound": [{"networks": ["192.0.2.254"]}]}
OPTIONS = {"tenants": tenants.TENANTS | {"red": tenants.TENANTS["red"] | RED}, "quarantine": "1s"}


def churn(host, end):
    """Returns how often each thing has happened."""
    number, totals = host.site.number, collections.Counter()
    chance = random.Random(number)
    turn = 0
    while True:
        turn += 1
        seed = 1000 * turn + number
        # The first two keep their slots, and so meet their last runs' connections. The third gets a new one.
        running = {
            f"red/dialler{number}": probes.command("redial", str(seed)),
            f"red/fuzzer{number}": f"sh -c 'for n in $(seq 999); do {probes.FOLDER}/fuzz {seed}$n 500; done'",
            f"blue/passing{seed}": probes.command("redial", str(seed)),
        }
        for identity, command in running.items():
            host.start(identity, command)
        host.machine.wait_until_succeeds(f"sleep 1; grep -q answered /run/red-dialler{number}.log", timeout=120)
        time.sleep(chance.uniform(0, 10))
        if turn % 4 == 0:
            host.machine.succeed("conntrack --flush; ip link delete vgoverlay")
        names = [identity.replace("/", "-") for identity in running]
        host.machine.succeed(*(f"crun kill {name} KILL" for name in chance.sample(names, len(names))))
        host.delete(*running)
        printed = host.machine.succeed("cat " + " ".join(f"/run/{name}.log" for name in names))
        assert "real address" not in printed and "Traceback" not in printed, printed[-3000:]
        totals.update(runs=len(running), answers=printed.count("answered"))
        totals.update(calls=500 * len(re.findall(r"^\d+$", printed, re.M)))
        hooks.assert_no_warning(host.machine)
        if time.monotonic() > end:
            return totals
        if turn % 12 == 0:
            host.stop_agent("KILL")
            host.start_agent()
            totals.update(agents=1)


def test_it_is_silent():
    probes.build()
    with cluster.running(OPTIONS, [probes.FOLDER]) as both:
        a, b = both.hosts.values()
        tenants.OUTSIDE.succeed(f"setsid --fork {probes.command('server', 'outside')} &>/dev/null")
        for host, name in (a, "a"), (b, "b"):
            # Otherwise only loopback connections are taken over from TIME_WAIT.
            host.machine.succeed("sysctl -qw net.ipv4.tcp_tw_reuse=1 net.ipv4.tcp_fastopen=3")
            host.start(f"red/{name}", probes.command("server", name))
        end = time.monotonic() + 60 * MINUTES
        with ThreadPoolExecutor() as pool:
            totals = sum(pool.map(churn, (a, b), (end, end)), collections.Counter())
        recycled = sum(int(host.machine.succeed("nstat -asz TcpExtTWRecycled").split()[2]) for host in (a, b))
        print(f"\n{MINUTES:g} minutes: {dict(totals)}, {recycled} connections taken over from TIME_WAIT")
        assert totals["answers"] and totals["calls"] and recycled
        tenants.wait_for(a.machine, "assert ask('10.88.0.21') == 'b 10.88.0.20'", "red-a")
        for host in a, b:
            # lockdep turns itself off when its tables are full.
            host.machine.succeed("grep -E 'debug_locks: +1' /proc/lockdep_stats")


def test_the_kernel_would_have_told():
    with pytest.raises(AssertionError, match=r"(?s)the kernel warned.*KASAN"), guest.booted() as machine:
        machine.succeed("mount -t debugfs debug /mnt; echo WRITE_AFTER_FREE >/mnt/provoke-crash/DIRECT")
