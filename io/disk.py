"""Read, write and flush the bytes of any file, and name the file in the system's complaints."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mrmpi.errors import InputError, OutputError

Extent = tuple[int, memoryview]  # an offset in a file, and the bytes that belong there
_LONG_SPAN_BYTES, _BEHIND_BYTES = 16 << 10, 32 << 20


def read_exactly(descriptor: int, space: memoryview, offset: int) -> None:
    while (count := os.preadv(descriptor, [space], offset)) < len(space):
        if not count:
            raise EOFError("it ends too early")
        space, offset = space[count:], offset + count


def write_fully(descriptor: int, data: memoryview, offset: int) -> None:
    while (count := os.pwrite(descriptor, data, offset)) < len(data):
        data, offset = data[count:], offset + count


def write_extents(path: Path, extents: Iterable[Extent]) -> None:
    with opened(path, os.O_WRONLY) as descriptor:
        for offset, data in extents:
            write_fully(descriptor, data, offset)


class WriteBehind:
    """Starts written bytes on their way to the disk, and later drops them from the page cache.

    The cache then reuses a few pages instead of claiming new ones, which is several times faster,
    and the final flush has little left to do.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._recent: deque[tuple[int, int]] = deque()
        self._recent_bytes = 0

    def add(self, spans: Iterable[tuple[int, int]]) -> None:
        """Each span is an offset and a size. Short ones are left for the cache to join."""
        due = [span for span in spans if span[1] >= _LONG_SPAN_BYTES]
        if not (due and hasattr(os, "posix_fadvise")):
            return
        self._recent.extend(due)
        self._recent_bytes += sum(size for _, size in due)
        while self._recent_bytes > _BEHIND_BYTES:
            due.append(self._recent.popleft())
            self._recent_bytes -= due[-1][1]
        with opened(self._path, os.O_RDONLY) as descriptor:
            for offset, size in due:  # The advice writes dirty pages, and drops clean ones.
                os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


def flush(path: Path) -> None:
    """Put a file's data, or a folder's names, on the disk."""
    with opened(path, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)


@contextmanager
def opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the system's complaints about a file into one line that names it."""
    try:
        yield
    except (OSError, EOFError) as error:
        raise InputError(f"cannot read {name}: {reason(error)}") from None


@contextmanager
def writing(name: str) -> Iterator[None]:
    """Turn the system's complaints about an output into one line that names it."""
    try:
        yield
    except (OSError, RuntimeError) as error:  # h5py raises both for a full disk.
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else reason(error)
        raise OutputError(f"cannot write {name}: {cause}") from None


def reason(error: BaseException) -> str:
    return str(getattr(error, "strerror", None) or error).partition("\n")[0]
