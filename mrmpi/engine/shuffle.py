"""The sending side of a shuffle: map, partition, and address each rank's share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from mrmpi.engine.attempts import Commit, current_attempt
from mrmpi.engine.combining import Combiner
from mrmpi.engine.feeds import Feed
from mrmpi.engine.folds import Folds
from mrmpi.engine.grouping import Inbox
from mrmpi.engine.memory import Limits
from mrmpi.engine.spill import Pending
from mrmpi.engine.worker import Worker
from mrmpi.errors import CheckpointError, InputError
from mrmpi.kernels.arrays import Array, divide
from mrmpi.kernels.columns import (
    Column,
    Repeated,
    as_pairs,
    chunks,
    coalesce,
    expand,
    holds,
    length,
    size_bytes,
    take,
)
from mrmpi.kernels.groups import Order
from mrmpi.kernels.isolation import copy_batch, pickle_small_objects
from mrmpi.kernels.keys import hash_partitioner
from mrmpi.kernels.pickles import Pickles
from mrmpi.kernels.strings import Strings
from mrmpi.phases import Phase, Timed

Partitioner = Callable[[Column, int], Any]
MAX_PARTITIONS = 1 << 20
BY_KEY = Order()
_CHECKED_SHARES, _CHECKED_KEYS = 8, 32


@dataclass(frozen=True)
class Partitioning:
    """Partition p lives on rank p mod size."""

    partitioner: Partitioner
    partitions: int
    checked: bool = False  # whether the partitioner is the user's

    @classmethod
    def given(
        cls, partitioner: Partitioner | None, partitions: int | None, size: int
    ) -> Partitioning:
        """By default, keys are hashed into one partition for each rank."""
        if partitions is not None and not 1 <= partitions <= MAX_PARTITIONS:
            raise InputError(f"partitions must be from 1 to {MAX_PARTITIONS}, not {partitions}")
        return cls(partitioner or hash_partitioner, partitions or size, partitioner is not None)

    def confirm(self, partitions: Array, keys: Column) -> None:
        """Check some of another rank's choices. Equal keys would not meet if they differed."""
        if (self.of(keys) != partitions).any():
            raise InputError(
                "the partitioner gave one key two partitions; it must depend on the key alone, "
                "and Python's hash() of a string differs between processes"
            )

    def confirm_restored(self, samples: Iterator[tuple[int, Column]]) -> None:
        """Check the partitions that an earlier launch chose, given keyed records of each."""
        for partition, (keys, _) in islice(samples, _CHECKED_SHARES if self.checked else 0):
            if (self.of(take(keys, slice(_CHECKED_KEYS))) != partition).any():
                raise CheckpointError(
                    "the partitioner chose other partitions when the checkpoint was taken, as it "
                    "would if it used Python's hash() of a string"
                )

    def of(self, keys: Column) -> Array:
        if self.partitions == 1 and self.partitioner is hash_partitioner:
            return np.zeros(length(keys), np.uint8)
        own_keys = copy_batch(keys) if self.checked else keys
        chosen = np.asarray(self.partitioner(own_keys, self.partitions))
        if chosen.shape != (length(keys),) or chosen.dtype.kind not in "biu":
            raise InputError("a partitioner must return one integer for each key")
        for extreme in chosen.min(), chosen.max():
            if not 0 <= extreme < self.partitions:
                raise InputError(f"the partitioner chose {extreme} of {self.partitions} partitions")
        return chosen.astype(np.min_scalar_type(self.partitions))  # Narrow integers sort faster.


class _Relayed(NamedTuple):
    """Records for several ranks of one host."""

    partitions: Array
    records: Column


def shuffle(
    worker: Worker,
    feeds: Sequence[Feed],
    partitioning: Partitioning,
    order: Order = BY_KEY,
    combiner: Callable[[Limits], Combiner] | None = None,
    then: Callable[[], None] | None = None,
    *,
    in_pieces: bool = False,
) -> Inbox:
    """Collective. Run one round's map side, and return what it sent to this rank.

    `in_pieces` promises that the inbox is read a piece at a time, so that values may stay packed.
    """
    inbox, limits = Inbox(worker, order), worker.budget.limits
    partitioning.confirm_restored(inbox.sample_partitions())
    folds = Folds(worker, combiner) if combiner else None
    received = count()

    def deliver(share: tuple[Array, Column]) -> None:
        expanded = share[0], expand(share[1])
        # The inbox copies each repetition of a string or a pickle, and may have to spill between.
        is_repeated = isinstance(share[1][1], Repeated) and holds(expanded, Strings | Pickles)
        for partitions, records in (
            chunks(expanded, limits.wave_bytes) if is_repeated else [expanded]
        ):
            inbox.add(_by_label(partitions, records))

    def receive(share: tuple[Array, Column] | _Relayed) -> None:
        # No closure here may name itself: the cycle would keep the inbox's spills on the disk.
        if isinstance(share, _Relayed):
            route(share.partitions, share.records, accept)
        else:
            accept(share)

    def accept(share: tuple[Array, Column]) -> None:
        if partitioning.checked and next(received) < _CHECKED_SHARES:
            partitioning.confirm(*take((share[0], share[1][0]), slice(_CHECKED_KEYS)))
        worker.traffic.received_records += len(share[0])
        with Phase("receive"):
            deliver(share)

    def keep(share: tuple[Array, Column]) -> None:
        worker.traffic.kept_records += len(share[0])
        worker.traffic.bytes_to[worker.rank] += size_bytes(share)
        deliver(share)

    def route(partitions: Array, records: Column, take_own: Callable[[Any], None]) -> None:
        """A value for several ranks of another host crosses the network once."""
        ranks = _ranks_of(partitions, partitioning.partitions, worker.size)
        if isinstance(records[1], Repeated) and 1 < len(worker.hosts.names) < worker.size:
            ranks = worker.hosts.gateways(ranks)
        for rank, share in _by_label(ranks, (partitions, records)):
            if rank == worker.rank:
                take_own(share)
            elif (
                isinstance(records[1], Repeated)
                and (_ranks_of(share[0], partitioning.partitions, worker.size) != rank).any()
            ):
                worker.send(rank, _Relayed(*share), relayed=True)
            else:
                worker.send(rank, share)

    def packed(batches: Iterator[Column]) -> Iterator[Column]:
        pairs = map(as_pairs, filter(length, batches))
        for keys, values in coalesce(pairs, limits.batch_bytes // 4):
            if in_pieces and order.by_value:  # What the values are sorted by must stay readable.
                values = values[0], *pickle_small_objects(values[1:])
            elif in_pieces:
                values = pickle_small_objects(values)
            yield keys, values

    def send(batches: Iterator[Column]) -> None:
        for batch in batches:
            # Cutting a `Repeated` would send its values more than once.
            whole = isinstance(batch[1], Repeated)
            for part in [batch] if whole else chunks(batch, limits.wave_bytes):
                inbox.make_room()
                worker.wait_for_room()
                with Phase("partition"):
                    route(partitioning.of(part[0]), part, keep)

    def consume(_: int, batches: Iterator[Column]) -> Commit:
        pending, attempt = Pending(worker), current_attempt()
        for batch in packed(Timed("combine", folds.combine(batches)) if folds else batches):
            attempt.check()
            pending.add(batch)
            inbox.make_room()
        spoiled = packed(folds.leftovers(final=False)) if folds else ()
        return lambda: send(chain(spoiled, pending.drain()))

    def send_the_rest() -> None:
        assert folds is not None
        with worker.own_tasks.changing(), Phase("combine"):
            send(packed(folds.leftovers(final=True)))

    worker.run_tasks(feeds, consume, receive, then, shuffles=True)
    if folds:
        worker.run_everywhere(send_the_rest, receive)
    worker.stats.rounds += not worker.journal.replaying
    return inbox


def _ranks_of(partitions: Array, count: int, size: int) -> Array:
    return divide(partitions, size)[1] if count > size else partitions


def _by_label(labels: Array, batch: Column) -> Iterator[tuple[int, Column]]:
    """Each label with its records, in their order. A batch with one label is not copied."""
    if labels.min() == labels.max():
        yield int(labels[0]), batch
        return
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    for start, stop in pairwise([0, *starts.tolist(), len(order)]):
        yield int(ordered[start]), take(batch, order[start:stop])
