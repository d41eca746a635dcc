"""A shard's copies: read whichever is good, and make more."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mrmpi.errors import StoreError
from mrmpi.io.disk import flush, opened, read_exactly, reason, write_fully
from mrmpi.io.store.hosts import HOSTS
from mrmpi.io.store.manifest import Copy
from mrmpi.kernels.arrays import Array

_PIECE_BYTES = 2 << 20


class Shards(ABC):
    """What stores of both kinds have. Each shard has `copies` and a `size`."""

    name: str
    folder: Path
    shards: Sequence[Any]
    bad_copies: set[Copy]

    @abstractmethod
    def verify(self, shard: Any, copy: Copy) -> None:
        """Read every byte of a copy, and raise `OSError` if any has changed."""

    def fault(self, shard: Any, copy: Copy) -> str | None:
        try:
            self.verify(shard, copy)
        except (OSError, EOFError) as error:
            return self._describe(copy, error)
        return None

    def require_shards(self) -> None:
        """Fail now, rather than deep into a job, if a shard here is missing or cut short."""
        for shard in self.shards:
            if not any(HOSTS.get().distance(copy.host) for copy in shard.copies):
                self.from_any(shard, lambda copy, size=shard.size: self.part_of(copy, size, 0, 0))  # type: ignore[misc]

    def from_any[T](self, shard: Any, read: Callable[[Copy], T]) -> T:
        """`read` the nearest copy, or if that fails the next."""
        hosts, faults = HOSTS.get(), {}
        for copy in sorted(
            shard.copies, key=lambda c: (c in self.bad_copies, hosts.distance(c.host))
        ):
            try:
                result = read(copy)
            except (OSError, EOFError) as error:
                faults[copy] = self._describe(copy, error)
                continue
            for bad in faults.keys() - self.bad_copies:
                self.bad_copies.add(bad)
                hosts.warn(f"{faults[bad]}; using another copy until you run mrmpi store repair")
            return result
        raise StoreError("; ".join(faults.values()))

    def part_of(self, copy: Copy, size: int, offset: int, count: int) -> Array:
        return HOSTS.get().call(copy.host, _read, self.folder / copy.path, size, offset, count)

    def _describe(self, copy: Copy, error: BaseException) -> str:
        shard = f"shard {Path(self.name, copy.path)}"
        if HOSTS.get().distance(copy.host) > 1:
            return f"{shard} is on {copy.host}, where the job has no rank"
        place = f" on {copy.host}" if copy.host else ""
        return f"{shard}{place} is missing or damaged: {reason(error)}"


def duplicate(folder: Path, source: Copy, target: Copy, size: int) -> None:
    """Copy a shard from one host to another. It has its name only once it is on the disk."""
    hosts, path = HOSTS.get(), folder / target.path
    new = path.with_name(f"new-{os.urandom(4).hex()}-{path.name}")
    for offset, piece in pieces(folder, source, size):
        hosts.call(target.host, _write, new, offset, piece)
    hosts.call(target.host, _rename, new, path)


def pieces(folder: Path, copy: Copy, size: int) -> Iterator[tuple[int, Array]]:
    for offset in range(0, size, _PIECE_BYTES):
        count = min(_PIECE_BYTES, size - offset)
        yield offset, HOSTS.get().call(copy.host, _read, folder / copy.path, size, offset, count)


@contextmanager
def opened_shard(path: Path, expected_size: int) -> Iterator[int]:
    with opened(path, os.O_RDONLY) as descriptor:
        if (size := os.fstat(descriptor).st_size) != expected_size:
            raise OSError(f"it has {size} bytes instead of {expected_size}")
        yield descriptor


def _read(path: Path, size: int, offset: int, count: int) -> Array:
    with opened_shard(path, size) as descriptor:
        read_exactly(descriptor, (data := np.empty(count, np.uint8)).data, offset)
    return data


def _write(path: Path, offset: int, data: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with opened(path, os.O_WRONLY | os.O_CREAT) as descriptor:
        write_fully(descriptor, data.data, offset)


def _rename(new: Path, path: Path) -> None:
    flush(new)
    new.replace(path)
    flush(path.parent)
