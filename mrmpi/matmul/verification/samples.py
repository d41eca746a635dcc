"""The entries of a result that are recomputed singly."""

from itertools import product
from typing import NamedTuple

import numpy as np

from mrmpi.kernels.arrays import Array
from mrmpi.matmul.verification.bands import Bands


class Samples(NamedTuple):
    rows: Array
    columns: Array
    values: Array  # as they were written


def choose_samples(entries: Array, rows: Bands, columns: Bands, count: int, seed: int) -> Samples:
    """Up to `count` entries of each block: its least, its greatest, and others at random.

    The extremes expose a misplaced block even if nearly all of its entries are equal.
    """
    top, left = rows.span.start, columns.span.start
    random = np.random.default_rng([seed, top, left])
    positions = [np.empty((2, 0), np.int64)]
    for down, across in product(rows, columns) if count else ():
        block = entries[
            down.start - top : down.stop - top, across.start - left : across.stop - left
        ]
        chosen = [block.argmin(), block.argmax(), *random.integers(block.size, size=count - 2)]
        i, j = np.divmod(np.unique(chosen), block.shape[1])
        positions.append(np.stack([i + down.start, j + across.start]))
    i, j = np.concatenate(positions, axis=1)
    return Samples(i, j, entries[i - top, j - left])


def join_samples(first: Samples, second: Samples) -> Samples:
    return Samples(*map(np.concatenate, zip(first, second, strict=True)))
