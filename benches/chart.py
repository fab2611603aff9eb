"""Draws docs/performance.svg from the ratios in the first table of docs/performance.md."""

import html
import itertools
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
WIDTH, LABELS, ROW, TOP = 860, 440, 22, 48
COLOURS = {
    "Fetch": "#2a6fb0",
    "ChunkStore": "#2e8b57",
    "KvSweep": "#b8562f",
    "IpLocate": "#7a52a8",
}


def ratios() -> list[tuple[str, str, float]]:
    """Each row's service, its work, and the first ratio in its cell of results."""
    lines = (DOCS / "performance.md").read_text().splitlines()
    from_table = itertools.dropwhile(lambda line: not line.startswith("|"), lines)
    _, _, *rows = itertools.takewhile(lambda line: line.startswith("|"), from_table)
    cells = ([cell.strip() for cell in row.split("|")[1:]] for row in rows)
    return [(c[0], c[1], float(re.findall(r"([\d.]+)x", c[4])[0])) for c in cells]


def main() -> None:
    rows = ratios()
    unit = (WIDTH - LABELS - 50) / max(ratio for _, _, ratio in rows)
    bottom = TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 10}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-size="15" font-weight="bold">Times as fast as the best peer</text>',
    ]
    for ratio in (1.0, 2.0):
        x = round(LABELS + unit * ratio)
        parts.append(f'<path d="M{x} {TOP - 6}V{bottom}" stroke="#bbb"/>')
        parts.append(
            f'<text x="{x}" y="{TOP - 10}" text-anchor="middle">{ratio:.0f}x</text>'
        )
    for at, (service, work, ratio) in enumerate(rows):
        y, length, colour = TOP + ROW * at, round(unit * ratio), COLOURS[service]
        parts += [
            f'<text x="10" y="{y + 12}" fill="{colour}" font-weight="bold">{service}</text>',
            f'<text x="100" y="{y + 12}">{html.escape(work)}</text>',
            f'<rect x="{LABELS}" y="{y}" width="{length}" height="16" fill="{colour}"/>',
            f'<text x="{LABELS + length + 4}" y="{y + 12}">{ratio}x</text>',
        ]
    (DOCS / "performance.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
