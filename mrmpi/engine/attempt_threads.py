"""Find the attempt that a thread of the user's works for.

A new thread inherits no context variable, so `Thread.start` and `ThreadPoolExecutor.submit` are
wrapped to pass the attempt on. Outside a task the wrappers change nothing.
"""

import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, wraps
from typing import Any

from mrmpi.engine.attempts import ATTEMPT, Attempt

_JOIN_TIMEOUT_SECONDS = 2.0
_parent_attempts = weakref.WeakKeyDictionary[threading.Thread, Attempt]()
_submitting = threading.local()


@cache
def track_attempt_threads() -> None:
    start = threading.Thread.start
    submit: Any = ThreadPoolExecutor.submit

    @wraps(start)
    def start_tracked(thread: threading.Thread) -> None:
        # An executor's threads may outlive the attempt, so each of their calls is tracked instead.
        if (attempt := get_thread_attempt()) and not getattr(_submitting, "is_active", False):
            _parent_attempts[thread] = attempt
            attempt.threads.add(thread)
        start(thread)

    @wraps(submit)
    def submit_tracked(executor: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if type(executor).__module__ != "concurrent.futures.interpreter":  # It pickles the call.
            function = partial(_call_in_attempt, get_thread_attempt(), function)
        _submitting.is_active = True
        try:
            return submit(executor, function, *arguments, **options)
        finally:
            _submitting.is_active = False

    threading.Thread.start = start_tracked  # type: ignore[assignment,method-assign]
    ThreadPoolExecutor.submit = submit_tracked  # type: ignore[method-assign]


def get_thread_attempt() -> Attempt | None:
    """The attempt that runs on this thread, submitted its current call, or started it."""
    return ATTEMPT.get() or _parent_attempts.get(threading.current_thread())


def join_attempt_threads(attempt: Attempt) -> None:
    """Give the threads of a failed attempt time to end, so that they do not overlap its retry."""
    deadline = time.monotonic() + _JOIN_TIMEOUT_SECONDS
    for thread in list(attempt.threads):
        if thread.is_alive():
            thread.join(max(0, deadline - time.monotonic()))


def _call_in_attempt(
    attempt: Attempt | None, function: Callable[..., Any], /, *arguments: Any, **options: Any
) -> Any:
    token = ATTEMPT.set(attempt)
    try:
        return function(*arguments, **options)
    finally:
        ATTEMPT.reset(token)
