"""How ranks tell their supervisor their process ids, and how they ended: a file for each."""

import os
import shutil
import signal
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mrmpi.engine import launcher
from mrmpi.errors import Stopped

VARIABLE = "MRMPI_SUPERVISOR"  # its process id, a colon, and the folder
# It names a file in which the ranks of a batch job say how they ended. srun's status cannot tell
# an error in the job, which would only recur, from a crash.
VERDICT = "MRMPI_VERDICT"
# It holds a random token that every launch and relaunch of one invocation shares.
INVOCATION = "MRMPI_INVOCATION"
_POLL_SECONDS = 0.25


class Heartbeat:
    def __init__(self) -> None:
        # Taken out, so that an mrmpi inside a user's mapper does not speak for this rank.
        supervisor, _, folder = os.environ.pop(VARIABLE, "").partition(":")
        self.supervised = bool(folder)
        self._path = Path(folder, f"{launcher.launched_rank() or 0}-{os.getpid()}")
        self._heard = self.supervised and self._path.parent.is_dir()  # It is not on other hosts.
        self._verdict = os.environ.pop(VERDICT, None)
        self._pid = os.getpid()
        if self._heard:
            self._path.touch()
            watch = partial(self._exit_with_supervisor, int(supervisor))
            threading.Thread(target=watch, daemon=True).start()

    def ended(self, status: int) -> None:
        if os.getpid() != self._pid:  # A forked child does not speak for the rank.
            return
        # All ranks share a batch job's file, so they write only what rank 0 may not know.
        speaks = not launcher.launched_rank() or status not in (0, Stopped.STATUS)
        for path in filter(None, [self._heard and self._path, speaks and self._verdict]):
            with suppress(OSError), open(path, "a") as file:
                file.write(f"{status:3}\n")

    def _exit_with_supervisor(self, supervisor_pid: int) -> None:
        while is_alive(supervisor_pid):
            time.sleep(_POLL_SECONDS)
        shutil.rmtree(self._path.parent, ignore_errors=True)
        # MPICH's mpiexec heeds only a signal, and would leave the rest waiting inside MPI_Init.
        os.kill(os.getpid(), signal.SIGKILL)


class Pulse(NamedTuple):
    rank: int
    pid: int
    status: int | None

    @classmethod
    def all_in(cls, folder: Path) -> list[Pulse]:
        pulses = []
        for path in folder.glob("*-*"):
            (rank, pid), said = map(int, path.name.split("-")), path.read_text().split()
            pulses.append(cls(rank, pid, int(said[0]) if said else None))
        return pulses


def is_alive(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False
