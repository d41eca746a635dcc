"""Progress: a bar on a terminal, and an occasional plain line in a log."""

import os
import sys
import time
from contextlib import suppress
from functools import cached_property
from typing import Self

_BAR_CELLS = 24
_FIRST_SECONDS = 0.5  # A job shorter than this shows nothing.
_BAR_SECONDS, _LINE_SECONDS, _LONGEST_SILENCE = 0.1, 5.0, 300.0
_LAUNCHERS = ("mpirun", "mpiexec", "orterun", "prterun")
_ERASE = "\r\x1b[K"


class Progress:
    """Call it with the work done and the total; the first call starts the clock."""

    def __init__(self, label: str, shown: bool) -> None:
        self.label, self._shown, self._drawn = label, shown, False
        self._started = self._spoke = time.monotonic()
        self._spoke_at_share = 0.0
        self._first_share: float | None = None  # A resumed job does not start from nothing.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._shown = False
        if self._drawn:
            print(_ERASE, end="", file=sys.stderr, flush=True)

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if not done:
            self._started, self._spoke, self._spoke_at_share = now, now, 0.0
            self._first_share = None
            return
        if self._first_share is None:
            self._first_share = (done - 1) / total
        if self._shown and done < total and now - self._started > _FIRST_SECONDS:
            self._show(done / total, done / total - self._first_share, now)

    def _show(self, share: float, gained: float, now: float) -> None:
        left = format_seconds((now - self._started) * (1 - share) / gained)
        silence = now - self._spoke
        if self._on_terminal and silence > _BAR_SECONDS:
            bar = ("#" * round(share * _BAR_CELLS)).ljust(_BAR_CELLS, "-")
            text, self._drawn = f"{_ERASE}{self.label} [{bar}] {share:4.0%}, {left} left", True
        elif silence > (_LINE_SECONDS if share - self._spoke_at_share >= 0.1 else _LONGEST_SILENCE):
            text = f"{self.label}: {share:.0%}, {left} left\n"
        else:
            return
        print(text, end="", file=sys.stderr, flush=True)
        self._spoke, self._spoke_at_share = now, share

    @cached_property
    def _on_terminal(self) -> bool:
        """A rank writes to a pipe, so what counts is where its launcher's own output goes."""
        if sys.stderr.isatty():
            return True
        import psutil

        with suppress(psutil.Error, OSError):
            for parent in psutil.Process().parents()[:2]:
                if parent.name().startswith(_LAUNCHERS):
                    return os.readlink(f"/proc/{parent.pid}/fd/2").startswith("/dev/pts/")
        return False


def format_seconds(seconds: float) -> str:
    """
    >>> format_seconds(75), format_seconds(7384)
    ('1:15', '2:03:04')
    """
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
