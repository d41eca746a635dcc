"""A batch of records is one column.

A column is a NumPy array with a record along its first axis, `Strings`, or a tuple of columns,
whose records are tuples. So keyed records are `(keys, values)`. An object array holds all else, or
inside the engine `Pickles`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from operator import countOf, itemgetter
from types import UnionType
from typing import Any

import numpy as np

from mrmpi.errors import InputError
from mrmpi.kernels.objects import measure_objects
from mrmpi.kernels.pickles import Pickles
from mrmpi.kernels.strings import Strings

Column = Any  # an array, `Strings`, `Pickles`, a `Repeated`, or a tuple of columns
BATCH_BYTES = 512  # what the Python objects of a batch take, roughly
MAX_FIELDS = 64  # Longer tuples are cheaper as objects than as columns.


@dataclass(frozen=True)
class Repeated:
    """The column `values[rows]`, without the copies: one value addressed to several keys.

    A value crosses the shuffle once for each rank that needs it, however many keys it has there.
    """

    values: Column
    rows: Any

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> Repeated:
        needed, renumbered = np.unique(self.rows[rows], return_inverse=True)
        return Repeated(take(self.values, needed), renumbered)


def as_column(batch: Any) -> Column:
    """Check what a user's function gave, and turn its lists into columns."""
    if isinstance(batch, np.ndarray) and batch.ndim:
        if hasattr(batch, "mask") and np.ma.is_masked(batch):  # Grouping would drop the mask.
            return objects(list(batch) if batch.ndim > 1 else batch.tolist())
        batch = np.asarray(batch)
        return from_list(batch.tolist()) if batch.dtype.kind in "UST" and batch.ndim == 1 else batch
    if isinstance(batch, Strings | Pickles):
        return batch
    if type(batch).__module__.startswith("pyarrow"):
        from mrmpi.kernels.arrow import from_arrow

        return from_arrow(batch)
    if isinstance(batch, list):
        return from_list(batch)
    if isinstance(batch, Repeated):
        rows = np.asarray(batch.rows)
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise InputError(
                f"the rows of a Repeated column must be integers, not {batch.rows!r:.60}"
            )
        return Repeated(as_column(batch.values), rows.astype(np.intp, copy=False))
    if isinstance(batch, tuple) and batch:
        fields = tuple(map(as_column, batch))
        if len(lengths := {length(field) for field in fields}) > 1:
            raise InputError(f"the columns of a batch differ in length: {sorted(lengths)}")
        return fields
    raise InputError(f"a batch is an array, a list or a tuple of those, not {batch!r:.60}")


def from_list(records: Sequence[Any]) -> Column:
    """A typed column where that changes no record, else a column of objects."""
    kind = type(records[0]) if records else None
    if countOf(map(type, records), kind) < len(records):
        return objects(records)
    if kind is tuple and len(records[0]) == 2:  # so common that it pays to skip a pass
        with suppress(ValueError):
            return from_list([key for key, _ in records]), from_list([r[1] for r in records])
    if kind is tuple and 0 < len(records[0]) <= MAX_FIELDS and len(set(map(len, records))) == 1:
        return tuple(from_list(list(map(itemgetter(f), records))) for f in range(len(records[0])))
    return from_scalars(records, kind)


def from_scalars(records: Sequence[Any], record_type: type | None) -> Column:
    """Like `from_list`, for `records` that are all exactly of `record_type`."""
    if record_type in (int, float, bool):
        with suppress(OverflowError):
            return np.fromiter(records, record_type, len(records))
    if record_type is bytes:
        return Strings.of_bytes(records)
    if record_type is str and (strings := Strings.of_text(records)) is not None:
        return strings
    return objects(records)


def objects(records: Sequence[Any]) -> Column:
    return np.fromiter(records, object, len(records))


def is_object_column(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.dtype == object and column.ndim == 1


def to_list(column: Column) -> list[Any]:
    column = expand(column)
    if isinstance(column, tuple):
        return list(zip(*map(to_list, column), strict=True))
    # `tolist` would turn rows into lists, and times in nanoseconds into integers.
    if isinstance(column, np.ndarray) and (column.ndim > 1 or column.dtype.kind in "Mm"):
        return list(column)
    records: list[Any] = column.tolist()
    return records


def deserialize_column(column: Column) -> Column:
    """The same records, with an array of new objects in place of each `Pickles`."""
    if isinstance(column, tuple):
        return (
            tuple(map(deserialize_column, column)) if holds(column, Pickles | Repeated) else column
        )
    if isinstance(column, Repeated):
        return Repeated(deserialize_column(column.values), column.rows)
    return objects(column.tolist()) if isinstance(column, Pickles) else column


def record_at(column: Column, row: int) -> Any:
    return to_list(take(column, [row]))[0]


def as_tuples(column: Column) -> Column:
    """A tuple of columns, if the records are all tuples, named or not, of one length."""
    if is_object_column(column) or isinstance(column, Pickles):
        return from_list([tuple(r) if isinstance(r, tuple) else r for r in column.tolist()])
    return column


def as_pairs(batch: Column) -> tuple[Column, Column]:
    """The keys and the values of a batch of keyed records."""
    batch = as_tuples(expand(batch) if isinstance(batch, Repeated) else batch)
    if not isinstance(batch, tuple) or len(batch) != 2:
        odd = next(r for r in to_list(batch) if not isinstance(r, tuple) or len(r) != 2)
        raise InputError(f"expected (key, value) records, but got {odd!r:.60}")
    return deserialize_column(expand(batch[0])), batch[1]


def length(column: Column) -> int:
    return length(column[0]) if isinstance(column, tuple) else len(column)


def take(column: Column, rows: Any) -> Column:
    """The records at `rows`: a slice, a mask or an array of positions."""
    if isinstance(column, tuple):
        return tuple(take(field, rows) for field in column)
    if type(column) is type(rows) is np.ndarray and rows.dtype.kind == "i":
        return column.take(rows, 0)  # It is faster than indexing.
    return column[rows]


def expand(column: Column) -> Column:
    """The same records with no `Repeated` among them."""
    if isinstance(column, tuple):
        return tuple(map(expand, column)) if holds(column, Repeated) else column
    return take(expand(column.values), column.rows) if isinstance(column, Repeated) else column


def concatenate(columns: Sequence[Column]) -> Column:
    """Join columns end to end. Unlike types become objects, so that no value is rounded."""
    columns = [column for column in columns if length(column)] or columns[:1]
    first = columns[0]
    if len(columns) == 1:
        return first
    if all(isinstance(column, tuple) and len(column) == len(first) for column in columns):
        return tuple(map(concatenate, zip(*columns, strict=True)))
    if len(set(map(layout, columns))) == 1:
        is_array = isinstance(first, np.ndarray)
        return np.concatenate(columns) if is_array else first.concatenate(columns)
    if any(holds(column, Pickles) for column in columns):  # As objects they would grow.
        with suppress(Exception):  # Some other column may hold a handle.
            return Pickles.concatenate(list(map(_serialize_column, columns)))
    return objects([record for column in columns for record in to_list(column)])


def _serialize_column(column: Column) -> Pickles:
    return column if isinstance(column, Pickles) else Pickles.from_values(to_list(column))


def layout(column: Column) -> Any:
    """Equal for columns that can be joined without changing type."""
    if isinstance(column, tuple):
        return tuple(map(layout, column))
    if isinstance(column, Strings):
        return Strings, column.text
    if isinstance(column, Pickles):
        return Pickles
    # Times of different units could overflow.
    return column.dtype.str if column.dtype.kind in "MmV" else column.dtype.kind, column.shape[1:]


def compact(column: Column) -> Column:
    """For a column that will be kept: the same records, holding on to little else."""
    if isinstance(column, tuple):
        return tuple(map(compact, column))
    if isinstance(column, Pickles):
        return Pickles(column.data.compact())
    return column.compact() if isinstance(column, Strings) else column


def size_bytes(column: Column, *, deep: bool = True) -> int:
    """The memory that a column holds. Without `deep`, only what `take` would copy."""
    if isinstance(column, tuple):
        return sum(size_bytes(field, deep=deep) for field in column)
    if isinstance(column, Repeated):
        return size_bytes(column.values, deep=deep) + int(column.rows.nbytes)
    if isinstance(column, Pickles):
        return size_bytes(column.data, deep=deep)
    if isinstance(column, Strings):
        return column.nbytes if deep else 16 * len(column)
    if not (deep and column.dtype == object and column.size):
        return int(column.nbytes)
    return int(column.nbytes) + measure_objects(column.ravel().tolist())


def chunks(column: Column, limit_bytes: int) -> Iterator[Column]:
    """Cut a column into even slices of about `limit_bytes`, or of one record."""
    records = length(column)
    count = min(records, max(1, -(-size_bytes(column) // limit_bytes))) if records > 1 else records
    for start, stop in pairwise(records * part // max(count, 1) for part in range(count + 1)):
        part = take(column, slice(start, stop)) if count > 1 else column
        if 1 < stop - start < records and size_bytes(part) > 2 * limit_bytes:
            yield from chunks(part, limit_bytes)
        else:
            yield part


def coalesce(batches: Iterable[Column], enough_bytes: int) -> Iterator[Column]:
    """Join neighbouring batches that are smaller than `enough_bytes` and have the same layout."""
    small: list[Column] = []
    small_bytes = 0
    for batch in batches:
        size = enough_bytes if holds(batch, Repeated) else size_bytes(batch)
        if small and (
            size >= enough_bytes or small_bytes >= enough_bytes or layout(batch) != layout(small[0])
        ):
            yield concatenate(small)
            small, small_bytes = [], 0
        if size >= enough_bytes:
            yield batch
        else:
            small.append(compact(batch))
            small_bytes += size + BATCH_BYTES
    if small:
        yield concatenate(small)


def holds(column: Column, kind: type | UnionType) -> bool:
    """Whether the column, or any field of it, is of this class."""
    if isinstance(column, tuple):
        return any(holds(field, kind) for field in column)
    return isinstance(column, kind)


def holds_objects(column: Column) -> bool:
    """Whether the column, or any field of it, is an array of Python objects."""
    if isinstance(column, tuple):
        return any(map(holds_objects, column))
    return isinstance(column, np.ndarray) and column.dtype == object
