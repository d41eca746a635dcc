"""One rank's counters and side outputs. An attempt has its own, which count only if it commits."""

import threading
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from mrmpi.engine.attempts import Attempt
from mrmpi.engine.spill import Kept, SpillFile, keep
from mrmpi.engine.worker import Worker
from mrmpi.kernels.isolation import build_frozen_column, freeze_record

SKIPPED = "skipped records"  # a counter and a side output


class Tallies:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._overflow, self._lock = worker, SpillFile(worker), threading.RLock()
        self._counts: Counter[str] = Counter()
        # By the rank that first held them, so that they keep their numbers when ranks change.
        self._shelved = defaultdict[tuple[int, str], list[Kept]](list)
        self._recent = defaultdict[str, list[Any]](list)
        self._recent_bytes = 0

    def get_private_part(self, attempt: Attempt) -> Tallies:
        return attempt.own(self, self._empty, self._merge)

    def count(self, name: str, amount: int) -> None:
        with self._lock:
            self._counts[name] += amount.item() if isinstance(amount, np.generic) else amount

    def counts(self) -> Counter[str]:
        with self._lock:
            return self._counts.copy()

    def add(self, name: str, record: Any) -> None:
        frozen_record, record_bytes = freeze_record(record)
        with self._lock:
            self._recent[name].append(frozen_record)
            self._recent_bytes += record_bytes
            if self._recent_bytes > self._worker.budget.limits.batch_bytes:
                self._shelve()

    def batches(self, name: str) -> dict[int, list[Kept]]:
        """A side output, in parts. Part p lives on rank p mod size."""
        with self._lock:
            self._shelve()
            return {part: kept[:] for (part, own), kept in self._shelved.items() if own == name}

    def saved(self) -> dict[int, Any]:
        with self._lock:
            self._shelve()
            parts: dict[int, Any] = {self._worker.rank: (self._counts, {})}
            for (part, name), kept in self._shelved.items():
                parts.setdefault(part, (Counter(), {}))[1][name] = kept
            return parts

    def restore(self, parts: dict[int, Any]) -> None:
        for part, (counts, outputs) in parts.items():
            self._counts.update(counts)
            self._shelved.update({(part, name): kept for name, kept in outputs.items()})

    def _empty(self) -> Tallies:
        other = Tallies(self._worker)
        other._overflow = self._overflow
        return other

    def _merge(self, other: Tallies) -> None:
        with self._lock:
            self._counts.update(other._counts)
            for key, kept in other._shelved.items():
                self._shelve()  # That keeps the order.
                self._shelved[key] += kept
            for name, records in other._recent.items():
                for record in records:
                    self.add(name, record)

    def _shelve(self) -> None:
        for name, records in self._recent.items():
            kept = keep(self._worker, build_frozen_column(records), self._overflow)
            self._shelved[self._worker.rank, name].append(kept)
        self._recent.clear()
        self._recent_bytes = 0
