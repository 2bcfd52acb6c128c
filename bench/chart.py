#!/usr/bin/env python3
"""Draws benchmark results as SVG. peers.py calls it for the workloads. For the jobs:

bench/formulas/run.py --json jobs.json
bench/chart.py jobs.json docs/jobs.svg
"""

import argparse
import json
import math
from html import escape
from pathlib import Path
from typing import Any

MARKS = {
    "eager": ("PyTorch eager", "#d55e00"),
    "compile": ("torch.compile", "#e69f00"),
    "jax": ("JAX", "#009e73"),
    "cub": ("CUB", "#cc79a7"),
}
BAR_COLOUR, LOSS_COLOUR = "#9ecae9", "#f0b27a"
LEFT, TOP, ROW_HEIGHT, PIXELS_PER_PERCENT, WIDTH = 200, 72, 17, 5.4, 850


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.0f}" r="4" fill="{colour}" stroke="#fff" stroke-width="0.7"/>'


def bar(x: float, y: float, length: float, colour: str = BAR_COLOUR) -> str:
    return f'<rect x="{x:.0f}" y="{y - 6:.0f}" width="{length:.1f}" height="12" fill="{colour}"/>'


def grid_line(x: float, bottom: float, label: str) -> list[str]:
    return [f'<path d="M{x:.0f} {TOP - 10}V{bottom}" stroke="#ddd"/>', text(x, TOP - 14, label, "middle")]


def save(parts: list[str], bottom: int, path: Path) -> None:
    path.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 6}" font-family="sans-serif" '
        'font-size="12">\n<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def draw(results: dict[str, Any], names: list[str], path: Path) -> None:
    """Each workload's share of a copy's bandwidth, for tensorkit and its peers."""
    bottom = TOP + ROW_HEIGHT * len(names)
    parts = [text(LEFT, 18, f"Share of a copy's bandwidth, {results['name']}"), bar(LEFT, 36, 24)]
    parts.append(text(LEFT + 30, 40, "tensorkit"))
    for place, (label, colour) in enumerate(MARKS.values(), start=1):
        parts += [dot(LEFT + 115 * place, 36, colour), text(LEFT + 115 * place + 9, 40, label)]
    for percent in range(0, 101, 25):
        parts += grid_line(LEFT + percent * PIXELS_PER_PERCENT, bottom, f"{percent}%")
    for place, name in enumerate(names):
        row, y = results["rows"][name], TOP + ROW_HEIGHT * place
        length = 100 * row["share"] * PIXELS_PER_PERCENT
        parts += [text(LEFT - 8, y + 4, name, "end"), bar(LEFT, y, length)]
        parts.append(text(WIDTH - 10, y + 4, f"{row['share']:.0%}", "end"))
        parts += [dot(LEFT + length * row["ms"] / ms, y, MARKS[peer][1]) for peer, ms in row["peers"].items()]
    save(parts, bottom, path)


def draw_ratios(results: dict[str, Any], path: Path) -> None:
    """Each job's ratio to its fastest peer, on a logarithmic scale."""
    ratios = {name: row["ratio"] for name, row in results["rows"].items() if row.get("ratio")}
    bottom = TOP + ROW_HEIGHT * len(ratios)
    pixels_per_octave = 20 * PIXELS_PER_PERCENT
    even = LEFT + 2 * pixels_per_octave
    parts = [text(LEFT, 18, f"Speed beside the better of torch.compile and PyTorch eager, {results['machine']}")]
    parts += [text(even - 8, 40, "tensorkit is slower", "end"), text(even + 8, 40, "tensorkit is faster")]
    for octave in range(-2, 4):
        parts += grid_line(even + octave * pixels_per_octave, bottom, f"{2.0**octave:g}")
    for place, (name, ratio) in enumerate(ratios.items()):
        y, length = TOP + ROW_HEIGHT * place, math.log2(ratio) * pixels_per_octave
        parts += [text(LEFT - 8, y + 4, name, "end"), text(WIDTH - 10, y + 4, f"{ratio:.2f}", "end")]
        parts.append(bar(even, y, length) if length >= 0 else bar(even + length, y, -length, LOSS_COLOUR))
    save(parts, bottom, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    args = parser.parse_args()
    draw_ratios(json.loads(args.results.read_text()), args.chart)
