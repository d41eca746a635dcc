"""What the driver needs from the check of one kind of semiring.

A check condenses each band of rows of A, and each band of columns of B, into one vector. By
distributivity their product equals the *cell* of C where the two bands cross, condensed likewise.
"""

from abc import ABC, abstractmethod

import numpy as np

from mrmpi.kernels.arrays import Array, DType
from mrmpi.kernels.keys import hash_keys
from mrmpi.matmul.verification.bands import Bands


class Check(ABC):
    """The columns of B are passed as rows. `seed` selects the random weights of one axis."""

    band_count = 64  # The least number of bands along each axis of a window.
    # If not, a wrong cell only says where to look, since the operations need not distribute.
    is_distributive = True
    lane: DType  # of an encoded operand

    @abstractmethod
    def encode_operand(self, block: Array) -> Array: ...

    @abstractmethod
    def encode_result(self, block: Array) -> Array: ...

    @abstractmethod
    def allocate_bands(self, bands: Bands, width: int) -> Array:
        """Empty condensed vectors of length `width`, which is the last axis."""

    def allocate_result_bands(self, bands: Bands, width: int) -> Array:
        return self.allocate_bands(bands, width)

    @abstractmethod
    def condense_rows(self, into: Array, rows: Array, bands: Bands, span: slice, seed: int) -> None:
        """Add `rows`, which are `span` of their matrix, to their bands."""

    def prepare_rows(self, encoded: Array) -> Array:
        """Encoded entries, in the form that `condense_rows` takes and produces."""
        return encoded

    @abstractmethod
    def multiply_bands(self, left: Array, right: Array) -> Array:
        """The expected cells, for one range of the inner index."""

    @abstractmethod
    def add_products(self, x: Array, y: Array) -> Array:
        """The sum of two results of `multiply_bands`, or of two parts of the condensed result."""

    @abstractmethod
    def compare_cells(self, expected: Array, actual: Array, rows: Bands, columns: Bands) -> Array:
        """Whether each cell is right."""

    @abstractmethod
    def describe_coverage(self, sample_count: int) -> str:
        """What was checked, for the summary of a job."""


class SamplingCheck(Check):
    """A check whose cells can hide an entry, so that some entries are also recomputed singly."""

    samples_per_block = 4

    @abstractmethod
    def multiply_pairs(self, left: Array, right: Array) -> Array:
        """Each row of `left` times that row of `right`, along the last axis of the result.

        `add_products` adds these too.
        """

    @abstractmethod
    def compare_entries(self, expected: Array, actual: Array) -> Array:
        """Whether each entry of the result is right."""


def generate_random_words(span: slice, seed: int) -> Array:
    """64 random bits for each index in `span`, the same on every rank."""
    return hash_keys(np.arange(span.start, span.stop, dtype=np.uint64) + np.uint64(seed))
