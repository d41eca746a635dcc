"""One rank's engine: it runs actions, in step with the other ranks."""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from operator import sub
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from mrmpi.engine import failure, frames, host
from mrmpi.engine.attempts import Attempt
from mrmpi.engine.events import Recorder
from mrmpi.engine.exchange import FAILED, Exchange, OutOfStepError, Status, Wave
from mrmpi.engine.feeds import Feed
from mrmpi.engine.journal import Journal
from mrmpi.engine.memory import Budget, Limits
from mrmpi.engine.recovery import Recovery
from mrmpi.engine.remote import RemoteHosts
from mrmpi.engine.settings import Settings
from mrmpi.engine.stage import Consume, Stage
from mrmpi.engine.tasks import OWN_TASKS, TaskThread
from mrmpi.engine.transport import Transport
from mrmpi.errors import JobError
from mrmpi.io.disk import Extent, write_extents
from mrmpi.kernels.columns import Column
from mrmpi.phases import CLOCK, Clock, Phase

LEAVING = "leaving the context"
_PATIENCE_SECONDS = 5.0  # how long a rank that has failed waits to tell the others
_MIN_PAUSE, _MIN_BUSY_PAUSE, _MAX_PAUSE = 0.00005, 0.0004, 0.008
_SPIN_SECONDS = 0.0005


@dataclass
class Stats:
    """What the job has done so far."""

    rounds: int = 0
    resumed_rounds: int = 0  # those of them that a checkpoint held
    shuffled_bytes: int = 0  # bytes of records that crossed Alltoallv
    spilled_bytes: int = 0
    peak_memory_bytes: int = 0  # the resident size of the largest rank
    retried_tasks: int = 0
    backup_tasks: int = 0
    checkpoints: int = 0


@dataclass
class Traffic:
    """What a rank's shuffles have moved. Its own share counts as sent to itself."""

    bytes_to: list[int]
    kept_records: int = 0
    received_records: int = 0

    @property
    def records(self) -> int:
        return self.kept_records + self.received_records


class Worker:
    """Its methods belong to the thread that called `act`, unless they say "For tasks"."""

    def __init__(self, transport: Transport, settings: Settings, recorder: Recorder) -> None:
        self.transport, self.rank, self.size = transport, transport.rank, transport.size
        self.width = self.size  # the ranks at the first launch, which fix splits and partitions
        self.settings, self.scratch = settings, settings.scratch
        # For records.
        self.encode = frames.encode_compressed if settings.compress else frames.encode
        self.on_progress: Callable[[int, int], None] = lambda done, total: None
        self.stats, self.traffic, self.recorder = Stats(), Traffic([0] * self.size), recorder
        self.take_seats([host.this_seat()] * self.size)
        self.journal, self.recovery = Journal(self), Recovery(self)
        self.may_spin = False
        self.ended = False  # Some rank has left, so no action can run.
        self.lost = False  # The others cannot be reached, so only an abort can end them.
        self._actions = self._signature = self._stages = 0
        self._action = ""
        self.tasks = TaskThread()
        self.context_variables: Context | None = None  # for the tasks of the next action
        self.attempts: set[Attempt] = set()  # those of this action that are running
        self.set_limits(Limits.of_buffers(1 << 22))

    def take_seats(self, seats: list[host.Seat]) -> None:
        self.seats = seats
        self.hosts = RemoteHosts(self)

    def set_limits(self, limits: Limits) -> None:
        """Every rank must set the same limits, between the same two waves."""
        self.budget = Budget(limits)
        # Once malloc has freed a block this large, it reuses smaller ones, not new pages.
        np.empty(limits.wave_bytes, np.uint8)
        self._open_exchange()

    def _open_exchange(self) -> None:
        neighbours = self.hosts.ranks[self.hosts.here]
        self._exchange = Exchange(self.transport, self.budget.limits.wave_bytes, neighbours)

    def act[T](self, kind: str, body: Callable[[Worker], T]) -> T:
        """Collective. Run `body`, which must end in a wave. If any rank fails, all raise."""
        if self.ended or self.lost:
            raise JobError("this context has ended; open a new one")
        self._actions += 1
        self._action = f"{kind} (action {self._actions})"
        self._signature = zlib.crc32(ascii(self._action).encode())
        self.tasks, self.attempts = TaskThread(self.context_variables), set()
        try:
            try:
                return body(self)
            except OutOfStepError:
                own = None
            except (Exception, SystemExit) as error:
                if self.recovery.stopped:  # Every rank raises after the same wave.
                    self.ended = True
                    raise
                own = error
            shared = self._agree_on_failure(own)
        except BaseException:
            self.lost = self.size > 1 and not self.ended
            raise
        finally:
            self.tasks.stop()
            self.attempts = set()
        raise shared

    def pinned(
        self,
        partitions: int,
        read: Callable[[int], Iterator[Column]],
        release: Callable[[int], None] = lambda partition: None,
    ) -> Feed:
        """A feed of partitions, each read by the rank that it lives on."""
        return Feed(partitions, read, lambda partition: partition % self.size, release)

    def run_tasks(
        self,
        feeds: Sequence[Feed],
        consume: Consume,
        deliver: Callable[[Any], None] = lambda value: None,
        then: Callable[[], None] | None = None,
        *,
        awaited: bool = False,
        shuffles: bool = False,
    ) -> None:
        """Collective. Run `consume(split, batches)` on every split, somewhere.

        It may run several times, and so must change nothing. It returns a function that does,
        which runs once. All that this `send`s is delivered.

        `then` is queued behind this rank's first tasks. Unless it is `awaited`, it can compute
        while later waves go on. If it runs again after a resume, it must do only what is left.
        """
        name = self.journal.step()
        if not self.journal.replaying:
            with self._recorded_stage(shuffles):
                Stage(self, name, self._stages, feeds, consume).run(deliver, then, awaited)
        elif then is not None and not awaited:
            self.tasks.submit(then)

    def run_everywhere(
        self, task: Callable[[], None], deliver: Callable[[Any], None] | None = None
    ) -> None:
        """Collective. Run one task on each rank, after all that is queued there."""
        receive = deliver or (lambda value: None)
        self.run_tasks([], _no_split, receive, task, awaited=True, shuffles=bool(deliver))

    @contextmanager
    def _recorded_stage(self, shuffles: bool) -> Iterator[None]:
        def totals() -> tuple[int, ...]:
            return self.traffic.records, self._exchange.sent_bytes, self.stats.spilled_bytes

        self._stages += 1
        recorder, name, before = self.recorder, (self.rank, self._stages), totals()
        recorder.add("stage", *name, recorder.now(), self._action, self.stats.rounds, shuffles)
        token = CLOCK.set(clock := Clock(""))
        try:
            yield
        finally:
            CLOCK.reset(token)
            records, sent, spilled = map(sub, totals(), before, strict=True)
            self.stats.shuffled_bytes += sent
            recorder.add("staged", *name, recorder.now(), records, sent, spilled, clock.nanoseconds)

    @property
    def own_tasks(self) -> TaskThread:
        """For tasks."""
        return OWN_TASKS.get(self.tasks)

    def send(self, rank: int, value: Any, *, relayed: bool = False) -> None:
        """For tasks. The arrays in `value` must not change afterwards."""
        tasks, exchange = self.own_tasks, self._exchange
        tasks.check()
        self.traffic.bytes_to[rank] += exchange.post(rank, self.encode(value), relayed=relayed)
        tasks.notify()

    def wait_for_room(self) -> None:
        """For tasks, before they `send` more."""
        with Phase("network"):
            self._exchange.wait_for_room()

    def write_shared(self, path: Path, extents: Iterable[Extent]) -> None:
        """For tasks. Write into a file that every rank is writing."""
        if len(self.hosts.names) > 1:
            self.own_tasks.delegate(partial(self.transport.write_shared, path, extents))
        else:
            write_extents(path, extents)

    def gather[T](self, value: T, to: Iterable[int] | None = None) -> list[T]:
        """Collective. Every rank's value, in rank order, on the ranks `to` (by default, all)."""
        values: list[Any] = [None] * self.size
        values[self.rank] = value
        peers = [rank for rank in (range(self.size) if to is None else to) if rank != self.rank]
        frame = frames.encode(value) if peers else []
        for rank in peers:
            self._exchange.post(rank, frame)
        while self.wave(Status(), values.__setitem__).backlog:
            pass
        return values

    def on_first_rank[T](self, compute: Callable[[], T]) -> T:
        """Collective. Rank 0 computes a value, and all return it."""
        self.gather(None, to=())  # It may create or commit a file, so first hear of any failure.
        values: list[Any] = self.gather(compute()) if self.rank == 0 else self.gather(None, to=())
        first: T = values[0]
        return first

    def wave(self, status: Status, deliver: Callable[[int, Any], None]) -> Wave:
        if (error := self.tasks.error) is not None:
            raise error if isinstance(error, Exception | SystemExit) else RuntimeError(repr(error))
        return self._exchange.wave(
            self._signature, status, partial(self.hosts.receive, deliver), self._wait
        )

    def _wait(self, poll: Callable[[], bool], patience: float = float("inf")) -> None:
        """MPI's blocking calls spin, and would take the core from a task or from another rank."""
        start = time.monotonic()
        while not poll():
            waited = time.monotonic() - start
            if waited > patience:
                raise TimeoutError
            if self.tasks.busy:  # Each poll interrupts the task, whose work hides the delay.
                self.tasks.pause(min(max(waited / 2, _MIN_BUSY_PAUSE), _MAX_PAUSE))
            elif waited > _SPIN_SECONDS or not self.may_spin:
                self.tasks.pause(min(max(waited / 16, _MIN_PAUSE), _MAX_PAUSE))

    def _agree_on_failure(self, own: BaseException | None) -> BaseException:
        tasks, self.tasks = self.tasks, TaskThread()
        tasks.stop()
        self._exchange.close()
        self._open_exchange()
        report = failure.Report.of(host.this_seat().host, self._action, own)
        if own is not None and not self._announce_failure():
            self.lost = True
            own.add_note(f"This was rank {self.rank} on {report.host}; the others did not answer.")
            return own
        self._actions = self._signature = 0
        reports = self.gather(report)
        tasks.join()
        self.ended = any(report.action.startswith(LEAVING) for report in reports)
        error = failure.shared_error(reports, self.rank, own)
        failure.mark_shared(error, self.rank)
        return error

    def _announce_failure(self) -> bool:
        # The first rank to give up ends the rest, so that they do not all print.
        wait = partial(self._wait, patience=_PATIENCE_SECONDS + min(self.rank, 8) / 2)
        try:
            self._exchange.wave(FAILED, Status(), lambda *_: None, wait)
        except OutOfStepError:
            return True
        except TimeoutError:
            pass
        return False


def _no_split(split: int, batches: Iterator[Column]) -> NoReturn:
    raise AssertionError("a stage without feeds has no splits")
