"""The MR(m, M) model: rounds that only reduce, each measured against two bounds on memory."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np

from mrmpi.dataset import Dataset
from mrmpi.engine.feeds import Feed
from mrmpi.engine.fingerprint.bindings import find_user_code
from mrmpi.engine.grouping import Inbox, whole_groups
from mrmpi.engine.journal import Name
from mrmpi.engine.memory import Claim
from mrmpi.engine.meters import Meter, RoundCost, merged
from mrmpi.engine.shuffle import Partitioning
from mrmpi.engine.team import Team
from mrmpi.engine.worker import Worker
from mrmpi.errors import BudgetError, InputError
from mrmpi.io.formats import PathName
from mrmpi.kernels.collector import collect_batches
from mrmpi.kernels.columns import Column, deserialize_column, length, size_bytes, take
from mrmpi.kernels.groups import Groups, Piece
from mrmpi.kernels.words import total_words, words, words_of_groups
from mrmpi.operations import calling, reducing
from mrmpi.operations.calling import Reducer
from mrmpi.operations.plan import Plan
from mrmpi.operations.user_batches import map_groups
from mrmpi.operations.writing import Stored
from mrmpi.tallies import SideOutput

_OUTPUT: Name = (0, 0)  # in a meter, beside the rounds
_COPIES = 4  # of its input, that a reducer is taken to hold while the next round fills the pool


class Model:
    """A reducer's input may take `bound` × m words, and a round's or the output `bound` × M.

    With a path to `materialize` at, each round runs at once, and its output goes to a hidden store
    beside that path. Use the model in a `with` then, which deletes those that are left.
    """

    def __init__(
        self, team: Team, m: int, total: int, bound: float | None, materialize: PathName | None
    ) -> None:
        if min(m, total) < 1 or not (bound is None or bound > 0):
            raise InputError(f"m, M and the bound must be positive, not {m}, {total} and {bound}")
        self._team, self.m, self.M, self._bound = team, m, total, bound
        self._path, self._rounds = materialize, 0
        self._passing: list[Stored] = []
        self._lasting: list[Stored] = []
        name = team.script_name()
        self._meters = {w.rank: Meter(w.journal, w.rank, name) for w in team.workers}
        self._workspaces = {w.rank: Claim(w.budget) for w in team.workers}
        self._output = SideOutput(team, f"output of model {name or team.lead.journal.step()}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for workspace in self._workspaces.values():
            workspace.grow(-workspace.size_bytes)
        for stored in self._passing + self._lasting:
            stored.close()

    def round(
        self,
        pairs: Dataset,
        reducer: Reducer,
        name: str = "",
        *,
        partitions: int | None = None,
        once: bool = False,
    ) -> Dataset:
        """The pairs that `reducer(key, values)` yields. They are cached, so that it runs once.

        `once` promises that only the next round reads them, which they then go straight into.
        """
        batch_bytes = self._team.lead.budget.limits.batch_bytes

        def each_key(groups: Groups) -> Iterator[Column]:
            owners = groups.owners
            first = np.diff(owners, prepend=-1) > 0
            piece = Piece(take(groups.keys, owners), groups.values, first)
            return collect_batches(calling.each_group(reducer, iter([piece])), batch_bytes)

        return self._add_round(pairs, each_key, reducer, name, partitions, once)

    def round_batches(
        self,
        pairs: Dataset,
        function: Callable[[Groups], Any],
        name: str = "",
        *,
        partitions: int | None = None,
        once: bool = False,
    ) -> Dataset:
        """Like `round`, with a function as for `reduce_batches`."""
        return self._add_round(pairs, function, function, name, partitions, once)

    def _add_round(
        self,
        pairs: Dataset,
        function: Callable[[Groups], Any],
        user_function: Any,
        name: str,
        partitions: int | None,
        once: bool,
    ) -> Dataset:
        name = self._named(name)
        partitioning = Partitioning.given(None, partitions, self._team.lead.width)

        def step(worker: Worker, feeds: list[Feed]) -> list[Feed]:
            key, feeds = self._begin(worker, name, worker.stats.rounds + 1, feeds)
            limit_bytes = worker.budget.limits.whole_bytes

            def reduce(inbox: Inbox, partition: int) -> Iterator[Column]:
                groups = whole_groups(inbox.pieces(partition), limit_bytes)
                measure = partial(self._measure, worker, key, name)
                return map_groups(function, groups, worker.budget.limits, measure)

            reduced = reducing.Round(partitioning, reduce)(worker, feeds)
            self._require_aggregates(worker)
            return reduced

        label = f"{name} into {partitioning.partitions}"
        plan = Plan(label, step, pairs.plan, user_code=find_user_code([user_function]))
        return self._finish(Dataset(self._team, plan), once)

    def map_round(
        self,
        pairs: Dataset,
        function: Callable[[Column], Any],
        name: str = "",
        *,
        once: bool = False,
    ) -> Dataset:
        """A round with no shuffle, in which `function` gets batches."""
        name = self._named(name)

        def step(worker: Worker, feeds: list[Feed]) -> list[Feed]:
            apart = self._path is not None
            feeds = self._begin(worker, name, apart * (worker.stats.rounds + 1), feeds)[1]
            worker.stats.rounds += apart and not worker.journal.replaying
            return feeds

        counted = Dataset(self._team, Plan(name, step, pairs.plan))
        mapped = self._finish(counted.map_batches(function), once)

        def check(worker: Worker, feeds: list[Feed]) -> list[Feed]:
            self._require_aggregates(worker)
            return feeds

        return Dataset(self._team, Plan(f"checking {name}", check, mapped.plan))

    def emit(self, record: Any) -> None:
        """For reducers: add a record to the final output."""
        self._output.add(record)
        self._meters[self._team.lead.rank].add(_OUTPUT, RoundCost("", 0, 1, 0, 0, words(record)))

    def output(self, last: Dataset) -> Dataset:
        """Collective. Run the rounds up to the one that gives `last`. Returns what they emitted."""
        last.count()
        self._team.run("measuring the output", self._require_aggregates)
        return self._output.records()

    def costs(self) -> list[RoundCost]:
        """Collective. What each round that has run was measured to take."""

        def gather(worker: Worker) -> list[RoundCost]:
            costs = merged(worker.gather(self._meters[worker.rank].costs))
            return [costs[key] for key in sorted(costs) if key != _OUTPUT]

        costs = self._team.run("measuring rounds", gather)
        self._team.recorder.summary["model"] = costs
        return costs

    def _named(self, name: str) -> str:
        self._rounds += 1
        return name or str(self._rounds)

    def _begin(
        self, worker: Worker, name: str, number: int, feeds: list[Feed]
    ) -> tuple[Name, list[Feed]]:
        key, meter = worker.journal.step(), self._meters[worker.rank]
        meter.merge({key: RoundCost(name, number)})

        def counted(batch: Column) -> Column:
            word_count = total_words(deserialize_column(batch))
            meter.add(key, RoundCost(name, number, length(batch), 0, 0, word_count))
            return batch

        return key, [feed.through(partial(map, counted)) for feed in feeds]

    def _measure(self, worker: Worker, key: Name, name: str, groups: Groups) -> Groups:
        workspace = self._workspaces[worker.rank]
        wanted = min(_COPIES * size_bytes(groups.values), worker.budget.limits.pool_bytes // 2)
        workspace.grow(max(0, wanted - workspace.size_bytes))
        largest = int(words_of_groups(groups.keys, groups.values, groups.starts).max())
        self._require(f"a reducer of round '{name}'", largest, "m", self.m)
        self._meters[worker.rank].add(key, RoundCost(name, 0, 0, len(groups), largest))
        return groups

    def _require_aggregates(self, worker: Worker) -> None:
        """Collective. For the output, and the rounds since the last but one that had a shuffle."""
        if self._bound is not None:
            costs = self._meters[worker.rank].costs.copy()
            first_key = max(
                sorted(key for key in costs if costs[key].number)[-2:-1], default=_OUTPUT
            )
            recent = {
                key: cost for key, cost in costs.items() if key >= first_key or key == _OUTPUT
            }
            for key, cost in sorted(merged(worker.gather(recent)).items(), reverse=True):
                subject = "the output" if key == _OUTPUT else f"round '{cost.name}'"
                self._require(subject, cost.aggregate_words, "M", self.M)

    def _require(self, subject: str, used: int, symbol: str, allowed: int) -> None:
        if self._bound is not None and used > self._bound * allowed:
            raise BudgetError(
                f"{subject} takes {used} words, which is {used / allowed:.3g} times "
                f"{symbol} = {allowed}; the bound is {self._bound:g}"
            )

    def _allow_one_read(self, records: Dataset) -> Dataset:
        """A second read would run the reducers again, and repeat what they emit."""
        finished_ranks, number = set[int](), self._rounds

        def step(worker: Worker, feeds: list[Feed]) -> list[Feed]:
            if worker.rank in finished_ranks:
                raise InputError(f"round {number} has once=True, but its pairs were read twice")
            finished_ranks.add(worker.rank)
            return feeds

        return Dataset(self._team, Plan("reading once", step, records.plan))

    def _finish(self, records: Dataset, once: bool) -> Dataset:
        if self._path is None:
            return self._allow_one_read(records) if once else records.cache()
        stored = Stored(self._team, records.plan, f"{os.fspath(self._path)}.round-{self._rounds}")
        while self._passing:
            self._passing.pop().delete()
        (self._passing if once else self._lasting).append(stored)
        return Dataset(self._team, stored.plan)
