"""A lock that ends with its process, so that two jobs do not write the same thing."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

_PATIENCE_SECONDS = 1.0  # A process that was just killed may hold it a moment longer.
# Set after a crash. A network file system holds a dead host's locks until their lease ends.
AFTER_CRASH, _LEASE_SECONDS = "MRMPI_AFTER_CRASH", 180.0


class Lock:
    """Raises `BlockingIOError` if another holds it. Some file systems have no locks to hold."""

    def __init__(self, path: Path) -> None:
        self._path, self.held = path, False
        deadline = time.monotonic() + (
            _LEASE_SECONDS if AFTER_CRASH in os.environ else _PATIENCE_SECONDS
        )
        while True:
            self._file = open(path, "ab", buffering=0)  # noqa: SIM115
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder deletes the file, perhaps just after it was opened here.
                self.held = os.path.samestat(os.fstat(self._file.fileno()), path.stat())
            except BlockingIOError, FileNotFoundError:
                pass
            except OSError:
                return
            if self.held:
                return
            self._file.close()
            if time.monotonic() > deadline:
                raise BlockingIOError
            time.sleep(0.02)

    def release(self) -> None:
        if not self._file.closed:
            with suppress(OSError):
                self._path.unlink()
            self._file.close()
