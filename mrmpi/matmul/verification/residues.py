"""The exact check of integer and modular products (Freivalds, 1977)."""

import numpy as np

from mrmpi.kernels.arrays import Array, cuts
from mrmpi.matmul.verification.bands import Bands
from mrmpi.matmul.verification.checks import Check, generate_random_words

_SUBSET_COUNT = 32
_ROWS_AT_ONCE = 1 << 14  # Sums of so many 32-bit numbers are exact in float64.
_TERMS_AT_ONCE = 1 << 15  # So many residues, times numbers below 2**16, fit 64 bits.


class ResidueCheck(Check):
    """A band is condensed into the sums of 32 random subsets of its rows.

    Each subset misses an error with probability 1/2 at most, whatever the modulus. One weighted
    sum would not do: modulo 2 it misses half of all errors. A short band keeps its rows apart.
    """

    band_count = 2  # Enough for the driver to locate an error by bisection.
    lane = np.dtype(np.uint64)

    def __init__(self, modulus: int) -> None:
        self._modulus = modulus
        self._wraps = modulus & (modulus - 1) == 0  # 64-bit arithmetic keeps its residues.

    def encode_operand(self, block: Array) -> Array:
        if block.dtype.kind == "f":
            remainders = np.fmod(block.astype(np.float64), self._modulus)
            sizes = np.abs(remainders).astype(np.uint64)
            return np.where(remainders < 0, np.uint64(self._modulus % 2**64) - sizes, sizes)
        if self._wraps:
            return block.astype(np.uint64)
        wide = block.astype(np.uint64 if block.dtype.kind == "u" else np.int64)
        return np.asarray(wide % self._modulus).view(np.uint64)

    def encode_result(self, block: Array) -> Array:
        return self.encode_operand(block)

    def allocate_bands(self, bands: Bands, width: int) -> Array:
        return np.zeros((len(bands) * _count_sums(bands), width), np.uint64)

    def condense_rows(self, into: Array, rows: Array, bands: Bands, span: slice, seed: int) -> None:
        sum_count = _count_sums(bands)
        if sum_count < _SUBSET_COUNT:
            words = 1 << np.arange(span.start, span.stop, dtype=np.uint64) % sum_count
        else:
            words = generate_random_words(span, seed)
        shifts = np.arange(sum_count, dtype=np.uint64)[:, None]
        for band, overlap in bands.find_overlaps(span):
            sums = into[band * sum_count : (band + 1) * sum_count]
            for part in cuts(overlap.stop - overlap.start, _ROWS_AT_ONCE):
                subsets = (words[overlap][part] >> shifts & 1).astype(np.float64)
                sums[...] = self.add_products(sums, self._sum_subsets(subsets, rows[overlap][part]))

    def multiply_bands(self, left: Array, right: Array) -> Array:
        if self._wraps:
            return np.asarray(np.einsum("ih,jh", left, right))
        assert left.shape[1] <= _TERMS_AT_ONCE
        high = self._reduce_sums(np.einsum("ih,jh", left >> 16, right))
        low = self._reduce_sums(np.einsum("ih,jh", left & 0xFFFF, right))
        return self.add_products(high << 16, low)

    def add_products(self, x: Array, y: Array) -> Array:
        return self._reduce_sums(x + y)

    def compare_cells(self, expected: Array, actual: Array, rows: Bands, columns: Bands) -> Array:
        is_equal = self._reduce_sums(expected) == self._reduce_sums(actual)
        by_cell = is_equal.reshape(len(rows), _count_sums(rows), len(columns), -1)
        return np.asarray(by_cell.all(axis=(1, 3)))

    def describe_coverage(self, sample_count: int) -> str:
        return "every entry, by exact checksums"

    def _sum_subsets(self, subsets: Array, rows: Array) -> Array:
        """`subsets @ rows`, through BLAS on 32 bits at a time."""
        sums: Array = (subsets @ rows.astype(np.uint32).astype(np.float64)).astype(np.uint64)
        if self._modulus > 2**32:
            high = (rows >> 32).astype(np.uint32).astype(np.float64)
            sums += (subsets @ high).astype(np.uint64) << 32
        return sums

    def _reduce_sums(self, sums: Array) -> Array:
        return np.asarray(sums & (self._modulus - 1) if self._wraps else sums % self._modulus)


def _count_sums(bands: Bands) -> int:
    return min(int(bands.sizes.max()), _SUBSET_COUNT)
