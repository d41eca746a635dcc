"""Columns to and from Arrow."""

from datetime import date, datetime, time, timedelta
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa

from mrmpi.errors import InputError
from mrmpi.kernels.columns import Column, objects, to_list
from mrmpi.kernels.strings import Strings, padded

_KINDS: list[tuple[str, Any]] = [
    ("text", str),
    ("bytes", bytes | bytearray | memoryview),
    ("dates", date),
    ("times without a zone", np.datetime64),
    ("durations", timedelta | np.timedelta64),
    ("float16", np.float16),
    ("uint64", np.uint64),
    ("numbers", Number | np.bool),
    ("lists", list | tuple | set | np.ndarray),
    ("dicts", dict),
]


def from_arrow(data: Any) -> Column:
    """A table becomes a tuple of columns, and a null becomes None."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return tuple(map(from_arrow, data.columns))
    if isinstance(data, pa.ChunkedArray):
        data = data.combine_chunks()
    if not isinstance(data, pa.Array):
        raise InputError(f"an Arrow batch is an array or a table, not {type(data).__name__}")
    if pa.types.is_dictionary(data.type):
        data = data.dictionary_decode()
    kind, types = data.type, pa.types
    if len(data) and not data.null_count:
        if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
            return data.to_numpy(zero_copy_only=False)
        text = kind in (pa.string(), pa.large_string(), pa.string_view())
        if text or kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
            return _strings(data.cast(pa.large_binary()), text)
    if types.is_timestamp(kind) and kind.unit == "ns" and kind.tz is None:
        return data.to_numpy(zero_copy_only=False)  # Python's times end at microseconds.
    return objects(data.to_pylist())


def to_arrow(column: Column) -> Any:
    """A tuple of columns stays a tuple, and a row of an array becomes a list."""
    if isinstance(column, tuple):
        return tuple(map(to_arrow, column))
    if isinstance(column, Strings) or (column.ndim == 1 and column.dtype != object):
        return pa.array(column)
    records = [r.tolist() if isinstance(r, np.ndarray) else r for r in to_list(column)]
    _require_one_kind(records)
    return pa.array(records)


def _require_one_kind(values: list[Any]) -> None:
    """Arrow would make the rest fit the first, and lose a time of day, a zone or a sign."""
    samples = {type(value): value for value in values if value is not None}
    has_zones = any(issubclass(kind, datetime | time) for kind in samples)
    kinds = set(map(_kind, values if has_zones else samples.values())) - {"NoneType"}
    if len(kinds) > 1:
        raise pa.ArrowInvalid(f"a column mixes {' and '.join(sorted(kinds))}")
    if kinds == {"times of day with a zone"}:
        raise pa.ArrowInvalid("a time of day cannot keep its zone")
    if kinds == {"lists"}:
        _require_one_kind([item for value in values if value is not None for item in value])
    if kinds == {"dicts"}:
        dicts = [value for value in values if value is not None]
        for key in set().union(*dicts):
            _require_one_kind([value.get(key) for value in dicts])


def _kind(value: Any) -> str:
    if isinstance(value, datetime | time):
        zone = "without" if value.tzinfo is None else "with"
        return f"times {'of day ' * isinstance(value, time)}{zone} a zone"
    return next((name for name, types in _KINDS if isinstance(value, types)), type(value).__name__)


def _strings(binary: Any, text: bool) -> Strings:
    _, offsets, data = binary.buffers()
    bounds = np.frombuffer(offsets, np.int64)[binary.offset :][: len(binary) + 1]
    size = int(bounds[-1] - bounds[0])
    buffer = padded(size)
    if size:
        buffer[:size] = np.frombuffer(data, np.uint8, size, int(bounds[0]))
    return Strings(bounds[:-1] - bounds[0] + buffer.ctypes.data, np.diff(bounds), (buffer,), text)
