"""Costs as pictures: a bar of text, and running totals as an SVG file."""

import sys
from collections.abc import Mapping, Sequence
from html import escape

_BAR_CHARS = 20
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 860, 440, 90, 660, 50, 370
_COLOURS = (
    "#555555",
    "#e69f00",
    "#cc79a7",
    "#0072b2",
    "#009e73",
    "#d55e00",
    "#56b4e9",
)  # told apart by the colour-blind


def bar(share: float) -> str:
    return ("█" if "utf" in sys.stdout.encoding.lower() else "#") * round(share * _BAR_CHARS)


def line_chart(totals: Mapping[str, Sequence[float]], footnote: str) -> str:
    """One line for each name, through its running total after each request."""
    requests = max(len(line) for line in totals.values())
    highest = max(line[-1] for line in totals.values()) or 1
    parts = [_text(_LEFT, 28, "Running cost, in tokens of plain input", 'font-size="16"')]
    for quarter in range(5):
        y = _BOTTOM - (_BOTTOM - _TOP) * quarter / 4
        parts.append(f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(_text(_LEFT - 8, y + 4, f"{highest * quarter / 4:,.0f}", 'text-anchor="end"'))
    parts.append(_text(_LEFT, _BOTTOM + 20, "0", ""))
    parts.append(_text(_RIGHT, _BOTTOM + 20, f"{requests:,} requests", 'text-anchor="end"'))
    label_y = 0.0
    for number, (name, line) in sorted(enumerate(totals.items()), key=lambda each: -each[1][1][-1]):
        colour = _COLOURS[number % len(_COLOURS)]
        heights = [_BOTTOM - (_BOTTOM - _TOP) * total / highest for total in (0, *line)]
        points = " ".join(
            f"{_LEFT + (_RIGHT - _LEFT) * n / requests:.1f},{y:.1f}" for n, y in enumerate(heights)
        )
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        label_y = max(heights[-1] + 4, label_y + 16)
        parts.append(_text(_RIGHT + 8, label_y, name, f'fill="{colour}"'))
    parts.append(_text(_LEFT, _HEIGHT - 18, footnote, 'fill="#555"'))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" font-size="13" '
        f'font-family="sans-serif"><rect width="100%" height="100%" fill="white"/>'
        f"{''.join(parts)}</svg>\n"
    )


def _text(x: float, y: float, words: str, style: str) -> str:
    return f'<text x="{x}" y="{y:.1f}" {style}>{escape(words)}</text>'
