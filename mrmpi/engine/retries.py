"""Decide which failed attempts run again."""

import signal
from subprocess import CalledProcessError

from mrmpi.errors import BudgetError, CheckpointError, MrmpiError, OutputError

DEFAULT_ATTEMPTS = 4
_PERMANENT_ERRORS = (BudgetError, CheckpointError, OutputError)
# Something outside the command sends these. A crash or a broken pipe would only recur.
_KILL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
_SHELL_SIGNAL_OFFSET = 128


def is_retryable(error: BaseException, attempts: int | None) -> bool:
    """Only a transient error is, unless the user has chosen the number of `attempts`."""
    if not isinstance(error, Exception) or isinstance(error, _PERMANENT_ERRORS):
        return False
    return attempts is not None or _is_transient(error)


def _is_transient(error: BaseException | None) -> bool:
    if isinstance(error, MrmpiError):  # It may only name the file or command of the real error.
        return _is_transient(error.__cause__ or error.__context__)
    if isinstance(error, CalledProcessError):
        status = error.returncode
        return (-status if status < 0 else status - _SHELL_SIGNAL_OFFSET) in _KILL_SIGNALS
    return isinstance(error, OSError)
