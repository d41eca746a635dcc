"""The check of ordinary floating-point products."""

import numpy as np

from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.arrays import Array
from mrmpi.matmul.verification.bands import Bands
from mrmpi.matmul.verification.checks import SamplingCheck, generate_random_words
from mrmpi.matmul.verification.rounding import get_unit_roundoff

# Weights are whole numbers, so that they multiply subnormal entries exactly.
_MIN_WEIGHT = 256
_MAX_WEIGHT = 2 * _MIN_WEIGHT
_COARSE_ERROR = 1e-4
_MAX_FLOAT = float(np.finfo(np.float64).max)


class FloatCheck(SamplingCheck):
    """A band is the sum of its rows with random weights, in double precision.

    Each array is a pair: sums, and the sums of absolute values that bound their rounding.
    The second is NaN exactly where an entry that is not finite takes part.
    """

    def __init__(
        self, arithmetic: Arithmetic, inner: int, relative_error: float, absolute_error: float
    ) -> None:
        self.lane, self._inner = arithmetic.lane, inner
        self._wide = np.promote_types(self.lane, np.float64)
        self._relative_error = relative_error
        if relative_error > _COARSE_ERROR:  # Many entries may then be smaller than their tolerance.
            self.samples_per_block *= 4
        self._result_error = get_unit_roundoff(arithmetic.result)
        self._overflow_threshold = float(np.finfo(self.lane).max) / 4
        self._underflow = 4 * inner * float(np.finfo(self.lane).smallest_subnormal)
        self._underflow += float(np.finfo(arithmetic.result).smallest_subnormal)
        self._absolute_error = absolute_error

    def encode_operand(self, block: Array) -> Array:
        return block.astype(self.lane, copy=False)

    def encode_result(self, block: Array) -> Array:
        return block

    def prepare_rows(self, encoded: Array) -> Array:
        pair = np.empty((2, *encoded.shape), self._wide)
        pair[0] = encoded
        np.abs(pair[0], out=pair[1])
        if not np.isfinite(pair[1].real.max(initial=0)):
            pair[1] = np.where(np.isfinite(encoded), _clip_sizes(pair[1]), np.nan)
        return pair

    def allocate_bands(self, bands: Bands, width: int) -> Array:
        return np.zeros((2, len(bands), width), self._wide)

    def condense_rows(self, into: Array, rows: Array, bands: Bands, span: slice, seed: int) -> None:
        weights = (_MIN_WEIGHT + generate_random_words(span, seed) % _MIN_WEIGHT).astype(float)
        for band, overlap in bands.find_overlaps(span):
            into[0, band] += weights[overlap] @ rows[0, overlap]
            into[1, band] += weights[overlap] @ rows[1, overlap].real

    def multiply_bands(self, left: Array, right: Array) -> Array:
        return np.stack([left[0] @ right[0].T, _clip_sizes(left[1]) @ _clip_sizes(right[1]).T])

    def add_products(self, x: Array, y: Array) -> Array:
        return np.asarray(x + y)

    def compare_cells(self, expected: Array, actual: Array, rows: Bands, columns: Bands) -> Array:
        total_weight = np.outer(rows.sizes, columns.sizes) * float(_MAX_WEIGHT**2)
        own_roundings = np.add.outer(rows.sizes, columns.sizes) * 2
        return self._compare_sums(expected, actual, total_weight, own_roundings)

    def multiply_pairs(self, left: Array, right: Array) -> Array:
        # Where the platform has extended precision, it tells an overflow from a wrong entry.
        extended = np.promote_types(self._wide, np.longdouble)
        pair = _sum_terms(left.astype(self._wide) * right).astype(extended)
        if len(suspects := np.flatnonzero(~np.isfinite(pair[1]))):
            is_finite = np.isfinite(left[suspects]).all(1) & np.isfinite(right[suspects]).all(1)
            pair[:, suspects[~is_finite]] = np.nan
            overflowed = suspects[is_finite]
            pair[:, overflowed] = _sum_terms(left[overflowed].astype(extended) * right[overflowed])
        return pair

    def compare_entries(self, expected: Array, actual: Array) -> Array:
        return self._compare_sums(expected, self.prepare_rows(actual), np.ones(()), np.zeros(()))

    def describe_coverage(self, sample_count: int) -> str:
        return f"checksums of every block and {sample_count:,} sampled entries, within rounding"

    def _compare_sums(
        self, expected: Array, actual: Array, total_weight: Array, own_roundings: Array
    ) -> Array:
        size, actual_size = expected[1].real, actual[1].real
        own_error = (own_roundings + self._inner + 4) * 2 * get_unit_roundoff(self._wide)
        tolerance = (self._relative_error + own_error) * size + self._result_error * actual_size
        # Rounding errors of the full size never leave a whole cell at exactly 0.
        error_weight = np.where(actual_size == 0, _MAX_WEIGHT * np.sqrt(total_weight), total_weight)
        tolerance += total_weight * self._underflow
        tolerance += np.minimum(error_weight, total_weight) * self._absolute_error
        is_close = np.abs(expected[0] - actual[0]) <= tolerance
        may_overflow = (size >= self._overflow_threshold) & ~np.isfinite(actual_size)
        is_undecidable = ~np.isfinite(expected[0]) | np.isinf(size)  # The check itself overflowed.
        is_right = is_close | may_overflow | is_undecidable
        # A row or a column with an infinity or a NaN makes all of its products non-finite.
        return np.asarray(np.where(np.isnan(size), np.isnan(actual_size), is_right))


def _clip_sizes(sizes: Array) -> Array:
    """Real, and without the infinities of an overflow, whose product with 0 would be NaN."""
    return np.asarray(np.minimum(sizes.real, _MAX_FLOAT))


def _sum_terms(terms: Array) -> Array:
    return np.stack([terms.sum(axis=1), np.abs(terms).sum(axis=1)])
