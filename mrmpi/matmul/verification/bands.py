"""Partitions of the rows or the columns of a result into runs of consecutive indices."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mrmpi.io.grid import ceil_div
from mrmpi.kernels.arrays import Array


@dataclass(frozen=True)
class Bands:
    """Band n has the indices from `edges[n]` up to `edges[n + 1]`."""

    edges: tuple[int, ...]

    @classmethod
    def from_blocks(cls, extent: int, block_size: int, max_size: int) -> Bands:
        """Each block, split evenly into bands of at most `max_size`.

        >>> Bands.from_blocks(12, 5, 4).edges
        (0, 3, 5, 8, 10, 12)
        """
        step = ceil_div(block_size, ceil_div(block_size, max_size))
        edges: list[int] = []
        for start in range(0, extent, block_size):
            edges += range(start, min(start + block_size, extent), step)
        return cls((*edges, extent))

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __iter__(self) -> Iterator[slice]:
        return (slice(start, stop) for start, stop in pairwise(self.edges))

    @property
    def span(self) -> slice:
        return slice(self.edges[0], self.edges[-1])

    @property
    def extent(self) -> int:
        return self.edges[-1] - self.edges[0]

    @property
    def sizes(self) -> Array:
        return np.diff(self.edges)

    def select_band(self, index: int) -> Bands:
        return Bands(self.edges[index : index + 2])

    def group_bands(self, band_count: int) -> list[Bands]:
        """Groups of `band_count` consecutive bands."""
        starts = range(0, len(self), band_count)
        return [Bands(self.edges[start : start + band_count + 1]) for start in starts]

    def split_bands(self, band_count: int) -> Bands:
        """With the edges of an even partition into `band_count` bands as well."""
        step = ceil_div(self.extent, band_count)
        return Bands(tuple(sorted({*self.edges, *range(self.edges[0], self.edges[-1], step)})))

    def find_overlaps(self, span: slice) -> Iterator[tuple[int, slice]]:
        """The index of each band that overlaps `span`, and the overlap relative to its start."""
        edges = self.edges
        for band in range(bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop)):
            start, stop = max(edges[band], span.start), min(edges[band + 1], span.stop)
            yield band, slice(start - span.start, stop - span.start)
