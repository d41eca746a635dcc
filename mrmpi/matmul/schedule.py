"""Who reads what, and who multiplies it, in each round. Nothing here touches data.

C is cut into tiles. In a pass, each reducer of a grid holds one tile, and each round sends it a
panel of A and a panel of B. The grid may have K layers, which share out the inner dimension; sum
rounds then add their tiles.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from mrmpi.io.grid import Grid, Region, Shape, ceil_div

A, B, C = range(3)
_LEAST_SUMMED = 1 << 18  # entries


class Piece(NamedTuple):
    """The part of a panel that one reducer reads for all who need it."""

    operand: int  # A or B
    region: Region
    reducers: list[int]


class Layout(NamedTuple):
    """A grid of reducers. They are numbered patch by patch, so that a host has a compact one."""

    rows: int
    columns: int
    layers: int
    patch: Shape = 1, 1  # It divides the rows and the columns.

    @property
    def reducers(self) -> int:
        return self.rows * self.columns * self.layers

    def reducer(self, layer: int, row: int, column: int) -> int:
        height, width = self.patch
        before = (layer * self.rows + row - row % height) * self.columns
        return before + (column - column % width) * height + row % height * width + column % width

    def place(self, reducer: int) -> tuple[int, int, int]:
        """The layer, row and column of a reducer.

        >>> [Layout(2, 4, 1, (2, 2)).place(reducer)[1:] for reducer in range(5)]
        [(0, 0), (0, 1), (1, 0), (1, 1), (0, 2)]
        """
        height, width = self.patch
        layer, inside = divmod(reducer, self.rows * self.columns)
        band, inside = divmod(inside, height * self.columns)
        number, inside = divmod(inside, height * width)
        return layer, band * height + inside // width, number * width + inside % width


class Schedule(NamedTuple):
    tiles: Grid  # over C
    block: Shape  # what C is summed and written in; a tile is a whole number of these
    edge: int  # the side of a block, before it is fitted to a thin matrix or widened to a strip
    inner: int
    depth: int  # of a panel, along the inner dimension
    layout: Layout
    grains: tuple[Shape, Shape]  # Panels are cut between readers only at multiples of these.

    @property
    def grid(self) -> Shape:
        return self.layout[:2]

    @property
    def layers(self) -> int:
        return self.layout.layers

    @property
    def reducers(self) -> int:
        return self.layout.reducers

    @property
    def steps(self) -> int:
        """The panels along the inner dimension. An empty one has one empty panel."""
        return max(1, ceil_div(self.inner, self.depth))

    @property
    def rounds_per_pass(self) -> int:
        return ceil_div(self.steps, self.layers)

    @property
    def span(self) -> int:
        """The part of the inner dimension that the busiest layer has."""
        return min(self.rounds_per_pass * self.depth, self.inner)

    @property
    def blocks_per_sum(self) -> int:
        """A large tile is summed in parts, in about the room that its panels have left free."""
        room = max(2 * self.depth * sum(self.tiles.block), _LEAST_SUMMED) // prod(self.block)
        turns = min(ceil_div(self._blocks_per_tile, self.layers), max(1, room // self.layers))
        return turns * self.layers

    @property
    def sums_per_pass(self) -> int:
        return ceil_div(self._blocks_per_tile, self.blocks_per_sum) if self.layers > 1 else 1

    @property
    def _blocks_per_tile(self) -> int:
        return Grid(self.tiles.block, self.block).blocks

    @property
    def pass_counts(self) -> Shape:
        down, across = map(ceil_div, self.tiles.counts, self.grid, strict=True)
        return down, across

    @property
    def passes(self) -> int:
        return self.pass_counts[0] * self.pass_counts[1]

    @property
    def multiply_rounds(self) -> int:
        return self.passes * self.rounds_per_pass

    @property
    def sum_rounds(self) -> int:
        return self.passes * self.sums_per_pass if self.layers > 1 else 0

    @property
    def shuffled_entries(self) -> int:
        if not self.passes:
            return 0
        (rows, columns), (down, across) = self.tiles.shape, self.tiles.counts
        copies_of_a, copies_of_b = across - self.pass_counts[1], down - self.pass_counts[0]
        panels = self.inner * (rows * copies_of_a + columns * copies_of_b)
        return panels + rows * columns * (self.layers - 1)

    def tile(self, pass_number: int, reducer: int) -> Region:
        _, row, column = self.layout.place(reducer)
        down, across = self._tiles_of(pass_number)
        return self.tiles.region(down[row], across[column])

    def pieces(self, pass_number: int, round_number: int, reducer: int) -> Iterator[Piece]:
        """What a reducer's rank reads in a round. Between them, they read each panel once."""
        layer, row, column = self.layout.place(reducer)
        down, across = map(len, self._tiles_of(pass_number))
        step = self.steps * layer // self.layers + round_number
        if row >= down or column >= across or step >= self.steps * (layer + 1) // self.layers:
            return
        inner = slice(step * self.depth, min((step + 1) * self.depth, self.inner))
        (rows, columns), at = self.tile(pass_number, reducer), self.layout.reducer
        if share := _share(rows, column, across, self.grains[A][0]):
            yield Piece(A, (share, inner), [at(layer, row, c) for c in range(across)])
        if share := _share(columns, row, down, self.grains[B][1]):
            yield Piece(B, (inner, share), [at(layer, r, column) for r in range(down)])

    def blocks(self, pass_number: int, reducer: int) -> Iterator[tuple[Shape, Region]]:
        """Each block of a reducer's tile: its position in C, and its region in the tile."""
        blocks = Grid(self.tiles.shape, self.block)
        for position, _, inside in blocks.overlaps(self.tile(pass_number, reducer)):
            yield position, inside

    def adder(self, reducer: int, block_number: int) -> int:
        """The reducer that sums a block of this one's tile. The layers take turns."""
        return self.layout.reducer(block_number % self.layers, *self.layout.place(reducer)[1:])

    def _tiles_of(self, pass_number: int) -> tuple[range, range]:
        position = divmod(pass_number, self.pass_counts[1])
        down, across = (
            range(index * size, min((index + 1) * size, count))
            for index, size, count in zip(position, self.grid, self.tiles.counts, strict=True)
        )
        return down, across


def _share(span: slice, index: int, shares: int, grain: int) -> slice | None:
    """One of `shares` even parts of a span, or None if it is empty.

    >>> [_share(slice(5, 40), index, 2, 10) for index in range(2)]
    [slice(5, 20, None), slice(20, 40, None)]
    """
    first = span.start // grain
    grains = ceil_div(span.stop, grain) - first
    start, stop = ((first + grains * i // shares) * grain for i in (index, index + 1))
    return slice(max(start, span.start), min(stop, span.stop)) if start < stop else None
