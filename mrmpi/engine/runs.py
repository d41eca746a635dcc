"""Runs of keyed records on disk, and their merge."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from mrmpi.engine.memory import Claim
from mrmpi.engine.spill import Spilled, SpillFile
from mrmpi.engine.worker import Worker
from mrmpi.kernels.columns import Column, chunks, coalesce, compact, concatenate, length
from mrmpi.kernels.groups import Order, Sorted, sorting_bytes
from mrmpi.kernels.keys import key_at

_WHOLE_SHARE = 3  # of the pool


class Run(NamedTuple):
    chunks: list[Spilled]
    chunk_bytes: int  # the memory that it takes to sort the largest
    total_bytes: int  # and all of them
    is_sorted: bool = True


class Runs:
    def __init__(self, worker: Worker, order: Order) -> None:
        self._worker, self._budget, self._order = worker, worker.budget, order
        self._file = SpillFile(worker)

    def add(self, earlier: list[Run], batches: list[Column], sort: Callable[[], Sorted]) -> Run:
        """While a partition is small enough to be sorted at once in the end, no run is sorted."""
        limits = self._budget.limits
        total = sum(run.total_bytes for run in earlier) + sum(map(sorting_bytes, batches))
        if total > limits.pool_bytes // _WHOLE_SHARE:
            return self._write_sorted([sort()], self._file)
        joined = coalesce(batches, limits.batch_bytes // 4)
        parts = (part for batch in joined for part in chunks(batch, limits.wave_bytes))
        return _write(parts, self._file)._replace(is_sorted=False)

    def merge(self, runs: list[Run]) -> Iterator[Sorted]:
        """The records of all runs, in order. If there are too many runs, some are merged first."""
        limits = self._budget.limits
        room = max((limits.pool_bytes - self._budget.held_bytes) // 2, 4 * limits.wave_bytes)
        if not any(run.is_sorted for run in runs):
            claim = Claim(self._budget, sum(run.total_bytes for run in runs))
            yield self._sort(runs)
            return
        if loose := [run for run in runs if not run.is_sorted]:
            runs = [run for run in runs if run.is_sorted]
            runs.insert(0, self._write_sorted([self._sort(loose)], SpillFile(self._worker)))
        claim = Claim(self._budget, room)
        while True:
            needs = list(accumulate(run.chunk_bytes for run in runs))
            fan_in = max(2, bisect_left(needs, room // 2))
            if fan_in >= len(runs):
                break
            fan_in = min(fan_in, len(runs) - fan_in + 1)
            # In a file of its own, which goes as soon as it has been merged again.
            merged = self._write_sorted(
                self._steps(runs[:fan_in], room // 4), SpillFile(self._worker)
            )
            runs = [*runs[fan_in:], merged]
        yield from self._steps(runs, min(room // 3, max(needs[-1], 2 * limits.wave_bytes)))
        del claim

    def _sort(self, runs: list[Run]) -> Sorted:
        return self._order.sort([concatenate([c.load() for run in runs for c in run.chunks])])

    def _write_sorted(self, steps: Iterable[Sorted], file: SpillFile) -> Run:
        size = self._budget.limits.batch_bytes // 4
        return _write((piece.records for step in steps for piece in step.pieces(size)), file)

    def _steps(self, runs: list[Run], step_bytes: int) -> Iterator[Sorted]:
        """Each step loads the chunks that are due, and sorts them with what the last one left."""
        order, earliest = self._order, max if self._order.reverse else min
        waiting = [deque(run.chunks) for run in runs]  # A retry needs the runs whole.
        loaded: list[Column] = []
        reached: dict[int, Any] = {}  # the last place loaded, of each run that has more on disk

        def load(number: int) -> int:
            loaded.append(batch := waiting[number].popleft().load())
            reached[number] = order.place(batch, length(batch) - 1)
            if not waiting[number]:
                del reached[number]
            return sorting_bytes(batch)

        new_bytes, last_key = sum(map(load, range(len(runs)))), None
        while loaded or reached:
            while reached and new_bytes <= step_bytes:
                new_bytes += load(earliest(reached, key=reached.__getitem__))
            step = order.sort(loaded)
            end = (
                order.count_up_to(step, earliest(reached.values())) if reached else len(step.order)
            )
            loaded[:] = [compact(step.part(slice(end, None)).records)] * (end < len(step.order))
            keys, new_bytes = step.records[0], 0
            if end:  # None is due if several runs stopped at one key, and only some have moved on.
                step.first[0] = key_at(keys, step.order[0]) != last_key
                last_key = key_at(keys, step.order[end - 1])
                yield Sorted(step.records, step.order[:end], step.first[:end], not reached)
            del step, keys


def _write(batches: Iterable[Column], file: SpillFile) -> Run:
    written, sizes = list[Spilled](), [0]
    for batch in batches:
        written.append(file.append(batch))
        sizes.append(sorting_bytes(batch))
    return Run(written, max(sizes), sum(sizes))
