"""A checkpoint's folder.

Each rank writes an index, last of all, that names the data files that it needs. A generation
counts once every rank's index is there, so no rank has to wait for another's disk.
"""

import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from mrmpi.io.disk import flush
from mrmpi.io.locks import Lock

_INDEX = re.compile(r"index-(\d+)-(\d+)-of-(\d+)")
_LOCK, _MADE, OUTPUTS = "lock", "made-its-parent", "outputs"
REJECTION = "rejection"  # It names an index that proved to be another job's during its replay.


class Index(NamedTuple):
    head: dict[str, Any]  # JSON, which says whose checkpoint this is before anything is unpickled
    body: bytes


class CheckpointFolder:
    """Any rank may `write`. The rest is for rank 0."""

    def __init__(self, parent: Path, number: int) -> None:
        self.path, self._number = parent / f"mrmpi-job-{number}", number
        self._lock: Lock | None = None

    def claim(self) -> None:
        made = not self.path.parent.exists()
        self.path.parent.mkdir(exist_ok=True)
        self.path.mkdir(0o700, exist_ok=True)
        if made:
            (self.path / _MADE).touch()
        self._lock = Lock(self.path / _LOCK)

    def list_later_directories(self) -> list[CheckpointFolder]:
        """Those of the contexts that the same script opens after this one."""
        suffixes = [path.name.rpartition("-")[2] for path in self.path.parent.glob("mrmpi-job-*")]
        numbers = [int(suffix) for suffix in suffixes if suffix.isdecimal()]
        return [CheckpointFolder(self.path.parent, n) for n in numbers if n > self._number]

    @staticmethod
    def index_name(generation: int, rank: int, size: int) -> str:
        return f"index-{generation}-{rank}-of-{size}"

    def write(self, name: str, index: Index, *, durable: bool = True) -> None:
        data = json.dumps(index.head).encode() + b"\n" + index.body
        (new := self.path / f"new-{name}").write_bytes(xxhash.xxh3_64_digest(data) + data)
        if durable:
            flush(new)
        new.replace(self.path / name)
        if durable:
            flush(self.path)

    def read(self, name: str) -> Index:
        """Raises `OSError` with the reason, if it cannot be trusted."""
        status, data = self.path.stat(), (self.path / name).read_bytes()
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise OSError("another user could have written it")
        if xxhash.xxh3_64_digest(data[8:]) != data[:8]:
            raise OSError(f"{name} is damaged")
        head, _, body = data[8:].partition(b"\n")
        return Index(json.loads(head), body)

    def latest(self) -> tuple[int, list[str]]:
        """The highest generation that was begun, and the indexes of the last complete one."""
        found = defaultdict[tuple[int, int], set[int]](set)
        for match in filter(None, map(_INDEX.fullmatch, os.listdir(self.path))):
            generation, rank, size = map(int, match.groups())
            found[generation, size].add(rank)
        complete = [key for key, ranks in found.items() if len(ranks) == key[1]]
        generation, size = max(complete, default=(0, 0))
        names = [self.index_name(generation, rank, size) for rank in range(size)]
        return max(found, default=(0, 0))[0], names

    def missing(self, index: Index) -> str | None:
        """A file that an index needs, and that is gone or cut short."""
        for name, size in index.head["files"].items():
            path = self.path / name
            if not path.exists() or path.stat().st_size < size:
                return str(path)
        return None

    def others(self, needed: Collection[str]) -> list[Path]:
        """What can be deleted, with the indexes first, so that none outlives its data."""
        names = set(os.listdir(self.path)) - {*needed, _LOCK, _MADE, OUTPUTS}
        return [self.path / name for name in sorted(names, reverse=True)]

    def release(self) -> None:
        if self._lock:
            self._lock.release()

    def remove(self) -> None:
        made = (self.path / _MADE).exists()
        with suppress(OSError):
            for path in self.others(()):
                path.unlink()
        self.release()
        shutil.rmtree(self.path, ignore_errors=True)
        with suppress(OSError):
            if made:
                self.path.parent.rmdir()
