"""Floyd and Warshall's algorithm in blocks, at about the cost of one product.

The matrix is keyed state, in tiles. In a round, some vertices become pivots: each tile gets their
columns beside it, their rows above it, and the block where those cross. It closes that block, and
adds the product of the three to itself.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from math import isqrt

import numpy as np

from mrmpi.blocks import one_block
from mrmpi.context import Context
from mrmpi.dataset import Dataset
from mrmpi.errors import BudgetError, InputError
from mrmpi.io.grid import Grid, ceil_div, shape_of
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.columns import Column, Repeated, objects, to_list
from mrmpi.kernels.groups import Groups
from mrmpi.kernels.rounding_mode import round_upward
from mrmpi.paths.graph import Graph

_EDGE, _TILES_IN_POOL = 256, 8  # A spilled tile is loaded beside those that stay.
_COLUMNS, _ROWS, _PIVOTS = range(3)


class Closure:
    def __init__(
        self, mr: Context, graph: Graph, name_of: Callable[[int], str], edge: int | None
    ) -> None:
        self._mr, self._graph, self._name_of = mr, graph, name_of
        self._arithmetic, shape = graph.arithmetic, (graph.size, graph.size)
        self.blocks = Grid.of(shape, edge or _EDGE)
        self._tiles = mr.once(self._tiling)

    def run(self, progress: Callable[[int, int], None]) -> Dataset:
        """Collective. Returns the records `((i, j), block)` of the result."""
        count, rounds = max(1, self._tiles.blocks), self.blocks.counts[0]
        tiles = self._mr.state(self._empty, partitioner=lambda keys, _: keys, partitions=count)
        edges = self._graph.blocks(self.blocks.block[0]).map_batches(self._to_tiles)
        tiles.update(edges, self._add_edges)
        for pivots in range(rounds):
            progress(pivots, rounds)
            panels = tiles.items().map_batches(partial(self._panels, pivots))
            tiles.update(panels, self._relax)
        progress(rounds, rounds)
        return tiles.items().map_batches(self._finished)

    def _tiling(self) -> Grid:
        """A grid of the ranks, cut finer if its tiles would be too large to load."""
        ranks, (edge, _), side = self._mr.size, self.blocks.block, max(1, self.blocks.counts[0])
        room = self._mr.limits.whole_bytes // _TILES_IN_POOL // self._arithmetic.lane.itemsize
        if edge**2 > room:
            raise BudgetError(
                f"blocks of {edge}x{edge} do not fit; raise --memory or lower --block"
            )
        across = max(n for n in range(1, isqrt(ranks) + 1) if ranks % n == 0)
        cuts = [ranks // across, across]
        while True:
            height, width = (ceil_div(side, cut) * edge for cut in cuts)
            if height * width <= room:
                return Grid.of(self.blocks.shape, (height, width))
            cuts[width > height] += across if width > height else ranks // across

    def _empty(self, numbers: Column) -> Column:
        regions = (self._tiles.region(*self._tiles.position(n)) for n in numbers.tolist())
        return objects([self._arithmetic.zeros(shape_of(region)) for region in regions])

    def _to_tiles(self, blocks: Column) -> Iterator[Column]:
        for position, lanes in to_list(blocks):
            [(tile, inside, _)] = self._tiles.overlaps(self.blocks.region(*position))
            yield np.array([self._tiles.number(*tile)]), objects([(position, inside, lanes)])

    def _add_edges(self, groups: Groups, tiles: Column) -> Column:
        add = self._arithmetic.add
        for (_, blocks), tile in zip(groups, tiles, strict=True):
            for (i, j), inside, lanes in blocks:
                tile[inside] = block = add(tile[inside], lanes)
                if i == j:
                    np.fill_diagonal(
                        tile[inside], add(block.diagonal(), block.dtype.type(self._graph.one))
                    )
        return tiles

    def _panels(self, pivots: int, tiles: Column) -> Iterator[Column]:
        grid, (down, across) = self._tiles, self._tiles.counts
        [((row, column), (rows, columns), _)] = grid.overlaps(self.blocks.region(pivots, pivots))

        def to_all(numbers: range, role: int, lanes: Array) -> Column:
            copy = objects([(role, lanes.copy())])  # The tile changes while this is in use.
            return np.array(numbers), Repeated(copy, np.zeros(len(numbers), int))

        for number, tile in to_list(tiles):
            i, j = grid.position(number)
            if j == column:
                yield to_all(range(i * across, (i + 1) * across), _COLUMNS, tile[:, columns])
            if i == row:
                yield to_all(range(j, down * across, across), _ROWS, tile[rows])
            if (i, j) == (row, column):
                yield to_all(range(grid.blocks), _PIVOTS, self._closed(pivots, tile[rows, columns]))

    def _closed(self, pivots: int, block: Array) -> Array:
        closed, first = block.copy(), pivots * self.blocks.block[0]
        for k in range(len(closed)):
            if self._graph.kind == "shortest" and closed[k, k] < 0:
                weight = closed[k, k] / self._graph.encoding.scale
                raise InputError(
                    f"the graph has a negative cycle: a way from {self._name_of(first + k)} back "
                    f"to it weighs {weight:g}, so no distances were written"
                )
            self._accumulate(closed, closed[:, k : k + 1].copy(), closed[k : k + 1].copy())
        return closed

    def _relax(self, groups: Groups, tiles: Column) -> Column:
        arithmetic, threads = self._arithmetic, self._mr.threads
        for (_, pieces), tile in zip(groups, tiles, strict=True):
            panels = dict(pieces.tolist())
            onward = arithmetic.zeros(panels[_ROWS].shape)
            self._accumulate(onward, panels[_PIVOTS], panels[_ROWS], threads)
            self._accumulate(tile, panels[_COLUMNS], onward, threads)
        return tiles

    def _accumulate(self, tile: Array, a: Array, b: Array, threads: int = 1) -> None:
        with round_upward() if self._graph.encoding.rounds_upward else nullcontext():
            self._arithmetic.accumulate(tile, a, b, threads)

    def _finished(self, tiles: Column) -> Iterator[Column]:
        for number, tile in to_list(tiles):
            region = self._tiles.region(*self._tiles.position(number))
            for position, _, inside in self.blocks.overlaps(region):
                yield one_block(*position, self._arithmetic.decode(tile[inside].copy()))
