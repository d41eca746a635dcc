"""The input of a stage, and the rule that deals its splits out to ranks."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from mrmpi.errors import InputError
from mrmpi.kernels.columns import Column
from mrmpi.phases import Timed

MAX_DEPTH = 50


class Feed(NamedTuple):
    """Input to a round: `read(split)` yields the batches of each of `splits` splits.

    A split can be read again until it is released, which happens when a task on it commits.
    """

    splits: int
    read: Callable[[int], Iterator[Column]]
    home: Callable[[int], int] | None = None  # the only rank that can read a split, if any
    release: Callable[[int], None] = lambda split: None
    near: Callable[[int], Collection[str]] | None = None  # the hosts that hold a split's data
    # `probe(wanted, part, parts)` cheaply gives one part of a sample of about `wanted` records.
    probe: Callable[[int, int, int], Iterator[Column]] | None = None
    depth: int = 0
    has_user_code: bool = False  # If so, running a task twice at once may not be safe.

    def batches(self, split: int) -> Iterator[Column]:
        return Timed("map" if self.depth else "read", self.read(split))

    def through(self, function: Callable[[Iterator[Column]], Iterator[Column]]) -> Feed:
        """The same splits, with the batches of each passed through `function`."""
        if self.depth == MAX_DEPTH:  # Each is a generator inside the next.
            raise InputError(f"more than {MAX_DEPTH} maps follow one another; cache() in between")
        return self._replace(
            read=lambda split: function(self.batches(split)), probe=None, depth=self.depth + 1
        )

    def part(self, start: int, stop: int) -> Feed:
        """Those of its splits that are in a range, which may reach beyond either end."""
        start = max(start, 0)

        def shifted(function: Any) -> Any:
            return function and (lambda split: function(start + split))

        functions = map(shifted, (self.read, self.home, self.release, self.near))
        feed = Feed(max(min(stop, self.splits) - start, 0), *functions)
        return feed._replace(depth=self.depth, has_user_code=self.has_user_code)


class Splits:
    """The splits of several feeds, numbered from 0 across them all."""

    def __init__(self, feeds: Sequence[Feed]) -> None:
        self._feeds, self._starts = feeds, [0, *accumulate(feed.splits for feed in feeds)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, split: int) -> tuple[Feed, int]:
        """The feed of a split, and its number there."""
        index = bisect_right(self._starts, split) - 1
        return self._feeds[index], split - self._starts[index]

    def between(self, start: int, stop: int) -> list[Feed]:
        pairs = zip(self._feeds, self._starts, strict=False)
        return [feed.part(start - first, stop - first) for feed, first in pairs]


class Dealer:
    """Hands splits to ranks as they become free, nearest first, and last of all backups.

    Each rank has its own copy and tells it the same facts, so no master is needed.
    """

    def __init__(
        self, splits: Splits, done: Collection[int], hosts: Sequence[str], rank: int
    ) -> None:
        self._hosts, self._rank = hosts, rank
        self._free: set[int] = set()
        self._queues = defaultdict[str | None, deque[int]](deque)  # by host; None has them all
        self.pinned: list[int] = []  # to this rank
        self.backups: dict[int, int] = {}  # the rank that is slow with each
        for split in range(len(splits)):
            feed, number = splits[split]
            if split in done:
                continue
            if feed.home is None:
                self.add(split, feed.near(number) if feed.near else ())
            elif feed.home(number) == rank:
                self.pinned.append(split)

    def __len__(self) -> int:
        return len(self._free)

    def add(self, split: int, near: Collection[str] = ()) -> None:
        self._free.add(split)
        for host in None, *near:
            self._queues[host].append(split)

    def deal(self, unfinished: Sequence[int]) -> tuple[list[int], int | None]:
        """This rank's new splits and backup, given how many tasks each rank has left."""
        size = len(self._hosts)
        # Until the end is near, a rank gets its next split early, so that it never waits for one.
        spare, count = int(len(self) > size), max(1, len(self) // (8 * size))
        takers = [rank for rank, tasks in enumerate(unfinished) if tasks <= spare]
        hands = {rank: self._take(self._hosts[rank], count) for rank in takers}
        backups = {}
        for rank in takers:
            hands[rank] = hands[rank] or self._take(None, count)
            if not (hands[rank] or unfinished[rank]):
                backups[rank] = self._take_backup(rank)
        return hands.get(self._rank, []), backups.get(self._rank)

    def _take(self, host: str | None, count: int) -> list[int]:
        queue, hand = self._queues[host], list[int]()
        while queue and len(hand) < count:
            if (split := queue.popleft()) in self._free:
                self._free.remove(split)
                hand.append(split)
        return hand

    def _take_backup(self, rank: int) -> int | None:
        for split, slow in self.backups.items():
            if slow != rank or len(self._hosts) == 1:
                del self.backups[split]
                return split
        return None
