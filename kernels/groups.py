"""Keyed records in order of key, and the groups that they form."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mrmpi.kernels.arrays import Array
from mrmpi.kernels.columns import (
    Column,
    chunks,
    compact,
    concatenate,
    length,
    size_bytes,
    take,
    to_list,
)
from mrmpi.kernels.keys import Canonical, key_at
from mrmpi.kernels.ordering import ranks, sort_keys

_SORT_BYTES_PER_RECORD = 40  # the order, the digits and the rows


@dataclass(frozen=True)
class Groups:
    """Records grouped by key. Group g has `keys[g]`, and `values` from `starts[g]` to the next.

    So `np.add.reduceat(groups.values, groups.starts)` sums each group. Keys are in order.
    """

    keys: Column
    values: Column
    starts: Array

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Any:
        """Each key, with the column of its values."""
        bounds = pairwise([*self.starts.tolist(), length(self.values)])
        for key, (start, stop) in zip(to_list(self.keys), bounds, strict=True):
            yield key, take(self.values, slice(start, stop))

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts, append=length(self.values))

    @property
    def owners(self) -> Array:
        """The number of each value's group."""
        return np.repeat(np.arange(len(self)), self.sizes)


def split_groups(groups: Groups, limit_bytes: int) -> Iterator[Groups]:
    """Halve `groups` until the values of each part take at most `limit_bytes`, or are one key's."""
    if len(groups) < 2 or size_bytes(groups.values) <= limit_bytes:
        yield groups
        return
    middle = len(groups) // 2
    boundary = int(groups.starts[middle])
    for key_rows, value_rows, offset in [
        (slice(middle), slice(boundary), 0),
        (slice(middle, None), slice(boundary, None), boundary),
    ]:
        keys, values = take(groups.keys, key_rows), take(groups.values, value_rows)
        yield from split_groups(Groups(keys, values, groups.starts[key_rows] - offset), limit_bytes)


class Piece(NamedTuple):
    """A stretch of a sorted stream of records. It may begin and end in the middle of a key."""

    keys: Column
    values: Column
    first: Array  # which records begin a new key
    ends_key: bool = False  # whether the last key is known to end here

    @classmethod
    def join(cls, pieces: Sequence[Piece]) -> Piece:
        return cls(*concatenate([piece[:3] for piece in pieces]))

    @property
    def records(self) -> Column:
        return self.keys, self.values

    def cut(self, rows: slice) -> Piece:
        return Piece(*take(self[:3], rows))

    def compact(self) -> Piece:
        return Piece(*compact(self[:3]))

    def groups(self) -> Groups:
        starts = np.flatnonzero(self.first)
        return Groups(take(self.keys, starts), self.values, starts)


class Order(NamedTuple):
    """How records are sorted. `by_value` orders each key's values, pairs, by their first field."""

    by_value: bool = False
    reverse: bool = False

    def sort(self, batches: Sequence[Column]) -> Sorted:
        keys, values = concatenate(batches)
        order, first = sort_keys(keys)
        if self.by_value:
            order = sort_keys((ranks(order, first), values[0]))[0]
        if self.reverse:
            order, first = order[::-1], np.roll(first[::-1], 1)
        return Sorted((keys, values), order, first, ends_key=True)

    def place(self, batch: Column, row: int) -> tuple[Canonical, ...]:
        """A value that Python compares as this order, if it is not reversed, compares records."""
        keys, values = batch
        return key_at(keys, row), *([key_at(values[0], row)] if self.by_value else [])

    def count_up_to(self, records: Sorted, bound: tuple[Canonical, ...]) -> int:
        """How many of the records do not come after the place `bound`."""

        def is_after(row: int) -> bool:
            place = self.place(records.records, row)
            return place < bound if self.reverse else place > bound

        return bisect_left(records.order, True, key=is_after)


class Sorted(NamedTuple):
    """Records whose order is known, but which have not been moved."""

    records: Column
    order: Array
    first: Array
    ends_key: bool

    def part(self, rows: slice) -> Piece:
        keys, values = take(self.records, self.order[rows])
        return Piece(keys, values, self.first[rows])

    def pieces(self, limit_bytes: int | None) -> Iterator[Piece]:
        if limit_bytes is None:
            yield self.part(slice(None))._replace(ends_key=self.ends_key)
            return
        step = max(1, limit_bytes * length(self.records) // (size_bytes(self.records) + 1))
        for start in range(0, len(self.order), step):
            # Neighbours in order may all be larger than most.
            for part in chunks(self.part(slice(start, start + step))[:3], 2 * limit_bytes + 1):
                yield Piece(*part)


def sorting_bytes(batch: Column) -> int:
    """The memory that a batch takes at the worst moment: while it is joined and sorted."""
    return sorting_cost(size_bytes(batch), length(batch), size_bytes(batch, deep=False))


def sorting_cost(size: int, records: int, copied: int | None = None) -> int:
    return size + 2 * (size if copied is None else copied) + _SORT_BYTES_PER_RECORD * records
