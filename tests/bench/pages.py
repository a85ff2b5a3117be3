"""The price of padding for users who load real web pages, beside the least that hindsight allows.

PAGES names a folder of HAR files, in which browsers record a page's requests. Every other one was used to tune the
policy, and this measures the rest.
"""

import functools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from statistics import mean, median, quantiles

from harness.network import Tree
from harness.shell import BUILD, run

from . import adaptive

BUDGET, SECONDS, USERS = 1.0, {1: 7200, 10: 1200, 50: 600}, (1, 10, 50)
# Recordings made through a proxy are slow, which would hide the tunnel's delay. So a pause is cut to this.
LONGEST_PAUSE = 0.05
# In decisions. The longer, the more delay hindsight accepts.
WINDOWS = 2, 3, 5, 8, 12


def size(entry: Tree) -> int:
    response = entry["response"]
    whole = max(response.get("bodySize") or 0, 0) + max(response.get("headersSize") or 0, 0)
    return max(int(response.get("_transferSize") or entry.get("_bytesIn") or whole), 1)


def page(file: Path) -> list[Tree]:
    """Each request follows the last that had ended before it began."""
    entries = json.loads(file.read_bytes())["log"]["entries"]
    starts = [datetime.fromisoformat(entry["startedDateTime"]).timestamp() for entry in entries]
    ends = [start + max(entry.get("time") or 0, 1) / 1000 for start, entry in zip(starts, entries, strict=True)]

    def request(start: float, entry: Tree) -> Tree:
        end, after = max(((end, at) for at, end in enumerate(ends) if end <= start), default=(min(starts), None))
        pause = start - end + max(entry["timings"].get("wait") or 0, 0) / 1000
        return {"after": after, "pause": min(pause, LONGEST_PAUSE), "bytes": size(entry)}

    return list(map(request, starts, entries))


@functools.cache
def simulated(file: Path, users: int, algorithm: str) -> Tree:
    return dict(
        json.loads(run(adaptive.program(), f"{users}:{file}", algorithm, str(BUDGET), "1", str(SECONDS[users])))
    )


def judged(file: Path, users: int, algorithm: str) -> Tree:
    found, unshaped = simulated(file, users, algorithm), simulated(file, users, "unshaped")
    times = [pair for pair in zip(found["pages"], unshaped["pages"], strict=True) if all(pair)]
    slower, third = [ours / theirs for ours, theirs in times], len(times) // 3
    return {
        "Mbit/s": 8e-6 * found["lan"] / SECONDS[users],
        "wire": found["wan"] / found["lan"],
        "changes": found["changes"],
        "page s": median(theirs for _, theirs in times),
        "slower": mean(slower),
        "95%": quantiles(slower, n=20)[-1],
        "first third": mean(slower[:third]),
        "last third": mean(slower[-third:]),
    }


def goals() -> dict[str, bool]:
    if not os.environ.get("PAGES"):
        print("\nSkipped: PAGES= does not name a folder of HAR files")
        return {}
    held_out = sorted(Path(os.environ["PAGES"]).glob("*.har"))[1::2]
    (file := BUILD / "pages.json").write_text(json.dumps(list(map(page, held_out))))
    print(f"\nUsers who load {len(held_out)} recorded pages, simulated at {BUDGET} bit/s; ratios are to unshaped")
    met = {}
    for users in USERS:
        ours = judged(file, users, "adaptive")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            names = [f"hindsight:{window}:{ours['changes']}" for window in WINDOWS]
            others = list(pool.map(functools.partial(judged, file, users), names))
        quick = [other for other in others if other["slower"] <= max(1.5, ours["slower"])]
        best = min(quick or others[:1], key=lambda other: other["wire"])
        print(f"{f'{users} users':12}", *(f"{name:>12}" for name in ours))
        for name, row in ("adaptive", ours), ("hindsight", best):
            print(f"{name:12}", *(f"{value:12.2f}" for value in row.values()), flush=True)
        met[f"{users} users' pages take at most 1.5 times as long, the last as the first"] = (
            max(ours["slower"], ours["last third"]) <= 1.5
        )
        met[f"{users} users' pages cost at most 3 times their bytes"] = ours["wire"] <= 3
    return met
