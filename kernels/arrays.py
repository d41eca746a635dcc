"""The names of NumPy's types, and a little arithmetic on indices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
# In the signature of a `@loop`, these are checked on every call.
BoolArray = NDArray[np.bool]
ByteArray = NDArray[np.uint8]
Int64Array = NDArray[np.int64]
UInt64Array = NDArray[np.uint64]
Int64OrFloat64Array = NDArray[np.int64 | np.float64]


def cuts(extent: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, extent)) for start in range(0, extent, size)]


def divide(numbers: Array, divisor: int) -> tuple[Array, Array]:
    """NumPy vectorises `//`, but not `%` or `divmod`."""
    quotients = numbers // divisor
    return quotients, numbers - quotients * divisor


def staggered(columns: int, itemsize: int) -> int:
    """The width to keep rows in. If a power of 2 parts them, they evict each other from the cache.

    >>> staggered(1000, 8), staggered(1024, 8)
    (1000, 1032)
    """
    return columns if columns * itemsize % 2048 or not columns else columns + 64 // itemsize
