"""The plots of the adaptive policy."""

import itertools

from harness.plot import text

WIDTH, HEIGHT, LEFT, TOP, GAP = 400, 130, 64, 56, 60
COLOURS = {"adaptive": "#26b", "paper": "#c22", "unshaped": "#555"}


def frame(title: str, most: float, marks: dict[float, str]) -> str:
    parts = [f'<path d="M0 0V{HEIGHT}H{WIDTH}" fill="none" stroke="#555"/>', text(0, -8, title, 'font-weight="bold"')]
    parts += [text(-6, y, f"{value:.0f}", 'text-anchor="end"') for y, value in ((10, most), (HEIGHT, 0))]
    parts += [text(share * WIDTH, HEIGHT + 16, words, 'text-anchor="middle"') for share, words in marks.items()]
    return "".join(parts)


def rates(title: str, algorithm: str, totals: list[list[int]]) -> str:
    """`totals` has the LAN's and the WAN's bytes after each second."""
    most, pitch = 210, WIDTH / (len(totals) - 1)
    lan, wan = (
        "".join(
            f"V{HEIGHT * (1 - 8e-6 * (b[side] - a[side]) / most):.0f}h{pitch:.2f}"
            for a, b in itertools.pairwise(totals)
        )
        for side in (0, 1)
    )
    paths = f'<path d="M0 {HEIGHT}{lan}V{HEIGHT}Z" fill="#bbb"/>'
    paths += f'<path d="M0 {HEIGHT}{wan}" fill="none" stroke="{COLOURS[algorithm]}"/>'
    return paths + frame(title, most, {0: "0", 1: f"{len(totals) - 1} s"})


def trade(title: str, budgets: list[float], curves: dict[str, list[float]]) -> str:
    most, shares = 1.1 * max(map(max, curves.values())), [(at + 0.5) / len(budgets) for at in range(len(budgets))]
    parts = [frame(title, most, {share: f"{budget:g} bit/s" for share, budget in zip(shares, budgets, strict=True)})]
    for algorithm, values in curves.items():
        points = " ".join(f"{x * WIDTH:.0f},{HEIGHT * (1 - y / most):.1f}" for x, y in zip(shares, values, strict=True))
        parts.append(f'<polyline points="{points}" fill="none" stroke-width="2" stroke="{COLOURS[algorithm]}"/>')
    return "".join(parts)


def svg(title: str, rows: list[list[str]]) -> str:
    width, height = 2 * (LEFT + WIDTH) + 24, TOP + len(rows) * (HEIGHT + GAP) - 30
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>', text(LEFT, 20, title)]
    for down, row in enumerate(rows):
        for across, panel in enumerate(row):
            parts.append(
                f'<g transform="translate({LEFT + across * (LEFT + WIDTH)} {TOP + down * (HEIGHT + GAP)})">{panel}</g>'
            )
    size = f'viewBox="0 0 {width} {height}" width="{width}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
