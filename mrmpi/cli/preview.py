"""A first look at a matrix: its corner, and a picture."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mrmpi.context import Context
from mrmpi.io.disk import writing
from mrmpi.io.grid import Grid, ceil_div
from mrmpi.io.matrix import Matrix, Source
from mrmpi.kernels.arrays import Array

_CORNER, _PIXELS = 6, 400


def corner(mr: Context, source: Source) -> Array:
    """Collective. A text file is read whole for it, which also checks it."""
    size = slice(_CORNER)
    if isinstance(source, Matrix) or 0 in source.shape:
        found = mr.range(1).map(
            lambda _: [source[size, size] if all(source.shape) else np.empty((0, 0))]
        )
    else:
        first = mr.read_blocks(source).filter(lambda record: record[0] == (0, 0))
        found = first.map(lambda record: [record[1][size, size]])
    return np.asarray(found.collect()[0][0])


def as_text(entries: Array, shape: tuple[int, int]) -> str:
    kind = "" if entries.dtype.kind in "biu" else ".6g"
    cells = [[format(value, kind) for value in row] for row in entries.tolist()]
    width = max((len(cell) for row in cells for cell in row), default=0)
    more = "  ..." * (shape[1] > _CORNER)
    lines = ["  ".join(cell.rjust(width) for cell in row) + more for row in cells]
    return "\n".join([*lines, *["...".rjust(width)] * (shape[0] > _CORNER)])


def heat_map(mr: Context, source: Source, path: Path) -> None:
    """Collective. A pixel is the mean of its finite entries, or of their sizes if complex."""
    grid = source.whole_chunks() if isinstance(source, Matrix) else Grid.of(source.shape)
    steps = [max(1, ceil_div(side, _PIXELS)) for side in source.shape]
    shape = [max(1, ceil_div(side, step)) for side, step in zip(source.shape, steps, strict=True)]

    def summed(records: Iterator[tuple[Any, Array]]) -> Iterator[tuple[int, list[Array]]]:
        totals = np.zeros((2, *shape))
        for position, block in records:
            values = np.abs(block) if block.dtype.kind == "c" else block.astype(float)
            both, pixels = (
                np.stack([np.where(np.isfinite(values), values, 0), np.isfinite(values)]),
                [],
            )
            for axis, (span, step) in enumerate(zip(grid.region(*position), steps, strict=True), 1):
                pixel = np.arange(span.start, span.stop) // step
                both = np.add.reduceat(
                    both, np.flatnonzero(np.diff(pixel, prepend=-1)), axis, float
                )
                pixels.append(slice(pixel[0], pixel[-1] + 1))
            totals[:, *pixels] += both
        yield 0, [totals]

    sums = mr.read_blocks(source, grid.block).map_partitions(summed)
    found = sums.reduce_by_key(lambda x, y: [x[0] + y[0]]).collect()
    totals = found[0][1][0] if found else np.zeros((2, *shape))
    mr.once(lambda: _draw(totals, source, path))


def _draw(totals: Array, source: Source, path: Path) -> None:
    from mrmpi.figures import GREY, figure, literal

    (rows, columns), means = source.shape, totals[0] / np.where(totals[1], totals[1], np.nan)
    with figure(6.4, 5.2) as drawing, writing(str(path)):
        axes = drawing.add_subplot(facecolor=GREY, title=literal(str(source)))
        extent = -0.5, max(columns, 1) - 0.5, max(rows, 1) - 0.5, -0.5
        image = axes.imshow(means, extent=extent, aspect="auto", interpolation="nearest")
        drawing.colorbar(image, label="mean of finite entries; grey has none")
        drawing.savefig(path, dpi=110)
