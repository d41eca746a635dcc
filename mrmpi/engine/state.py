"""Keyed state: values that stay on their partition from round to round."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mrmpi.engine.fingerprint.ownership import is_user_code
from mrmpi.engine.grouping import Inbox, deserialize_groups
from mrmpi.engine.journal import Name, Shelf
from mrmpi.engine.memory import Claim
from mrmpi.engine.spill import InMemory, Kept, Spilled, SpillFile, keep
from mrmpi.engine.worker import Worker
from mrmpi.errors import BudgetError, InputError
from mrmpi.kernels.columns import (
    Column,
    as_column,
    chunks,
    concatenate,
    expand,
    length,
    size_bytes,
    take,
)
from mrmpi.kernels.groups import Groups
from mrmpi.kernels.isolation import copy_batch, freeze_batch
from mrmpi.kernels.ordering import find_keys
from mrmpi.sizes import format_bytes

Initial = Callable[[Column], Any]
Update = Callable[[Groups, Column], Any]
# Records are unpickled a part at a time, and each part costs a search of the state.
_PARTS_PER_POOL = 32


class RankState:
    """The partitions of one state that live on this rank. Its methods run in tasks."""

    def __init__(self, worker: Worker, initial: Initial, name: Name | None) -> None:
        self._worker, self._initial = worker, initial
        self._partitions = Shelf[Kept](worker.journal, name)
        self._has_user_code = is_user_code(initial)
        self._restored_partitions = list(self._partitions)

    def sample_restored_partitions(self) -> Iterator[tuple[int, Column]]:
        """Yield each partition that came from a checkpoint with its records, once."""
        partitions, self._restored_partitions = self._restored_partitions, []
        return ((partition, self._partitions[partition].load()) for partition in partitions)

    def read(self, partition: int) -> Iterator[Column]:
        if partition not in self._partitions:
            return
        records = self._partitions[partition].load()
        if self._has_user_code:  # A later update may modify the values in place.
            yield from map(freeze_batch, chunks(records, self._worker.budget.limits.wave_bytes))
        else:
            yield records

    def update(self, inbox: Inbox, function: Update) -> None:
        limits = self._worker.budget.limits
        part_bytes = limits.whole_bytes // _PARTS_PER_POOL
        for partition in inbox.partitions():
            with self._worker.own_tasks.changing():
                records = inbox.groups(partition)
                records = deserialize_groups(records, part_bytes, limits, copy=self._has_user_code)
                self._update(partition, records, function)
                inbox.release(partition)

    def _update(self, partition: int, records: Iterator[Groups], function: Update) -> None:
        self._make_room(self._partitions.get(partition))
        # Popped, so that its claim on the budget is free for its next version.
        old = self._partitions.pop(partition).load() if partition in self._partitions else None
        new = self._updated(old, records, function)
        del old
        if size_bytes(new) > (limit := self._worker.budget.limits.whole_bytes):
            raise BudgetError(
                f"a partition of the state has outgrown the {format_bytes(limit)} that a rank "
                "has for it; use more partitions or more memory"
            )
        self._partitions[partition] = keep(self._worker, new, SpillFile(self._worker))

    def _make_room(self, coming: Kept | None) -> None:
        """Spill other partitions, if the one that is coming from the disk needs their memory."""
        budget = self._worker.budget
        if coming is None:  # Its size is not known yet.
            budget.make_resident_room(budget.limits.pool_bytes // 2)
        if not isinstance(coming, Spilled):
            return
        for partition in list(self._partitions):
            fits = budget.held_bytes + coming.size <= budget.limits.pool_bytes
            if fits and budget.make_resident_room(coming.size):
                return
            if isinstance(self._partitions[partition], InMemory):
                spilled = SpillFile(self._worker).append(self._partitions[partition].load())
                self._partitions[partition] = spilled

    def _updated(self, old: Column | None, records: Iterator[Groups], function: Update) -> Column:
        claim = Claim(self._worker.budget, 0 if old is None else size_bytes(old))
        untouched = np.ones(0 if old is None else length(old), bool)
        changed = []
        for groups in records:
            found = np.full(len(groups), -1) if old is None else find_keys(groups.keys, old[0])
            known = found >= 0
            untouched[found[known]] = False
            values = [] if old is None else [take(old[1], found[known])]
            if not known.all():
                keys = take(groups.keys, ~known)
                initial_values = _one_for_each(keys, self._initial(keys), "initial")
                values.append(self._copy_for_user(initial_values))
            current = concatenate(values)
            if known.any() and not known.all():
                current = take(current, np.argsort(np.argsort(~known, kind="stable")))
            keys = self._copy_for_user(groups.keys)
            new = _one_for_each(keys, function(groups, current), "update")
            changed.append((keys, new if new is current else self._copy_for_user(new)))
        del claim
        return concatenate(changed if old is None else [take(old, untouched), *changed])

    def _copy_for_user(self, column: Column) -> Column:
        """The user's function may keep `column`, or may have put one object in it twice."""
        return copy_batch(column) if self._has_user_code else column


def _one_for_each(keys: Column, values: Any, role: str) -> Column:
    column = expand(as_column(values))
    if length(column) != length(keys):
        raise InputError(
            f"the {role} function gave {length(column)} values for {length(keys)} keys"
        )
    return column
