"""A combiner outlives each split, and so folds far more. Yet a failed attempt must not be in it."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from mrmpi.engine.attempts import Attempt, current_attempt
from mrmpi.engine.combining import Combiner, Frozen
from mrmpi.engine.memory import Claim, Limits
from mrmpi.engine.spill import InMemory
from mrmpi.engine.worker import Worker
from mrmpi.kernels.columns import Column, as_pairs, chunks, expand, length


@dataclass(eq=False)
class _Slot:
    combiner: Combiner
    claim: Claim
    user: Attempt | None = None
    committed: Frozen = tuple  # what the combiner held when its last user committed


class Folds:
    """One rank's combiners for a round. There are several only after a failure or a backup."""

    def __init__(self, worker: Worker, make: Callable[[Limits], Combiner]) -> None:
        self._rank, self._budget, self._make = worker.rank, worker.budget, make
        self._slots: list[_Slot] = []
        self._lock = threading.Lock()
        self._restored = [kept for part in worker.journal.track(self).values() for kept in part]

    def saved(self) -> dict[int, Any]:
        batches = [batch for slot in self._slots[:] for batch in slot.committed()]
        return {self._rank: [*self._restored, *map(InMemory, batches)]}

    def combine(self, batches: Iterator[Column]) -> Iterator[Column]:
        """For attempts. Yields only what does not stay in the combiner."""
        attempt, budget = current_attempt(), self._budget
        slot = self._slot_for(attempt)
        combiner, claim = slot.combiner, slot.claim
        for batch in filter(length, batches):
            for part in chunks(expand(as_pairs(batch)), budget.limits.wave_bytes):
                if not combiner.pays:
                    yield part
                    continue
                combiner.add(*part)
                claim.grow((size := combiner.size_bytes) - claim.size_bytes)
                if size > combiner.limit_bytes or budget.presses_on(size, size // 2):
                    yield from combiner.drain()
        if (frozen := combiner.freeze()) is None:
            yield from combiner.drain()
        claim.grow(combiner.size_bytes - claim.size_bytes)
        attempt.own(slot, lambda: frozen or tuple, partial(self._hand_back, slot))

    def leftovers(self, *, final: bool) -> Iterator[Column]:
        """Inside the gate: give up the committed records of spoiled combiners, or of all."""
        with self._lock:
            leaving = [slot for slot in self._slots if final or (slot.user and slot.user.void)]
            self._slots = [slot for slot in self._slots if slot not in leaving]
        while self._restored:
            yield self._restored.pop().load()
        for slot in leaving:
            if final and not slot.user:
                del slot.combiner  # The inbox needs the room.
                slot.claim.grow(-slot.claim.size_bytes // 2)
            yield from slot.committed()

    def _slot_for(self, attempt: Attempt) -> _Slot:
        with self._lock:
            if not (free := [slot for slot in self._slots if not slot.user]):
                free = [_Slot(self._make(self._budget.limits), Claim(self._budget))]
                self._slots += free
            free[0].user = attempt
            return free[0]

    def _hand_back(self, slot: _Slot, frozen: Frozen) -> None:
        slot.committed, slot.user = frozen, None
