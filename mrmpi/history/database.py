"""Load a run's events into the tables of `schema.sql`."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from mrmpi.errors import InputError, OutputError
from mrmpi.history.runs import Run

_APPLICATION = 0x6D726D70  # "mrmp", so that no other program's tables are changed
_REDUCE_SIDE = "sort", "reduce", "write"
_LARGEST = 2**63 - 1


@contextmanager
def loaded(runs: Iterable[Run], path: str | Path = ":memory:") -> Iterator[sqlite3.Connection]:
    """Runs that the database holds already are loaded afresh."""
    try:
        with closing(sqlite3.connect(path)) as database:
            [(owner,)] = database.execute("PRAGMA application_id")
            if owner != _APPLICATION and database.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise OutputError(f"{path} is another program's database; choose a new file")
            database.execute(f"PRAGMA application_id = {_APPLICATION}")
            database.executescript(files(__package__).joinpath("schema.sql").read_text())
            known = {name for (name,) in database.execute("SELECT run FROM runs")}
            with database:
                for run in runs:
                    for table in _Rows.TABLES if run.name in known else ():
                        database.execute(f"DELETE FROM {table} WHERE run = ?", [run.name])
                    known.add(run.name)
                    _insert(database, run)
            yield database
    except sqlite3.Error as error:
        raise OutputError(f"cannot write {path}: {error}") from None


def _insert(database: sqlite3.Connection, run: Run) -> None:
    columns = [row[1] for row in database.execute("PRAGMA table_info(runs)")]
    try:
        tables = _Rows(run).tables | {"runs": [list(map(run.summary.get, columns[1:]))]}
    except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"the events in {run.folder} are damaged: {error!r}") from None
    for table, rows in tables.items():
        for row in rows:
            marks = ", ?" * len(row)
            database.execute(
                f"INSERT INTO {table} VALUES (?{marks})", [run.name, *map(_plain, row)]
            )


def _plain(value: Any) -> Any:
    """SQLite takes neither lone surrogates, which stand for bytes, nor very large integers."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return float(value) if isinstance(value, int) and abs(value) > _LARGEST else value


class _Rows:
    """Each kind of event has a method. Rows lack their first column, the run."""

    TABLES = (
        *("runs", "parameters", "counters", "ranks", "stages", "attempts", "phases"),
        *("traffic", "memory", "hosts", "interfaces", "model", "checkpoints"),
    )

    def __init__(self, run: Run) -> None:
        summary = run.summary
        self.tables = defaultdict[str, list[Any]](list)
        self._stages: dict[tuple[int, int], list[Any]] = {}
        self._rounds: dict[int, tuple[int, int]] = {}  # by stage: what it reduces, and maps
        self._attempts: dict[tuple[int, int], list[Any]] = {}
        self._traffic: dict[int, list[int]] = {}
        self._ticks: dict[str, list[int]] = {}
        self._first_bytes: dict[tuple[str, str], list[int]] = {}
        for kind, *facts in run.events():
            getattr(self, f"_on_{kind}")(*facts)
        for row in self._attempts.values():
            if row[-2] is None:
                stage_end = self._stages[row[0], row[2]][5]
                row[-3:-1] = stage_end, "unfinished" if stage_end is None else "abandoned"
        self.tables |= {
            "parameters": list(summary["parameters"].items()),
            "counters": list(summary.get("counters", {}).items()),
            "ranks": list(enumerate(summary["hosts"])),
            "stages": list(self._stages.values()),
            "attempts": list(self._attempts.values()),
            "model": [(name, n or None, *rest) for name, n, *rest in summary.get("model", [])],
            "traffic": [
                (sender, receiver, size)
                for sender, sizes in self._traffic.items()
                for receiver, size in enumerate(sizes)
                if size
            ],
        }

    def _on_stage(
        self, rank: int, stage: int, time: int, action: str, rounds: int, shuffles: bool
    ) -> None:
        own_round = rounds + 1 if shuffles else None
        self._stages[rank, stage] = [rank, stage, action, own_round, time / 1e6, *[None] * 4]
        self._rounds[stage] = rounds, rounds + shuffles

    def _on_staged(self, rank: int, stage: int, time: int, *totals: Any) -> None:
        self._stages[rank, stage][5:] = time / 1e6, *totals[:3]
        self._add_phases(rank, stage, None, totals[3])

    def _on_began(self, rank: int, attempt: int, time: int, stage: int, *facts: Any) -> None:
        self._attempts[rank, attempt] = [rank, attempt, stage, *facts, time / 1e6, *[None] * 3]

    def _on_ended(
        self, rank: int, attempt: int, time: int, error: str | None, phases: dict[str, int]
    ) -> None:
        row = self._attempts[rank, attempt]
        row[-3:] = time / 1e6, "failed" if error else "committed", error
        self._add_phases(rank, row[2], attempt, phases)

    def _on_checkpoint(self, rank: int, *times: int) -> None:
        self.tables["checkpoints"].append((rank, *(time / 1e6 for time in times)))

    def _on_traffic(self, rank: int, sizes: list[int]) -> None:
        self._traffic[rank] = sizes

    def _on_memory(self, rank: int, time: int, size: int) -> None:
        self.tables["memory"].append((rank, time / 1e6, size))

    def _on_host(
        self, host: str, time: int, cores: int, ticks: list[int], used: int, interfaces: Any
    ) -> None:
        before, self._ticks[host] = self._ticks.get(host, ticks), ticks
        total, idle, waiting = (now - then for now, then in zip(ticks, before, strict=True))
        shares = (1 - (idle + waiting) / total, waiting / total) if total > 0 else (None, None)
        self.tables["hosts"].append((host, time / 1e6, cores, *shares, used))
        for name, (sent, received) in interfaces.items():
            first = self._first_bytes.setdefault((host, name), [sent, received])
            moved = sent - first[0], received - first[1]
            self.tables["interfaces"].append((host, name, time / 1e6, *moved))

    def _add_phases(
        self, rank: int, stage: int, attempt: int | None, nanoseconds: dict[str, int]
    ) -> None:
        for phase, spent in nanoseconds.items():
            if phase:
                own_round = self._rounds[stage][phase not in _REDUCE_SIDE] or None
                self.tables["phases"].append((rank, stage, attempt, own_round, phase, spent / 1e9))
