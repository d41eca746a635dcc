"""Any matrix as a dataset of blocks."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

from mrmpi.dataset import Dataset
from mrmpi.engine.feeds import Feed
from mrmpi.engine.team import Team
from mrmpi.engine.worker import Worker
from mrmpi.errors import BudgetError, IntegerOverflowError
from mrmpi.io.grid import MAX_REREADING, Grid, Region, rereading, shape_of
from mrmpi.io.matrix import ArrayMatrix, Band, Banded, Entries, Listing, Matrix, Source
from mrmpi.kernels.arrays import Array, DType, divide
from mrmpi.kernels.casting import cast, narrow, refuse_entries
from mrmpi.kernels.columns import Column, objects
from mrmpi.kernels.expression import Operation
from mrmpi.kernels.groups import Groups
from mrmpi.operations.holding import spread
from mrmpi.operations.plan import Plan
from mrmpi.sizes import format_bytes

_FEWEST, _MOST = 2, 16  # splits for each rank
_SPLIT_ENTRIES = 1 << 20
_NO_SPAN = -1


def read_blocks(team: Team, source: Source, grid: Grid, fill: Any, merge: Operation) -> Dataset:
    team.add_dependency(source.name, (source.contents(), grid, fill, merge))
    team.note_inputs(*source.stamped)
    grain = source.grain if isinstance(source, Matrix) else (1, 1)
    for rows, columns in grid.block, grain:
        size = rows * columns * source.dtype.itemsize
        if 3 * size > team.lead.budget.limits.whole_bytes:
            raise BudgetError(
                f"reading {source.name} in blocks of {rows}x{columns} needs "
                f"{format_bytes(3 * size)} for buffers; raise --memory"
            )
    if isinstance(source, Listing):
        return _from_entries(team, source, grid, fill, merge)
    if isinstance(source, Banded):
        return _from_bands(team, source, grid)
    assert isinstance(source, Matrix)
    cuts = map(rereading, source.shape, grid.block, grain, strict=True)
    if prod(cuts) > MAX_REREADING:
        return _from_chunks(team, source, grid)

    def read_block(i: int, j: int) -> Column:
        block = source.read(grid.region(i, j))
        is_view = isinstance(source, ArrayMatrix) and block.base is not None
        # A cache of the blocks must not follow later changes to the script's array.
        return one_block(i, j, block.copy() if is_view else block)

    return _each_block(team, grid, read_block, source.hosts_of)


def one_block(i: int, j: int, block: Array) -> Column:
    """The batch that holds just the record `((i, j), block)`."""
    return (np.array([i]), np.array([j])), objects([block])


def _each_block(
    team: Team,
    grid: Grid,
    read: Callable[[int, int], Column],
    hosts_of: Callable[[Region], list[str]] = lambda region: [],
) -> Dataset:
    each = min(max(prod(grid.shape) // (_SPLIT_ENTRIES * team.lead.width), _FEWEST), _MOST)
    splits = min(grid.blocks, team.lead.width * each)

    def near(split: int) -> list[str]:
        return hosts_of(grid.region(*grid.position(grid.blocks * split // splits)))

    def read_split(split: int) -> Iterator[Column]:
        for number in range(grid.blocks * split // splits, grid.blocks * (split + 1) // splits):
            yield read(*grid.position(number))

    return Dataset(team, Plan.source("read_blocks", Feed(splits, read_split, near=near)))


def _from_chunks(team: Team, matrix: Matrix, grid: Grid) -> Dataset:
    """For a file whose own chunks cut across the blocks."""
    reads = matrix.whole_chunks(grid.block)

    def cut(i: int, j: int) -> Column:
        rows, columns = region = reads.region(i, j)
        return _pieces(grid, Band(rows.start, columns.start, matrix.read(region)))

    return _pasted(_each_block(team, reads, cut, matrix.hosts_of), grid, matrix.dtype)


def _from_bands(team: Team, source: Banded, grid: Grid) -> Dataset:
    parts, (height, width) = source.parts(), grid.block

    def each(function: Callable[[Band], Column]) -> Dataset:
        feed = Feed(len(parts), lambda number: map(function, parts[number]()))
        return Dataset(team, Plan.source("read_blocks", feed))

    if source.natural_block == grid.block:
        return each(lambda band: one_block(band.top // height, band.left // width, band.entries))
    return _pasted(each(partial(_pieces, grid)), grid, source.dtype)


def _pieces(grid: Grid, band: Band) -> Column:
    (top, left, entries), (rows, columns) = band, band.entries.shape
    pieces = list(grid.overlaps((slice(top, top + rows), slice(left, left + columns))))
    keys = np.array([grid.number(*position) for position, _, _ in pieces], int)
    return keys, objects([(inside, entries[source].copy()) for _, inside, source in pieces])


def _pasted(pieces: Dataset, grid: Grid, dtype: DType) -> Dataset:
    def paste(groups: Groups) -> Iterator[Column]:
        for number, pieces in groups:
            i, j = grid.position(number)
            block = np.empty(shape_of(grid.region(i, j)), dtype)
            for inside, piece in pieces:
                block[inside] = piece
            yield one_block(i, j, block)

    return pieces.reduce_batches(paste)


def _from_entries(team: Team, file: Listing, grid: Grid, fill: Any, merge: Operation) -> Dataset:
    """For a file that lists entries in any order: they are shuffled to their blocks."""
    dtype = filled_type(file, fill)
    background = fill if file.sparse else 0
    height, width = grid.block

    def prepare(worker: Worker) -> list[Feed]:
        parts = file.parts(partial(spread, worker))
        return [Feed(len(parts), lambda n: keyed(parts[n](), n))]

    def keyed(entries: Iterator[Entries], span: int) -> Iterator[Column]:
        for rows, columns, values in entries:
            if values.dtype.kind in "iu" and dtype.kind == "f":
                large = values[np.abs(values.astype(dtype)) >= 2**53]
                refuse_entries(
                    large.astype(dtype).astype(object) != large, large, f"which {dtype} would round"
                )
            (down, y), (across, x) = divide(rows, height), divide(columns, width)
            yield records(down * grid.counts[1] + across, y * width + x, cast(values, dtype), span)

    def records(numbers: Array, places: Array, values: Array, span: int) -> Column:
        spans = np.full(len(places), span, np.int16)
        return narrow(numbers, grid.blocks), (narrow(places, height * width), values, spans)

    def mark(i: int, j: int) -> Column:
        """Makes sure that a block with no entries gets a reducer too."""
        return records(np.array([grid.number(i, j)]), np.zeros(1), np.zeros(1, dtype), _NO_SPAN)

    def assemble(groups: Groups) -> Iterator[Column]:
        for number, (places, values, spans) in groups:
            listed = spans != _NO_SPAN
            places, values = places[listed].astype(np.intp), values[listed]
            (is_filled := np.zeros(height * width, bool))[places] = True
            if np.count_nonzero(is_filled) < len(places):
                # Repeats join in the file's order, whichever span came first.
                order = np.lexsort((spans[listed], places))
                places, values = _merge_repeats(places[order], values[order], merge, file)
            (block := np.full(height * width, background, dtype))[places] = values
            rows, columns = shape_of(grid.region(*(position := grid.position(number))))
            yield one_block(
                *position, np.ascontiguousarray(block.reshape(-1, width)[:rows, :columns])
            )

    entries = Dataset(team, Plan("read_blocks", prepare))
    partitions = max(1, min(grid.blocks, _MOST * team.lead.width))  # Small ones sort in cache.
    marked = entries.union(_each_block(team, grid, mark))
    return marked.reduce_batches(assemble, partitions=partitions)


def filled_type(source: Source, fill: Any) -> DType:
    """The type of a matrix once its absent entries are `fill`."""
    if not source.sparse:
        return source.dtype
    if isinstance(fill, np.integer) and source.dtype.kind in "iu":
        return fill.dtype
    return np.result_type(source.dtype, fill)


def _merge_repeats(
    places: Array, values: Array, merge: Operation, file: Source
) -> tuple[Array, Array]:
    dtype = values.dtype
    while (repeats := np.flatnonzero(places[1:] == places[:-1]) + 1).size:
        if dtype.kind in "iu":
            values = values.astype(object)  # Python's integers do not wrap.
        # Every other repeat of a place joins its neighbour, which halves each run.
        repeats = repeats[(repeats - np.searchsorted(places, places[repeats])) % 2 == 1]
        values[repeats - 1] = merge(values[repeats - 1], values[repeats])
        places, values = np.delete(places, repeats), np.delete(values, repeats)
    try:
        return places, values.astype(dtype, copy=False)
    except OverflowError:
        raise IntegerOverflowError(f"integer overflow in a repeated entry of {file}") from None
