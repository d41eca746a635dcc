"""What tasks can add to on the side: counters and side outputs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from mrmpi.dataset import Dataset
from mrmpi.engine.feeds import Feed
from mrmpi.engine.team import Team
from mrmpi.engine.worker import Worker
from mrmpi.kernels.columns import Column
from mrmpi.operations.holding import in_order
from mrmpi.operations.plan import Plan


class Counter(NamedTuple):
    """A total that any task on any rank may add to."""

    team: Team
    name: str

    def add(self, amount: int = 1) -> None:
        if not self.team.repeating:
            self.team.tally_router.get_tallies().count(self.name, amount)

    @property
    def value(self) -> int:
        """The total over all ranks, as of the last action."""
        return self.team.totals[self.name]


class SideOutput(NamedTuple):
    """Records that any task on any rank may add to, apart from those that it returns."""

    team: Team
    name: str

    def add(self, record: Any) -> None:
        if not self.team.repeating:
            self.team.tally_router.get_tallies().add(self.name, record)

    def records(self) -> Dataset:
        """What earlier actions have added, by the time that an action reads this."""

        def step(worker: Worker) -> list[Feed]:
            mine = self.team.tallies.batches(self.name)
            sizes = {part: (part, len(kept)) for part, kept in mine.items()}
            parts = worker.journal.remember(lambda: in_order(worker, sizes))

            def read(split: int) -> Iterator[Column]:
                part, size = parts[split]
                return (kept.load() for kept in mine[part][:size])

            return [Feed(len(parts), read, lambda split: parts[split][0] % worker.size)]

        return Dataset(self.team, Plan(f"side output {self.name}", step))
