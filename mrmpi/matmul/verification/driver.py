"""Read A, B and the written result, and compare them as a `Check` says.

No band crosses the edge of a block of the result, so one wrong block cannot hide behind the
others. To bound the memory, the result is checked in *windows* of whole blocks.
"""

from collections.abc import Sequence
from itertools import product
from math import isqrt, prod
from typing import NamedTuple

import numpy as np

from mrmpi.context import Context
from mrmpi.errors import VerificationError
from mrmpi.io.grid import DEFAULT_EDGE, Shape, ceil_div, default_block
from mrmpi.io.matrix import Matrix
from mrmpi.kernels.arrays import Array, cuts
from mrmpi.matmul.operands import fold
from mrmpi.matmul.verification.bands import Bands
from mrmpi.matmul.verification.checks import Check, SamplingCheck
from mrmpi.matmul.verification.samples import Samples, choose_samples, join_samples

_MAX_DEPTH = 4096
_ENTRIES_AT_ONCE = DEFAULT_EDGE**2 // 2
_MAX_BLOCKS_PER_SIDE = 128  # of a window
_MAX_RECOMPUTED_AREA = 16  # Every entry of a block this small is recomputed.
_MIN_SAMPLE_COUNT = 128  # in the whole result


class Window(NamedTuple):
    rows: Bands
    columns: Bands


def verify_product(
    mr: Context, operands: Sequence[Matrix], result: Matrix, block: Shape, check: Check
) -> str:
    """Collective. Raise `VerificationError` unless `result` is the product of the operands.

    Returns a description of what was checked.
    """
    if not prod(result.shape):
        return "no entries"
    return _Verifier(mr, operands, result, block, check).verify_windows()


class _Verifier:
    """Every method is collective, except those that run in tasks."""

    def __init__(
        self, mr: Context, operands: Sequence[Matrix], result: Matrix, block: Shape, check: Check
    ) -> None:
        self._mr, (self._a, self._b), self._result, self._check = mr, operands, result, check
        a, b = operands
        depth = min(a.whole_chunks().block[1], b.whole_chunks().block[0])
        self._depth = min(max(depth, a.grain[1], b.grain[0]), _MAX_DEPTH)
        self._read_shape = result.whole_chunks().block
        self._block = (1, 1) if prod(block) <= _MAX_RECOMPUTED_AREA else block
        self._row_seed = mr.once(lambda: int(np.random.default_rng().integers(2**62)))
        self._column_seed = self._row_seed + 2**62
        self._sample_count = 0
        self._trusts_cells = True

    def verify_windows(self) -> str:
        check, shape = self._check, self._result.shape
        if not isinstance(check, SamplingCheck):
            self._verify_window(Window(Bands((0, shape[0])), Bands((0, shape[1]))), 0)
            return check.describe_coverage(0)
        max_sizes = map(max, default_block(shape), self._result.grain, strict=True)
        rows, columns = map(Bands.from_blocks, shape, self._block, max_sizes, strict=True)
        per_block = ceil_div(_MIN_SAMPLE_COUNT, len(rows) * len(columns))
        per_block = max(per_block, check.samples_per_block)
        # A resumed job may have another --memory, but it must repeat the same actions.
        down, across = self._mr.once(lambda: self._choose_window_shape(rows, columns, per_block))
        is_recomputed = self._block == (1, 1)
        for window in product(rows.group_bands(down), columns.group_bands(across)):
            self._verify_window(Window(*window), 0 if is_recomputed else per_block)
        if is_recomputed or max(shape) <= check.band_count:
            return "every entry, by computing it again"
        return check.describe_coverage(self._sample_count)

    def _choose_window_shape(self, rows: Bands, columns: Bands, samples_per_block: int) -> Shape:
        """In blocks. It is near a square, and its samples' rows of A fit the memory."""
        block_bytes = samples_per_block * self._depth * self._check.lane.itemsize
        block_count = max(1, self._mr.limits.pool_bytes // 3 // block_bytes)
        down = isqrt(block_count * int(columns.sizes[0]) // int(rows.sizes[0]))
        down = max(down, block_count // len(columns), 1)
        down = min(down, len(rows), block_count, _MAX_BLOCKS_PER_SIDE)
        return down, min(block_count // down, _MAX_BLOCKS_PER_SIDE)

    def _verify_window(self, blocks: Window, samples_per_block: int) -> None:
        check = self._check
        cells = Window(*(self._split_blocks(bands) for bands in blocks))
        actual, samples = self._read_result(blocks, cells, samples_per_block)
        expected, expected_samples = self._multiply_operands(cells, samples)
        self._sample_count += len(samples.rows)
        with np.errstate(all="ignore"):
            if isinstance(check, SamplingCheck) and len(samples.rows):
                is_right = check.compare_entries(expected_samples, samples.values)
                if not is_right.all():
                    row, column = (
                        samples.rows[is_right.argmin()],
                        samples.columns[is_right.argmin()],
                    )
                    raise _create_error(f"row {row}", f"column {column}")
            wrong_cells = np.argwhere(~check.compare_cells(expected, actual, *cells))
        if len(wrong_cells):
            self._locate_error(cells, wrong_cells)

    def _split_blocks(self, blocks: Bands) -> Bands:
        if 2 * len(blocks) > self._check.band_count and blocks.extent > self._check.band_count:
            return blocks
        return blocks.split_bands(self._check.band_count)

    def _locate_error(self, cells: Window, wrong_cells: Array) -> None:
        """Check the smallest wrong cell as a window of its own, down to one entry."""
        areas = cells.rows.sizes[wrong_cells[:, 0]] * cells.columns.sizes[wrong_cells[:, 1]]
        i, j = wrong_cells[areas.argmin()].tolist()
        rows, columns = cell = Window(cells.rows.select_band(i), cells.columns.select_band(j))
        if areas.min() == 1:
            raise _create_error(f"row {rows.span.start}", f"column {columns.span.start}")
        if self._trusts_cells:
            self._verify_window(cell, 0)
        if self._check.is_distributive:
            raise _create_error(
                f"rows {rows.span.start} to {rows.span.stop - 1}",
                f"columns {columns.span.start} to {columns.span.stop - 1}",
            )
        self._trusts_cells = False  # The cell's entries are right, so sums of entries mean nothing.

    def _read_result(
        self, blocks: Window, cells: Window, samples_per_block: int
    ) -> tuple[Array, Samples]:
        """The condensed cells, and some entries of each block."""
        check = self._check
        parts = list(product(*map(_group_for_reading, blocks, self._read_shape, strict=True)))

        @np.errstate(all="ignore")
        def condense_part(index: int) -> tuple[Array, Samples]:
            rows, columns = parts[index]
            entries = self._result.read((rows.span, columns.span))
            by_row = check.allocate_result_bands(cells.rows, columns.extent)
            for span in cuts(rows.extent, max(1, _ENTRIES_AT_ONCE // columns.extent)):
                prepared = check.prepare_rows(check.encode_result(entries[span]))
                in_matrix = slice(rows.span.start + span.start, rows.span.start + span.stop)
                check.condense_rows(by_row, prepared, cells.rows, in_matrix, self._row_seed)
            by_cell = check.allocate_result_bands(cells.columns, by_row.shape[-2])
            by_column = by_row.swapaxes(-1, -2)
            check.condense_rows(by_cell, by_column, cells.columns, columns.span, self._column_seed)
            samples = choose_samples(entries, rows, columns, samples_per_block, self._row_seed)
            return by_cell.swapaxes(-1, -2), samples

        @np.errstate(all="ignore")
        def merge_parts(
            x: tuple[Array, Samples], y: tuple[Array, Samples]
        ) -> tuple[Array, Samples]:
            return check.add_products(x[0], y[0]), join_samples(x[1], y[1])

        return fold(self._mr, len(parts), condense_part, merge_parts)

    def _multiply_operands(self, cells: Window, samples: Samples) -> tuple[Array, Array]:
        """The expected cells, and the expected samples."""
        check, inner = self._check, self._a.shape[1]

        def multiply_stripe(index: int) -> tuple[Array, Array]:
            stripe = slice(index * self._depth, min((index + 1) * self._depth, inner))
            return self._multiply_stripe(cells, samples, stripe)

        @np.errstate(all="ignore")
        def add_stripes(x: tuple[Array, Array], y: tuple[Array, Array]) -> tuple[Array, Array]:
            return check.add_products(x[0], y[0]), check.add_products(x[1], y[1])

        # An empty inner dimension has one empty stripe, whose product is the semiring's zero.
        return fold(self._mr, max(1, ceil_div(inner, self._depth)), multiply_stripe, add_stripes)

    @np.errstate(all="ignore")
    def _multiply_stripe(
        self, cells: Window, samples: Samples, stripe: slice
    ) -> tuple[Array, Array]:
        """In a task. The terms whose inner index is in `stripe`."""
        check, depth = self._check, stripe.stop - stripe.start
        batch_size = max(1, _ENTRIES_AT_ONCE // self._depth)
        left = check.allocate_bands(cells.rows, depth)
        sampled_rows = np.empty((len(samples.rows), depth), check.lane)
        for span in _split_at_chunks(cells.rows.span, batch_size, self._a.grain[0]):
            rows = check.encode_operand(self._a.read((span, stripe)))
            check.condense_rows(left, check.prepare_rows(rows), cells.rows, span, self._row_seed)
            chosen = _find_in_span(samples.rows, span)
            sampled_rows[chosen] = rows[samples.rows[chosen] - span.start]
        right = check.allocate_bands(cells.columns, depth)
        indices, products = [], []
        for span in _split_at_chunks(cells.columns.span, batch_size, self._b.grain[1]):
            columns = check.encode_operand(self._b.read((stripe, span)).T)
            prepared = check.prepare_rows(columns)
            check.condense_rows(right, prepared, cells.columns, span, self._column_seed)
            chosen = _find_in_span(samples.columns, span)
            for batch in cuts(len(chosen), batch_size):
                assert isinstance(check, SamplingCheck)
                indices.append(sample_indices := chosen[batch])
                sampled_columns = columns[samples.columns[sample_indices] - span.start]
                products.append(check.multiply_pairs(sampled_rows[sample_indices], sampled_columns))
        expected = check.multiply_bands(left, right)
        if not products:
            return expected, expected[..., :0]
        return expected, np.concatenate(products, -1)[..., np.argsort(np.concatenate(indices))]


def _group_for_reading(blocks: Bands, size: int) -> list[Bands]:
    """Groups of blocks that span about `size` indices. One much larger block is split."""
    if len(blocks) == 1 and blocks.extent > 2 * size:
        return [Bands((part.start, part.stop)) for part in _split_at_chunks(blocks.span, size, 1)]
    return blocks.group_bands(max(1, size // int(blocks.sizes[0])))


def _split_at_chunks(span: slice, size: int, grain: int) -> list[slice]:
    """Parts of about `size`, whose inner edges are multiples of the file's `grain`."""
    step = max(1, size // grain) * grain
    starts = range(span.start // step * step, span.stop, step)
    return [slice(max(start, span.start), min(start + step, span.stop)) for start in starts]


def _find_in_span(indices: Array, span: slice) -> Array:
    return np.flatnonzero((span.start <= indices) & (indices < span.stop))


def _create_error(rows: str, columns: str) -> VerificationError:
    return VerificationError(
        f"the result failed its check, in {rows} and {columns}, and was not kept"
    )
