"""Take checkpoints, and resume from one.

A checkpoint is a cut between two waves, when no task is committing and nothing is in flight.
Attempts that are running go on, and are no part of it.
"""

import os
import pickle
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mrmpi.engine.checkpoint import OUTPUTS, REJECTION, CheckpointFolder, Index
from mrmpi.engine.commits import Commits
from mrmpi.engine.exchange import Wave
from mrmpi.engine.fingerprint.job import JobFingerprint
from mrmpi.engine.fingerprint.provenance import Provenance, compute_files_signature
from mrmpi.engine.invocation import Invocation
from mrmpi.engine.leftovers import Leftovers
from mrmpi.engine.resume import decide_resume
from mrmpi.engine.settings import say_on_stderr
from mrmpi.engine.snapshot import Restorer, Snapshot
from mrmpi.engine.timer import CheckpointTimer
from mrmpi.errors import OutputError, Stopped
from mrmpi.io.disk import reason
from mrmpi.io.draft import identity
from mrmpi.phases import Phase

if TYPE_CHECKING:
    from mrmpi.engine.worker import Worker

END_OF_CONTEXT = "the end of the context"


class Wish(IntEnum):
    NONE = 0
    SAVE = 1  # It takes every rank to wish this,
    RENEW = 2  # and one to wish this, which waits until the older checkpoints are deleted,
    STOP = 3  # or this.


class Generation(NamedTuple):
    files: set[str]  # in the checkpoint's folder
    paths: set[str]  # outside it


class Recovery:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._settings = worker, worker.settings
        self.provenance: Provenance | None = None  # on rank 0
        self.pinned = False  # whether the job can resume only on as many ranks
        self.stop_requested = self.stopped = self.cutting = False
        self.paths: set[str] = set()  # unfinished and finished outputs that a resume needs
        self._commits = Commits()
        self.earlier_commits = Commits()  # as the job's earlier runs left them
        self.seal = ""  # names the finished context, on rank 0, for those that follow it
        self._timer = CheckpointTimer(self._settings.checkpoint_every)
        self._number = 0  # of the latest generation
        self._complete: Generation | None = None
        self._writing: Generation | None = None
        self._saver: threading.Thread | None = None
        self._fault: str | None = None
        self._given_up = self._holds_other = False
        self._saved_at: Any = None
        self._discards: dict[str, Callable[[], None]] = {}
        self._output_versions: dict[str, Any] = {}  # of committed outputs, on rank 0
        self._resumed_index = ""
        self._start_time = time.monotonic()  # less the work that the checkpoint held

    def open(self, fingerprint: JobFingerprint) -> None:
        """Collective. Take the folder, and resume from what it holds if that is this job's."""
        worker, settings = self._worker, self._settings
        if settings.checkpoint is None:
            return
        self._fingerprint = fingerprint
        self._folder = CheckpointFolder(settings.checkpoint, settings.number)
        self._leftovers = Leftovers(self._folder.path, worker.size)
        worker.journal.enabled, self._number, indexes, is_relaunch = worker.on_first_rank(
            self._look
        )
        self.earlier_commits = worker.on_first_rank(partial(deepcopy, self._commits))
        if not indexes:
            return
        head, bodies = indexes[0].head, [pickle.loads(index.body) for index in indexes]
        files = {name for index in indexes for name in (index.head["name"], *index.head["files"])}
        self._complete, worker.width = Generation(files, set(head["paths"])), head["width"]
        self._leftovers.names.update(sorted(files)[worker.rank :: worker.size])
        restorer = Restorer(worker, self._folder.path, [parts for parts, _ in bodies])
        worker.journal.resume(restorer.loads(bodies[0][1]), restorer, is_relaunch=is_relaunch)

    def wish(self) -> Wish:
        if self.stop_requested:
            return Wish.STOP
        if not self._worker.journal.enabled or self._given_up:
            return Wish.NONE
        if self._leftovers.crowd_the_disk():
            return Wish.RENEW
        if self._saver and self._saver.is_alive():
            return Wish.NONE
        return Wish(self._timer.is_due(self._worker.budget.held_bytes))

    def after_wave(self, wave: Wave, done: int) -> None:
        """Collective. Move towards a checkpoint, if one is due and `done` tasks are new to it."""
        wishes, gate = wave.statuses["wish"], self._worker.tasks.gate
        urgent, at = wishes.max() > Wish.SAVE, (self._worker.journal.position, done)
        if not self.cutting:
            if urgent or (wishes.all() and at != self._saved_at):
                gate.set_closed(True)
                self.cutting = True
        elif not (wave.backlog or wave.statuses["changing"].any()):
            self._saved_at, self.cutting = at, False
            with Phase("checkpoint"):
                self._cut(wait=urgent, stopping=wishes.max() == Wish.STOP)
            gate.set_closed(False)

    def save_now(self) -> None:
        """Collective, between stages."""
        self._worker.journal.step()
        if self._worker.journal.enabled and not self._worker.journal.replaying:
            self._cut(wait=True, stopping=False)

    def is_needed(self, path: Path) -> bool:
        """Whether a checkpoint that may be resumed refers to `path`."""
        return any(str(path) in g.paths for g in (self._complete, self._writing) if g)

    def let_go(self, path: Path, discard: Callable[[], None]) -> None:
        """Call `discard` once no checkpoint needs `path`."""
        self.paths.discard(str(path))
        self._discards[str(path)] = discard
        self._discard_unneeded()

    def must_save_before(self, draft: Path, target: Path) -> bool:
        """On rank 0. An earlier checkpoint would expect the draft, or the input that is going."""
        return self.is_needed(draft) or bool(self.provenance and self.provenance.inputs_in(target))

    def note_output(self, target: Path, token: str, result_identity: Any) -> None:
        """On rank 0, just before a commit."""
        if provenance := self.provenance:
            inputs = provenance.inputs_in(target)
            self._commits.add(target, token, result_identity, inputs, self._worker.journal.action)
            head = {"provenance": provenance.document(), "commits": vars(self._commits)}
            self._folder.write(OUTPUTS, Index(head, b""), durable=bool(inputs))

    def note_committed_output(self, target: Path) -> None:
        """On rank 0. A resumed job skips the output only if it still has this version."""
        if self.provenance:
            version = identity(target), compute_files_signature(str(target))
            self._output_versions[str(target)] = version

    def reject_checkpoint(self, mismatch: str) -> None:
        """On rank 0. Keep the checkpoint, but have the next run start afresh."""
        with suppress(OSError):
            head = {"index": self._resumed_index, "reason": mismatch}
            self._folder.write(REJECTION, Index(head, b""), durable=False)

    def save_results(self) -> None:
        """For a context that has finished, in a script that has not. Only its journal is needed."""
        worker = self._worker
        if not self.provenance or worker.journal.fault or self.seal:
            return
        snapshot, self.seal = Snapshot(worker, self._folder.path), os.urandom(8).hex()
        name = self._folder.index_name(self._number + 1, 0, 1)
        with suppress(OSError):
            worker.journal.begin(END_OF_CONTEXT, [])
            progress = worker.journal.progress(self._fingerprint.list_large_changes())
            body = pickle.dumps(({}, snapshot.dumps(progress)))
            for file, size in snapshot.files.items():
                file.persist(self._folder.path, size)
            head = self._head(name, snapshot) | {"paths": [], "seal": self.seal}
            self._folder.write(name, Index(head, body), durable=False)
            self._complete = Generation({name}, set())

    def finish_saving(self) -> None:
        if self._saver:
            self._saver.join()

    def close(self, *, clear: bool, finished: bool = True) -> None:
        self.finish_saving()
        if clear:
            self._complete = self._writing = None
        if self.provenance:
            if clear and self._commits.consumed and not finished:
                _delete(self._folder.others(()))  # The next run must learn what this one replaced.
                clear = False
            worth_keeping = self._commits.identities or self._holds_other
            if self._complete or self._writing or (worth_keeping and not clear):
                self._folder.release()
            else:
                self._folder.remove()
        self._discard_unneeded()

    def _look(self) -> tuple[bool, int, list[Index], bool]:
        settings, folder = self._settings, self._folder
        try:
            folder.claim()
        except OSError as error:
            cause = "another job is using it" if type(error) is BlockingIOError else reason(error)
            if settings.checkpoint_chosen:
                raise OutputError(f"cannot checkpoint in {settings.checkpoint}: {cause}") from None
            return False, 0, [], False
        provenance = Provenance(settings.arguments, self._fingerprint.access_log)
        try:
            decision = decide_resume(folder, provenance, settings, self._worker.size)
        except BaseException:
            folder.release()
            raise
        self._commits, self.provenance = decision.commits, provenance
        if decision.should_drop:
            _delete(folder.others(()))
        if rejection_reason := decision.rejection_reason:
            say_on_stderr(f"not using the checkpoint in {settings.checkpoint}: {rejection_reason}")
            self._holds_other = True  # It stays until this job has something better.
        if decision.indexes:
            head = decision.indexes[0].head
            provenance.inherit(head["provenance"])
            self.seal, self._output_versions = head.get("seal", ""), head["outputs"]
            self._resumed_index = head["name"]
            self._start_time -= head["work_seconds"]
            settings.say(f"resuming from the checkpoint in {settings.checkpoint}")
        return True, decision.generation, decision.indexes, decision.is_relaunch

    def _head(self, name: str, snapshot: Snapshot) -> dict[str, Any]:
        worker = self._worker
        head = {"name": name, "files": {file.name: size for file, size in snapshot.files.items()}}
        if not self.provenance:
            return head
        self.provenance.note_code()
        return head | {
            "provenance": self.provenance.document(),
            "paths": [path for path in self.paths if Path(path).exists()],
            # The script itself may have deleted or moved an output that it needs no more.
            "outputs": {p: v for p, v in self._output_versions.items() if Path(p).exists()},
            "invocation": Invocation.from_environment(self._settings.invocation_token),
            "work_seconds": time.monotonic() - self._start_time,
            "action": worker.journal.action,
            "follows": self._settings.follows,
            "width": worker.width,
            "pinned": self.pinned * worker.size,
        }

    def _cut(self, wait: bool, stopping: bool) -> None:
        worker, began = self._worker, time.monotonic()
        stale = self._settle()
        if not self._given_up:
            held_bytes, first = worker.budget.held_bytes, not worker.stats.checkpoints
            self._begin_saving(
                stale, announce=first and not (stopping or self._settings.supervised)
            )
            stale = self._settle() if wait else []
            self._timer.note_checkpoint(time.monotonic() - began, held_bytes)
        _delete(stale)
        if wait:
            self._leftovers.forget()
        if stopping:
            advice = "the same command starts it again"
            if self._complete:
                advice = f"{self._resume_command} resumes it from {self._place}"
            self._say(f"stopped by a signal; {advice}")
            self.stopped = True
            raise Stopped

    def _begin_saving(self, stale: list[Path], announce: bool) -> None:
        """Collective. Write what is in memory now, and leave the rest to a thread."""
        worker, journal = self._worker, self._worker.journal
        self._number += 1
        began = worker.recorder.now()
        name = self._folder.index_name(self._number, worker.rank, worker.size)
        snapshot, body = Snapshot(worker, self._folder.path), b""
        self._fingerprint.gather_accesses(worker)
        try:
            progress = b""
            if worker.rank == 0:
                progress = snapshot.dumps(journal.progress(self._fingerprint.list_large_changes()))
            body = pickle.dumps((snapshot.of_holders(journal.holders), progress))
        except Exception as error:  # A full disk, or a value that does not pickle.
            self._fault = reason(error)
        self._fault = self._fault or journal.fault
        head = self._head(name, snapshot)
        self._leftovers.watch(snapshot.files)
        # Set first, so that no rank which fails now deletes a draft that the others have saved.
        self._writing = Generation(set(), set(self.paths))
        reports = worker.gather([name, *head["files"]], to=[0])
        self._writing.files.update(*filter(None, reports))
        stale = [path for path in stale if path.name not in self._writing.files]

        times = began, worker.recorder.now()

        def save() -> None:
            try:
                _delete(stale)
                for file, size in snapshot.files.items():
                    file.persist(self._folder.path, size)
                self._folder.write(name, Index(head, body))
                if announce:
                    self._say(
                        f"checkpoint in {self._place}; {self._resume_command} resumes this job"
                    )
            except OSError as error:
                self._fault = reason(error)
            self._timer.charge(time.thread_time())
            worker.recorder.add("checkpoint", worker.rank, *times, worker.recorder.now())

        worker.stats.checkpoints += 1
        if not self._fault:
            self._saver = threading.Thread(target=save, name="mrmpi checkpoint", daemon=True)
            self._saver.start()

    def _settle(self) -> list[Path]:
        """Collective. Wait for the generation that is being written. Returns what it outdates."""
        if self._writing is None:
            return []
        self.finish_saving()
        if faults := list(filter(None, self._worker.gather(self._fault))):
            self._given_up = True
            if self._worker.rank == 0:
                say_on_stderr(
                    f"cannot checkpoint in {self._place}, so going on without: {faults[0]}"
                )
        else:
            self._complete = self._writing
        self._writing = None
        self._discard_unneeded()
        needed = self._complete.files if self._complete else ()
        # Listed before any rank goes on to write the next generation.
        stale = self._folder.others(needed) if self.provenance else []
        self._worker.gather(None, to=())
        return stale

    def _discard_unneeded(self) -> None:
        for path in [path for path in self._discards if not self.is_needed(Path(path))]:
            self._discards.pop(path)()

    @property
    def _resume_command(self) -> str:
        return "the same command" if self._settings.resume else "the same command with --resume"

    @property
    def _place(self) -> Path | None:
        return self._settings.checkpoint

    def _say(self, message: str) -> None:
        if self._worker.rank == 0:
            self._settings.say(message)


def _delete(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
