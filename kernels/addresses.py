"""Check the addresses and sizes of strings before a compiled loop follows them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mrmpi.kernels.arrays import Array, Int64Array
from mrmpi.kernels.scanning import PADDING


def as_indices(values: Any, name: str) -> Int64Array:
    """`values` as a flat, contiguous array. They must be integers that fit int64."""
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(
            f"{name} must be a one-dimensional array of integers, "
            f"not {array.dtype} with shape {array.shape}"
        )
    if array.dtype.kind == "u" and int(array.max(initial=0)) >= 2**63:
        raise ValueError(f"{name} must fit int64, but one is {array.max()}")
    return np.ascontiguousarray(array, np.int64)


def measure_capacity(buffer: Array) -> int:
    """How many bytes of `buffer` have `PADDING` readable bytes after them; negative if none.

    The padding may lie beyond the end of a view, in the array that it is a part of.
    """
    is_bytes = isinstance(buffer, np.ndarray) and buffer.dtype == np.uint8 and buffer.ndim == 1
    if not (is_bytes and buffer.flags.c_contiguous):
        raise TypeError("a buffer must be a contiguous, one-dimensional array of uint8")
    readable_bytes, base = len(buffer), buffer.base
    if isinstance(base, np.ndarray) and base.flags.c_contiguous:
        readable_bytes = base.ctypes.data + base.nbytes - buffer.ctypes.data
    return min(len(buffer), readable_bytes - PADDING)


def check_in_buffers(starts: Array, sizes: Array, buffers: Sequence[Array]) -> None:
    """Raise `ValueError` unless each string lies in one of the buffers, before its padding."""
    if len(starts) != len(sizes):
        raise ValueError(f"there are {len(starts)} starts but {len(sizes)} sizes")
    is_inside = np.zeros(len(starts), bool)
    for buffer in buffers:
        stop = measure_capacity(buffer) + buffer.ctypes.data
        is_inside |= (starts >= buffer.ctypes.data) & (sizes <= stop - starts)
    is_inside &= sizes >= 0
    if not is_inside.all():
        index = int(is_inside.argmin())
        raise ValueError(
            f"string {index}, of {sizes[index]} bytes at address {starts[index]}, "
            "is not within a padded buffer"
        )
