"""Traffic over time, as SVG."""

from dataclasses import dataclass
from html import escape

from .network import Packet

WIDTH, HEIGHT, LEFT, TOP, GAP = 400, 130, 64, 52, 56


@dataclass(frozen=True)
class Panel:
    title: str
    colour: str
    # In Mbit/s.
    rates: list[float]


def rates(packets: list[Packet], start: float, seconds: float, step: float) -> list[float]:
    totals = [0.0] * int(seconds / step)
    for packet in packets:
        if 0 <= (index := int((packet["time"] - start) // step)) < len(totals):
            totals[index] += packet["size"] * 8 / step / 1e6
    return totals


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def draw(panel: Panel, x: int, y: int, step: float) -> str:
    top, count, floor = max(panel.rates) * 1.15 or 1, len(panel.rates), y + HEIGHT
    path = "".join(
        f"V{floor - rate / top * HEIGHT:.1f}H{x + (n + 1) * WIDTH / count:.1f}" for n, rate in enumerate(panel.rates)
    )
    parts = [
        f'<path d="M{x} {floor}{path}V{floor}Z" fill="{panel.colour}"/>',
        f'<path d="M{x} {y}V{floor}h{WIDTH}" fill="none" stroke="#555"/>',
        text(x, y - 8, panel.title, 'font-weight="bold"'),
        text(x - 6, y + 10, f"{top:.2g}", 'text-anchor="end"'),
        text(x - 6, y + 26, "Mbit/s", 'text-anchor="end"'),
        text(x - 6, floor, "0", 'text-anchor="end"'),
    ]
    for second in range(0, int(count * step) + 1, 2):
        parts.append(text(x + second / step / count * WIDTH, floor + 16, f"{second} s", 'text-anchor="middle"'))
    return "\n".join(parts)


def svg(title: str, columns: list[list[Panel]], step: float) -> str:
    width, height = len(columns) * (LEFT + WIDTH) + 24, TOP + len(columns[0]) * (HEIGHT + GAP) - 28
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>', text(LEFT, 20, title, 'font-size="15"')]
    for across, column in enumerate(columns):
        for down, panel in enumerate(column):
            parts.append(draw(panel, LEFT + across * (LEFT + WIDTH), TOP + down * (HEIGHT + GAP), step))
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
    return "\n".join([f'<svg {frame} font-family="sans-serif" font-size="12">', *parts, "</svg>\n"])
