"""Tasks reach the disks of other hosts through the ranks that run there."""

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mrmpi.engine.attempts import current_attempt
from mrmpi.engine.settings import say_on_stderr
from mrmpi.engine.tasks import outcome_of
from mrmpi.io.store.hosts import Hosts
from mrmpi.kernels.arrays import Array

if TYPE_CHECKING:
    from mrmpi.engine.worker import Worker


class Request(NamedTuple):
    ticket: int
    call: Callable[[], Any]


class Reply(NamedTuple):
    ticket: int
    outcome: Any


class RemoteHosts(Hosts):
    """A request rides in one wave and its reply in a later one, whatever else those carry."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.ranks = defaultdict[str, list[int]](list)
        for rank, seat in enumerate(worker.seats):
            self.ranks[seat.host].append(rank)
        super().__init__(worker.seats[worker.rank].host, list(self.ranks))
        self.is_first = self.ranks[self.here][0] == worker.rank  # of the ranks on this host
        self.in_a_row = max(len(list(run)) for _, run in groupby(s.host for s in worker.seats))

    def gateways(self, ranks: Array) -> Array:
        """For each of these ranks, the one that will take its records onto its host."""
        takers = defaultdict[str, list[int]](list)
        for rank in np.unique(ranks).tolist():
            takers[self._worker.seats[rank].host].append(rank)
        gateway = np.arange(self._worker.size)
        for host, group in takers.items():
            if host != self.here:
                gateway[group] = group[self._worker.rank % len(group)]
        return gateway.take(ranks)

    def warn(self, message: str) -> None:
        say_on_stderr(message)

    def _call_remotely(self, host: str, call: Callable[[], Any]) -> Any:
        worker, ranks, attempt = self._worker, self.ranks[host], current_attempt()
        attempt.check()
        with worker.own_tasks.answer() as answer:
            with worker.own_tasks.changing():  # A checkpoint needs a moment when nothing is sent.
                worker.send(ranks[worker.rank % len(ranks)], Request(answer.ticket, call))
            return answer.wait()

    def receive(self, deliver: Callable[[int, Any], None], sender: int, value: Any) -> None:
        """For the engine: pass on all but requests and replies."""
        if isinstance(value, Request):
            self._worker.send(sender, Reply(value.ticket, outcome_of(value.call)))
        elif not isinstance(value, Reply):
            deliver(sender, value)
        elif answer := self._worker.tasks.answers.get(value.ticket):
            answer.give(value.outcome)
