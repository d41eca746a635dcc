"""An output is built in a hidden folder beside its place, and moved there only when complete."""

import glob
import os
import shutil
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from mrmpi.errors import OutputError
from mrmpi.io.disk import flush, writing
from mrmpi.io.store.manifest import MANIFEST_NAME

SUCCESS_NAME = "_SUCCESS"
_RESULT = "result"


@dataclass
class Draft(ABC):
    """An unfinished output. One rank creates and commits it; every rank gets a copy."""

    name: str  # as the user wrote it
    target: Path
    overwrite: bool
    token: str = field(default_factory=lambda: os.urandom(8).hex(), kw_only=True)

    def __post_init__(self) -> None:
        if not self.target.name:
            raise OutputError("the output cannot be the root folder")

    @property
    def folder(self) -> Path:
        return hidden_beside(self.target, f"partial-{self.token}")

    @property
    def result(self) -> Path:
        """The file or folder that will be moved."""
        return self.folder / _RESULT

    @abstractmethod
    def check(self) -> None:
        """Refuse a target whose replacing would lose anything that the user has not given up."""

    @abstractmethod
    def allocate(self) -> None: ...

    @abstractmethod
    def _move(self) -> None: ...

    @contextmanager
    def room(self) -> Iterator[Path]:
        """A folder for one attempt's files, which are no part of the result until `accept`."""
        with writing(self.name):
            (room := self.folder / f"attempt-{os.urandom(6).hex()}").mkdir()
        try:
            yield room
        except BaseException:
            shutil.rmtree(room, ignore_errors=True)
            raise

    def accept(self, room: Path) -> None:
        with writing(self.name):
            for path in list(room.iterdir()):
                path.replace(self.result / path.name)
            room.rmdir()

    def commit(self) -> None:
        self.check()  # Another job may have been here since.
        self._move()
        flush(self.target.parent)

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def hidden_beside(path: Path, role: str) -> Path:
    name = path.name
    if len(name) > 50:
        name = f"{name:.40}-{zlib.crc32(os.fsencode(name)):08x}"
    return path.with_name(f".{name}.{role}")


def earlier_drafts(target: Path) -> dict[str, Path]:
    """The folders of all drafts of an output, by token."""
    prefix = hidden_beside(target, "partial-").name
    found = target.parent.glob(glob.escape(prefix) + "[0-9a-f]" * 16)
    return {path.name.removeprefix(prefix): path for path in found}


def is_uncommitted(folder: Path) -> bool:
    return (folder / _RESULT).is_dir()


def identity(output: Path) -> list[int] | None:
    """What tells a finished output from any other of its name. It survives the move."""
    for path in output / MANIFEST_NAME, output / SUCCESS_NAME, output:
        with suppress(OSError):
            status = path.stat()
            return [status.st_ino, status.st_size, status.st_mtime_ns]
    return None
