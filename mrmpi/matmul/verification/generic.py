"""The check of min, max, or-and and user-defined semirings, in their own operations."""

from collections.abc import Callable

import numpy as np

from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.arrays import Array, cuts
from mrmpi.kernels.casting import integer_limits
from mrmpi.matmul.verification.bands import Bands
from mrmpi.matmul.verification.checks import SamplingCheck

_TERMS_AT_ONCE = 1 << 16


class GenericCheck(SamplingCheck):
    """A band is the semiring's sum of its rows, so a cell is the sum of its entries.

    With a `relative_error`, a product is a pair: sums, and the sums of absolute values that
    bound their rounding. Without one it holds only the sums.
    """

    is_distributive = False
    samples_per_block = 16

    def __init__(self, arithmetic: Arithmetic, relative_error: float) -> None:
        self._arithmetic, self.lane = arithmetic, arithmetic.lane
        self._relative_error = relative_error
        self._add: Callable[[Array, Array], Array] = arithmetic.add

    def encode_operand(self, block: Array) -> Array:
        return self._arithmetic.encode(block)

    def encode_result(self, block: Array) -> Array:
        return block.astype(self.lane, copy=False)

    def allocate_bands(self, bands: Bands, width: int) -> Array:
        return self._arithmetic.zeros((len(bands), width))

    def condense_rows(self, into: Array, rows: Array, bands: Bands, span: slice, seed: int) -> None:
        for band, overlap in bands.find_overlaps(span):
            into[band] = self._add(into[band], self._sum_rows(rows[overlap]))

    def multiply_bands(self, left: Array, right: Array) -> Array:
        xs, ys = left.T.copy()[:, :, None], right.T.copy()[:, None, :]
        total = self._sum_terms(self._arithmetic.zeros((0, len(left), len(right))))
        for part in cuts(len(xs), max(1, _TERMS_AT_ONCE // (len(left) * len(right)))):
            total = self._add(total, self._sum_terms(self._multiply(xs[part], ys[part])))
        return total

    def multiply_pairs(self, left: Array, right: Array) -> Array:
        return self._sum_terms(self._multiply(left, right).T)

    def add_products(self, x: Array, y: Array) -> Array:
        return self._add(x, y)

    def compare_cells(self, expected: Array, actual: Array, rows: Bands, columns: Bands) -> Array:
        return self.compare_entries(expected, actual)

    def compare_entries(self, expected: Array, actual: Array) -> Array:
        sums = expected[0]
        is_equal = (sums == actual) | ((sums != sums) & (actual != actual))
        if not self._relative_error:
            return np.asarray(is_equal)
        limits, result_limits = np.finfo(self.lane), np.finfo(self._arithmetic.result)
        # The sum of no absolute values is the semiring's zero, which may be infinite.
        sizes = np.abs(np.where(expected[1] == self._arithmetic.zero, 0, expected[1]))
        tolerance = self._relative_error * (np.fmax(sizes, np.abs(sums)) + limits.tiny)
        tolerance += np.abs(sums) * (result_limits.eps / 2) + result_limits.smallest_subnormal
        is_close = np.isfinite(sums) & (np.abs(sums - actual) <= tolerance)
        # Whether a partial sum overflows depends on the order of the terms.
        may_overflow = (sizes >= limits.max / 4) & ~np.isfinite(actual)
        return np.asarray(is_equal | is_close | may_overflow)

    def describe_coverage(self, sample_count: int) -> str:
        return f"{sample_count:,} sampled entries, from every block"

    def _multiply(self, x: Array, y: Array) -> Array:
        # An operation that ignores an argument does not broadcast by itself.
        return np.broadcast_to(self._arithmetic.multiply(x, y), np.broadcast(x, y).shape)

    def _sum_terms(self, terms: Array) -> Array:
        zeros = self._arithmetic.zeros((1, *terms.shape[1:]))
        # As in the kernel, a term is the second argument, which `min` ignores if it is NaN.
        terms = self._add(zeros, terms) if len(terms) else zeros
        if not self._relative_error:
            return self._sum_rows(terms)[None]
        sizes = np.where(np.isfinite(terms), np.abs(terms), zeros)
        return np.stack([self._sum_rows(terms), self._sum_rows(sizes)])

    def _sum_rows(self, rows: Array) -> Array:
        """Pairwise, along the first axis."""
        while half := len(rows) // 2:
            sums = self._add(rows[:half], rows[-half:])
            rows = np.concatenate([sums, rows[half:-half]]) if len(rows) % 2 else sums
        return np.asarray(rows[0])


class SelectionCheck(GenericCheck):
    """For the named semirings whose sum is `select`: `np.fmin` or `np.fmax`, which skip NaN terms.

    Their products are monotone even when rounded, so a cell is exactly its best entry.
    """

    is_distributive = True
    samples_per_block = 4

    def __init__(self, arithmetic: Arithmetic, select: np.ufunc) -> None:
        super().__init__(arithmetic, relative_error=0)
        self._add = self._select = select

    def encode_result(self, block: Array) -> Array:
        return block

    def allocate_result_bands(self, bands: Bands, width: int) -> Array:
        dtype = self._arithmetic.result
        lowest, highest = (-np.inf, np.inf) if dtype.kind in "fc" else integer_limits(dtype)
        return np.full((len(bands), width), highest if self._select is np.fmin else lowest, dtype)

    def compare_entries(self, expected: Array, actual: Array) -> Array:
        return np.asarray(self._arithmetic.decode(expected[0]) == actual)

    def describe_coverage(self, sample_count: int) -> str:
        return f"the best entry of every block and {sample_count:,} sampled entries"

    def _sum_terms(self, terms: Array) -> Array:
        return np.asarray(self._select.reduce(terms, axis=0, initial=self._arithmetic.zero))[None]

    def _sum_rows(self, rows: Array) -> Array:
        return np.asarray(self._select.reduce(rows, axis=0))
