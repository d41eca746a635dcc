"""The receiving side of a shuffle: records are held, spilled as sorted runs, and grouped."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from mrmpi.engine.memory import Claim, Limits
from mrmpi.engine.runs import Run, Runs
from mrmpi.engine.spill import InMemory
from mrmpi.engine.worker import Worker
from mrmpi.errors import BudgetError
from mrmpi.kernels.arena import Arena
from mrmpi.kernels.columns import (
    BATCH_BYTES,
    Column,
    chunks,
    concatenate,
    deserialize_column,
    holds,
    holds_objects,
    length,
    record_at,
    size_bytes,
    take,
)
from mrmpi.kernels.groups import Groups, Order, Piece, Sorted, sorting_bytes, split_groups
from mrmpi.kernels.isolation import copy_objects
from mrmpi.kernels.objects import UNPICKLED_SIZE_RATIO
from mrmpi.kernels.pickles import Pickles
from mrmpi.phases import Phase, Timed
from mrmpi.sizes import format_bytes

_EARLY_SHARE = 0.75
_SAMPLED_VALUES = 64


@dataclass
class _Held:
    """A partition's records that are in memory."""

    batches: list[Column]
    arena: Arena
    claim: Claim
    sort_bytes: int = 0  # what sorting them will take besides

    def sorted(self, order: Order) -> Sorted:
        self.batches[:] = [concatenate(self.batches)]  # That frees the parts before the sort.
        self.claim.budget.make_resident_room(self.sort_bytes)
        return order.sort(self.batches)


class Inbox:
    """The keyed records that a round has sent to this rank's partitions."""

    def __init__(self, worker: Worker, order: Order) -> None:
        self._budget, self._order = worker.budget, order
        self._held = defaultdict[int, _Held](lambda: _Held([], Arena(), Claim(worker.budget)))
        self._held_bytes = 0
        self._sort_room = Claim(worker.budget)  # Partitions are sorted one at a time.
        self._disk = Runs(worker, order)
        self._runs: defaultdict[int, list[Run]] = defaultdict(list)
        self._lock = threading.Lock()  # Tasks add the rank's own share, and waves the rest.
        self._spilling = threading.Lock()
        for partition, (batches, runs) in worker.journal.track(self).items():
            if runs:
                self._runs[partition] += runs
            for kept in batches:
                self.add([(partition, kept.load())])

    def saved(self) -> dict[int, Any]:
        size = self._budget.limits.wave_bytes
        with self._spilling:
            held = {partition: held.batches[:] for partition, held in self._held.items()}
            return {
                p: (
                    [InMemory(part) for batch in held.get(p, []) for part in chunks(batch, size)],
                    self._runs.get(p, [])[:],
                )
                for p in self.partitions()
            }

    def release(self, partition: int) -> None:
        with self._spilling:
            self._held.pop(partition, None)
            self._runs.pop(partition, None)
            if not self._held:
                self._sort_room = Claim(self._budget)

    def add(self, shares: Iterable[tuple[int, Column]]) -> None:
        """Each share is a partition and a batch."""
        for partition, batch in shares:
            size, cost = size_bytes(batch), sorting_bytes(batch)
            with self._lock:
                held = self._held[partition]
                held.batches.append(held.arena.copy(batch))
                held.claim.grow(size + BATCH_BYTES)
                held.sort_bytes += cost - size
                self._held_bytes += size + BATCH_BYTES
                self._sort_room.grow(max(0, held.sort_bytes - self._sort_room.size_bytes))
        self._spill_if(1)

    def make_room(self) -> None:
        """For tasks. Once spills have begun, spill early, so that no wave has to wait for one."""
        self._spill_if(_EARLY_SHARE if self._runs else 1)

    def partitions(self) -> list[int]:
        return sorted({*self._held, *self._runs})

    def sample_partitions(self) -> Iterator[tuple[int, Column]]:
        """Yield each partition with one batch of its records."""
        for partition in self.partitions():
            runs = self._runs.get(partition)
            yield partition, runs[0].chunks[0].load() if runs else self._held[partition].batches[0]

    def pieces(self, partition: int) -> Iterator[Piece]:
        """A partition's records, in order and a small batch at a time."""
        batch_bytes = self._budget.limits.batch_bytes
        for piece in Timed("sort", self._pieces(partition, batch_bytes)):
            if holds(piece.values, Pickles):  # It must still be small once it is unpickled.
                parts = chunks(piece[:3], batch_bytes // UNPICKLED_SIZE_RATIO + 1)
                yield from (Piece(*part) for part in parts)
            else:
                yield piece

    def groups(self, partition: int) -> Iterator[Groups]:
        """A partition's records, as whole groups and as many at a time as fit."""
        pieces = Timed("sort", self._pieces(partition, None))
        return whole_groups(pieces, self._budget.limits.whole_bytes)

    def _pieces(self, partition: int, limit_bytes: int | None) -> Iterator[Piece]:
        with self._spilling:
            if self._runs:
                self._spill()  # The merge needs the room.
            runs, held = self._runs.get(partition), self._held.get(partition)
        if runs:
            for step in self._disk.merge(runs):
                yield from step.pieces(limit_bytes)
                del step
        elif held:
            yield from held.sorted(self._order).pieces(limit_bytes)

    def _spill_if(self, share_of_pool: float) -> None:
        def pressed() -> bool:
            coming = self._sort_room.size_bytes
            return self._budget.presses_on(self._held_bytes + coming, coming, share_of_pool)

        if pressed():
            with self._spilling:  # The other thread may be making room just now.
                if pressed():
                    self._spill()

    def _spill(self) -> None:
        with self._lock:
            leaving, self._held_bytes = dict(self._held), 0
            sort_room, self._sort_room = self._sort_room, Claim(self._budget)
            self._held.clear()
        while leaving:
            partition, held = leaving.popitem()
            runs = self._runs[partition]
            with Phase("spill"):
                runs.append(self._disk.add(runs, held.batches, partial(held.sorted, self._order)))
        del sort_room


def whole_groups(pieces: Iterator[Piece], limit_bytes: int) -> Iterator[Groups]:
    """Group a sorted stream, holding back each key that the next piece continues."""
    unfinished: list[Piece] = []
    unfinished_bytes = 0
    for piece in pieces:
        if piece.ends_key or piece.first.any():
            end = len(piece.first) if piece.ends_key else int(np.flatnonzero(piece.first)[-1])
            if unfinished or end:
                yield Piece.join([*unfinished, piece.cut(slice(end))]).groups()
            unfinished, unfinished_bytes, piece = [], 0, piece.cut(slice(end, None))
        if len(piece.first):
            unfinished.append(piece.compact())
            unfinished_bytes += sorting_bytes(piece.records)
        if unfinished_bytes > limit_bytes:
            _refuse_large_group(piece.keys, limit_bytes)
    if unfinished:
        yield Piece.join(unfinished).groups()


def deserialize_groups(
    all_groups: Iterator[Groups], part_bytes: int, limits: Limits, *, copy: bool
) -> Iterator[Groups]:
    """Unpickle the values, and with `copy` make other objects private, `part_bytes` at a time."""
    for groups in all_groups:
        if holds(groups.values, Pickles) or (copy and holds_objects(groups.values)):
            for part in split_groups(groups, part_bytes):
                if len(part) == 1 and _estimate_unpickled_bytes(part.values) > limits.whole_bytes:
                    _refuse_large_group(part.keys, limits.whole_bytes)
                prepare = copy_objects if copy else deserialize_column
                yield Groups(part.keys, prepare(part.values), part.starts)
        else:
            yield groups
        del groups  # It must not stay while the next is made.


def _estimate_unpickled_bytes(values: Column) -> int:
    sample = take(values, slice(None, None, length(values) // _SAMPLED_VALUES + 1))
    return size_bytes(values) * size_bytes(deserialize_column(sample)) // (size_bytes(sample) + 1)


def _refuse_large_group(keys: Column, limit_bytes: int) -> NoReturn:
    raise BudgetError(
        f"the values of key {record_at(keys, 0)!r:.60} need more than the "
        f"{format_bytes(limit_bytes)} that a rank has for them; raise --memory, or use "
        "reduce_groups, which has no such limit"
    )
