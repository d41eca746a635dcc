"""A relaunch must read the same standard input as the first launch, or fail when it reads."""

import io
import os
import stat
import sys
from contextlib import suppress
from typing import NoReturn

from mrmpi.errors import InputError

_CONSUMED = "MRMPI_STDIN_CONSUMED"


class StandardInput:
    """The supervisor's standard input, which every launch inherits."""

    def __init__(self) -> None:
        self._start_offset: int | None = None
        self._is_stream = False
        with suppress(OSError):  # It may be closed.
            mode = os.fstat(0).st_mode
            self._is_stream = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
            if stat.S_ISREG(mode):
                self._start_offset = os.lseek(0, 0, os.SEEK_CUR)

    def prepare_relaunch(self, environment: dict[str, str]) -> None:
        """Rewind a file. For a pipe, add a variable to the `environment` of the ranks."""
        if self._start_offset is not None:
            os.lseek(0, self._start_offset, os.SEEK_SET)
        elif self._is_stream:
            environment[_CONSUMED] = "1"


def disable_consumed_stdin() -> None:
    """In a rank: make reading fail, since the rest of a pipe would pass for the whole input."""
    if os.environ.pop(_CONSUMED, None):
        with open(os.devnull, "wb") as write_only:  # for child processes and compiled code
            os.dup2(write_only.fileno(), 0)
        sys.stdin = io.TextIOWrapper(io.BufferedReader(_ConsumedPipe()))


class _ConsumedPipe(io.RawIOBase):
    name = "<stdin>"

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, buffer: object) -> NoReturn:
        raise InputError(
            "standard input is a pipe, which a relaunched job cannot read again; "
            "redirect it from a file instead"
        )
