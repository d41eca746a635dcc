"""Batches that do not fit in memory wait in scratch files, which a checkpoint can adopt."""

import os
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash

from mrmpi.engine import frames
from mrmpi.engine.memory import Budget, Claim
from mrmpi.errors import CheckpointError, OutputError
from mrmpi.io.disk import WriteBehind, opened, read_exactly, write_fully
from mrmpi.kernels.columns import BATCH_BYTES, Column, compact, size_bytes
from mrmpi.phases import Phase

if TYPE_CHECKING:
    from mrmpi.engine.worker import Worker

_PIECE_BYTES = 4 << 20


class FrameFile:
    """A file of frames, which only grows."""

    def __init__(self, path: Path | None = None) -> None:
        self.name = path.name if path else f"data-{os.urandom(6).hex()}"  # in a checkpoint
        self.size_bytes = 0
        self._path = path
        self._descriptor: int | None = None
        self._lock = threading.Lock()

    def write(self, frame: list[memoryview], behind: WriteBehind | None = None) -> Spilled:
        digest = xxhash.xxh3_64()
        with self._lock:
            descriptor, start = self._opened(os.O_RDWR | os.O_CREAT), self.size_bytes
            for whole in frame:
                for at in range(0, len(whole), _PIECE_BYTES):
                    digest.update(piece := whole[at : at + _PIECE_BYTES])
                    write_fully(descriptor, piece, self.size_bytes)
                    if behind:
                        behind.add([(self.size_bytes, len(piece))])
                    self.size_bytes += len(piece)
            return Spilled(self, start, self.size_bytes - start, digest.intdigest())

    def read(self, offset: int, size: int, checksum: int) -> Column:
        frame = np.empty(size, np.uint8)
        with Phase("spill"), suppress(EOFError, FileNotFoundError):
            read_exactly(self._opened(os.O_RDONLY), frame.data, offset)
        if xxhash.xxh3_64_intdigest(frame.data) != checksum:
            raise CheckpointError(f"{self._path or 'a scratch file'} is damaged")
        return frames.decode(frame)

    def persist(self, folder: Path, size: int) -> None:
        """Put the first `size` bytes on the disk in `folder`: by a link, or else as a copy."""
        source, target = self._opened(os.O_RDONLY), folder / self.name
        with suppress(OSError), opened(folder, os.O_RDONLY) as place:
            os.link(f"/proc/self/fd/{source}", self.name, dst_dir_fd=place)
        with opened(target, os.O_WRONLY | os.O_CREAT) as descriptor:
            behind = WriteBehind(target)
            for at in range(os.fstat(descriptor).st_size, size, _PIECE_BYTES):
                piece = memoryview(bytearray(min(_PIECE_BYTES, size - at)))
                read_exactly(source, piece, at)
                write_fully(descriptor, piece, at)
                behind.add([(at, len(piece))])
            os.fsync(descriptor)

    def _opened(self, flags: int) -> int:
        if self._descriptor is None:
            self._descriptor = self._open(flags)
            weakref.finalize(self, os.close, self._descriptor)
        return self._descriptor

    def _open(self, flags: int) -> int:
        assert self._path
        return os.open(self._path, flags, 0o600)


class SpillFile(FrameFile):
    """A scratch file without a name, so that it goes away however the process ends."""

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self._worker = worker

    def append(self, batch: Column) -> Spilled:
        try:
            with Phase("spill"):
                spilled = self.write(self._worker.encode(batch))
        except OSError as error:
            raise OutputError(
                f"cannot spill to {self._folder}: {error.strerror}; "
                "choose another folder with --scratch"
            ) from None
        self._worker.stats.spilled_bytes += spilled.size
        return spilled

    @property
    def _folder(self) -> Path:
        return self._worker.scratch or Path(tempfile.gettempdir())

    def _open(self, flags: int) -> int:
        with suppress(OSError, AttributeError):  # Only this kind can be linked to later.
            return os.open(self._folder, os.O_TMPFILE | os.O_RDWR, 0o600)
        with tempfile.TemporaryFile(prefix="mrmpi-", dir=self._folder) as file:
            return os.dup(file.fileno())


class Spilled(NamedTuple):
    file: FrameFile
    offset: int
    size: int
    checksum: int

    def load(self) -> Column:
        return self.file.read(self.offset, self.size, self.checksum)


@dataclass
class InMemory:
    batch: Column
    claim: Claim | None = None
    saved: Spilled | None = None  # its copy in a checkpoint, which later ones share

    def load(self) -> Column:
        return self.batch


Kept = InMemory | Spilled


def keep(worker: Worker, batch: Column, overflow: SpillFile) -> Kept:
    """Hold a batch from round to round: in memory if the budget allows, else in `overflow`."""
    if (claim := lasting_claim(worker.budget, size_bytes(batch))) is None:
        return overflow.append(batch)
    return InMemory(compact(batch), claim)


def lasting_claim(budget: Budget, size: int) -> Claim | None:
    limits, size = budget.limits, size + BATCH_BYTES
    room = min(limits.lasting_bytes - budget.lasting_bytes, limits.pool_bytes - budget.held_bytes)
    return Claim(budget, size, lasting=True) if size <= room else None


class Pending:
    """What an attempt has made, until it commits."""

    def __init__(self, worker: Worker) -> None:
        self._budget, self._overflow = worker.budget, SpillFile(worker)
        self._batches: deque[Kept] = deque()
        self._held_bytes = 0

    def add(self, batch: Column) -> None:
        budget, size = self._budget, size_bytes(batch) + BATCH_BYTES
        pool = budget.limits.pool_bytes
        # Up to a quarter of the pool, the inbox gives way: it would spill these records anyway.
        if self._held_bytes + size <= pool // 4 or (
            budget.held_bytes + size <= pool and budget.make_resident_room(size)
        ):
            self._batches.append(InMemory(batch, Claim(budget, size)))
            self._held_bytes += size
        else:
            self._batches.append(self._overflow.append(batch))

    def drain(self) -> Iterator[Column]:
        while self._batches:
            yield self._batches.popleft().load()
