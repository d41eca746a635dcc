"""What a job has done and still holds, so that its script can run again and skip to where it was.

Actions are numbered, and so are the steps inside one. A resumed job passes through the same
numbers. Finished actions give their logged results, finished stages run nothing, and each object
that holds records gets them back under the number that it was made at.
"""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol

import numpy as np

from mrmpi.engine import frames
from mrmpi.engine.fingerprint.captures import ActionFingerprint
from mrmpi.engine.spill import Spilled, SpillFile
from mrmpi.errors import CheckpointMismatchError

if TYPE_CHECKING:
    from mrmpi.engine.worker import Worker

Name = tuple[int, int]  # an action, and a step in it; or if negative, an object made after it
_SMALL_BYTES = 4096


class Holder(Protocol):
    def saved(self) -> dict[int, Any]:
        """What it holds, by part. Part p is restored on rank p mod size."""


class Entry(NamedTuple):
    label: str
    fingerprints: list[ActionFingerprint]  # of rank 0, or of each rank
    outcome: bytes | Spilled | None = None  # None until the action ends

    def load(self) -> Any:
        if isinstance(self.outcome, Spilled):
            return self.outcome.load()
        return frames.decode(np.frombuffer(bytearray(self.outcome or b""), np.uint8))


class Progress(NamedTuple):
    """The part of a checkpoint that is the same for all ranks."""

    position: Name
    entries: list[Entry]
    results: dict[int, tuple[int, Any]]  # of `remember` in this action: the last step and value
    facts: dict[Name, Any]
    rounds: int
    large_changes: set[tuple[int, int]]  # See `CaptureTracker.list_large_changes`.


class Journal:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.enabled = False
        self.fault: str | None = None  # why the log is incomplete
        self.mismatch: str | None = None  # why the checkpoint proved to be another job's
        self._is_relaunch = False
        self._large_changes: set[tuple[int, int]] = set()
        self._facts: dict[Name, Any] = {}
        self.holders: weakref.WeakValueDictionary[Name, Holder] = weakref.WeakValueDictionary()
        self.action = self._step = self._made = 0
        self._goal: Name = (0, 0)  # where the checkpoint was taken
        self._entries: list[Entry] = []
        self._results: dict[int, tuple[int, Any]] = {}
        self._overflow = SpillFile(worker)
        self._restore: Callable[[Name, bool], dict[int, Any]] = lambda name, everywhere: {}

    @property
    def position(self) -> Name:
        return self.action, self._step

    @property
    def replaying(self) -> bool:
        return self.position < self._goal

    @property
    def is_at_resumed_action(self) -> bool:
        """Whether the checkpoint was taken during the action that has just begun."""
        return self.action == self._goal[0]

    def progress(self, large_changes: set[tuple[int, int]]) -> Progress:
        rounds = self._worker.stats.rounds
        return Progress(
            self.position, self._entries, self._results, self._facts, rounds, large_changes
        )

    def resume(
        self, past: Progress, restore: Callable[[Name, bool], dict[int, Any]], *, is_relaunch: bool
    ) -> None:
        self._goal, self._entries, self._results, self._facts, rounds, self._large_changes = past
        self._worker.stats.rounds = self._worker.stats.resumed_rounds = rounds
        self._restore, self._is_relaunch = restore, is_relaunch

    def begin(self, label: str, fingerprints: list[ActionFingerprint]) -> Entry | None:
        """Start the next action. Returns its entry if it has been done before."""
        self.action, self._step, self._made = self.action + 1, 0, 0
        if self.action > self._goal[0]:
            self._results = {}
            if self._worker.rank == 0:
                self._entries.append(Entry(label, fingerprints))
            return None
        entry = self._entries[self.action - 1]
        if entry.label != label:
            self._reject(f"action {self.action} was {entry.label}, and is now {label}")
        for earlier, current in zip(entry.fingerprints, fingerprints, strict=False):
            if name := current.find_difference(earlier, is_relaunch=self._is_relaunch):
                self._reject(
                    f"'{name}' had another value in action {self.action} (take a value that "
                    "changes with each launch, such as the time, from mr.once)"
                )
        return None if entry.outcome is None else entry

    def check_large_changes(self, large_changes: set[tuple[int, int]]) -> None:
        """The script must have changed large objects as before. Tasks may have changed more."""
        if not large_changes <= self._large_changes:
            self._reject("the script had changed a large captured object in another way")

    def _reject(self, mismatch: str) -> NoReturn:
        self.mismatch = mismatch
        raise CheckpointMismatchError(f"the checkpoint does not match this run: {mismatch}")

    def finish(self, outcome: Any) -> None:
        """Log a copy of the action's outcome, which the script may go on to change."""
        if self._worker.rank != 0 or self.fault:
            return
        try:
            frame = frames.encode(outcome)
            small = sum(map(len, frame)) <= _SMALL_BYTES
            kept = b"".join(frame) if small else self._overflow.write(frame)
        except Exception as error:
            self.fault = f"the result of {self._entries[-1].label} cannot be saved ({error})"
        else:
            self._entries[-1] = self._entries[-1]._replace(outcome=kept)

    def step(self) -> Name:
        """The next number in this action."""
        self._step += 1
        return self.position

    def script_name(self) -> Name:
        """A number for something that the script makes between two actions."""
        self._made += 1
        return self.action, -self._made

    def note_fact(self, name: Name, fact: Any) -> None:
        """Something small that every rank notes alike."""
        if self.enabled:
            self._facts[name] = self.action, fact

    def settled_fact(self, name: Name) -> tuple[int, Any] | None:
        """An action that the resumed job will skip and what it noted, if any did."""
        noted: tuple[int, Any] | None = self._facts.get(name)
        return noted if noted and noted[0] < self._goal[0] else None

    def remember[T](self, compute: Callable[[], T]) -> T:
        """Collective. For a small value that all ranks share, and that later steps rely on."""
        _, first = self.step()
        if first not in self._results:
            value = compute()
            if self.enabled:
                self._results[first] = self._step, value
            return value
        self._step, value = self._results[first]
        return value

    def track(
        self, holder: Holder, name: Name | None = None, *, everywhere: bool = False
    ) -> dict[int, Any]:
        """Have checkpoints save `holder` while it lives. Returns the parts that it had before."""
        name = name or self.step()
        if not self.enabled:
            return {}
        self.holders[name] = holder
        return self._restore(name, everywhere)


class Shelf[T](dict[int, T]):
    """A value for each split or partition that lives on this rank, which checkpoints save."""

    def __init__(self, journal: Journal, name: Name | None = None) -> None:
        self.name = name or journal.step()
        super().__init__(journal.track(self, self.name))

    def saved(self) -> dict[int, T]:
        return dict(self)
