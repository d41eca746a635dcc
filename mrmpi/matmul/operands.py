"""Read the operands: as lanes for the kernels, or whole to learn something about them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from math import isqrt

import numpy as np

from mrmpi.context import Context
from mrmpi.errors import InputError, IntegerOverflowError
from mrmpi.io.grid import Grid, Region, shape_of
from mrmpi.io.matrix import Matrix
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.arrays import Array, DType
from mrmpi.kernels.casting import has_underflow
from mrmpi.kernels.columns import Column, objects
from mrmpi.kernels.semirings import Semiring
from mrmpi.phases import Phase

_SLAB_ENTRIES = 1 << 16
_MOST_GATHERED = 32


def read_lanes(matrix: Matrix, region: Region, arithmetic: Arithmetic) -> Array:
    """A region with contiguous rows, checked and converted a slab at a time, in cache."""
    with Phase("read"):
        entries = matrix.read(region)
    lanes = np.empty(entries.shape, arithmetic.lane)
    width = max(1, min(entries.shape[1], _SLAB_ENTRIES))
    slabs = Grid.of(shape_of(region), (_SLAB_ENTRIES // width, width))
    with naming(matrix):
        for position in np.ndindex(slabs.counts):
            slab = entries[inside := slabs.region(*position)]
            if (encoded := arithmetic.encode(slab)) is slab and entries.flags.c_contiguous:
                lanes = entries  # They are lanes already.
            else:
                lanes[inside] = encoded
    return lanes


def magnitude(mr: Context, matrix: Matrix, semiring: Semiring) -> int:
    """Collective. The largest absolute value in a matrix of whole numbers."""
    return _find_maximum(mr, matrix, semiring.magnitude)


def detect_underflow(mr: Context, matrix: Matrix, dtype: DType) -> bool:
    """Collective. Whether an entry is too small for `dtype`."""
    if matrix.dtype.kind not in "fc" or np.can_cast(matrix.dtype, dtype):
        return False
    return bool(_find_maximum(mr, matrix, lambda block: has_underflow(block, dtype)))


def _find_maximum(mr: Context, matrix: Matrix, measure: Callable[[Array], int]) -> int:
    grid = matrix.whole_chunks()

    def measure_block(number: int) -> int:
        block = matrix.read(grid.region(*grid.position(number)))
        with naming(matrix):
            return measure(block)

    return fold(mr, grid.blocks, measure_block, max) if grid.blocks else 0


def fold[T](mr: Context, count: int, item: Callable[[int], T], join: Callable[[T, T], T]) -> T:
    """Collective. Join `item(n)` for each n below `count` (1 or more), across the ranks."""

    def fold_split(batches: Iterator[Column]) -> Column:
        numbers = [number for batch in batches for number in batch.tolist()]
        return objects([(numbers[0] * splits // count, reduce(join, map(item, numbers)))])

    def fold_group(key: int, values: Iterator[T]) -> Iterator[tuple[int, T]]:
        yield key, reduce(join, values)

    splits = min(count, mr.width)
    results = mr.range(count, splits=splits).map_partitions(fold_split, batches=True)
    if splits > _MOST_GATHERED:  # Every rank would get a result from every other.
        results = results.map(lambda r: (r[0] % isqrt(splits), r[1])).reduce_groups(fold_group)
    values: list[T] = [value for _, value in results.collect()]
    return reduce(join, values)


@contextmanager
def naming(matrix: Matrix) -> Iterator[None]:
    """Say which matrix holds an entry that is refused."""
    try:
        yield
    except (InputError, IntegerOverflowError) as error:
        raise type(error)(f"{matrix.name}: {error}") from None
