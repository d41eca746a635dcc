"""One process's part in fingerprinting a job, action by action."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NoReturn

from mrmpi.engine.fingerprint.captures import (
    ActionFingerprint,
    Captures,
    CaptureTracker,
    find_differing_name,
)
from mrmpi.engine.fingerprint.generators import GeneratorLog
from mrmpi.engine.fingerprint.hashing import compute_digest
from mrmpi.engine.fingerprint.ownership import is_user_code
from mrmpi.engine.fingerprint.reads import Access, AccessLog, record_accesses
from mrmpi.errors import InputError

if TYPE_CHECKING:
    from mrmpi.engine.worker import Worker

_GENERATOR_LOG_NAME = (-1, 0)  # in the journal


class JobFingerprint:
    """It hashes nothing for a job in one process without a checkpoint."""

    def __init__(self, workers: Sequence[Worker], cleanup: ExitStack) -> None:
        self._primary_worker = worker = workers[0]
        self._is_local = len(workers) > 1
        self.has_other_processes = worker.size > len(workers)
        has_checkpoints = worker.settings.checkpoint is not None and worker.rank == 0
        self._tracker, self._captures = CaptureTracker(has_checkpoints=has_checkpoints), Captures()
        self._root_tracker = CaptureTracker(has_checkpoints=False)
        self._generator_log = GeneratorLog(worker.rank)
        self._gathered_access_count = 0
        self.access_log = AccessLog()
        # A command that names its own arguments runs no Python code of the user's.
        if worker.settings.checkpoint is not None and worker.settings.arguments is None:
            self.access_log = cleanup.enter_context(record_accesses())

    @property
    def is_enabled(self) -> bool:
        return self.has_other_processes or self._primary_worker.journal.enabled

    def restore(self) -> None:
        log, journal = self._generator_log, self._primary_worker.journal
        log.restore(journal.track(log, _GENERATOR_LOG_NAME, everywhere=self._is_local))

    def add_dependency(self, name: str, value: Any, *, is_shared: bool) -> int | None:
        """Returns the digest of `value`, unless nothing needs it."""
        if self._primary_worker.journal.enabled or (is_shared and self.has_other_processes):
            return self._tracker.add_dependency(name, value, is_shared=is_shared)
        return None

    def capture(self, functions: Sequence[Any], root_function: Any) -> None:
        """On the script's thread, before an action. Only rank 0 calls `root_function`."""
        if not self.is_enabled:
            return
        self._captures = self._tracker.begin_action(functions)
        if is_user_code(root_function) and self._primary_worker.recovery.provenance:
            root = self._root_tracker.begin_action([root_function])
            self._captures.generators = root.generators
            self._captures.fingerprint.launch_digests |= root.fingerprint.digests
            self._captures.fingerprint.launch_digests |= root.fingerprint.launch_digests

    def compare_ranks(self, worker: Worker) -> list[ActionFingerprint]:
        """Collective. Returns the fingerprints for the journal: rank 0's, or that of each rank."""
        if not self.is_enabled:
            return []
        shared_digests, fingerprint = self._captures.shared_digests, None
        if worker.journal.enabled and (worker.rank == 0 or worker.recovery.pinned):
            fingerprint = self._captures.fingerprint
        reports = worker.gather((compute_digest(shared_digests), fingerprint))
        are_equal = len({digest for digest, _ in reports}) == 1
        if not are_equal and (name := find_differing_name(worker.gather(shared_digests))):
            _refuse_rank_difference(name)
        return [fingerprint for _, fingerprint in reports if fingerprint is not None]

    def begin_action(self, worker: Worker) -> None:
        """After the journal has numbered the action."""
        if worker is self._primary_worker:
            self._generator_log.begin_action(worker.journal.action, self._captures.generators)
        if worker.rank == 0 and worker.journal.is_at_resumed_action:
            worker.journal.check_large_changes(self.list_large_changes())

    def end_action(self) -> None:
        self._generator_log.end_action()
        self._tracker.end_action()
        self._root_tracker.end_action()
        self._captures = Captures()

    def list_large_changes(self) -> set[tuple[int, int]]:
        return self._tracker.list_large_changes()

    def _take_new_accesses(self, worker: Worker) -> list[Access]:
        if worker is not self._primary_worker or not worker.journal.enabled:
            return []
        self.access_log.note_imported_modules()
        accesses = self.access_log.accesses[self._gathered_access_count :]
        self._gathered_access_count += len(accesses)
        return accesses

    def gather_accesses(self, worker: Worker) -> None:
        """Collective. Add to rank 0's provenance what every rank has read and written."""
        accesses_by_rank = worker.gather(self._take_new_accesses(worker), to=[0])
        if provenance := worker.recovery.provenance:
            for accesses in accesses_by_rank:
                provenance.note_accesses(accesses)


def _refuse_rank_difference(name: str) -> NoReturn:
    raise InputError(
        f"the value of '{name}' differs between ranks, so a result would depend on which rank "
        "runs a task. Compute it with mr.once(function), which gives every rank the same value; "
        "or, if each rank is meant to have its own, wrap it in mrmpi.rank_local(value)"
    )
