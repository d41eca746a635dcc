"""Find out why the ranks of a launch died, and whether a relaunch would die in the same way."""

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mrmpi.engine import launcher
from mrmpi.engine.fingerprint.ownership import is_library_file
from mrmpi.engine.signals import enable_crash_traceback
from mrmpi.errors import LaunchError, Stopped

CRASH_DIRECTORY = "MRMPI_CRASH_DIRECTORY"  # where each rank's faulthandler writes

# faulthandler's names for the signals that it handles
_FATAL_SIGNALS = {
    "Segmentation fault": signal.SIGSEGV,
    "Floating-point exception": signal.SIGFPE,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Illegal instruction": signal.SIGILL,
}
_FRAME = re.compile(r'(?m)^  File "(.*)", line (\d+) in ')
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


class Failure(NamedTuple):
    """The reason why a launch ended without an exit status of its own choice."""

    description: str
    may_be_deterministic: bool = False
    traceback: str = ""

    def print_traceback(self) -> None:
        print(self.traceback, end="", file=sys.stderr, flush=True)

    def raise_if_repeated(self, previous: Failure | None) -> None:
        if self.may_be_deterministic and previous and previous.description == self.description:
            self.print_traceback()
            raise LaunchError(
                f"{self.description}, in two consecutive launches, so the job is not relaunched"
            )


def record_crashes() -> None:
    """In a rank: on a fatal signal, write the traceback for the supervisor, or else to stderr."""
    descriptor = None
    # Removed, so that an mrmpi inside a task does not write this rank's file.
    if directory := os.environ.pop(CRASH_DIRECTORY, None):
        with suppress(OSError):  # Other hosts may not see the directory.
            path = Path(directory, f"crash.{launcher.launched_rank() or 0}")
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    enable_crash_traceback(descriptor)


def find_crash(directory: Path) -> Failure | None:
    """Return the crash that a rank recorded in `directory`, if there is one."""
    dumps = [path.read_text(errors="replace") for path in sorted(directory.glob("crash.*"))]
    crashes = [_parse_dump(dump) for dump in dumps if dump]
    # A rank that was killed for another's crash may have written only a part of its own dump.
    return max(crashes, key=lambda c: (c.may_be_deterministic, len(c.description)), default=None)


def describe_exit(exit_status: int, *, through_launcher: bool) -> Failure:
    """Explain the exit status of a rank's process, or of mpiexec or srun.

    >>> describe_exit(137, through_launcher=True)[:2]
    ('a rank was killed by SIGKILL', False)
    >>> describe_exit(0, through_launcher=False)[:2]
    ('a rank exited with status 0 before the job ended', True)
    """
    number = -exit_status
    if through_launcher and exit_status > 0:
        # MPICH's mpiexec reports a kill before MPI_Init as the bare signal number.
        number = exit_status if exit_status == signal.SIGKILL else exit_status - 128
    if number in signal.Signals:
        # SIGKILL comes from outside the job, as from the kernel when memory runs out.
        description = f"a rank was killed by {signal.Signals(number).name}"
        return Failure(description, number != signal.SIGKILL)
    if exit_status == Stopped.STATUS:
        return Failure(f"the ranks ended with status {exit_status}")
    if through_launcher:
        description = f"a rank exited before the job ended (launcher status {exit_status})"
        return Failure(description, True)
    return Failure(f"a rank exited with status {exit_status} before the job ended", True)


def _parse_dump(dump: str) -> Failure:
    number = _FATAL_SIGNALS.get(dump.splitlines()[0].removeprefix("Fatal Python error: "))
    description = f"a rank crashed with {number.name if number else 'a fatal signal'}"
    frames = [(Path(file), line) for file, line in _FRAME.findall(dump)]  # innermost first
    if not frames:
        return Failure(description, True, dump)
    file, line = next((frame for frame in frames if _is_user_code(frame[0])), frames[0])
    # MPI may abort inside the engine's calls because another rank has been killed.
    is_in_engine = frames[0][0].parent == _PACKAGE_DIRECTORY / "engine"
    return Failure(f"{description} at {file}, line {line}", not is_in_engine, dump)


def _is_user_code(file: Path) -> bool:
    return not (is_library_file(str(file)) or file.is_relative_to(_PACKAGE_DIRECTORY))
