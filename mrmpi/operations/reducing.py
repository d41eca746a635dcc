"""Rounds: what each kind of reduction gives the shuffle, and makes of a partition."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mrmpi.engine.combining import Combiner, HashCombiner, SortingCombiner, fold_pieces
from mrmpi.engine.feeds import Feed
from mrmpi.engine.grouping import Inbox
from mrmpi.engine.memory import Limits
from mrmpi.engine.shuffle import BY_KEY, Partitioner, Partitioning, shuffle
from mrmpi.engine.worker import Worker
from mrmpi.errors import InputError
from mrmpi.kernels.collector import collect_batches
from mrmpi.kernels.columns import (
    Column,
    as_pairs,
    deserialize_column,
    expand,
    from_list,
    length,
    to_list,
)
from mrmpi.kernels.groups import Order, Piece
from mrmpi.kernels.isolation import to_private_list
from mrmpi.kernels.totals import Fold
from mrmpi.operations.calling import Reducer, each_group
from mrmpi.operations.user_batches import map_batch_iterator
from mrmpi.phases import Timed

NAMED = ("sum", "min", "max", "count")
KeyPartitioner = Callable[[Any, int], int]
OnPieces = Callable[[Iterator[Piece]], Iterator[Column]]
ValueOrder = bool | Callable[[Any], Any]
CALLS_USER_CODE = True


@dataclass(frozen=True)
class Round:
    partitioning: Partitioning
    reduce: Callable[[Inbox, int], Iterator[Column]]  # given a partition
    order: Order = BY_KEY
    combiner: Callable[[Limits], Combiner] | None = None
    in_pieces: bool = True

    def __call__(self, worker: Worker, feeds: list[Feed]) -> list[Feed]:
        """Collective. Run the map side. The reduce side runs when the result is read."""
        inbox = shuffle(
            worker, feeds, self.partitioning, self.order, self.combiner, in_pieces=self.in_pieces
        )

        def read(partition: int) -> Iterator[Column]:
            return Timed("reduce", self.reduce(inbox, partition))

        return [worker.pinned(self.partitioning.partitions, read, inbox.release)]


def folding(operation: str | Fold, partitioning: Partitioning) -> Round:
    """For "count", the values must be those of `ones`."""
    if not (callable(operation) or operation in NAMED):
        raise InputError(
            f"there is no reduction {operation!r}; give one of {', '.join(NAMED)}, "
            "or a function of two values"
        )
    operation = "sum" if operation == "count" else operation
    return Round(
        partitioning,
        lambda inbox, partition: fold_pieces(operation, inbox.pieces(partition)),
        combiner=partial(HashCombiner, operation),
    )


def ones(batch: Column) -> Column:
    return as_pairs(batch)[0], np.ones(length(batch), np.int64)


def sorting(
    partitioning: Partitioning, reduce: OnPieces, combine: OnPieces | None, by_value: ValueOrder
) -> Round:
    """If `by_value`, the values must be those of `ranked`."""

    def pieces(stream: Iterator[Piece]) -> Iterator[Piece]:
        return (piece._replace(values=piece.values[-1]) for piece in stream) if by_value else stream

    def combined(stream: Iterator[Piece]) -> Iterator[Column]:
        assert combine is not None
        batches = filter(length, combine(pieces(stream)))
        return (ranked(by_value, batch) for batch in batches) if by_value else batches

    return Round(
        partitioning,
        lambda inbox, partition: reduce(pieces(inbox.pieces(partition))),
        Order(by_value=bool(by_value)),
        partial(SortingCombiner, combined) if combine else None,
    )


def ranked(by_value: ValueOrder, batch: Column) -> Column:
    """Make each value a tuple that begins with what it is sorted by, and ends with itself."""
    keys, values = expand(as_pairs(batch))
    if not callable(by_value):
        return keys, (deserialize_column(values),)
    return keys, (from_list([by_value(value) for value in to_private_list(values)]), values)


def on_groups(reducer: Reducer, batch_bytes: int) -> OnPieces:
    return lambda pieces: collect_batches(each_group(reducer, pieces), batch_bytes)


def on_batches(function: Callable[[Iterator[Column]], Any]) -> OnPieces:
    return lambda pieces: map_batch_iterator(function, get_records(pieces))


def get_records(pieces: Iterator[Piece]) -> Iterator[Column]:
    return (piece.records for piece in pieces)


def for_each_key(partitioner: KeyPartitioner | None) -> Partitioner | None:
    if partitioner is None:
        return None

    def partition(keys: Column, partitions: int) -> Any:
        return [partitioner(key, partitions) for key in to_list(keys)]

    return partition
