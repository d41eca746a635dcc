"""How a matrix is cut into blocks."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from mrmpi.errors import InputError

Shape = tuple[int, int]
Region = tuple[slice, slice]  # rows and columns, each with a start and a stop inside the matrix
DEFAULT_EDGE = 512
MAX_REREADING = 2  # Above this, it is cheaper to read each chunk once and shuffle its pieces.


class Grid(NamedTuple):
    """Blocks are numbered row by row. Those on the last row and column may be smaller."""

    shape: Shape
    block: Shape

    @classmethod
    def of(cls, shape: Shape, block: int | Shape | None = None) -> Grid:
        if block is None:
            return cls(shape, default_block(shape))
        rows, columns = block if isinstance(block, tuple) else (block, block)
        if min(rows, columns) < 1:
            raise InputError(f"a block's edge must be at least 1, not {block}")
        return cls(shape, (int(min(rows, max(shape[0], 1))), int(min(columns, max(shape[1], 1)))))

    @property
    def counts(self) -> Shape:
        return ceil_div(self.shape[0], self.block[0]), ceil_div(self.shape[1], self.block[1])

    @property
    def blocks(self) -> int:
        return self.counts[0] * self.counts[1]

    def number(self, i: int, j: int) -> int:
        return i * self.counts[1] + j

    def position(self, number: int) -> Shape:
        return divmod(number, self.counts[1])

    def region(self, i: int, j: int) -> Region:
        (height, width), (rows, columns) = self.block, self.shape
        return (
            slice(i * height, min((i + 1) * height, rows)),
            slice(j * width, min((j + 1) * width, columns)),
        )

    def overlaps(self, region: Region) -> Iterator[tuple[Shape, Region, Region]]:
        """Each block that meets `region`, and where they meet: in the block, then in the region."""
        rows, columns = map(_cuts, region, self.block, strict=True)
        for (i, block_rows, region_rows), (j, block_columns, region_columns) in product(
            rows, columns
        ):
            yield (i, j), (block_rows, block_columns), (region_rows, region_columns)


def default_block(shape: Shape, edge: int = DEFAULT_EDGE) -> Shape:
    """A square, or for a thin matrix a longer block of up to the same area.

    >>> default_block((2000, 2000)), default_block((10**6, 3))
    ((512, 512), (65536, 3))
    """
    rows, columns = (max(extent, 1) for extent in shape)

    def side(extent: int, other: int) -> int:
        return min(extent, edge << max((edge // other).bit_length() - 1, 0))

    return side(rows, columns), side(columns, rows)


def rereading(extent: int, span: int, grain: int) -> float:
    """How many times, along one axis, reads of `span` go through a file's chunks of `grain`."""
    return 1 if span >= extent or span % grain == 0 else 1 + grain / span


def shape_of(region: Region) -> Shape:
    return region[0].stop - region[0].start, region[1].stop - region[1].start


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _cuts(span: slice, edge: int) -> Iterator[tuple[int, slice, slice]]:
    for index in range(span.start // edge, ceil_div(span.stop, edge)):
        origin = index * edge
        start, stop = max(span.start, origin), min(span.stop, origin + edge)
        if start < stop:
            in_region = slice(start - span.start, stop - span.start)
            yield index, slice(start - origin, stop - origin), in_region
