"""A task is one rank's work on a split. What an attempt at it does counts only if it commits."""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from mrmpi.engine.tasks import CancelledError

Commit = Callable[[], None]
_STIRRING_SECONDS = 0.01  # of processor time, which a blocked thread does not use


class Task:
    def __init__(self, split: int, *, backup: bool = False) -> None:
        self.split, self.backup = split, backup
        self.contested = backup  # If so, it has a rival, and the ranks decide between them.
        self.lost = False
        self.child_processes: list[Any] = []  # psutil's handles, if backups of user code are on
        self.commit: Commit | None = None  # once an attempt has succeeded
        self.started = self._stirred = time.monotonic()
        self._clock = time.pthread_getcpuclockid(threading.get_ident())
        self._used = time.clock_gettime(self._clock)

    def still_seconds(self) -> float:
        """For how long the thread that made this task has been blocked."""
        now = time.monotonic()
        with suppress(OSError):  # The thread has just ended, with an error.
            if (used := time.clock_gettime(self._clock)) > self._used + _STIRRING_SECONDS:
                self._stirred, self._used = now, used
        return now - self._stirred


class Attempt:
    def __init__(self, task: Task, last: bool) -> None:
        self.task, self.last = task, last
        self.failed = self.is_committed = False
        self.is_running = True
        self.threads = weakref.WeakSet[threading.Thread]()  # those that the user's code started
        self._drafts: dict[object, tuple[Any, Callable[[Any], None]]] = {}

    @property
    def void(self) -> bool:
        return self.failed or self.task.lost

    def check(self) -> None:
        if self.task.lost:
            raise CancelledError

    def own[T](self, owner: object, make: Callable[[], T], merge: Callable[[T], None]) -> T:
        """This attempt's private part of something shared, which is merged if it commits."""
        if owner not in self._drafts:  # Several threads of one attempt may get here at once.
            self._drafts.setdefault(owner, (make(), merge))
        part: T = self._drafts[owner][0]
        return part

    def merge(self) -> None:
        self.is_committed = True
        while self._drafts:
            part, merge = self._drafts.popitem()[1]
            merge(part)


ATTEMPT: ContextVar[Attempt | None] = ContextVar("attempt", default=None)  # one for each thread


def current_attempt() -> Attempt:
    attempt = ATTEMPT.get()
    assert attempt is not None
    return attempt
