"""Separate the batches that the engine holds from the objects that user code can modify.

What a user's function returns is *frozen* at once: arrays are copied, and other mutable objects are
pickled. What it receives is a *private* copy.
"""

import pickle
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from mrmpi.kernels.columns import (
    Column,
    Repeated,
    deserialize_column,
    expand,
    from_list,
    is_object_column,
    objects,
    size_bytes,
    to_list,
)
from mrmpi.kernels.objects import (
    ARRAY_HEADER_BYTES,
    IMMUTABLE_TYPES,
    PICKLE_PROTOCOL,
    UNPICKLED_SIZE_RATIO,
    copy_record,
    copy_unpicklable,
    is_immutable,
    measure_objects,
)
from mrmpi.kernels.pickles import PickledValue, Pickles

_LARGE_OBJECT_BYTES = 4096


def freeze_record(record: Any) -> tuple[Any, int]:
    """Return a snapshot of `record` for `build_frozen_column`, and the bytes that it stands for."""
    record_type = type(record)
    if record_type in IMMUTABLE_TYPES:
        return record, sys.getsizeof(record)
    if record_type is np.ndarray and not record.dtype.hasobject:
        # The copy also releases the base of a view, which may be far larger.
        return record.copy(order="K"), ARRAY_HEADER_BYTES + record.nbytes
    if record_type is tuple:
        if IMMUTABLE_TYPES.issuperset(map(type, record)):
            return record, sum(map(sys.getsizeof, record), sys.getsizeof(record))
        fields, field_sizes = zip(*map(freeze_record, record), strict=True)
        return fields, sum(field_sizes)
    if record_type is not dict and record_type is not list:
        if record_type is PickledValue:
            return record, UNPICKLED_SIZE_RATIO * len(record)
        if is_immutable(record) or (record_type is np.memmap and not record.flags.writeable):
            return record, measure_objects([record])
    try:
        pickled = PickledValue(pickle.dumps(record, PICKLE_PROTOCOL))
    except Exception:
        return copy_unpicklable(record), measure_objects([record])
    return pickled, UNPICKLED_SIZE_RATIO * len(pickled)


def build_frozen_column(frozen_records: list[Any]) -> Column:
    """Like `from_list`, for results of `freeze_record`."""
    return _pack_frozen_values(from_list(frozen_records))


def freeze_batch(batch: Column) -> Column:
    """Return the same records, which no later change to `batch` affects."""
    if isinstance(batch, tuple):
        return tuple(map(freeze_batch, batch))
    if isinstance(batch, Repeated):
        values = freeze_batch(batch.values)
        _set_arrays_read_only(values)
        return Repeated(values, batch.rows.copy())
    if is_object_column(batch):
        return _pack_frozen_values(objects([freeze_record(value)[0] for value in batch]))
    return copy_batch(batch) if isinstance(batch, np.ndarray) else batch


def copy_batch(batch: Column) -> Column:
    """Return the same records as private objects and writable columns, for a user's function."""
    if isinstance(batch, tuple):
        return tuple(map(copy_batch, batch))
    if not isinstance(batch, np.ndarray):
        return deserialize_column(batch)
    if batch.dtype != object:
        return batch.copy(order="K")
    return np.fromiter(map(copy_record, batch.flat), object, batch.size).reshape(batch.shape)


def copy_objects(batch: Column) -> Column:
    """Like `copy_batch`, for a batch whose numeric columns are private already."""
    if isinstance(batch, tuple):
        return tuple(map(copy_objects, batch))
    is_numeric = isinstance(batch, np.ndarray) and batch.dtype != object
    return batch if is_numeric else copy_batch(batch)


def to_private_list(batch: Column) -> list[Any]:
    """Like `to_list`, but no record shares anything mutable with `batch` or with another record."""
    batch = expand(batch)
    if isinstance(batch, tuple):
        return list(zip(*map(to_private_list, batch), strict=True))
    if is_object_column(batch):
        return list(map(copy_record, batch.tolist()))
    if isinstance(batch, np.ndarray) and batch.ndim > 1:
        batch = copy_batch(batch)  # Its records are views of its rows.
    return to_list(batch)


def pickle_small_objects(values: Column) -> Column:
    """Serialize columns of small objects, which take ten times less memory as bytes.

    Large objects are few, and the arrays among them cross the shuffle without a copy.
    """
    if isinstance(values, tuple):
        return tuple(map(pickle_small_objects, values))
    if is_object_column(values) and size_bytes(values) <= _LARGE_OBJECT_BYTES * len(values):
        return Pickles.from_values(values.tolist())
    return values


def _pack_frozen_values(column: Column) -> Column:
    """Turn each column that holds a `PickledValue` into `Pickles`."""
    if isinstance(column, tuple):
        return tuple(map(_pack_frozen_values, column))
    if not (is_object_column(column) and _contains_pickled_value(column)):
        return column
    with suppress(Exception):  # Some other value in the column may be a handle.
        return Pickles.from_values(column.tolist())
    return objects(list(map(_unpickle_fields, column)))


def _contains_pickled_value(values: Any) -> bool:
    value_types = set(map(type, values))
    if PickledValue in value_types:
        return True
    if tuple not in value_types:
        return False
    return _contains_pickled_value([f for value in values if type(value) is tuple for f in value])


def _unpickle_fields(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_unpickle_fields, value))
    return pickle.loads(value) if type(value) is PickledValue else value


def _set_arrays_read_only(column: Column) -> None:
    """Mark the arrays in an object column, so that `copy_record` shares them."""
    if isinstance(column, tuple):
        for field in column:
            _set_arrays_read_only(field)
    elif is_object_column(column):
        pending = column.tolist()
        while pending:
            value = pending.pop()
            if type(value) is tuple:
                pending += value
            elif type(value) is np.ndarray:
                value.flags.writeable = False
