"""Keyed state: what a job of many rounds carries from one to the next."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mrmpi.dataset import Dataset
from mrmpi.engine.feeds import Feed
from mrmpi.engine.fingerprint.bindings import find_user_code
from mrmpi.engine.fingerprint.ownership import is_user_code
from mrmpi.engine.shuffle import Partitioning, shuffle
from mrmpi.engine.state import Initial, RankState, Update
from mrmpi.engine.team import Team
from mrmpi.engine.worker import Worker
from mrmpi.errors import InputError, JobError
from mrmpi.operations.plan import Plan


class State:
    """One value for each key. The values never move; records come to them."""

    def __init__(self, team: Team, initial: Initial, partitioning: Partitioning) -> None:
        self._team, self._partitioning = team, partitioning
        self._user_code = find_user_code([initial, partitioning.partitioner])
        team.add_dependency("partitions", partitioning.partitions)
        name = team.script_name()
        self._ranks = {worker.rank: RankState(worker, initial, name) for worker in team.workers}
        self._spoiled = self._overlapping = False

    def update(self, records: Dataset, function: Update) -> None:
        """Collective. Run one round, which shuffles keyed `records` to their keys' values.

        `function(groups, values)` gets the values of `groups.keys`, and returns their new values.
        It may change them in place and return them.
        """
        self._run_rounds(1, lambda _: records, function, records.list_user_code())

    def update_rounds(
        self, rounds: int, records: Callable[[int], Dataset], function: Update
    ) -> None:
        """Collective. Like `update(records(r), function)` for each round r, but faster.

        Each round is shuffled while the one before is computed, so no round's records may be
        made from this state. Up to three rounds' records are in memory at once.
        """
        self._run_rounds(rounds, records, function, [records] if is_user_code(records) else [])

    def _run_rounds(
        self, rounds: int, records: Callable[[int], Dataset], function: Update, functions: list[Any]
    ) -> None:
        """`functions` are those of the user's that make the records."""

        def run(worker: Worker) -> None:
            state, reduce = self._of(worker), None
            for code in self._user_code:
                code.check_bindings()
            self._partitioning.confirm_restored(state.sample_restored_partitions())
            for number in range(rounds):
                feeds = records(number).plan.prepare(worker)
                inbox = shuffle(worker, feeds, self._partitioning, then=reduce)
                reduce = partial(state.update, inbox, function)
            if reduce:
                worker.run_everywhere(reduce)

        self._overlapping = rounds > 1
        own_functions = [function, *(code.function for code in self._user_code)]
        functions = [*functions, *filter(is_user_code, own_functions)]
        try:
            self._team.run(f"{rounds} rounds of update", run, functions=functions)
        except BaseException:
            self._spoiled = True
            raise
        finally:
            self._overlapping = False

    def items(self) -> Dataset:
        """The keyed records that the state holds when an action reads them."""

        def prepare(worker: Worker) -> list[Feed]:
            if self._overlapping:
                raise InputError("update_rounds cannot take records from its own state; use update")
            return [worker.pinned(self._partitioning.partitions, self._of(worker).read)]

        return Dataset(self._team, Plan("state", prepare))

    def _of(self, worker: Worker) -> RankState:
        if self._spoiled:
            raise JobError("this state is half changed, because an update of it failed")
        return self._ranks[worker.rank]
