"""End the processes that a cancelled attempt has started.

The operating system does not say which thread started a process, so the standard ways to start one
are wrapped. That is done only once a job allows backups of the user's code.
"""

import os
import subprocess
import threading
from contextlib import suppress
from functools import cache, wraps
from typing import Any

from mrmpi.engine.attempt_threads import get_thread_attempt
from mrmpi.engine.attempts import Attempt, Task
from mrmpi.engine.tasks import CancelledError


@cache
def track_child_processes() -> None:
    initialize_process, fork, system = subprocess.Popen.__init__, os.fork, os.system

    @wraps(initialize_process)
    def initialize_tracked(process: Any, *arguments: Any, **options: Any) -> None:
        attempt = _get_live_attempt()
        initialize_process(process, *arguments, **options)
        _register_child(attempt, process.pid)

    @wraps(fork)
    def fork_tracked() -> int:
        attempt = _get_live_attempt()
        if pid := fork():
            _register_child(attempt, pid)
        return pid

    @wraps(system)
    def system_tracked(command: Any) -> int:
        if _get_live_attempt() is None:
            return system(command)
        status = subprocess.call(command, shell=True, close_fds=False)
        return status << 8 if status >= 0 else -status  # the encoding of `wait`

    subprocess.Popen.__init__ = initialize_tracked  # type: ignore[assignment,method-assign]
    os.fork, os.system = fork_tracked, system_tracked


def kill_child_processes(task: Task) -> None:
    """Kill each process of `task` with its descendants, parents first so that none starts more."""
    if not task.child_processes:
        return
    import psutil

    while task.child_processes:
        child = task.child_processes.pop()
        with suppress(psutil.Error):
            child.suspend()
            for process in child, *child.children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()


def _get_live_attempt() -> Attempt | None:
    attempt = get_thread_attempt()
    if attempt and attempt.task.lost and threading.current_thread() is not threading.main_thread():
        raise CancelledError
    return attempt


def _register_child(attempt: Attempt | None, pid: int) -> None:
    if attempt is None:
        return
    import psutil

    with suppress(psutil.Error):  # Its handle notices if the process id is reused.
        attempt.task.child_processes.append(psutil.Process(pid))
    if attempt.task.lost:  # It was cancelled while the process was starting.
        kill_child_processes(attempt.task)
