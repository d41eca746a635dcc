"""The size of records in the words of the MR(m, M) model: a number is one, and so are 8 bytes."""

from collections import deque
from datetime import date, timedelta
from math import prod
from numbers import Number
from typing import Any

import numpy as np

from mrmpi.kernels.arrays import Array
from mrmpi.kernels.columns import Column, Repeated, length
from mrmpi.kernels.strings import Strings


def words_of_each(column: Column) -> Any:
    """An array, or one number if it is the same for all records."""
    if isinstance(column, tuple):
        return sum(map(words_of_each, column))
    if isinstance(column, Repeated):
        return np.broadcast_to(words_of_each(column.values), length(column.values))[column.rows]
    if isinstance(column, Strings):
        return np.maximum(1, -(-column.sizes // 8))
    if column.dtype == object:
        return np.fromiter(map(words, column), np.int64, len(column))
    return prod(column.shape[1:])


def total_words(column: Column) -> int:
    each = words_of_each(column)
    return int(each.sum() if np.ndim(each) else each * length(column))


def words_of_groups(keys: Column, values: Column, starts: Array) -> Array:
    """Each of a group's pairs holds the key."""
    sizes, each = np.diff(starts, append=length(values)), words_of_each(values)
    total: Array = np.add.reduceat(each, starts) if np.ndim(each) else each * sizes
    return total + sizes * words_of_each(keys)  # type: ignore[no-any-return]


def words(value: Any) -> int:
    """
    >>> words((7, "nine char", [np.zeros((2, 3)), None]))
    10
    """
    if isinstance(value, str | bytes | bytearray):
        data = value.encode(errors="replace") if isinstance(value, str) else value
        return max(1, -(-len(data) // 8))
    if isinstance(value, np.ndarray):
        return sum(map(words, value.flat)) if value.dtype == object else value.size
    if isinstance(value, tuple | list | set | frozenset | dict | deque):
        return sum(map(words, value.items() if isinstance(value, dict) else value))
    if value is None or isinstance(value, Number | np.generic | date | timedelta):
        return 1
    import cloudpickle

    return words(cloudpickle.dumps(value))
