"""Files that a job has done with, and that stay on the disk only for its checkpoints."""

import shutil
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mrmpi.engine.spill import FrameFile

_LOOK_EVERY_SECONDS = 0.1


class Leftovers:
    """One rank's. The other ranks are taken to have as many."""

    def __init__(self, folder: Path, ranks: int) -> None:
        self._folder, self._ranks = folder, ranks
        self.names: set[str] = set()
        self._in_use = weakref.WeakValueDictionary[str, FrameFile]()
        self._looked, self._crowding = 0.0, False

    def watch(self, files: Iterable[FrameFile]) -> None:
        self._in_use.update({file.name: file for file in files})
        self.names.update(self._in_use)

    def forget(self) -> None:
        """For when a new checkpoint has replaced all the others."""
        self.names, self._crowding = set(self._in_use), False

    def crowd_the_disk(self) -> bool:
        """Whether they take more than is free, as they do before they can fill the disk."""
        if not self._crowding and time.monotonic() - self._looked >= _LOOK_EVERY_SECONDS:
            self._looked = time.monotonic()
            with suppress(OSError):
                size = self._ranks * sum(map(self._size, self.names - set(self._in_use)))
                self._crowding = size > 0 and size > shutil.disk_usage(self._folder).free
        return self._crowding

    def _size(self, name: str) -> int:
        try:
            return (self._folder / name).stat().st_size
        except FileNotFoundError:
            self.names.remove(name)
            return 0
