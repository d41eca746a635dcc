"""Combiners: they shrink a rank's keyed records before the shuffle."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from mrmpi.engine.memory import Limits
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.columns import (
    BATCH_BYTES,
    Column,
    coalesce,
    compact,
    deserialize_column,
    layout,
    length,
    record_at,
    size_bytes,
    take,
)
from mrmpi.kernels.groups import Order, Piece, sorting_bytes
from mrmpi.kernels.isolation import copy_batch
from mrmpi.kernels.numbering import MAX_KEYS, Numbering, numbering_for
from mrmpi.kernels.totals import Fold, FoldError, Totals, totals_for

_ROWS_AT_ONCE = 1 << 16  # so that the arrays of one step stay in the cache
_SORTED_WAVES = 8
_USEFUL_SHARE = 0.8
_KEYS_PER_RECORD = 8  # Copying a table must cost less than the split that was just added to it.
_IMMUTABLE = {int, float, complex, bool, str, bytes, type(None)}
Frozen = Callable[[], Iterable[Column]]


class Combiner(Protocol):
    size_bytes: int
    limit_bytes: int  # It is drained beyond this, or sooner if memory is short.
    pays: bool  # If not, records skip it.

    def add(self, keys: Column, values: Column) -> None: ...

    def drain(self) -> Iterator[Column]:
        """Give up batches of keyed records, and start afresh."""

    def freeze(self) -> Frozen | None:
        """The records as they are now, whatever is added later; None if that costs too much."""


@dataclass
class _Table:
    numbering: Numbering
    totals: Totals
    keys: list[Column] = field(default_factory=list)
    key_bytes: int = 0
    key_count: int = 0


class HashCombiner:
    """Folds each value into its key's total. Each layout of batch gets a table of its own."""

    def __init__(self, operation: str | Fold, limits: Limits) -> None:
        self._operation = operation
        self._tables: dict[Any, _Table] = {}
        self.pays, self._records, self._keys, self._frozen_at = True, 0, 0, 0
        self.size_bytes, self.limit_bytes = 0, min(limits.pool_bytes // 2, 64 * MAX_KEYS)

    def add(self, keys: Column, values: Column) -> None:
        values = _prepare_values(self._operation, values)
        if (kind := layout((keys, values))) not in self._tables:
            self._tables[kind] = _Table(numbering_for(keys), totals_for(self._operation, values))
        table = self._tables[kind]
        for start in range(0, length(keys), _ROWS_AT_ONCE):
            some_keys, some_values = take((keys, values), slice(start, start + _ROWS_AT_ONCE))
            numbers, new_rows = table.numbering.add(some_keys)
            fold(table.totals, some_keys, numbers, new_rows, some_values)
            self._records, self._keys = self._records + len(numbers), self._keys + len(new_rows)
            if len(new_rows):
                table.keys.append(compact(take(some_keys, new_rows)))
                table.key_count += len(new_rows)
                table.key_bytes += size_bytes(table.keys[-1]) + BATCH_BYTES
        self.size_bytes = sum(
            t.numbering.size_bytes + t.totals.size_bytes + t.key_bytes
            for t in self._tables.values()
        )

    def drain(self) -> Iterator[Column]:
        # When few keys repeat within one table's worth, sorting after the shuffle does as well.
        self.size_bytes, self.pays = 0, self._keys < _USEFUL_SHARE * self._records
        while self._tables:
            _, table = self._tables.popitem()
            del table.numbering
            yield from _records(table.keys, table.totals.column)

    def freeze(self) -> Frozen | None:
        added, self._frozen_at = self._records - self._frozen_at, self._records
        tables = self._tables.values()
        if sum(table.key_count for table in tables) > _KEYS_PER_RECORD * added + _ROWS_AT_ONCE:
            return None
        copies = [(table.keys[:], _copy(table.totals.column(slice(None)))) for table in tables]
        if any(totals is None for _, totals in copies):
            return None
        return lambda: (b for keys, totals in copies for b in _records(keys, partial(take, totals)))


def _records(keys: list[Column], totals: Callable[[slice], Column]) -> Iterator[Column]:
    done = 0
    for some in coalesce(keys, 16 * _ROWS_AT_ONCE):
        yield some, totals(slice(done, done := done + length(some)))


def _copy(totals: Column) -> Column | None:
    """None if a fold could change them in place."""
    if isinstance(totals, tuple):
        fields = tuple(map(_copy, totals))
        return None if any(field is None for field in fields) else fields
    if not isinstance(totals, np.ndarray):
        return totals
    if totals.dtype == object and not set(map(type, totals.flat)) <= _IMMUTABLE:
        return None
    return totals.copy()


class SortingCombiner:
    """Collects records, and passes them through a function in order of key."""

    def __init__(
        self, function: Callable[[Iterator[Piece]], Iterator[Column]], limits: Limits
    ) -> None:
        self._function, self._batch_bytes = function, limits.batch_bytes
        self._held: list[Column] = []
        self.pays = True
        self.size_bytes, self.limit_bytes = 0, _SORTED_WAVES * limits.wave_bytes

    def add(self, keys: Column, values: Column) -> None:
        self._held.append(compact((keys, values)))
        self.size_bytes += sorting_bytes((keys, values)) + BATCH_BYTES

    def drain(self) -> Iterator[Column]:
        held, self._held, self.size_bytes = self._held, [], 0
        if held:
            yield from self._function(Order().sort(held).pieces(self._batch_bytes))

    def freeze(self) -> None:
        return None  # The user's function must run inside an attempt.


def _prepare_values(operation: str | Fold, values: Column) -> Column:
    """A fold such as `a += b` must not reach a cache, or a value that records share."""
    return copy_batch(values) if callable(operation) else deserialize_column(values)


def fold(totals: Totals, keys: Column, numbers: Array, new_rows: Array, values: Column) -> None:
    """`totals.add`, with the key named if the user's function fails."""
    try:
        totals.add(numbers, new_rows, values)
    except FoldError as failed:
        row, error = failed.args
    else:
        return
    error.add_note(f"at key {record_at(keys, row)!r:.200}")
    raise error


def fold_pieces(operation: str | Fold, pieces: Iterator[Piece]) -> Iterator[Column]:
    """One record for each key of a sorted stream."""
    carried: list[Piece] = []  # the last key's total so far
    for piece in pieces:
        piece = piece._replace(values=_prepare_values(operation, piece.values))
        piece = Piece.join([*carried, piece])
        starts, totals = np.flatnonzero(piece.first), totals_for(operation, piece.values)
        fold(totals, piece.keys, np.cumsum(piece.first) - 1, starts, piece.values)
        done = Piece(take(piece.keys, starts), totals.column(slice(None)), piece.first[starts])
        carried = [done.cut(slice(-1, None)).compact()]
        yield done.cut(slice(-1)).records
    yield from (piece.records for piece in carried)
