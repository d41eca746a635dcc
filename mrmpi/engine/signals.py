"""The signal handlers of a rank, none of which a forked child keeps.

SIGTERM and SIGUSR1 ask a job to stop in a way that it can be run again from.
"""

import faulthandler
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

STOPS = signal.SIGTERM, signal.SIGUSR1
UNANSWERED = threading.Event()  # One came too late for its context, so it falls to the next.


class Terminated(KeyboardInterrupt):
    """One of `STOPS` came when there was no checkpoint to take."""


def stop_now(*_: object) -> NoReturn:
    raise Terminated


class _Override(NamedTuple):
    number: signal.Signals
    handler: Callable[..., object]
    previous: Any


_overrides: list[_Override] = []  # oldest first
_masks_before_fork = threading.local()
_owns_faulthandler = False


@contextmanager
def handling(signals: Iterable[signal.Signals], handler: Callable[..., object]) -> Iterator[None]:
    """A signal that the user's program handles or ignores is left to it."""
    overrides = []
    if threading.current_thread() is threading.main_thread():
        for number in signals:
            if (previous := signal.getsignal(number)) in (signal.SIG_DFL, stop_now):
                overrides.append(_Override(number, handler, previous))
    _overrides.extend(overrides)
    try:
        for override in overrides:
            signal.signal(override.number, handler)
        yield
    finally:
        for override in overrides:
            if override in _overrides:  # A forked child has none.
                signal.signal(override.number, override.previous)
                _overrides.remove(override)


def enable_crash_traceback(descriptor: int | None = None) -> None:
    """Write the Python traceback of a fatal signal to `descriptor`.

    By default it goes to standard error, unless SIGSEGV has a handler, as it does under a JVM.
    """
    global _owns_faulthandler
    if descriptor is not None or not _has_native_handler(signal.SIGSEGV):
        faulthandler.enable(2 if descriptor is None else descriptor, all_threads=False)
        _owns_faulthandler = True


def _has_native_handler(number: int) -> bool:
    """`signal.getsignal` does not see a handler that compiled code has installed."""
    with suppress(OSError, IndexError):
        caught_mask = Path("/proc/self/status").read_bytes().split(b"SigCgt:")[1].split()[0]
        return bool(int(caught_mask, 16) >> (number - 1) & 1)
    return True


def _block_before_fork() -> None:
    """Python discards a signal that reaches the child before it has reset the handlers."""
    numbers = {override.number for override in _overrides}
    _masks_before_fork.mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)


def _unblock_after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _masks_before_fork.mask)


def _reset_in_child() -> None:
    while _overrides:
        override = _overrides.pop()
        if signal.getsignal(override.number) == override.handler:
            signal.signal(override.number, override.previous)
    if _owns_faulthandler:
        faulthandler.disable()
    _unblock_after_fork()


os.register_at_fork(
    before=_block_before_fork, after_in_parent=_unblock_after_fork, after_in_child=_reset_in_child
)
