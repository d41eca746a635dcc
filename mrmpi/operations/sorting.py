"""A total order: sample the keys, cut their range into even partitions, and sort each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mrmpi.engine.feeds import Feed
from mrmpi.engine.grouping import Inbox
from mrmpi.engine.shuffle import Partitioning
from mrmpi.engine.worker import Worker
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.columns import (
    Column,
    compact,
    concatenate,
    deserialize_column,
    expand,
    length,
    size_bytes,
    take,
)
from mrmpi.kernels.groups import Order
from mrmpi.kernels.ordering import count_below, sort_keys
from mrmpi.operations.holding import hold
from mrmpi.operations.reducing import Round

_SAMPLES_PER_PARTITION, _FEWEST_SAMPLES, _MOST_SAMPLES = 256, 4096, 1 << 18


def sort(
    worker: Worker, feeds: list[Feed], partitions: int, keyed: bool, reverse: bool
) -> list[Feed]:
    """Collective. Sort records that are keys, or if `keyed` the values of keyed ones."""
    wanted = min(max(_SAMPLES_PER_PARTITION * partitions, _FEWEST_SAMPLES), _MOST_SAMPLES)
    partitioning = Partitioning.given(None, 1, worker.size)
    if partitions > 1:
        if (sample := worker.journal.remember(lambda: _probe(worker, feeds, wanted))) is None:
            feeds, sample = _hold_and_sample(worker, feeds, wanted, keyed)
        partitioning = Partitioning(_Ranges(sample, partitions, reverse, worker.rank), partitions)

    def pairs(batches: Iterator[Column]) -> Iterator[Column]:
        return ((batch, np.empty((length(batch), 0), bool)) for batch in batches)

    def records(inbox: Inbox, partition: int) -> Iterator[Column]:
        return (piece.values if keyed else piece.keys for piece in inbox.pieces(partition))

    feeds = feeds if keyed else [feed.through(pairs) for feed in feeds]
    return Round(partitioning, records, Order(reverse=reverse))(worker, feeds)


class _Ranges:
    """A partitioner. Keys that equal a bound are shared out as the sample's copies of it are."""

    def __init__(self, sample: list[Column], partitions: int, reverse: bool, seed: int) -> None:
        self._reverse, self._random = reverse, np.random.default_rng(seed)
        if not sample:
            return  # No key will come.
        order, first = sort_keys(keys := concatenate(sample))
        edges = np.append(np.flatnonzero(first), len(order))
        cuts = np.arange(1, partitions) * len(order) // partitions
        bounds = np.unique(np.searchsorted(edges, cuts, "right") - 1)
        self._bounds = compact(take(keys, order[edges[bounds]]))
        # Each bound's copies, as a range of fractional partitions.
        self._low, self._high = (edges[b] * partitions / len(order) for b in (bounds, bounds + 1))
        self._between = np.append(0, np.minimum(self._high, partitions - 1)).astype(np.int64)

    def __call__(self, keys: Column, partitions: int) -> Array:
        below, equal = count_below(self._bounds, keys)
        chosen: Array = self._between[below]
        if len(tied := np.flatnonzero(equal)):
            shared = self._random.uniform(self._low[below[tied]], self._high[below[tied]])
            chosen[tied] = np.minimum(shared, self._between[below[tied] + 1])
        return partitions - 1 - chosen if self._reverse else chosen


def _probe(worker: Worker, feeds: list[Feed], wanted: int) -> list[Column] | None:
    """Collective. A sample from a source that can give one without being read whole."""
    if len(feeds) != 1 or (probe := feeds[0].probe) is None:
        return None
    mine = _joined(list(probe(wanted, worker.rank, worker.size)))
    sample = [keys for part in worker.gather(mine) for keys in part]
    return sample if sum(map(length, sample)) >= wanted // 4 else None


def _hold_and_sample(
    worker: Worker, feeds: list[Feed], wanted: int, keyed: bool
) -> tuple[list[Feed], list[Column]]:
    """Collective. The records are kept, so that no user's function runs twice."""
    reservoir = _Reservoir(wanted, worker)

    def sample_batch(batch: Column) -> None:
        reservoir.add(deserialize_column(batch[0] if keyed else batch))

    held = hold(worker, feeds, sample_batch, consumed=True)

    def sample() -> list[Column]:
        counts = worker.gather((reservoir.seen, reservoir.rate))
        rate = min(wanted / (sum(seen for seen, _ in counts) or 1), *(rate for _, rate in counts))
        return [keys for part in worker.gather(reservoir.below(rate)) for keys in part]

    return [held], worker.journal.remember(sample)


class _Reservoir:
    """Gives each key a random number from 0 to 1, and keeps those below a falling rate."""

    def __init__(self, wanted: int, worker: Worker) -> None:
        self._wanted, self._limit_bytes = (
            wanted,
            worker.budget.limits.whole_bytes // (8 * worker.size),
        )
        self._random = np.random.default_rng(worker.rank)
        self._kept: list[Column] = []
        self.seen, self.rate = 0, 1.0

    def add(self, keys: Column) -> None:
        self.seen += length(keys)
        numbers = self._random.random(length(keys))
        self._keep([*self._kept, take((keys, numbers), numbers < self.rate)])

    def below(self, rate: float) -> list[Column]:
        """The keys, and at least the luckiest, so that a sample of any records is not empty."""
        return [take(keys, numbers <= max(rate, numbers.min())) for keys, numbers in self._kept]

    def _keep(self, batches: list[Any]) -> None:
        self._kept = _joined(batches)
        for kept in self._kept:
            most = min(self._wanted, length(kept) * self._limit_bytes // (size_bytes(kept) + 1) + 1)
            if length(kept) > 2 * most:
                self.rate = float(np.partition(kept[1], most)[most])
                self._kept = [compact(take(kept, kept[1] < self.rate))]


def _joined(batches: list[Column]) -> list[Column]:
    """All the records as one batch, or as none."""
    batches = [expand(batch) for batch in batches if length(batch)]
    return [compact(concatenate(batches))] if batches else []
