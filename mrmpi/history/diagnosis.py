"""Where a run's time went, in figures and in one sentence."""

import sqlite3
from collections import Counter
from typing import Any, NamedTuple

from mrmpi.sizes import format_bytes

WAITING, OUTSIDE = "waiting", "outside stages"
_SKEWED = 1.5  # times the mean
_SHORT_STAGE_SECONDS = 0.02
# Each cause's phases, its name in the sentence, and what may help.
_CAUSES = [
    (["read"], "reading the input", "A faster disk or more hosts would help."),
    (["map"], "the map functions", "More ranks, or functions of whole batches, would help."),
    (["combine"], "combining records before the shuffle", "More ranks would help."),
    (["partition", "network"], "the shuffle", "Fewer or larger records would help."),
    (["spill"], "spilling to disk", "More --memory or a faster --scratch would help."),
    (["sort"], "sorting records by key", "Fewer records, or a combiner, would help."),
    (["reduce"], "computing in the reducers", "Only more or faster cores would help."),
    (["write"], "writing the output", "A faster disk would help."),
]


class Profile(NamedTuple):
    """For a database that holds one run. Seconds are means over the ranks."""

    seconds: float
    phases: dict[str, float]  # in tasks, and then the two ways of being in none
    background: dict[str, float]  # on the engine's thread, at the same time
    busy: list[float]  # of each rank
    records: list[int]  # that came to each rank
    stages: int

    @classmethod
    def of(cls, database: sqlite3.Connection) -> Profile:
        def query(sql: str) -> list[Any]:
            return database.execute(sql).fetchall()

        def by_rank(sql: str) -> list[Any]:
            found = dict(query(f"SELECT rank, {sql} GROUP BY rank"))
            return [found.get(rank) or 0 for rank in range(ranks)]

        def by_phase(where: str) -> dict[str, float]:
            sql = f"SELECT phase, sum(seconds) FROM phases WHERE {where} GROUP BY 1 ORDER BY 2 DESC"
            return {phase: spent / ranks for phase, spent in query(sql)}

        [(seconds, ranks)] = query("SELECT seconds, ranks FROM runs")
        staged = sum(by_rank(f"sum(coalesce(stop, {seconds:f}) - start) FROM stages")) / ranks
        phases = by_phase("attempt IS NOT NULL")
        working = sum(phases.values())
        phases[WAITING] = max(0, staged - working)
        phases[OUTSIDE] = max(0, seconds - max(staged, working))
        return cls(
            seconds,
            phases,
            by_phase("attempt IS NULL"),
            by_rank("sum(seconds) FROM phases WHERE attempt IS NOT NULL AND phase != 'network'"),
            by_rank("sum(records) FROM stages"),
            query("SELECT count(DISTINCT stage) FROM stages")[0][0],
        )


def skew(values: list[Any]) -> float:
    """The largest over the mean."""
    return float(max(values) * len(values) / sum(values)) if sum(values) else 1.0


def bottleneck(database: sqlite3.Connection, profile: Profile) -> str:
    phases = Counter(profile.phases)
    spent = {cause: sum(phases[name] for name in names) for names, cause, _ in _CAUSES}
    spent |= {name: phases[name] for name in (WAITING, OUTSIDE)}
    cause = max(spent, key=spent.__getitem__)
    share = f"{spent[cause] / (sum(spent.values()) or 1):.0%}"
    if cause == OUTSIDE:
        return (
            f"The bottleneck is work outside the tasks, {share} of the time: starting up, "
            "finishing outputs, and the script's own code."
        )
    if cause == WAITING:
        why = _why_waiting(database, profile)
        return f"The bottleneck is {why}: the ranks waited for {share} of the time."
    advice = next(advice for _, name, advice in _CAUSES if name == cause)
    return f"The bottleneck is {cause}, which took {share} of the ranks' time. {advice}"


def _why_waiting(database: sqlite3.Connection, profile: Profile) -> str:
    waited = profile.phases[WAITING]
    [(stuck, split, rank)] = database.execute(
        "SELECT max(coalesce(stop, ?) - start), split, rank FROM attempts"
        " WHERE outcome IN ('abandoned', 'unfinished')",
        [profile.seconds],
    )
    if stuck and stuck > waited / 2:
        return f"a slow attempt at split {split}, on rank {rank}"
    if profile.background.get("checkpoint", 0) > waited / 2:
        return "taking checkpoints"
    if (ratio := skew(profile.busy)) >= _SKEWED:
        rank = profile.busy.index(max(profile.busy))
        return f"skew, since rank {rank} worked {ratio:.1f} times as long as the mean"
    if profile.seconds < _SHORT_STAGE_SECONDS * profile.stages:
        return f"the latency of {profile.stages} short stages"
    [(sent,)] = database.execute("SELECT total(sent_bytes) FROM stages")
    return f"uneven stages or the network, over which {format_bytes(sent)} moved"
