"""Pin an input file to one version, and detect that it has changed.

A reader checks the version *after* it reads and before it uses the bytes, since a write updates
the modification time before the data. Only close-to-open consistency is assumed, as on NFS: `stat`
of a path and `fstat` of an old descriptor may both be stale, so each check opens the file anew.
"""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from mrmpi.errors import InputError
from mrmpi.io.disk import reason

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
_SECOND_NS = 1_000_000_000
_CLOCK_TICK_NS = 10_000_000  # the longest interval between two timestamps of the kernel


class File(NamedTuple):
    """One version of a file. It has no device number, since that differs between hosts."""

    name: str  # as the user would write it
    path: str  # absolute, with links followed
    size: int
    modified_ns: int = 0
    inode: int = 0
    status_changed_ns: int = 0

    @property
    def codec(self) -> str | None:
        return _CODECS.get(os.path.splitext(self.name)[1].lower())

    def __repr__(self) -> str:
        """Checkpoints hash this. It omits `status_changed_ns`, which a rename or chmod updates."""
        return f"File{self[:-1]}"

    def is_same_version(self, other: File) -> bool:
        # A replacement changes both. Alone, the inode changes on some FUSE and SMB mounts.
        is_replaced = (
            self.inode != other.inode and self.status_changed_ns != other.status_changed_ns
        )
        return self.size == other.size and self.modified_ns == other.modified_ns and not is_replaced


def make_changed_error(name: str, cause: str) -> InputError:
    return InputError(f"{name} changed while it was being read: {cause}")


def read_version(name: str, path: str | os.PathLike[str]) -> File:
    """The file as it is now. Raises `OSError` if it cannot be opened."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return File(
        name, os.fspath(path), status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns
    )


def pin_version(name: str, path: str | os.PathLike[str]) -> File:
    """Like `read_version`, but return only once a later write would get another timestamp."""
    file = read_version(name, path)
    # Lustre, for one, keeps whole seconds.
    resolution_ns = _CLOCK_TICK_NS + (0 if file.modified_ns % _SECOND_NS else _SECOND_NS)
    age_ns = time.time_ns() - file.modified_ns
    if abs(age_ns) < resolution_ns:
        time.sleep((resolution_ns - age_ns) / _SECOND_NS)
    return file


def check_unchanged(files: Iterable[File]) -> None:
    """Raise `InputError` unless each path still leads to its version."""
    for file in files:
        try:
            current = read_version(file.name, file.path)
        except OSError as error:
            raise make_changed_error(file.name, reason(error)) from None
        _check_same_version(file, current)


def check_same_versions(expected: Sequence[File], actual: Sequence[File]) -> None:
    """Raise `InputError` unless two ranks have opened the same versions of an input."""
    for expected_file, actual_file in zip(expected, actual, strict=False):
        _check_same_version(expected_file, actual_file)
    if extra_files := [*expected[len(actual) :], *actual[len(expected) :]]:
        raise make_changed_error(extra_files[0].name, "only some ranks found it")


@contextmanager
def checking_unchanged(files: Sequence[File]) -> Iterator[None]:
    """Check the files after a block that reads them, also if it fails: a change may be why."""
    try:
        yield
    except Exception:
        check_unchanged(files)
        raise
    check_unchanged(files)


def iterate_unchanged[T](files: Sequence[File], items: Iterable[T]) -> Iterator[T]:
    """The items that a reader makes from some files, with a check before each is passed on."""
    with checking_unchanged(files):
        for item in items:
            check_unchanged(files)
            yield item


def _check_same_version(expected: File, actual: File) -> None:
    if expected.is_same_version(actual):
        return
    if expected.size != actual.size:
        cause = f"its size went from {expected.size} to {actual.size} bytes"
    elif expected.modified_ns != actual.modified_ns:
        cause = "its modification time is different"
    else:
        cause = "another file has replaced it"
    raise make_changed_error(expected.name, cause)
