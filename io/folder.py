"""An output that is a folder of parts."""

import ctypes
import os
import re
from collections.abc import Iterable
from pathlib import Path

from mrmpi.errors import CheckpointError, OutputError
from mrmpi.io.disk import WriteBehind, flush, write_fully
from mrmpi.io.draft import SUCCESS_NAME, Draft
from mrmpi.io.formats import PathName
from mrmpi.io.store.manifest import MANIFEST_NAME
from mrmpi.kernels.arrays import Array

_OUR_FILES = re.compile(
    rf"part-\d+(\.parquet)?|shard-\d+(-copy\d+)?\.h5|{SUCCESS_NAME}|{MANIFEST_NAME}"
)
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class FolderDraft(Draft):
    @classmethod
    def of(cls, given: PathName, overwrite: bool, inputs: Iterable[str]) -> FolderDraft:
        if not (name := os.fspath(given)):
            raise OutputError("the output's name is empty")
        draft = cls(name, Path(os.path.realpath(name)), overwrite)
        for used in inputs:
            if os.path.join(used, "").startswith(os.path.join(draft.target, "")):
                raise OutputError(f"the output {name} is or holds an input ({used})")
        return draft

    def allocate(self) -> None:
        self.result.mkdir(parents=True)

    def seal(self, files: int) -> None:
        """The parts must be on the disk already."""
        if missing := files - len(set(os.listdir(self.result)) - {SUCCESS_NAME}):
            raise CheckpointError(f"{missing} parts of {self.name} have gone from {self.folder}")
        (self.result / SUCCESS_NAME).touch()
        flush(self.result)

    def _move(self) -> None:
        old = self.folder / "replaced"
        if not (self.overwrite and self.target.exists()):
            self.result.rename(self.target)
        elif _exchange(self.result, self.target):
            self.result.rename(old)
        else:
            self.target.rename(old)
            try:
                self.result.rename(self.target)
            except BaseException:
                old.rename(self.target)
                raise

    def check(self) -> None:
        name, path = self.name, self.target
        if not path.parent.is_dir():
            raise OutputError(f"cannot write {name}: there is no folder {path.parent}")
        if path == Path.cwd():
            raise OutputError("the output cannot be the current folder; name a new one")
        if path.exists() and not path.is_dir():
            raise OutputError(f"{name} is a file, but the output is a folder")
        entries = sorted(path.iterdir()) if path.exists() else []
        if entries and not self.overwrite:
            raise OutputError(f"the output {name} exists; pass --overwrite to replace it")
        finished = (path / SUCCESS_NAME).exists()
        for entry in entries:
            if not (finished and entry.is_file() and _OUR_FILES.fullmatch(entry.name)):
                raise OutputError(
                    f"{name} holds {entry.name}, which is no part of a finished result, "
                    "so it will not be replaced"
                )


def _exchange(a: Path, b: Path) -> bool:
    """Swap two folders in one step, if the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and not rename(_AT_FDCWD, bytes(a), _AT_FDCWD, bytes(b), _RENAME_EXCHANGE))


def write_part(path: Path, blocks: Iterable[Array]) -> None:
    """Write a new file, and put it on the disk."""
    with open(path, "xb", buffering=0) as file:
        behind, size = WriteBehind(path), 0
        for block in blocks:
            write_fully(file.fileno(), block.data, size)
            behind.add([(size, len(block))])
            size += len(block)
        os.fsync(file.fileno())
