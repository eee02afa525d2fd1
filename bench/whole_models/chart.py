"""Speed-ups as an SVG of two shaded tables, side by side."""

from html import escape
from math import log2

TITLES = {"prompt": "Reading a prompt of", "generation": "Generating after"}
CAPTION = "Times as fast as stock llama.cpp's better mode, by tokens in the prompt"
CELL_WIDTH, CELL_HEIGHT, GAP, TOP = 52, 24, 20, 44
LETTER_WIDTH = 8.5

# Cells are opaque, and text outside them is a grey that shows on white and on black.
GREY = "#768390"
PALE, DEEP, SLOWER = (222, 235, 250), (9, 64, 160), "#f8cfa8"
DEEPEST_SPEEDUP = 4


def colours(speedup: float) -> tuple[str, str]:
    """Those of a cell and of its text."""
    if round(speedup, 2) < 1:
        return SLOWER, "#111"
    share = min(max(log2(speedup), 0) / log2(DEEPEST_SPEEDUP), 1)
    fill = bytes(round(pale + share * (deep - pale)) for pale, deep in zip(PALE, DEEP, strict=True))
    return f"#{fill.hex()}", "#fff" if share > 0.62 else "#111"


def text(x: int, y: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}"{attributes}>{escape(words, quote=False)}</text>'


def chart(speedups: dict[str, dict[tuple[str, int], float]], summary: str) -> str:
    """From speed-ups by row, then by stage and depth. The row named `summary` stands apart."""
    depths = sorted({depth for row in speedups.values() for _, depth in row})
    left = round(LETTER_WIDTH * max(map(len, speedups))) + 16
    panel = max(len(depths), 3) * CELL_WIDTH
    parts: list[str] = []
    columns: dict[tuple[str, int], int] = {}
    for index, (stage, title) in enumerate(TITLES.items()):
        middle = left + index * (panel + GAP) + panel // 2
        parts.append(text(middle, 16, title, ' font-weight="600"'))
        for place, depth in enumerate(depths):
            x = columns[stage, depth] = middle + (2 * place + 1 - len(depths)) * CELL_WIDTH // 2
            parts.append(text(x, TOP - 7, f"{depth // 1024}K" if depth % 1024 == 0 else str(depth)))
    y = TOP
    for name, row in speedups.items():
        y += 6 * (name == summary)
        parts.append('<g font-weight="700">' if name == summary else "<g>")
        parts.append(text(left - 8, y + 16, name, ' text-anchor="end"'))
        for column, x in columns.items():
            fill, ink = colours(row[column])
            box = f"M{x - CELL_WIDTH // 2 + 1} {y}h{CELL_WIDTH - 2}v{CELL_HEIGHT - 2}h-{CELL_WIDTH - 2}z"
            number = text(x, y + 16, f"{row[column]:.2f}", f' fill="{ink}"')
            parts.append(f'<path d="{box}" fill="{fill}"/>{number}')
        parts.append("</g>")
        y += CELL_HEIGHT
    width, height = left + 2 * panel + GAP, y + 26
    parts.append(text(width // 2, y + 18, CAPTION, ' font-size="12"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="system-ui,sans-serif" font-size="13" '
        f'text-anchor="middle" fill="{GREY}" role="img"><title>{CAPTION}</title>'
    )
    return "\n".join([opening, *parts, "</svg>", ""])
