"""Compute a dataset's splits, to keep them or to gather them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from mrmpi.engine.attempts import Commit
from mrmpi.engine.feeds import Feed, Splits
from mrmpi.engine.journal import Name, Shelf
from mrmpi.engine.spill import Kept, SpillFile, keep
from mrmpi.engine.team import Team
from mrmpi.engine.worker import Worker
from mrmpi.kernels.columns import Column, compact, expand, length
from mrmpi.kernels.isolation import to_private_list


def by_split[T](
    worker: Worker,
    feeds: Sequence[Feed],
    function: Callable[[int, Iterator[Column]], T],
    results: Shelf[T] | None = None,
    accept: Callable[[T], T] = lambda result: result,
) -> Shelf[T]:
    """Collective. `function(number, batches)` for the splits that commit on this rank.

    `accept` is called once for each split, and may do what an attempt must not.
    """
    shelf = Shelf[T](worker.journal) if results is None else results

    def consume(split: int, batches: Iterator[Column]) -> Commit:
        result = function(split, filter(length, batches))
        return lambda: shelf.__setitem__(split, accept(result))

    worker.run_tasks(feeds, consume)
    return shelf


def in_order[T](worker: Worker, mine: Mapping[int, T], to: Sequence[int] | None = None) -> list[T]:
    """Collective. The results of all splits, on the ranks `to`."""
    parts = worker.gather(dict(mine), to)
    results = {number: result for part in parts if part for number, result in part.items()}
    return [results[number] for number in sorted(results)]


def spread[T](
    worker: Worker,
    count: int,
    function: Callable[[int], T],
    home: Callable[[int], int] | None = None,
) -> list[T]:
    """Collective. Every rank gets `function(n)` for each n below `count`."""
    numbers = [Feed(count, lambda _: iter(()), home)]
    return _shared(worker, numbers, lambda number, _: function(number))


def first_records(count: int, worker: Worker, feeds: Sequence[Feed]) -> list[Any]:
    """Collective."""
    splits, records, start, stop = Splits(feeds), list[Any](), 0, worker.width
    while len(records) < count and start < len(splits):
        parts = _shared(worker, splits.between(start, stop), lambda _, some: [*map(compact, some)])
        records += (record for part in parts for batch in part for record in to_private_list(batch))
        start, stop = stop, 4 * stop
    return records[:count]


def _shared[T](
    worker: Worker, feeds: Sequence[Feed], function: Callable[[int, Iterator[Column]], T]
) -> list[T]:
    return worker.journal.remember(lambda: in_order(worker, by_split(worker, feeds, function)))


def hold(
    worker: Worker,
    feeds: Sequence[Feed],
    watch: Callable[[Column], object] | None = None,
    *,
    consumed: bool = False,
) -> Feed:
    """Collective. Keep the records where they are made. If `consumed`, reading them frees them.

    `watch` sees each batch at least once, unless a checkpoint was taken after this had ended.
    """
    return _hold(worker, feeds, Shelf(worker.journal), watch, consumed)


class Cache:
    """The step of a plan that is computed only once, however often the job is resumed."""

    def __init__(self, team: Team) -> None:
        self._name = name = team.script_name()
        self._held: dict[int, Feed] = {}
        self.restored_action: int | None = None  # the one that computed it, in an earlier run
        for worker in team.workers:
            if name and (fact := worker.journal.settled_fact(name)):
                self.restored_action, (shelf_name, splits) = fact
                self._held[worker.rank] = _restored(worker, shelf_name, splits)

    def __call__(self, worker: Worker, feeds: Sequence[Feed] = ()) -> list[Feed]:
        if worker.rank not in self._held:
            shelf = Shelf[list[Kept]](worker.journal)
            self._held[worker.rank] = feed = _hold(worker, feeds, shelf, None, False)
            if self._name:
                worker.journal.note_fact(self._name, (shelf.name, feed.splits))
        return [self._held[worker.rank]]


def _hold(
    worker: Worker,
    feeds: Sequence[Feed],
    shelf: Shelf[list[Kept]],
    watch: Callable[[Column], object] | None,
    consumed: bool,
) -> Feed:
    overflow = SpillFile(worker)

    def kept(batch: Column) -> Kept:
        if watch:
            watch(expand(batch))
        return keep(worker, batch, overflow)

    restored = list(shelf.values())
    by_split(worker, feeds, lambda _, batches: list(map(kept, batches)), shelf)
    if watch and not worker.journal.replaying:
        for batches in restored:
            for batch in batches:
                watch(expand(batch.load()))
    homes = {n: rank for rank, numbers in enumerate(worker.gather(list(shelf))) for n in numbers}
    feed = Feed(len(Splits(feeds)), _reader(shelf), homes.__getitem__)
    return feed._replace(release=lambda number: shelf[number].clear()) if consumed else feed


def _restored(worker: Worker, name: Name, splits: int) -> Feed:
    return worker.pinned(splits, _reader(Shelf(worker.journal, name)))


def _reader(shelf: Shelf[list[Kept]]) -> Callable[[int], Iterator[Column]]:
    return lambda number: (batch.load() for batch in shelf[number])
