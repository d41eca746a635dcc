"""The product as MapReduce: tiles of C are keyed state, and panels of A and B stream past."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from mrmpi.blocks import one_block
from mrmpi.context import Context
from mrmpi.dataset import Dataset
from mrmpi.io.grid import Region, Shape, shape_of
from mrmpi.io.matrix import Matrix
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.arrays import Array, DType, staggered
from mrmpi.kernels.columns import Column, Repeated, objects, to_list
from mrmpi.kernels.groups import Groups
from mrmpi.kernels.product import Kernel
from mrmpi.matmul.operands import read_lanes
from mrmpi.matmul.panels import Run, products, runs_of
from mrmpi.matmul.schedule import A, B, C, Schedule

_LONG_RUN = 2048


class Workspace:
    """Each reducer's tile and joined panels, kept because new memory is slow to touch."""

    def __init__(self, schedule: Schedule, lane: DType, ranks: int) -> None:
        self._schedule, self._lane, self._ranks = schedule, lane, ranks
        self._arrays: dict[tuple[int, int], Array] = {}

    def array(self, reducer: int, role: int, shape: Shape) -> Array:
        """Space for a panel of A or B, or for a tile of C, which replaces the one before."""
        (rows, columns), depth = self._schedule.tiles.block, self._schedule.depth
        if role == C:  # Its padding goes with it, since only a contiguous array is saved uncopied.
            columns = staggered(columns, self._lane.itemsize)
            shape = shape[0], min(staggered(shape[1], self._lane.itemsize), columns)
        if self._schedule.reducers > self._ranks:  # after a resume; tiles may then have to spill
            return np.empty(shape, self._lane)
        if (reducer, role) not in self._arrays:
            largest = {A: rows * depth, B: depth * columns, C: rows * columns}[role]
            self._arrays[reducer, role] = np.empty(largest, self._lane)
        return self._arrays[reducer, role][: prod(shape)].reshape(shape)


@dataclass
class Pass:
    """One tile of C for each reducer, from zero to finished blocks."""

    mr: Context
    schedule: Schedule
    operands: Sequence[Matrix]
    arithmetic: Arithmetic
    kernel: Kernel
    workspace: Workspace
    skipped: Any  # the zero whose terms vanish, if there is one
    mirrored: bool  # whether C is symmetric, so that half of its blocks give the rest
    number: int
    on_round: Callable[[int, int], None]  # gets the pass and round that reducer 0 has finished

    def run(self, finish: Callable[[Dataset], None]) -> None:
        """Collective. Give the records `((i, j), block)` of this pass to `finish`."""
        mr, reducers = self.mr, self.schedule.reducers
        tiles = mr.state(self._zero_tiles, partitioner=lambda keys, _: keys, partitions=reducers)
        tiles.update_rounds(self.schedule.rounds_per_pass, self._panels, self._multiply)
        if self.schedule.layers == 1:
            finish(tiles.items().map_batches(self._finished_blocks))
            return
        for part in range(self.schedule.sums_per_pass):
            summands = tiles.items().map_batches(partial(self._summands, part))
            finish(
                summands.reduce_batches(
                    self._sum, partitioner=lambda keys, _: keys[0], partitions=reducers
                )
            )

    def _zero_tiles(self, reducers: Column) -> Column:
        tiles = []
        for reducer in reducers.tolist():
            shape = shape_of(self.schedule.tile(self.number, reducer))
            tiles.append(self.workspace.array(reducer, C, shape))
            tiles[-1][...] = self.arithmetic.zeros(())
        return objects(tiles)

    def _panels(self, round_number: int) -> Dataset:
        def read(readers: Column) -> Iterator[Column]:
            for reader in readers.tolist():
                for operand, region, reducers in self.schedule.pieces(
                    self.number, round_number, reader
                ):
                    lanes = read_lanes(self.operands[operand], region, self.arithmetic)
                    runs = runs_of(lanes, operand, region[operand].start, self.skipped)
                    piece = objects([(round_number, operand, runs)])
                    yield np.array(reducers), Repeated(piece, np.zeros(len(reducers), int))

        count = self.schedule.reducers
        return self.mr.range(count, splits=count).map_batches(read)

    def _multiply(self, groups: Groups, tiles: Column) -> Column:
        arithmetic = self.arithmetic
        for (reducer, pieces), tile in zip(groups, tiles, strict=True):
            a, b = (self._joined(reducer, pieces, operand) for operand in (A, B))
            rows, columns = shape_of(self.schedule.tile(self.number, reducer))
            regions = [(slice(0, rows), slice(0, columns))]
            if self.mirrored:
                regions = [inside for _, inside in self._own_blocks(reducer)]
            for region, left, right in products(a, b, regions, has_nan=arithmetic.suits_blas):
                self.kernel(tile[region], left, right)
            if reducer == 0:
                self.on_round(self.number, pieces[0][0])
        return tiles

    def _joined(self, reducer: int, pieces: Column, operand: int) -> list[Run]:
        """A panel, counted from the tile's corner. Short runs with no gap become one."""
        origin = self.schedule.tile(self.number, reducer)[operand].start
        found = (run for _, owner, runs in pieces if owner == operand for run in runs)
        runs = [Run(start - origin, stop - origin, lanes) for start, stop, lanes in found]
        runs.sort(key=lambda run: run.start)
        parts = [run.lanes for run in runs if run.lanes is not None]
        shortest = min(run.stop - run.start for run in runs)
        if (
            len(runs) == 1
            or len(parts) < len(runs)
            or shortest >= max(_LONG_RUN, self.schedule.depth)
        ):
            return runs
        length, depth = runs[-1].stop, parts[0].shape[1 - operand]
        shape = (length, depth) if operand == A else (depth, length)
        space = self.workspace.array(reducer, operand, shape)
        return [Run(0, length, np.concatenate(parts, operand, out=space))]

    def _own_blocks(self, reducer: int) -> Iterator[tuple[Shape, Region]]:
        """Mirrored blocks alternate as on a chessboard, so that every tile has half its work."""
        for (i, j), inside in self.schedule.blocks(self.number, reducer):
            if not self.mirrored or i == j or (i + j) % 2 == (i < j):
                yield (i, j), inside

    def _finished(self, i: int, j: int, lanes: Array) -> Iterator[Column]:
        yield one_block(i, j, block := self.arithmetic.decode(lanes))
        if self.mirrored and i != j:
            yield one_block(j, i, block.T)

    def _finished_blocks(self, tiles: Column) -> Iterator[Column]:
        for reducer, tile in to_list(tiles):
            for (i, j), inside in self._own_blocks(reducer):
                yield from self._finished(i, j, tile[inside])

    def _summands(self, part: int, tiles: Column) -> Iterator[Column]:
        count = self.schedule.blocks_per_sum
        for reducer, tile in to_list(tiles):
            blocks = enumerate(self._own_blocks(reducer))
            for number, (position, inside) in islice(blocks, part * count, (part + 1) * count):
                key = tuple(
                    np.array([x]) for x in (self.schedule.adder(reducer, number), *position)
                )
                yield key, objects([(reducer, tile[inside].copy())])

    def _sum(self, groups: Groups) -> Iterator[Column]:
        for (_, i, j), summands in groups:
            # In order of layer, whatever order they came in, so that every run rounds alike.
            blocks = [block for _, block in sorted(summands, key=lambda summand: summand[0])]
            yield from self._finished(i, j, reduce(self.arithmetic.add, blocks))
