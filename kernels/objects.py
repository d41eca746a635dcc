"""Classify, copy and measure the Python objects that records are made of."""

import copy
import pickle
import re
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from functools import cache
from itertools import chain
from operator import length_hint
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

PICKLE_PROTOCOL = 5
# Objects take about this many times the length of their pickle.
UNPICKLED_SIZE_RATIO = 8
ARRAY_HEADER_BYTES = 128
# Exact types, for the inner loops. `is_immutable_type` adds each further type that it accepts.
IMMUTABLE_TYPES: set[type] = {NoneType, bool, int, float, complex, str, bytes, range, object}
# Code and exceptions are shared too, because a copy would lose their identity or their traceback.
_IMMUTABLE_BASES = (
    *(np.number, np.bool, np.character, np.datetime64, np.dtype),
    *(date, time, timedelta, tzinfo, Decimal, Enum, PurePath, re.Pattern, re.Match),
    *(type, FunctionType, BuiltinFunctionType, ModuleType, BaseException),
)
_FIXED_SIZE_TYPES = {NoneType, bool, float, complex, np.float64, np.float32, np.int64, date}
_FIXED_SIZE_BYTES, _STRING_HEADER_BYTES = 32, 56
_IMMUTABLE_TYPE_FLAG = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which no class statement sets
_PICKLING_HOOKS = {
    *("__new__", "__del__", "__slots__", "__reduce__", "__reduce_ex__"),
    *("__getstate__", "__setstate__", "__getnewargs__", "__getnewargs_ex__"),
}
_CONTAINER_BASES = (tuple, list, dict, set, frozenset, deque)


class _NotATreeError(Exception):
    """A value holds an instance of some other class, or refers to one container twice."""


@cache
def is_immutable_type(value_type: type) -> bool:
    if issubclass(value_type, _IMMUTABLE_BASES):
        IMMUTABLE_TYPES.add(value_type)
    return value_type in IMMUTABLE_TYPES


def is_immutable(value: Any) -> bool:
    """Whether neither `value` nor anything in it can be modified, so that it can be shared."""
    if type(value) in IMMUTABLE_TYPES:
        return True
    if isinstance(value, tuple | frozenset):
        return IMMUTABLE_TYPES.issuperset(map(type, value)) or all(map(is_immutable, value))
    value_type: type = type(value)
    return is_immutable_type(value_type)


def copy_record(record: Any) -> Any:
    """Return an equal record that shares nothing mutable with `record`.

    The fields of a tuple are copied separately, as they are when they become columns. A read-only
    array, and an object that cannot be copied such as an open file, are returned as they are.
    """
    if type(record) in IMMUTABLE_TYPES:
        return record
    if type(record) is tuple:
        for field in record:
            if type(field) not in IMMUTABLE_TYPES:
                return tuple([copy_record(field) for field in record])
        return record
    if type(record) is list and IMMUTABLE_TYPES.issuperset(map(type, record)):
        return record.copy()
    try:
        return _copy_tree(record, set())
    except _NotATreeError, RecursionError:
        pass
    with suppress(Exception):
        return pickle.loads(pickle.dumps(record, PICKLE_PROTOCOL))
    return copy_unpicklable(record)


def copy_unpicklable(value: Any) -> Any:
    """Copy an instance of a local class or a container of lambdas. Return a handle unchanged."""
    with suppress(Exception):
        return copy.deepcopy(value)
    return value


def _copy_tree(value: Any, visited_ids: set[int]) -> Any:
    """Copy nested containers, arrays and plain instances, several times as fast as pickle does."""
    value_type: type = type(value)
    if value_type is dict or value_type is list:
        if id(value) in visited_ids:
            raise _NotATreeError
        visited_ids.add(id(value))
        result = value.copy()
        for key, item in value.items() if value_type is dict else enumerate(value):
            if type(item) not in IMMUTABLE_TYPES:
                result[key] = _copy_tree(item, visited_ids)
        return result
    if _is_plain_class(value_type):
        if id(value) in visited_ids:
            raise _NotATreeError
        visited_ids.add(id(value))
        instance: Any = object.__new__(value_type)
        vars(instance).update(_copy_tree(vars(value), visited_ids))
        return instance
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.copy(order="K") if value.flags.writeable else value
    if is_immutable(value):
        return value
    if value_type is tuple:
        return tuple([_copy_tree(field, visited_ids) for field in value])
    raise _NotATreeError


@cache
def _is_plain_class(value_type: type) -> bool:
    """Whether an instance is nothing but its `__dict__`, as that of most dataclasses is."""
    for base in value_type.__mro__[:-1]:
        is_c_type = base.__flags__ & _IMMUTABLE_TYPE_FLAG
        if is_c_type or not _PICKLING_HOOKS.isdisjoint(vars(base)):
            return False
    return bool(value_type.__dictoffset__) and not is_immutable_type(value_type)


def measure_objects(values: Sequence[Any]) -> int:
    """Return the bytes that `values` and everything in them occupy, with no sampling.

    The objects are visited one nesting level at a time, so that most of the work runs in C. An
    object that occurs twice in `values` counts twice, because each occurrence becomes a copy.
    """
    total_bytes = 0
    visited_ids: set[int] = set()
    while len(values):
        value_types = set(map(type, values))
        if value_types <= _FIXED_SIZE_TYPES:
            return total_bytes + _FIXED_SIZE_BYTES * len(values)
        if value_types <= _FIXED_SIZE_TYPES | {str, bytes}:  # `getsizeof` is four times as slow.
            return total_bytes + _STRING_HEADER_BYTES * len(values) + sum(map(length_hint, values))
        if value_types == {np.ndarray}:
            return total_bytes + sum(map(_measure_array, values))
        total_bytes += sum(map(sys.getsizeof, values))
        nested_types = {kind for kind in value_types if not is_immutable_type(kind)}
        if not nested_types:
            break
        parents = []
        for value in values:
            if type(value) not in nested_types:
                continue
            if isinstance(value, np.ndarray):
                total_bytes += _measure_array(value) - sys.getsizeof(value)
            elif id(value) not in visited_ids:
                parents.append(value)
        visited_ids.update(map(id, parents))
        if not all(issubclass(kind, (*_CONTAINER_BASES, np.ndarray)) for kind in nested_types):
            total_bytes += _measure_pickle(
                [p for p in parents if not isinstance(p, _CONTAINER_BASES)]
            )
        values = _list_children(parents)
    return total_bytes


def _list_children(parents: list[Any]) -> list[Any]:
    containers: list[Any] = [parent for parent in parents if isinstance(parent, _CONTAINER_BASES)]
    containers += [parent.values() for parent in containers if isinstance(parent, dict)]
    return list(chain.from_iterable(containers))


def _measure_array(array: Any) -> int:
    item_bytes = measure_objects(array.ravel().tolist()) if array.dtype == object else 0
    return ARRAY_HEADER_BYTES + int(array.nbytes) + item_bytes


class _ByteCounter:
    """A file that only counts what is written to it."""

    def __init__(self) -> None:
        self.byte_count = 0

    def write(self, data: Any) -> None:
        self.byte_count += memoryview(data).nbytes


def _measure_pickle(instances: list[Any]) -> int:
    """Estimate the size of instances from their pickle, which includes an extension's buffers."""
    counter = _ByteCounter()
    with suppress(Exception):
        pickle.dump(instances, counter, PICKLE_PROTOCOL)
    # Small attributes take far more memory than their pickle, but a large buffer takes the same.
    overhead_bytes = min((UNPICKLED_SIZE_RATIO - 1) * counter.byte_count, 4096 * len(instances))
    return counter.byte_count + overhead_bytes
