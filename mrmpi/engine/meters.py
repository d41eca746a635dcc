"""One rank's count of the records and words in each round of the MR(m, M) model."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from mrmpi.engine.attempts import current_attempt
from mrmpi.engine.journal import Journal, Name


class RoundCost(NamedTuple):
    name: str
    number: int = 0  # among the engine's rounds, or 0 if it was fused with the next
    records: int = 0
    groups: int = 0
    local_words: int = 0  # in the largest group
    aggregate_words: int = 0

    def plus(self, other: RoundCost) -> RoundCost:
        return self._replace(
            records=self.records + other.records,
            groups=self.groups + other.groups,
            local_words=max(self.local_words, other.local_words),
            aggregate_words=self.aggregate_words + other.aggregate_words,
        )


Costs = dict[Name, RoundCost]


def merged(parts: Iterable[Mapping[Name, RoundCost]]) -> Costs:
    total: Costs = {}
    for part in parts:
        _add_to(total, part)
    return total


def _add_to(total: Costs, part: Mapping[Name, RoundCost]) -> None:
    for key, cost in part.items():
        total[key] = total[key].plus(cost) if key in total else cost


class Meter:
    """Like a counter, it counts only attempts that commit, and checkpoints save it."""

    def __init__(self, journal: Journal, rank: int, name: Name | None) -> None:
        self._rank, self._lock = rank, threading.Lock()
        self.costs = merged(journal.track(self, name).values())

    def saved(self) -> dict[int, Any]:
        return {self._rank: self.costs}

    def add(self, key: Name, cost: RoundCost) -> None:
        """For attempts."""
        _add_to(current_attempt().own(self, dict[Name, RoundCost], self.merge), {key: cost})

    def merge(self, part: Costs) -> None:
        with self._lock:
            _add_to(self.costs, part)
