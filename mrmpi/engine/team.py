"""The ranks that this process plays: one under MPI, or all of them as threads."""

import atexit
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from mrmpi.engine import failure, host, mpi
from mrmpi.engine.attempt_threads import track_attempt_threads
from mrmpi.engine.child_processes import track_child_processes
from mrmpi.engine.events import Recorder, new_run
from mrmpi.engine.fingerprint.job import JobFingerprint
from mrmpi.engine.journal import Name
from mrmpi.engine.memory import LIBRARY_BYTES, Limits
from mrmpi.engine.recovery import END_OF_CONTEXT
from mrmpi.engine.settings import Settings
from mrmpi.engine.signals import STOPS, UNANSWERED, handling
from mrmpi.engine.tallies import SKIPPED, Tallies
from mrmpi.engine.tally_routing import TallyRouter
from mrmpi.engine.transport import Transport
from mrmpi.engine.worker import LEAVING, Stats, Worker
from mrmpi.errors import (
    CheckpointError,
    CheckpointMismatchError,
    InputError,
    JobError,
    MrmpiError,
    Stopped,
    VerificationError,
)

_SUMMED = "shuffled_bytes", "spilled_bytes", "retried_tasks", "backup_tasks"


class Outcome(NamedTuple):
    """What the journal logs of an action."""

    result: Any
    error: MrmpiError | None
    totals: Counter[str]


class Team:
    """Runs each action on every rank, and keeps the totals that all of them agree on."""

    def __init__(self, transports: Sequence[Transport], settings: Settings) -> None:
        self.recorder = Recorder()
        self.workers = [Worker(transport, settings, self.recorder) for transport in transports]
        self.lead = lead = self.workers[0]
        self.stats = Stats()
        self.tallies = Tallies(lead)
        self.tally_router = TallyRouter(self.tallies, self.workers)
        self.totals: Counter[str] = Counter()
        self.keeps_checkpoint = False  # after success, until `clear_checkpoint`
        self.is_part = False  # of a script that `mrmpi run` may launch again
        self._replayed_error: MrmpiError | None = None
        self._acting = threading.Lock()
        self._cleanup = ExitStack()
        self._open, self._is_checkpoint_damaged = True, False
        atexit.register(self._at_exit)
        self.fingerprint = JobFingerprint(self.workers, self._cleanup)
        try:
            self.run("starting", self._settle_in, logged=False)
        except BaseException:
            self._cleanup.close()
            raise
        self.fingerprint.restore()
        if settings.backups:
            track_attempt_threads()
            track_child_processes()
        self.tallies.restore(lead.journal.track(self.tallies, (0, 0), everywhere=self.is_local))
        if lead.journal.enabled:
            self._cleanup.enter_context(handling(STOPS, self._request_stop))
            lead.recovery.stop_requested |= UNANSWERED.is_set()
            UNANSWERED.clear()
        if settings.memory is not None and not self.is_local:
            # What the script held before it opened the context is its own affair.
            earlier = max(0, host.resident_memory() - LIBRARY_BYTES)
            lead.budget.resident_limit_bytes = settings.memory + earlier
        cores = host.cores_per_rank(lead.seats, lead.rank)
        self.threads = host.chosen_threads() or max(1, int(cores))
        self._cleanup.enter_context(host.limit_threads(self.threads))
        self._cleanup.enter_context(host.patient_collector())

    @property
    def is_local(self) -> bool:
        return len(self.workers) > 1

    @property
    def is_script_repeated(self) -> bool:
        """Whether every rank runs the calling code: in its own process, or inside an action."""
        return self.fingerprint.has_other_processes or (self.is_local and self._acting.locked())

    @property
    def repeating(self) -> bool:
        """Whether the script is passing through a part whose effects a checkpoint holds."""
        return not self._acting.locked() and self.lead.journal.replaying

    def on_leaving(self, clean_up: Callable[[], None]) -> None:
        self._cleanup.callback(clean_up)

    def script_name(self) -> Name | None:
        """A resumed job skips what is made inside an action, so only the rest gets a name."""
        return None if self._acting.locked() else self.lead.journal.script_name()

    def add_dependency(self, name: str, value: Any, *, is_shared: bool = False) -> int | None:
        """Use a checkpoint only if its job had the same `value`. Returns its digest, if taken.

        If `is_shared`, the next action fails unless every rank has the same value.
        """
        if self._acting.locked():
            return None
        return self.fingerprint.add_dependency(name, value, is_shared=is_shared)

    def note_inputs(self, *names: str) -> None:
        """Use a checkpoint only if these files, folders and patterns are as they are now."""
        if provenance := self.lead.recovery.provenance:
            for name in names:
                provenance.note_input(name)

    def may_replace(self, output: Path) -> bool:
        """Whether an earlier run of this very job wrote it, and was then cut short."""
        return self.lead.recovery.earlier_commits.made(output)

    def run[T](
        self,
        kind: str,
        body: Callable[[Worker], T],
        *,
        logged: bool = True,
        functions: Sequence[Any] = (),
        root_function: Any = None,
    ) -> T:
        """Collective. Run `body` as an action on every rank, and return this rank's result.

        If a checkpoint holds its outcome, then every rank gets what rank 0 got. `functions` are the
        user's functions that its tasks call, and `root_function` is one that only rank 0 calls.
        """
        if not self._acting.acquire(blocking=False):
            raise JobError(f"{kind} was called inside another action, which cannot wait for it")
        journal, before = self.lead.journal, self.lead.journal.action
        try:
            # The user's functions get the script's settings, such as those of `decimal` and NumPy.
            for worker in self.workers:
                worker.context_variables = copy_context() if functions else None
            if logged:
                self.fingerprint.capture(functions, root_function)
            outcome = self._on_all(kind, partial(self._act, kind, body, logged))
        except CheckpointError as error:
            self._is_checkpoint_damaged = not isinstance(error, CheckpointMismatchError)
            self.lead.ended = True
            raise
        except MrmpiError as error:
            if journal.action > before:
                journal.finish(Outcome(None, type(error)(str(error)), self.totals))
            raise
        finally:
            self._acting.release()
            self.fingerprint.end_action()
        if isinstance(outcome, Outcome):
            self.totals = outcome.totals
            if outcome.error:
                self._replayed_error = outcome.error
                outcome.error.args = (
                    f"{outcome.error} (so it was in the run that is being resumed)",
                )
                failure.mark_shared(outcome.error, self.lead.rank)
                raise outcome.error
            return cast(T, outcome.result)
        if journal.action > before:
            journal.finish(Outcome(outcome, None, self.totals))
        return cast(T, outcome)

    def clear_checkpoint(self) -> None:
        for worker in reversed(self.workers):
            worker.recovery.close(clear=True)

    def leave(self, error: BaseException | None) -> None:
        """Collective. Tell the others of an `error` that they do not know of, or raise theirs."""
        if not self._open:
            return
        self._open = False
        succeeded = False
        try:
            has_last_action = self.fingerprint.has_other_processes or (self.is_part and not error)
            if has_last_action and not (self.lead.ended or self.lead.lost):
                self._say_goodbye(error)
            succeeded = error is None and not self.lead.lost
        except BaseException as shared:
            error = shared
            raise
        finally:
            self._record_end(error)
            self._cleanup.close()
            recovery, mismatch = self.lead.recovery, self.lead.journal.mismatch
            if mismatch and recovery.provenance:
                recovery.reject_checkpoint(mismatch)
            useless = self._is_checkpoint_damaged or isinstance(error, VerificationError)
            useless |= error is not None and error is self._replayed_error  # It would only recur.
            if succeeded and self.is_part:
                recovery.finish_saving()
                recovery.save_results()
            if recovery.stop_requested and not recovery.stopped:
                UNANSWERED.set()
            for worker in reversed(self.workers):
                clear = useless or (succeeded and not self.keeps_checkpoint)
                worker.recovery.close(clear=clear, finished=not useless)
            for worker in self.workers:
                worker.ended = True
            if not self.lead.lost:
                self.lead.transport.close()
                atexit.unregister(self._at_exit)

    def _settle_in(self, worker: Worker) -> None:
        run = _agree_on_limits(worker)
        worker.recovery.open(self.fingerprint)
        if worker is self.lead and worker.settings.history:
            self.recorder.open(self.workers, *run)

    def _record_end(self, error: BaseException | None) -> None:
        stopped = isinstance(error, Stopped | KeyboardInterrupt) or self.lead.recovery.stopped
        self.recorder.close(
            status="stopped" if stopped else "failed" if error else "done",
            error=f"{type(error).__name__}: {error}"[:2000] if error and not stopped else None,
            counters={str(name): total for name, total in self.totals.items()},
            **vars(self.stats),
        )

    def _say_goodbye(self, error: BaseException | None) -> None:
        def goodbye(worker: Worker) -> None:
            if error is not None and not failure.is_shared(error):
                raise error
            if error is None and worker.recovery.seal:  # The whole context has been replayed.
                worker.journal.begin(END_OF_CONTEXT, [])
                self.fingerprint.begin_action(worker)
            if self.is_part and worker.journal.enabled:
                self.fingerprint.gather_accesses(worker)
            worker.recovery.finish_saving()

        try:
            self.run(LEAVING, goodbye, logged=False)
        except Exception as shared:
            if error is None:
                raise
            if failure.is_shared(shared):
                failure.mark_shared(error, self.lead.rank)

    def _at_exit(self) -> None:
        """MPI_Finalize would wait for ever for ranks that are waiting for this one."""
        uncaught = getattr(sys, "last_value", None)
        if uncaught is None or hasattr(sys, "ps1") or failure.is_shared(uncaught):
            if uncaught is not None and not hasattr(sys, "ps1"):
                self._record_end(uncaught)
            self.keeps_checkpoint |= uncaught is not None or self.lead.ended
            self.leave(None)
        elif self._open:
            self.lead.lost = True
            self.leave(uncaught)
        if self.lead.lost:
            self.lead.transport.abort()

    def _request_stop(self, *_: object) -> None:
        self.lead.recovery.stop_requested = True

    def _on_all[T](self, kind: str, action: Callable[[Worker], T]) -> T:
        helpers = [
            threading.Thread(target=_quietly, args=(worker, kind, action), daemon=True)
            for worker in self.workers[1:]
        ]
        if self.lead.ended:
            helpers = []
        try:
            for helper in helpers:
                helper.start()
            return self.lead.act(kind, action)
        finally:
            for helper in helpers:
                helper.join(0 if self.lead.lost else None)

    def _act(self, kind: str, body: Callable[[Worker], Any], logged: bool, worker: Worker) -> Any:
        fingerprints = self.fingerprint.compare_ranks(worker) if logged else []
        if logged and worker.journal.enabled:
            if provenance := worker.recovery.provenance:
                provenance.note_code()
            entry = worker.journal.begin(kind, fingerprints)
            self.fingerprint.begin_action(worker)
            if entry:
                outcome = entry.load()
                worker.gather(None, to=())  # Every action ends in a wave.
                return outcome
        result = body(worker)
        self._add_up(worker)
        return result

    def _add_up(self, worker: Worker) -> None:
        """Ends every action, so no rank returns from one that another has failed in."""
        counts = Counter[str]()
        if worker is self.lead:
            self.tally_router.check()
            counts = self.tallies.counts()
        own = replace(worker.stats, peak_memory_bytes=host.peak_memory())
        stats, all_counts = zip(*worker.gather((own, counts)), strict=True)
        if sum(counts[SKIPPED] for counts in all_counts) > worker.settings.skip_bad_records > 0:
            raise JobError(f"more than {worker.settings.skip_bad_records} records were bad")
        if worker is self.lead:
            self.totals = Counter()
            for counts in all_counts:
                self.totals.update(counts)
            sums = {name: sum(getattr(rank, name) for rank in stats) for name in _SUMMED}
            peak = max(rank.peak_memory_bytes for rank in stats)
            self.stats = replace(own, peak_memory_bytes=peak, **sums)


def _agree_on_limits(worker: Worker) -> tuple[str, float]:
    """Learn who shares each host, and agree on limits and on the run's name and start."""
    if worker.scratch is not None and not worker.scratch.is_dir():
        raise InputError(f"there is no folder {worker.scratch} for scratch files")
    memory_bytes, buffer_bytes = worker.settings.memory, worker.settings.buffer_bytes
    worker.take_seats(seats := worker.gather(host.this_seat()))
    if network := worker.settings.network:
        mpi.check_pinned(network, len(worker.hosts.names))
    worker.may_spin = host.cores_per_rank(seats, worker.rank) >= 1
    if buffer_bytes is not None:
        limits = Limits.of_buffers(buffer_bytes)
    elif memory_bytes is not None:
        limits = Limits.of_memory(memory_bytes)
    else:
        limits = Limits.of_memory(host.default_memory(host.neighbours(seats, worker.rank)))
    offers = worker.gather((limits, new_run()))
    worker.set_limits(min(limits for limits, _ in offers))
    return offers[0][1]


def _quietly(worker: Worker, kind: str, action: Callable[[Worker], Any]) -> None:
    # The first rank raises the same error, in the script's thread.
    with suppress(Exception, Stopped):
        worker.act(kind, action)
