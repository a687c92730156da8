"""Draws docs/layouts.svg: what each of four ranks holds of one matrix, under several layouts."""

from pathlib import Path

import numpy as np

import fluvial as flow
from fluvial.distributed.layout import piece_at

S, B, P = flow.sbp.split, flow.sbp.broadcast, flow.sbp.partial_sum
LAYOUTS = [(S(0),), (S(1),), (B,), (P,), (S(0), B), (B, S(1)), (S(0), S(1)), (S(0), S(0))]
SHAPE, RANKS, CELL, GAP = (6, 8), 4, 7, 10
COLOURS = "#2a78c2", "#d9772b", "#3a9c5f", "#a45cc4"
HEIGHT, WIDTH = (CELL * size for size in SHAPE)


def text(x, y, words):
    return f'<text x="{x}" y="{y}" font-family="monospace" font-size="12" fill="#222">{words}</text>'


def box(x, y, height, width, style):
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" {style}/>'


def panel(left, top, sbp):
    mesh = (RANKS,) if len(sbp) == 1 else (2, RANKS // 2)
    yield text(left, top, ", ".join(map(str, sbp)).replace("fluvial.sbp.", "").replace("dim=", ""))
    for rank in range(RANKS):
        x, y = left + rank * (WIDTH + GAP), top + 8
        (row, column), sizes = piece_at(mesh, sbp, SHAPE, rank)
        yield box(x, y, HEIGHT, WIDTH, 'fill="#eee"')
        fill = f'fill="{COLOURS[rank]}" opacity="{0.35 if P in sbp else 1}"'
        yield box(x + column * CELL, y + row * CELL, *np.multiply(sizes, CELL), fill)
        if P in sbp and rank:
            yield text(x - GAP + 1, y + HEIGHT // 2 + 4, "+")


def main():
    parts = [box(0, 0, 360, 600, 'fill="white"')]
    for left, ranks in (15, "[0, 1, 2, 3]"), (325, "[[0, 1], [2, 3]]"):
        parts.append(text(left, 20, f"ranks={ranks}"))
        parts += [text(left + rank * (WIDTH + GAP) + 6, 345, f"rank {rank}") for rank in range(RANKS)]
    for number, sbp in enumerate(LAYOUTS):
        parts += panel(15 + 310 * (number // 4), 50 + 75 * (number % 4), sbp)
    drawing = "\n".join(['<svg xmlns="http://www.w3.org/2000/svg" width="600" height="360">', *parts, "</svg>\n"])
    (Path(__file__).parents[1] / "docs/layouts.svg").write_text(drawing)


if __name__ == "__main__":
    main()
