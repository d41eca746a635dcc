"""Route each addition to a counter or side output to the attempt that made it, on any thread."""

import os
import threading
from collections.abc import Sequence

from mrmpi.engine.attempt_threads import get_thread_attempt
from mrmpi.engine.attempts import ATTEMPT, Attempt
from mrmpi.engine.tallies import Tallies
from mrmpi.engine.tasks import OWN_TASKS
from mrmpi.engine.worker import Worker
from mrmpi.errors import JobError


class TallyRouter:
    """A thread that no attempt started, as in a long-lived pool, works for the one that is running.

    If several are running, the addition counts at once. That is exact unless one of them is then
    discarded, in which case `check` fails the action.
    """

    def __init__(self, tallies: Tallies, workers: Sequence[Worker]) -> None:
        self._tallies, self._workers = tallies, workers
        self._script_thread = threading.current_thread()
        self._fork_depth = _fork_depth
        self._ambiguous_attempts: set[Attempt] = set()

    def get_tallies(self) -> Tallies:
        if _fork_depth != self._fork_depth:
            raise JobError(
                "a counter or side output was used in a child process, where the addition would "
                "be lost; return the amount to the task, and add it there"
            )
        attempt = ATTEMPT.get() or self._find_attempt()
        if attempt is None or attempt.is_committed:
            return self._tallies
        return self._tallies.get_private_part(attempt)

    def check(self) -> None:
        """Call it at the end of each action."""
        attempts, self._ambiguous_attempts = self._ambiguous_attempts, set()
        if any(attempt.void for attempt in attempts):
            raise JobError(
                "a task was retried or backed up, and a thread that outlives its task had added to "
                "a counter or side output, so the total would not be exact. Use a "
                "ThreadPoolExecutor or threads that the task starts and joins, or pass attempts=1"
            )

    def _find_attempt(self) -> Attempt | None:
        is_task_thread = OWN_TASKS.get(None) is not None
        if is_task_thread or threading.current_thread() is self._script_thread:
            return None
        parent = get_thread_attempt()
        if parent and (parent.is_running or not (parent.void or parent.is_committed)):
            return parent
        candidates = [attempt for worker in self._workers for attempt in list(worker.attempts)]
        if parent and parent.void:  # It may finish that attempt's work, or serve a later one.
            candidates.append(parent)
        elif len(candidates) == 1:
            return candidates[0]
        self._ambiguous_attempts.update(candidates)
        return None


_fork_depth = 0  # It is cheaper to compare than the process id.


def _note_fork() -> None:
    global _fork_depth
    _fork_depth += 1


os.register_at_fork(after_in_child=_note_fork)
