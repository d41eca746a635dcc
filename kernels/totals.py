"""Running totals of the values of numbered keys."""

import operator
from collections.abc import Callable
from itertools import compress
from math import prod
from types import FunctionType
from typing import Any, Protocol

import numpy as np

from mrmpi.errors import InputError
from mrmpi.kernels.arrays import Array, Int64Array, Int64OrFloat64Array
from mrmpi.kernels.columns import Column, from_list, objects, size_bytes, to_list
from mrmpi.kernels.loops import add_floats, address, loop, prefetch
from mrmpi.kernels.numbering import with_room
from mrmpi.kernels.scanning import AHEAD

Fold = Callable[[Any, Any], Any]
_UFUNCS = {"sum": np.add, "min": np.minimum, "max": np.maximum}
_WIDEST = {"b": np.int64, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}
_TOTAL_BYTES = 48  # a scalar object and the reference to it


class Totals(Protocol):
    @property
    def size_bytes(self) -> int: ...

    def add(self, numbers: Array, new_rows: Array, values: Column) -> None:
        """Fold each value into the total with its number. Those at `new_rows` start new totals."""

    def column(self, rows: slice) -> Column: ...


class FoldError(Exception):
    """Carries a row, and the exception that a function of two values raised for its key."""


def totals_for(operation: str | Fold, values: Column) -> Totals:
    """Empty totals for columns with the layout of `values`."""
    if callable(operation):
        exact = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "if"
        return _Sums(values) if exact and _is_addition(operation) else _Objects(operation)
    if operation == "sum" and isinstance(values, tuple):
        return _Fields([totals_for(operation, field) for field in values])
    if isinstance(values, np.ndarray) and values.dtype.kind in _WIDEST:
        return _Sums(values) if operation == "sum" else _Arrays(_UFUNCS[operation], values)
    return _Objects({"sum": _add, "min": _least, "max": _greatest}[operation])


class _Arrays:
    """The least or greatest values, entry by entry."""

    def __init__(self, ufunc: np.ufunc, values: Array) -> None:
        self._ufunc, self._count = ufunc, 0
        self._totals = np.zeros((0, *values.shape[1:]), values.dtype)

    @property
    def size_bytes(self) -> int:
        return 2 * size_bytes(self._totals)

    def add(self, numbers: Array, new_rows: Array, values: Column) -> None:
        before, self._count = self._count, self._count + len(new_rows)
        dtype = np.result_type(self._totals, values)
        self._totals = with_room(self._totals.astype(dtype, copy=False), self._count)
        if self._ufunc is not np.add:
            self._totals[before : self._count] = values[new_rows]
        totals, values = self._totals.reshape(-1), np.ascontiguousarray(values, dtype)
        width = prod(values.shape[1:])
        if self._ufunc is np.add and dtype in (np.int64, np.float64):
            _add_at(totals, numbers, values, len(numbers), width, dtype == np.float64)
            return
        if values.ndim > 1:  # Only one dimension is fast.
            numbers = (numbers[:, None] * width + np.arange(width)).reshape(-1)
        with np.errstate(all="ignore"):
            self._ufunc.at(totals, numbers, values.reshape(-1))

    def column(self, rows: slice) -> Column:
        return self._totals[: self._count][rows]


class _Sums(_Arrays):
    """Integers are added in int64 while that is safe, and then as Python's."""

    def __init__(self, values: Array) -> None:
        super().__init__(np.add, values[:0].astype(_WIDEST[values.dtype.kind]))
        self._bound = 0  # No total is further from zero.

    def add(self, numbers: Array, new_rows: Array, values: Column) -> None:
        if self._totals.dtype == np.int64:
            growth = _magnitude(values) * len(values)
            if self._bound + growth >= 2**63:
                growth = _magnitude(values) * int(np.bincount(numbers).max())
                self._bound = _magnitude(self._totals)
            self._bound += growth
            if self._bound < 2**63:
                values = values.astype(np.int64, copy=False)
            else:
                self._totals = self._totals.astype(object)
        super().add(numbers, new_rows, values)


class _Fields:
    def __init__(self, fields: list[Totals]) -> None:
        self._fields = fields

    @property
    def size_bytes(self) -> int:
        return sum(field.size_bytes for field in self._fields)

    def add(self, numbers: Array, new_rows: Array, values: Column) -> None:
        for totals, field in zip(self._fields, values, strict=True):
            totals.add(numbers, new_rows, field)

    def column(self, rows: slice) -> Column:
        return tuple(field.column(rows) for field in self._fields)


class _Objects:
    def __init__(self, fold: Fold) -> None:
        self._fold = fold
        self._totals: list[Any] = []
        self._measured_bytes = self._added_bytes = 0

    @property
    def size_bytes(self) -> int:
        """An upper estimate: the last measurement, and all that has been folded in since."""
        if self._added_bytes > self._measured_bytes:  # That keeps the cost of measuring linear.
            self._measured_bytes, self._added_bytes = size_bytes(objects(self._totals)), 0
        return self._measured_bytes + self._added_bytes

    def add(self, numbers: Array, new_rows: Array, values: Column) -> None:
        totals, fold, items = self._totals, self._fold, to_list(values)
        totals += map(items.__getitem__, new_rows.tolist())
        self._added_bytes += size_bytes(values) + _TOTAL_BYTES * len(new_rows)
        later = np.ones(len(numbers), bool)
        later[new_rows] = False
        try:
            for number, value in zip(numbers[later].data, compress(items, later.data), strict=True):
                totals[number] = fold(totals[number], value)
        except Exception as error:
            raise FoldError(int(np.argmax(numbers == number)), error) from None

    def column(self, rows: slice) -> Column:
        return from_list(self._totals[rows])


@loop
def _add_at(
    totals: Int64OrFloat64Array,
    numbers: Int64Array,
    values: Int64OrFloat64Array,
    count: int,
    width: int,
    floats: int,
) -> None:
    """`np.add.at`, which is several times slower once the totals outgrow the cache."""
    for row in range(count):
        prefetch(address(totals, width * numbers[min(row + 4 * AHEAD, count - 1)]))
        first = width * numbers[row]
        for at in range(width):
            total, value = totals[first + at], values[width * row + at]
            totals[first + at] = add_floats(total, value) if floats else total + value


def _is_addition(fold: Fold) -> bool:
    """Whether it is `operator.add`, or has the very bytecode of `lambda a, b: a + b`."""
    model = (lambda a, b: a + b).__code__
    plain = isinstance(fold, FunctionType) and fold.__code__.co_argcount == 2
    return fold is operator.add or (plain and fold.__code__.co_code == model.co_code)


def _magnitude(integers: Array) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def _add(a: Any, b: Any) -> Any:
    if isinstance(a, tuple):
        return tuple(map(_add, a, b, strict=True))
    if isinstance(a, str | bytes | list):
        raise InputError(
            f"cannot take the sum of text or lists such as {a!r:.40}; make them numbers or arrays"
        )
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        a, b = np.asanyarray(a), np.asanyarray(b)
        if a.shape != b.shape:
            raise InputError(f"cannot add arrays of shapes {a.shape} and {b.shape}")
        if a.dtype.kind in "biu" and b.dtype.kind in "biu":
            wide = np.int64 if _magnitude(a) + _magnitude(b) < 2**63 else object
            return a.astype(wide) + b.astype(wide)
        if a.dtype != np.float64 and a.dtype.kind in "biufc" and b.dtype.kind in "biufc":
            # In double precision, as in a column of rows.
            return np.add(a, b, dtype=np.result_type(a, b, np.float64))
        return a + b
    return (a.item() if isinstance(a, np.number | np.bool) else a) + (
        b.item() if isinstance(b, np.number | np.bool) else b
    )


def _least(a: Any, b: Any) -> Any:
    return np.minimum(a, b) if isinstance(a, np.ndarray) else b if b != b or b < a else a


def _greatest(a: Any, b: Any) -> Any:
    return np.maximum(a, b) if isinstance(a, np.ndarray) else b if b != b or b > a else a
