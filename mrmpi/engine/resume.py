"""Decide whether to resume from, keep or drop what earlier runs left in a checkpoint directory."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mrmpi.engine.checkpoint import OUTPUTS, REJECTION, CheckpointFolder, Index
from mrmpi.engine.commits import Commits
from mrmpi.engine.fingerprint.provenance import (
    Provenance,
    compute_files_signature,
    find_inputs_inside,
    find_missing_task_output,
)
from mrmpi.engine.invocation import Invocation
from mrmpi.engine.settings import Settings
from mrmpi.errors import InputError
from mrmpi.io.disk import reason
from mrmpi.io.draft import identity

MIN_PROTECTED_WORK_SECONDS = 60  # A new invocation drops a checkpoint with less work in it.


class ResumeDecision(NamedTuple):
    commits: Commits  # the outputs that this very job has written
    generation: int  # the latest one that was begun
    indexes: list[Index]  # empty, unless the job resumes
    is_relaunch: bool = False
    rejection_reason: str | None = None  # for a checkpoint that stays, but is not used
    should_drop: bool = False


def decide_resume(
    directory: CheckpointFolder, provenance: Provenance, settings: Settings, rank_count: int
) -> ResumeDecision:
    """Raises `InputError` if only the user can decide."""
    earlier = _EarlierRun(directory, provenance)
    generation, indexes = earlier.generation, earlier.indexes
    rejection_reason = earlier.find_rejection_reason(settings, rank_count)
    is_usable = bool(indexes) and not rejection_reason
    invocation = Invocation.from_environment(settings.invocation_token)
    is_relaunch = bool(indexes) and invocation.is_relaunch_of(
        Invocation(*earlier.head["invocation"])
    )
    commits = earlier.commits if earlier.has_same_provenance else Commits()
    if is_usable and (settings.resume or is_relaunch):
        return ResumeDecision(commits, generation, indexes, is_relaunch)
    if settings.resume is False and not is_relaunch:
        return ResumeDecision(Commits(commits.identities), generation, [], should_drop=True)

    replaced_inputs = earlier.list_replaced_inputs()
    work_seconds = _sum_work_seconds(directory)
    if is_usable and (replaced_inputs or work_seconds >= MIN_PROTECTED_WORK_SECONDS):
        detail = f"has replaced its input {replaced_inputs[0]}" if replaced_inputs else None
        raise InputError(
            f"{settings.checkpoint} holds an unfinished run of this job, which "
            f"{detail or f'worked for {work_seconds:.0f} s'}: pass --resume to continue it if no "
            "program or file that it uses has changed, or --no-resume to start afresh"
        )
    if replaced_inputs:
        raise InputError(
            f"an unfinished run of this job replaced its input {replaced_inputs[0]}, and "
            f"cannot be resumed: {rejection_reason or 'it has no checkpoint'}. Restore that "
            f"input, or delete {settings.checkpoint} to start from the new one"
        )
    if settings.resume or is_relaunch or work_seconds >= MIN_PROTECTED_WORK_SECONDS:
        return ResumeDecision(commits, generation, [], rejection_reason=rejection_reason)
    return ResumeDecision(commits, generation, [], should_drop=True)


class _EarlierRun:
    """The latest complete checkpoint in a directory, and the outputs that its job committed."""

    def __init__(self, directory: CheckpointFolder, provenance: Provenance) -> None:
        self._directory, self._provenance = directory, provenance
        self.commits, document = _read_commits(directory, provenance)
        # The contexts that follow in the same script may have replaced this one's files.
        self._later_outputs = [
            target
            for later in directory.list_later_directories()
            for target in _read_commits(later, provenance)[0].list_intact_outputs()
        ]
        self.generation, names = directory.latest()
        self.indexes: list[Index] = []
        self._read_error: str | None = None
        try:
            self.indexes = list(map(directory.read, names))
        except OSError as error:
            self._read_error = reason(error)
        self.head: dict[str, Any] = self.indexes[0].head if self.indexes else {}
        self._later_replaced_inputs = list(self._find_inputs_replaced_later())
        self._own_inputs = {*self.commits.own_inputs(), *self._later_replaced_inputs}
        self.has_same_provenance = bool(document) and not provenance.difference(
            document, self._own_inputs
        )

    def list_replaced_inputs(self) -> list[str]:
        """The user's inputs that are lost, so that the job cannot simply run again."""
        consumed = [target for target in self.commits.consumed if self.commits.made(Path(target))]
        own_outputs = self.commits.identities
        later = [
            n for n in self._later_replaced_inputs if str(Path(n).resolve()) not in own_outputs
        ]
        return consumed + later

    def find_rejection_reason(self, settings: Settings, rank_count: int) -> str | None:
        if not self.indexes:
            return self._read_error
        head = self.head
        if difference := self._provenance.difference(head["provenance"], self._own_inputs):
            return difference
        with suppress(OSError):
            rejection = self._directory.read(REJECTION).head
            if rejection["index"] == head["name"]:
                return str(rejection["reason"])
        if head["action"] < self.commits.action:
            return "the job has since replaced what it read"
        if head["follows"] != settings.follows:
            return "the context before this one ran again"
        if head["pinned"] not in (0, rank_count):
            return f"the job uses from_local, so it needs the same {head['pinned']} ranks"
        missing = [path for path in head["paths"] if not Path(path).exists()]
        missing += filter(None, map(self._directory.missing, self.indexes))
        missing += filter(None, [find_missing_task_output(head["provenance"])])
        if missing:
            return f"{missing[0]} is missing or cut short"
        for target, version in head["outputs"].items():
            if not self._is_output_current(Path(target), *version):
                return f"its output {target} has been changed or deleted"
        return None

    def _is_output_current(self, target: Path, saved_identity: Any, signature: str | None) -> bool:
        if identity(target) == saved_identity:
            return compute_files_signature(str(target)) == signature
        return self.commits.made(target) or target in self._later_outputs

    def _find_inputs_replaced_later(self) -> Iterator[str]:
        signatures = self.head.get("provenance", {}).get("inputs", {})
        for target in self._later_outputs:
            for name in find_inputs_inside(signatures, target):
                if compute_files_signature(name) != signatures[name]:
                    yield name


def _read_commits(
    directory: CheckpointFolder, provenance: Provenance
) -> tuple[Commits, dict[str, Any]]:
    """The commits of a job with the same arguments, and its provenance at the last of them."""
    with suppress(OSError):
        head = directory.read(OUTPUTS).head
        if head["provenance"]["job"] == provenance.job:
            return Commits(**head["commits"]), head["provenance"]
    return Commits(), {}


def _sum_work_seconds(directory: CheckpointFolder) -> float:
    """Dropping a context's checkpoint also invalidates those of the contexts after it."""
    total_seconds = 0.0
    for candidate in directory, *directory.list_later_directories():
        with suppress(OSError):
            for name in candidate.latest()[1][:1]:
                total_seconds += candidate.read(name).head.get("work_seconds", 0)
    return total_seconds
