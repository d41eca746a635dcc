"""The context: a job's ranks and memory, and the sources of its datasets."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from operator import index
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from mrmpi.blocks import read_blocks
from mrmpi.dataset import Dataset, column_list
from mrmpi.engine import mpi, runner
from mrmpi.engine.attempt_threads import track_attempt_threads
from mrmpi.engine.feeds import Feed
from mrmpi.engine.fingerprint.hashing import compute_digest
from mrmpi.engine.memory import Limits
from mrmpi.engine.settings import Settings
from mrmpi.engine.shuffle import Partitioner, Partitioning
from mrmpi.engine.state import Initial
from mrmpi.engine.team import Team
from mrmpi.engine.transport import ThreadTransport, Transport
from mrmpi.engine.worker import Stats, Worker
from mrmpi.errors import InputError
from mrmpi.io.files import File, Paths, as_names, cut, find_files
from mrmpi.io.formats import Location, PathName, open_source
from mrmpi.io.grid import Grid, Shape
from mrmpi.io.matrix import Source
from mrmpi.io.opening import Opening
from mrmpi.io.store.manifest import MANIFEST_NAME
from mrmpi.kernels.collector import collect_batches
from mrmpi.kernels.columns import Column
from mrmpi.kernels.expression import Operation
from mrmpi.model import Model
from mrmpi.operations import reading
from mrmpi.operations.calling import call_user_function
from mrmpi.operations.holding import spread
from mrmpi.operations.items import freeze_items, list_items, require_same_items
from mrmpi.operations.plan import Plan, fingerprint
from mrmpi.state import State
from mrmpi.tallies import Counter, SideOutput
from mrmpi.writer import MatrixWriter

_SPLITS_PER_RANK = 4
MAX_LOCAL_RANKS = 256


class Context:
    """Collective. Every rank opens one, and then runs the same actions in the same order.

    `comm` is an mpi4py communicator; by default, all ranks that were launched together.
    `memory` bounds each rank's resident size, and `scratch` is the folder for spills.
    `network` is the interface or subnet for the shuffle.
    `compress` makes spills and the shuffle smaller, at a cost in time.
    `checkpoint` is a folder, from which the same script resumes if it is cut short.
    A task that fails with a transient error runs again; given `attempts`, so does any other.
    `backups=True` lets a slow task with user code run twice at once, and False lets none.
    `skip_bad_records` is the number of records that functions may fail on.
    A new store has `copies` of each shard, on the `disks`.
    `history` is the folder for the record of this run, or False for none.
    `buffer_bytes` sets the engine's buffers directly, so that tests can make them tiny.
    """

    def __init__(
        self,
        comm: Any = None,
        memory: int | str | None = None,
        checkpoint: PathName | None = None,
        *,
        scratch: PathName | None = None,
        network: str | None = None,
        compress: bool = False,
        checkpoint_every: float | None = None,
        attempts: int | None = None,
        backups: bool | None = None,
        skip_bad_records: int | None = None,
        copies: int | None = None,
        disks: Paths | None = None,
        history: PathName | bool | None = None,
        buffer_bytes: int | None = None,
    ) -> None:
        settings = self._defaults(comm).choosing(
            memory=memory,
            checkpoint=checkpoint,
            scratch=scratch,
            network=network,
            compress=compress or None,
            checkpoint_every=checkpoint_every,
            attempts=attempts,
            backups=backups,
            skip_bad_records=skip_bad_records,
            copies=copies,
            disks=disks,
            history=history,
            buffer_bytes=buffer_bytes,
        )
        if checkpoint and settings.resume is None:
            settings = settings._replace(resume=True)
        self._team = Team(self._connect(comm, settings), settings)
        runner.announce(self, self._team)
        lead = self._team.lead
        self.rank: int = lead.rank
        self.size: int = lead.size
        self.width: int = lead.width  # the size at the first launch, which a resumed job keeps
        self.threads: int = self._team.threads  # the compute threads that this rank may use
        self.limits: Limits = lead.budget.limits
        self.hosts: int = len(lead.hosts.names)
        self.ranks_per_host: int = lead.hosts.in_a_row
        self.scratch: Path | None = lead.scratch
        self.copies: int = settings.copies

    def _defaults(self, comm: Any) -> Settings:
        return runner.default_settings(comm)

    def _connect(self, comm: Any, settings: Settings) -> Sequence[Transport]:
        return [mpi.connect(comm, settings.network)]

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._team.leave(None if isinstance(error, SystemExit) and not error.code else error)

    @property
    def stats(self) -> Stats:
        """Totals over all ranks, as of the last action."""
        return self._team.stats

    def counter(self, name: str) -> Counter:
        track_attempt_threads()
        return Counter(self._team, name)

    @property
    def counters(self) -> dict[str, int]:
        """The total of each counter, as of the last action."""
        return dict(sorted(self._team.totals.items()))

    def side_output(self, name: str) -> SideOutput:
        track_attempt_threads()
        return SideOutput(self._team, name)

    @property
    def run(self) -> str | None:
        """This job's name in the history."""
        return self._team.recorder.run

    def note(self, **parameters: Any) -> None:
        """Add to the parameters in this job's history."""
        summary = self._team.recorder.summary
        summary["parameters"] = summary["parameters"] | {n: str(v) for n, v in parameters.items()}

    @contextmanager
    def watching_rounds(self, rounds: int, progress: Callable[[int, int], None]) -> Iterator[None]:
        """Tell `progress(done, total)` how far the next so many rounds have come."""
        lead = self._team.lead
        first, before = lead.stats.rounds - lead.stats.resumed_rounds, lead.on_progress

        def show(done: int, total: int) -> None:
            progress(
                100 * (lead.stats.rounds - first) + 100 * done // max(total, 1) + 1, 100 * rounds
            )

        progress(0, 100 * rounds)
        lead.on_progress = show
        try:
            yield
        finally:
            lead.on_progress = before

    def on_leaving(self, clean_up: Callable[[], None]) -> None:
        """Call `clean_up` when the context ends, however it ends."""
        self._team.on_leaving(clean_up)

    def depends_on(self, *paths: PathName, data: Any = None) -> None:
        """Use a checkpoint only if these files, and this data, are as they were for it."""
        self._team.note_inputs(*as_names(paths))
        self._team.add_dependency("the data of depends_on", data)

    def may_replace(self, output: PathName) -> bool:
        """Whether an earlier run of this very job wrote `output`, and was then cut short."""
        return self._team.may_replace(Path(output).resolve())

    def once[T](self, compute: Callable[[], T]) -> T:
        """Collective. Rank 0 calls `compute`, and every rank gets the result."""
        call = partial(call_user_function, compute)
        return self._team.run("once", lambda w: w.on_first_rank(call), root_function=compute)

    def range(self, count: int, *, splits: int | None = None) -> Dataset:
        """The integers below `count`. Given no more splits than ranks, rank r gets split r."""
        count, step = index(count), max(1, self.limits.wave_bytes // 8)

        def read(start: int, stop: int) -> Iterator[Column]:
            return (np.arange(first, min(first + step, stop)) for first in range(start, stop, step))

        feed = self._split_evenly(count, splits, read)
        return Dataset(self._team, Plan.source(f"range of {count} in {feed.splits}", feed))

    def from_items(self, items: Iterable[Any], *, splits: int | None = None) -> Dataset:
        """Every rank passes the same items, and each item appears once. They are copied now."""
        records = list_items(items)
        digest = self._team.add_dependency("the items of from_items", (records, splits))
        if not self._team.is_script_repeated:
            digest = None
        elif digest is None:
            digest = compute_digest((records, splits))
        frozen, batch_bytes = freeze_items(records), self.limits.batch_bytes
        feed = self._split_evenly(
            len(frozen),
            splits,
            lambda start, stop: collect_batches(frozen[start:stop], batch_bytes),
        )
        return Dataset(self._team, Plan("from_items", require_same_items(feed, digest)))

    def from_local(self, items: Iterable[Any]) -> Dataset:
        """Each rank passes its own items. Under `local` there is one caller, who is rank 0."""
        records = list_items(items)
        self._team.add_dependency("the items of from_local", records)
        frozen = freeze_items(records)
        for worker in self._team.workers:
            worker.recovery.pinned = True

        def read(rank: int) -> Iterator[Column]:
            return collect_batches(frozen if rank == self.rank else [], self.limits.batch_bytes)

        return Dataset(
            self._team, Plan.source("from_local", self._team.lead.pinned(self.size, read))
        )

    def read_text(
        self,
        paths: Paths,
        *,
        raw: bool = False,
        with_source: bool = False,
        split_bytes: int | None = None,
    ) -> Dataset:
        """Collective. The lines of files, folders and patterns, without their ends.

        Lines are `str`, with no byte-order mark; or, if `raw`, `bytes` that lack only the LF.
        `with_source` gives records `((file, offset), line)`.
        """
        input_names = as_names(paths)
        files = self._find(input_names, raw, with_source, split_bytes)
        splits = cut(files, self.width, split_bytes)

        def lines(with_source: bool) -> Dataset:
            return self._read(
                "read_text",
                input_names,
                files,
                lambda _: reading.text(splits, self.limits, raw, with_source),
            )

        dataset = lines(with_source)
        if not with_source:
            dataset.with_offsets = lambda: lines(True).map_batches(lambda b: (b[0][1], b[1]))
        return dataset

    def read_files(self, paths: Paths, *, raw: bool = False) -> Dataset:
        """Collective. A record `(name, contents)` for each file, as `bytes` if `raw`."""
        input_names = as_names(paths)
        files = self._find(input_names, raw)
        splits = cut(files, self.width, None, whole=True)
        return self._read(
            "read_files",
            input_names,
            files,
            lambda _: reading.whole_files(splits, self.limits, raw),
        )

    def read_csv(
        self,
        paths: Paths,
        columns: Sequence[str] | None = None,
        *,
        types: Mapping[str, type] | None = None,
        separator: str | None = None,
        header: bool | None = None,
        split_bytes: int | None = None,
    ) -> Dataset:
        """Collective. A tuple for each row, of the named `columns` or of all.

        What is not given is worked out from the beginning of each file.
        """
        from mrmpi.io.csv_layout import Hints
        from mrmpi.io.csv_rows import CsvReader

        hints = Hints(column_list(columns), separator, header)
        hints.check(types or {})
        input_names = as_names(paths)
        files = self._find(input_names, hints, types, split_bytes)
        reader = self.once(lambda: CsvReader.of(files, hints, types or {}))
        splits = cut(files, self.width, split_bytes)
        return self._read(
            "read_csv", input_names, files, lambda worker: reading.csv(worker, splits, reader)
        )

    def read_parquet(self, paths: Paths, columns: Sequence[str] | None = None) -> Dataset:
        """Collective. A tuple for each row, of the named `columns` or of the first file's."""
        from mrmpi.io.parquet import column_names

        input_names = as_names(paths)
        files = self._find(input_names, columns)
        names = column_list(columns) or self.once(lambda: column_names(files[0]))
        splits = cut(files, self.width, None)
        return self._read(
            "read_parquet",
            input_names,
            files,
            lambda _: reading.parquet(splits, self.limits, names),
        )

    def read_store(self, path: PathName) -> Dataset:
        """The records that `write_store` wrote, or the blocks of a stored matrix."""
        from mrmpi.io.store.opening import open_store
        from mrmpi.io.store.records import RecordStore

        store = open_store(path)
        store.require_shards()
        if not isinstance(store, RecordStore):
            return self.read_blocks(store, store.grain)
        self.depends_on(store.folder / MANIFEST_NAME)
        files = [File(store.name, str(store.folder), 0)]
        return self._read("read_store", [os.fspath(path)], files, partial(reading.stored, store))

    def read_blocks(
        self,
        matrix: Any,
        block: int | Shape | None = None,
        *,
        fill: Any = 0,
        merge: Operation = np.add,
    ) -> Dataset:
        """Records `((i, j), array)` of a matrix file, a store or an array.

        In a sparse file, absent entries are `fill` and repeated ones are combined by `merge`.
        """
        source = self.open_matrix(matrix)
        return read_blocks(self._team, source, Grid.of(source.shape, block), fill, merge)

    def open_matrix(self, matrix: Any, name: str = "the array", **hints: Any) -> Source:
        """Collective. Like `mrmpi.open_matrix`, but the ranks share the sizing of a text file."""

        def together(count: int, function: Callable[[int], Any]) -> list[Any]:
            self.depends_on(Location.parse(matrix).path, data=hints)
            return self._team.run(f"sizing {matrix}", lambda w: spread(w, count, function))

        opening = Opening(**hints, spread=together, room_bytes=self.limits.whole_bytes)
        source = open_source(matrix, name, opening)
        if not source.paths:
            self._team.add_dependency(name, source.contents(), is_shared=True)
        if source.files:
            check = partial(reading.check_same_source, source)
            self._team.run("comparing the versions of a matrix", check, logged=False)
        return source

    def state(
        self,
        initial: Initial,
        *,
        partitioner: Partitioner | None = None,
        partitions: int | None = None,
    ) -> State:
        """Keyed values that stay in place. `initial(keys)` gives the first values of new keys."""
        return State(self._team, initial, Partitioning.given(partitioner, partitions, self.width))

    def model(
        self,
        m: int,
        M: int,  # noqa: N803
        *,
        bound: float | None = None,
        materialize: PathName | None = None,
    ) -> Model:
        """Rounds of the MR(m, M) model, with m words for a reducer and M for all of them."""
        return Model(self._team, m, M, bound, materialize)

    def create_matrix(
        self,
        path: PathName,
        shape: Shape,
        dtype: Any,
        block: int | Shape | None = None,
        *,
        fill: Any = 0,
        overwrite: bool = False,
        cached: bool = True,
    ) -> MatrixWriter:
        """Collective. An output that takes several datasets of blocks, to use in a `with`.

        Without `cached` it is written faster, but a job that reads it next must wait for the disk.
        """
        return MatrixWriter(self._team, path, Grid.of(shape, block), dtype, fill, overwrite, cached)

    def _find(self, names: list[str], *options: Any) -> list[File]:
        """One rank looks, so that all agree, and a shared file system is asked only once."""
        self._team.note_inputs(*names)
        self._team.add_dependency("the options of a reader", options, is_shared=True)
        action = f"finding {', '.join(sorted(names)):.60} {fingerprint(sorted(names))}"
        return self._team.run(action, lambda w: w.on_first_rank(lambda: find_files(names)))

    def _read(
        self,
        name: str,
        input_names: list[str],
        files: Sequence[File],
        feed: Callable[[Worker], Feed],
    ) -> Dataset:
        plan = Plan(f"{name} of {files[0].name}", lambda worker: [feed(worker)])
        plan.inputs = frozenset([frozenset(file.path for file in files)])
        plan.input_names = frozenset([tuple(map(os.path.abspath, input_names))])
        return Dataset(self._team, plan)

    def _split_evenly(
        self, count: int, splits: int | None, read: Callable[[int, int], Iterator[Column]]
    ) -> Feed:
        """`read(start, stop)` yields the batches of a range of the `count` records."""
        parts = min(max(count, 0), self.width * _SPLITS_PER_RANK) if splits is None else splits
        if count > 0 and parts < 1:
            raise InputError(f"splits must be at least 1, not {splits}")
        return Feed(parts, lambda split: read(count * split // parts, count * (split + 1) // parts))


class _LocalContext(Context):
    def _connect(self, comm: int, settings: Settings) -> Sequence[Transport]:
        return ThreadTransport.connect(comm)


def local(ranks: int = 1, memory: int | str | None = None, **settings: Any) -> Context:
    """A context without MPI: the script runs once, and each action on `ranks` threads."""
    if not 1 <= ranks <= MAX_LOCAL_RANKS:
        raise InputError(f"local runs from 1 to {MAX_LOCAL_RANKS} ranks, not {ranks}")
    return _LocalContext(ranks, memory, **settings)
