"""Find input files, cut them into splits, and open them."""

import glob
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mrmpi.errors import InputError
from mrmpi.io.disk import reading
from mrmpi.io.formats import PathName
from mrmpi.io.versions import File as File
from mrmpi.io.versions import check_unchanged, pin_version
from mrmpi.sizes import parse_bytes

Paths = PathName | Iterable[PathName]
_UNREAD = (
    ".7z",
    ".deflate",
    ".lz4",
    ".lzma",
    ".lzo",
    ".lzo_deflate",
    ".rar",
    ".snappy",
    ".tar",
    ".tar.bz2",
    ".tar.gz",
    ".tar.zst",
    ".tar.zstd",
    ".tbz",
    ".tbz2",
    ".tgz",
    ".txz",
    ".tzst",
    ".xz",
    ".zip",
)
_MIN_SPLIT_BYTES, _MAX_SPLIT_BYTES, _SPLITS_PER_RANK = 4 << 20, 64 << 20, 16
_OPENING_BYTES = 64 << 10  # Opening a file costs about as much as reading this.
_EXPANSION = 4  # of a compressed file


class Span(NamedTuple):
    """The records of a file that begin at these bytes. A compressed file is never cut."""

    file: File
    start: int
    stop: int


def as_names(paths: Paths) -> list[str]:
    return [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def find_files(names: Sequence[str]) -> list[File]:
    """The files that some names, folders and patterns stand for, each sorted by name."""
    files: list[File] = []
    for name in names:
        if os.path.lexists(name) or not glob.has_magic(name):
            matches = [name]
        else:
            matches = sorted(m for m in glob.glob(name, recursive=True) if not _hidden(m, name))
            if "**" in name:  # The pattern reaches into each folder by itself.
                matches = [match for match in matches if not os.path.isdir(match)]
        found = [file for match in matches for file in _walk(match, os.path.realpath(match), ())]
        if not found:
            raise InputError(f"no files {'are in' if os.path.isdir(name) else 'match'} {name}")
        files += found
    if not files:
        raise InputError("no input files were named")
    return files


def would_find_output(name: str, output: Path) -> bool:
    """Whether the absolute directory or pattern `name` will include the parts of `output`."""
    part = output / "part-00000"
    if os.path.lexists(name) or not glob.has_magic(name):
        root, pattern = Path(os.path.realpath(name)), "**"
    else:
        root = next(path for path in Path(name).parents if not glob.has_magic(str(path)))
        root, pattern = root.resolve(), str(Path(name).relative_to(root))
    if not part.is_relative_to(root):
        return False
    relative = part.relative_to(root)
    if any(component.startswith((".", "_")) for component in relative.parts):
        return False
    directories = [] if "**" in pattern else relative.parents[:-1]
    return any(path.full_match(pattern) for path in [relative, *directories])


def cut(
    files: Sequence[File], ranks: int, split_bytes: int | None, *, whole: bool = False
) -> list[list[Span]]:
    """Splits of about equal work: parts of large files, or several small ones."""
    if split_bytes is None:
        share = sum(_cost(file, file.size) for file in files) // (ranks * _SPLITS_PER_RANK)
        split_bytes = min(max(share, _MIN_SPLIT_BYTES), _MAX_SPLIT_BYTES)
    if (split_bytes := parse_bytes(split_bytes)) < 1:
        raise InputError(f"a split must have at least 1 byte, not {split_bytes}")
    splits: list[list[Span]] = []
    room = 0
    for file in files:
        parts = 1 if whole or file.codec else max(1, -(-file.size // split_bytes))
        for part in range(parts):
            span = Span(file, file.size * part // parts, file.size * (part + 1) // parts)
            if (cost := _cost(file, span.stop - span.start)) > room:
                splits.append([])
                room = split_bytes
            splits[-1].append(span)
            room -= cost
    return splits


class CheckedStream:
    """A stream that returns bytes only if they are of the file's pinned version."""

    def __init__(self, file: File, stream: Any) -> None:
        self._file, self._stream = file, stream

    def seek(self, offset: int) -> None:
        self._stream.seek(offset)

    def read(self, size: int) -> bytes:
        data: bytes = self._stream.read(size)
        self._check_read(len(data))
        return data

    def readinto(self, buffer: memoryview) -> int:
        byte_count: int = self._stream.readinto(buffer)
        self._check_read(byte_count)
        return byte_count

    def _check_read(self, byte_count: int) -> None:
        # Finding the end where it belongs needs no check, which saves an `open` for each file.
        if byte_count or self._file.codec or self._stream.tell() != self._file.size:
            check_unchanged([self._file])


@contextmanager
def open_file(file: File, *, any_kind: bool = False) -> Iterator[CheckedStream]:
    """The file's bytes, decompressed. The stream's errors become one line that names the file."""
    if file.name.lower().endswith(_UNREAD) and not any_kind:
        raise InputError(f"cannot read {file.name}: unpack it, or use gzip, bzip2 or zstd")
    with reading(file.name):
        try:
            with _open_stream(file) as stream:
                yield CheckedStream(file, stream)
        except OSError:
            check_unchanged([file])  # A change is the likelier cause, and the clearer message.
            raise


def fill(stream: CheckedStream, buffer: Any, start: int, size: int) -> int:
    """Read `size` bytes into a buffer, or what the stream has left. Returns how many came."""
    space, filled = memoryview(buffer)[start : start + max(size, 0)], 0
    while filled < len(space) and (got := stream.readinto(space[filled:])):
        filled += got
    return filled


def _open_stream(file: File) -> Any:
    if not file.codec:
        return open(file.path, "rb", buffering=0)
    import pyarrow as pa

    return pa.input_stream(file.path, compression=file.codec)


def _cost(file: File, size: int) -> int:
    return size * (_EXPANSION if file.codec else 1) + _OPENING_BYTES


def _hidden(match: str, pattern: str) -> bool:
    """Whether a wildcard stood for a name that marks a file as no part of the data."""
    spelled = set(pattern.split(os.sep))
    if os.path.basename(pattern).startswith((".", "_")):
        spelled.add(os.path.basename(match))
    return any(part.startswith((".", "_")) for part in set(match.split(os.sep)) - spelled)


def _walk(name: str, path: str, above: tuple[str, ...]) -> Iterator[File]:
    with reading(name):
        mode = os.stat(name).st_mode
        if stat.S_ISREG(mode):
            yield pin_version(name, path)
            return
        if not stat.S_ISDIR(mode):
            raise InputError(
                f"{name} is not a file or a folder; save a pipe's data to a file first"
            )
        entries = sorted(os.scandir(path), key=lambda entry: entry.name)
    if path in above:  # A link may lead back up.
        return
    for entry in entries:
        if entry.name.startswith((".", "_")):
            continue
        entry_name = os.path.join(name, entry.name)
        with reading(entry_name):
            if entry.is_file(follow_symlinks=False):  # known from the listing, without a `stat`
                yield pin_version(entry_name, entry.path)
            else:
                yield from _walk(entry_name, os.path.realpath(entry.path), (*above, path))
