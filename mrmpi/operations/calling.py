"""Call users' functions on batches, records and groups, and say where one failed.

Generators do the calling, not `map`, which would take a StopIteration for the end of the data.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from operator import length_hint
from types import GeneratorType
from typing import Any

import numpy as np

from mrmpi.engine import origin
from mrmpi.engine.fingerprint.reads import record_outputs
from mrmpi.errors import InputError, JobError
from mrmpi.kernels.collector import collect_batches
from mrmpi.kernels.columns import (
    Column,
    Repeated,
    as_column,
    chunks,
    length,
    take,
    to_list,
)
from mrmpi.kernels.groups import Piece
from mrmpi.kernels.isolation import to_private_list
from mrmpi.kernels.objects import IMMUTABLE_TYPES, copy_record

# From records to records. The flag says that each record is a private copy already.
Step = Callable[[Iterator[Any], bool], Iterable[Any]]
Reducer = Callable[[Any, Iterator[Any]], Iterable[Any]]
MAX_FUSED = 8  # Python nests only so many generators.
CALLS_USER_CODE = True  # Files that are opened below these frames enter the job's fingerprint.


def call_user_function[T](function: Callable[[], T]) -> T:
    """For `once`. This frame marks the files that a library's `function` opens as the user's."""
    with record_outputs():
        return function()


def map_records(
    function: Callable[[Any], Any], records: Iterator[Any], is_private: bool
) -> Iterator[Any]:
    for record in records:
        if not is_private and type(record) not in IMMUTABLE_TYPES:
            record = copy_record(record)
        yield function(record)


def flat_map_records(
    function: Callable[[Any], Iterable[Any]], records: Iterator[Any], is_private: bool
) -> Iterator[Any]:
    return chain.from_iterable(map_records(function, records, is_private))


def filter_records(
    keep: Callable[[Any], object], records: Iterator[Any], is_private: bool
) -> Iterator[Any]:
    for record in records:
        if not is_private and type(record) not in IMMUTABLE_TYPES:
            record = copy_record(record)
        if keep(record):
            yield record


def map_split(
    function: Callable[[Iterator[Any]], Iterable[Any]], records: Iterator[Any], is_private: bool
) -> Iterable[Any]:
    return function(records if is_private else map(copy_record, records))


def each_batch(function: Callable[[Any], Any], inputs: Iterable[Any]) -> Iterator[Column]:
    for given in inputs:
        try:
            yield from as_batches(function(given))
        except Exception as error:
            if where := origin.describe(given):
                error.add_note(f"in a batch{where}")
            raise
        del given  # It must not stay while the next is made.


def as_batches(result: Any) -> Iterator[Column]:
    return map(as_column, result if isinstance(result, Iterator) else [result])


def each_record(
    steps: Sequence[Step], batches: Iterator[Column], batch_bytes: int
) -> Iterator[Column]:
    """Run a chain of steps, with no batches between them."""
    cursor = _Cursor(batch_bytes)
    try:
        records: Iterable[Any] = chain.from_iterable(cursor.lists(batches))
        is_private = True
        for step in steps:
            records = step(iter(records), is_private)
            # Any other function may return an object that it keeps, or returns again.
            is_private = getattr(step, "func", None) is filter_records
        yield from collect_batches(records, batch_bytes)
    except Exception as error:
        cursor.explain(error)
        raise


def each_group(reducer: Reducer, pieces: Iterator[Piece]) -> Iterator[Any]:
    """The records that `reducer(key, values)` yields for the keys of a sorted stream."""
    for key, values in _groups(pieces):
        try:
            yield from _yielded(reducer(key, values), "reducer", key)
        except Exception as error:
            error.add_note(f"at key {key!r:.200}")
            raise


def map_pair(mapper: Callable[[Any, Any], Iterable[Any]], record: Any) -> Iterable[Any]:
    key, value = record if isinstance(record, tuple) and len(record) == 2 else (None, record)
    return _yielded(mapper(key, value), "mapper", key)


def _yielded(result: Any, role: str, key: Any) -> Iterable[Any]:
    """One record, returned by mistake, would be taken apart into several."""
    if type(result) in (GeneratorType, list):
        return result  # type: ignore[no-any-return]
    lone = isinstance(result, tuple) and any(r is key or not isinstance(r, tuple) for r in result)
    if lone or isinstance(result, str | bytes | dict) or not isinstance(result, Iterable):
        raise InputError(f"a {role} must yield its records, but returned {result!r:.60}")
    return result


def addressed(batch: Column) -> Column:
    """From records `(keys, value)`, a record for each key, without copies of the values."""
    keys, values = to_list(batch[0]), batch[1]
    rows = np.repeat(np.arange(len(keys)), list(map(len, keys)))
    return list(chain.from_iterable(keys)), Repeated(values, rows)


class _Cursor:
    """Turns batches into records. Its list's iterator knows the current one, at no cost."""

    def __init__(self, batch_bytes: int) -> None:
        self._batch_bytes = batch_bytes
        self._records: list[Any] = []

    def lists(self, batches: Iterator[Column]) -> Iterator[Iterator[Any]]:
        for self._batch in batches:
            self._before = 0
            for part in chunks(self._batch, max(1, self._batch_bytes // 16)):
                self._records = to_private_list(part)
                self._unread = iter(self._records)
                yield self._unread
                self._before, self._records = self._before + length(part), []

    def explain(self, error: Exception) -> None:
        if self._records and (read := len(self._records) - length_hint(self._unread)):
            where = origin.describe(self._batch, self._before + read - 1)
            error.add_note(f"at the record {self._records[read - 1]!r:.200}{where}")


def _groups(pieces: Iterator[Piece]) -> Iterator[tuple[Any, Iterator[Any]]]:
    """Each key with its values. Only a key that fills a whole piece is read as it is used."""
    piece = next(pieces, None)

    def continued() -> Iterator[list[Any]]:
        """The values of the last key, from the pieces that follow."""
        nonlocal piece
        for piece in pieces:
            end = int(piece.first.argmax()) if piece.first.any() else len(piece.first)
            yield to_private_list(take(piece.values, slice(end)))
            if end < len(piece.first):
                piece = piece.cut(slice(end, None))
                return
        piece = None

    while piece is not None:
        starts = np.flatnonzero(piece.first)
        keys, values = to_list(take(piece.keys, starts)), to_private_list(piece.values)
        bounds = starts.tolist()
        for key, (start, stop) in zip(keys, pairwise(bounds), strict=False):
            yield key, iter(values[start:stop])
        rest = continued()
        head = [values[bounds[-1] :], *islice(rest, 2)]
        if len(head) < 3:
            yield keys[-1], chain.from_iterable(head)
            continue
        skipped: list[bool] = []
        yield keys[-1], chain.from_iterable(chain(head, rest, _unless(skipped)))
        skipped += (True for _ in rest)


def _unless(skipped: list[bool]) -> Iterator[Any]:
    if skipped:
        raise JobError("a key's values were read after its reducer had ended; copy them to a list")
    yield from ()
