"""Runs the named benchmarks, or all of them, and fails if a goal is missed."""

import signal
import sys

from harness import lab

from . import (
    adaptive,
    applying,
    congestion,
    containers,
    evidence,
    failover,
    filter,
    forecast,
    hooks,
    hub,
    inbound,
    lossy,
    ovs,
    pages,
    paths,
    questions,
    saturated,
    shaped,
    signalling,
    speed,
    stages,
    tap,
)

BENCHMARKS = {
    "speed": speed.offloaded,
    "plain": speed.plain,
    "buffers": speed.buffers,
    "stages": stages.goals,
    "small": shaped.small,
    "prompt": shaped.prompt,
    "workloads": adaptive.in_simulation,
    "pages": pages.goals,
    "loads": adaptive.in_the_lab,
    "web": adaptive.browsing,
    "forecast": forecast.goals,
    "hub": hub.goals,
    "crowd": hub.crowded,
    "applying": applying.goals,
    "congestion": congestion.goals,
    "lossy": lossy.goals,
    "failover": failover.goals,
    "questions": questions.goals,
    "defences": evidence.defences,
    "alarms": evidence.false_alarms,
    "limit": evidence.limit,
    "inbound": inbound.goals,
    "signalling": signalling.goals,
    "dropping": filter.drop_rates,
    "saturated": saturated.goals,
    "honest": filter.honest,
    "flooded": filter.under_flood,
    "sources": filter.memory,
    "tap": tap.goals,
    "ovs": ovs.goals,
    "hooks": hooks.goals,
    "containers": containers.starts,
    "thousand": containers.thousand,
    "paths": paths.goals,
}


def main(names: list[str]) -> int:
    if not set(names) <= set(BENCHMARKS):
        sys.exit(f"error: choose from {', '.join(BENCHMARKS)}")
    goals = {goal: met for name in names or BENCHMARKS for goal, met in BENCHMARKS[name]().items()}
    print("", *(f"{'met' if met else 'MISSED':>6}: {goal}" for goal, met in goals.items()), sep="\n")
    return 0 if all(goals.values()) else 1


signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    sys.exit(main(sys.argv[1:]))
finally:
    lab.down()
