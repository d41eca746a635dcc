"""A merge join. The left side streams past; the right comes a few whole keys at a time."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial

import numpy as np

from mrmpi.engine.feeds import Feed
from mrmpi.engine.grouping import whole_groups
from mrmpi.engine.shuffle import Partitioning, shuffle
from mrmpi.engine.worker import Worker
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.columns import Column, length, objects, size_bytes, take, to_list
from mrmpi.kernels.groups import Groups, Piece
from mrmpi.kernels.keys import key_at
from mrmpi.kernels.ordering import count_below
from mrmpi.phases import Timed

KINDS = ("inner", "left", "right", "outer")


def join(
    worker: Worker, left: list[Feed], right: list[Feed], how: str, partitioning: Partitioning
) -> list[Feed]:
    """Collective."""
    lefts, rights = (
        shuffle(worker, feeds, partitioning, in_pieces=True) for feeds in (left, right)
    )
    limits = worker.budget.limits

    def read(partition: int) -> Iterator[Column]:
        groups = whole_groups(rights.pieces(partition), limits.whole_bytes)
        return Timed("reduce", _merge(lefts.pieces(partition), groups, how, limits.batch_bytes))

    def release(partition: int) -> None:
        lefts.release(partition)
        rights.release(partition)

    return [worker.pinned(partitioning.partitions, read, release)]


def _merge(
    lefts: Iterator[Piece], rights: Iterator[Groups], how: str, batch_bytes: int
) -> Iterator[Column]:
    """Each step joins a stretch of the left with some groups of the right, and uses one side up."""
    left = next(lefts, None)
    for right in rights:
        bound, used = key_at(right.keys, -1), np.zeros(len(right), bool)
        while left is not None:
            keys = left.keys
            end = bisect_right(range(length(keys)), bound, key=partial(key_at, keys))
            if end:
                head = left.cut(slice(end))
                matches = _matches(head, right.keys)
                used[matches[matches >= 0]] = True
                yield from _pairs(head, matches, right, how in ("left", "outer"), batch_bytes)
            if end < length(keys):
                left = left.cut(slice(end, None))
                break
            left = next(lefts, None)
        if how in ("right", "outer"):
            owners = right.owners
            rows = np.flatnonzero(~used[owners])
            yield take(right.keys, owners[rows]), (_nones(len(rows)), take(right.values, rows))
    while left is not None and how in ("left", "outer"):
        yield left.keys, (left.values, _nones(length(left.keys)))
        left = next(lefts, None)


def _matches(left: Piece, keys: Column) -> Array:
    """For each record, the place of its key among some that are in order, or -1."""
    groups = left._replace(first=np.append(True, left.first[1:])).groups()
    below, is_equal = count_below(keys, groups.keys)
    return np.repeat(np.where(is_equal, below, -1), groups.sizes)


def _pairs(
    left: Piece, matches: Array, right: Groups, keep_all: bool, batch_bytes: int
) -> Iterator[Column]:
    """Every left record with each right value of its key, in batches however many there are."""
    counts = np.where(matches < 0, int(keep_all), right.sizes[matches])
    ends = np.cumsum(counts)
    offsets = right.starts[matches] - (ends - counts)
    each = size_bytes(left.records) // len(counts) + size_bytes(right.values) // length(
        right.values
    )
    step = max(1, batch_bytes // (each + 1))
    for start in range(0, int(ends[-1]), step):
        numbers = np.arange(start, min(start + step, ends[-1]))
        first, last = np.searchsorted(ends, numbers[[0, -1]], "right")
        shares = np.diff(np.minimum(ends[first : last + 1], numbers[-1] + 1), prepend=start)
        rows = np.repeat(np.arange(first, last + 1), shares)
        others = offsets[rows] + numbers
        keys, values = take(left.records, rows)
        partners = take(right.values, others)
        if keep_all and (alone := matches[rows] < 0).any():
            partners = objects(to_list(partners))
            partners[alone] = None
        yield keys, (values, partners)


def _nones(count: int) -> Column:
    return np.full(count, None)
