"""Draws each workload's share of a copy's bandwidth, for tensorkit and its peers, as SVG."""

from html import escape
from pathlib import Path
from typing import Any

MARKS = {
    "eager": ("PyTorch eager", "#d55e00"),
    "compile": ("torch.compile", "#e69f00"),
    "jax": ("JAX", "#009e73"),
    "cub": ("CUB", "#cc79a7"),
}
BAR_COLOUR = "#9ecae9"
LEFT, TOP, ROW_HEIGHT, PIXELS_PER_PERCENT, WIDTH = 200, 72, 17, 5.4, 850


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.0f}" r="4" fill="{colour}" stroke="#fff" stroke-width="0.7"/>'


def bar(x: float, y: float, length: float) -> str:
    return f'<rect x="{x:.0f}" y="{y - 6:.0f}" width="{length:.1f}" height="12" fill="{BAR_COLOUR}"/>'


def draw(results: dict[str, Any], names: list[str], path: Path) -> None:
    bottom = TOP + ROW_HEIGHT * len(names)
    parts = [text(LEFT, 18, f"Share of a copy's bandwidth, {results['name']}"), bar(LEFT, 36, 24)]
    parts.append(text(LEFT + 30, 40, "tensorkit"))
    for place, (label, colour) in enumerate(MARKS.values(), start=1):
        parts += [dot(LEFT + 115 * place, 36, colour), text(LEFT + 115 * place + 9, 40, label)]
    for percent in range(0, 101, 25):
        x = LEFT + percent * PIXELS_PER_PERCENT
        parts += [f'<path d="M{x:.0f} {TOP - 10}V{bottom}" stroke="#ddd"/>', text(x, TOP - 14, f"{percent}%", "middle")]
    for place, name in enumerate(names):
        row, y = results["rows"][name], TOP + ROW_HEIGHT * place
        length = 100 * row["share"] * PIXELS_PER_PERCENT
        parts += [text(LEFT - 8, y + 4, name, "end"), bar(LEFT, y, length)]
        parts.append(text(WIDTH - 10, y + 4, f"{row['share']:.0%}", "end"))
        parts += [dot(LEFT + length * row["ms"] / ms, y, MARKS[peer][1]) for peer, ms in row["peers"].items()]
    path.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 6}" font-family="sans-serif" '
        'font-size="12">\n<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )
