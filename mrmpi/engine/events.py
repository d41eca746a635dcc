"""Record what a job does, as it goes, so that its history outlasts a crash.

A run is a folder. It has `run.json`, and for each host a file whose lines are lists of events.
`mrmpi.history` reads them.
"""

import json
import os
import re
import shutil
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mrmpi.engine import host
from mrmpi.errors import OutputError
from mrmpi.phases import CLOCK, Clock

if TYPE_CHECKING:
    from mrmpi.engine.worker import Worker

FORMAT, SUMMARY_NAME = 1, "run.json"
RUN_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")
_KEPT_RUNS = 1000  # in the default folder
_FLUSH_SECONDS, _BRISK_FLUSHES, _FLUSHES_PER_SAMPLE = 1.0, 60, 5


def default_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "mrmpi", "history")


def chosen_folder() -> Path | None:
    return Path(name).absolute() if (name := os.environ.get("MRMPI_HISTORY")) else None


def new_run() -> tuple[str, float]:
    """A name that sorts by time, and that time."""
    now = time.time()
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now))
    return f"{stamp}-{int(now % 1 * 0xFFFF):04x}{os.urandom(2).hex()}", now


class Recorder:
    """For the ranks of one process. Until it is opened, it keeps nothing."""

    def __init__(self) -> None:
        self.run: str | None = None
        self.summary: dict[str, Any] = {"parameters": {}}
        self._events: deque[tuple[Any, ...]] = deque(maxlen=0)
        self._numbers, self._began = count(), time.time()
        self._ended, self._thread = threading.Event(), threading.Thread(target=self._keep_up)
        self._written = ""

    def open(self, workers: list[Worker], run: str, began: float) -> None:
        lead, self._workers = workers[0], workers
        chosen = lead.settings.history_folder or chosen_folder()
        self._folder, self._began = (chosen or default_folder()) / run, began
        try:
            working_folder = os.getcwd()
            self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.mkdir(0o700, exist_ok=True)
            name = f"host-{lead.hosts.names.index(lead.hosts.here)}.jsonl"
            self._file = open(self._folder / name, "ab", buffering=0)  # noqa: SIM115
        except OSError as error:
            if chosen:
                raise OutputError(f"cannot keep history in {chosen}: {error.strerror}") from None
            return
        self.run, self._events, self._prunes = run, deque(), not chosen
        self.summary |= {
            "format": FORMAT,
            "version": sys.modules["mrmpi"].__version__,
            "started": began,
            "command": lead.settings.command or sys.argv,
            "folder": working_folder,
            "hosts": [seat.host for seat in lead.seats],
            "memory_bytes": lead.budget.limits.fixed_bytes + lead.budget.limits.pool_bytes,
        }
        self._sample()
        self._flush()
        self._thread.daemon = True
        self._thread.start()

    def now(self) -> int:
        """Microseconds since the run began. Hosts' clocks are taken to agree."""
        return int((time.time() - self._began) * 1e6)

    def add(self, *event: Any) -> None:
        self._events.append(event)

    def attempt(self, rank: int, stage: int, *facts: Any, phase: str) -> AttemptTimer:
        """Start the clock of this thread."""
        self.add("began", rank, number := next(self._numbers), self.now(), stage, *facts)
        CLOCK.set(clock := Clock(phase))
        return AttemptTimer(self, rank, number, clock)

    def close(self, **outcome: Any) -> None:
        if self.run is None or self._ended.is_set():
            return
        self._ended.set()
        self._thread.join()
        self.summary |= {"seconds": self.now() / 1e6, **outcome}
        self._sample()
        self._note_traffic()
        self._flush()
        self._file.close()
        if self._prunes and self._workers[0].rank == 0:
            with suppress(OSError):
                runs = sorted(filter(RUN_NAME.fullmatch, os.listdir(self._folder.parent)))
                for name in runs[:-_KEPT_RUNS]:
                    shutil.rmtree(self._folder.parent / name)

    def _keep_up(self) -> None:
        for flushes in count(1):
            if self._ended.wait(_FLUSH_SECONDS):
                return
            if flushes < _BRISK_FLUSHES or flushes % _FLUSHES_PER_SAMPLE == 0:
                self._sample()
            if flushes.bit_count() == 1:  # It has a number for each peer, so it is written seldom.
                self._note_traffic()
            self._flush()

    def _sample(self) -> None:
        lead, now = self._workers[0], self.now()
        self.add("memory", lead.rank, now, host.resident_memory())
        if lead.hosts.is_first:
            with suppress(OSError):
                self.add("host", lead.hosts.here, now, *host.load())

    def _note_traffic(self) -> None:
        for worker in self._workers:
            self.add("traffic", worker.rank, worker.traffic.bytes_to[:])

    def _flush(self) -> None:
        events = [self._events.popleft() for _ in range(len(self._events))]
        with suppress(OSError):  # A full disk must not end the job.
            if events:
                self._file.write(json.dumps(events, separators=(",", ":")).encode() + b"\n")
            if self._workers[0].rank == 0:
                self._write_summary()

    def _write_summary(self) -> None:
        if (text := json.dumps(self.summary.copy(), default=str)) != self._written:
            (new := self._folder / f"new-{SUMMARY_NAME}").write_text(text)
            new.replace(self._folder / SUMMARY_NAME)
            self._written = text


class AttemptTimer:
    """An attempt that has begun."""

    def __init__(self, recorder: Recorder, rank: int, number: int, clock: Clock) -> None:
        self._recorder, self._name, self.clock = recorder, (rank, number), clock

    def end(self, error: BaseException | None = None) -> None:
        self.clock.switch("")
        cause = error and f"{type(error).__name__}: {error}"[:500]
        self._recorder.add(
            "ended", *self._name, self._recorder.now(), cause, self.clock.nanoseconds
        )
        CLOCK.set(None)
