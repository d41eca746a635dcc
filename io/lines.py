"""A text file as runs of whole lines, which different ranks can read."""

import bz2
import codecs
import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader, RawIOBase, TextIOWrapper
from itertools import chain, islice, pairwise, starmap
from math import isqrt
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO

from mrmpi.errors import InputError
from mrmpi.io.disk import reading
from mrmpi.io.versions import checking_unchanged, iterate_unchanged, pin_version

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_LEAST_SPAN_BYTES, _MOST_SPANS = 2 << 20, 4096
_CHUNK_CHARACTERS, _MAX_LINE_CHARACTERS = 3 << 18, 1 << 24


class Span(NamedTuple):
    start: int
    stop: int


class TextFile:
    """Its head, of `head_lines` lines, is left out of the chunks."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path, self.head_lines = name, path, 0
        self._seen_bytes = 0  # at most
        self._opener = _OPENERS.get(Path(name).suffix.lower())
        with reading(name):
            self.files = [pin_version(name, path)]
            with (self._opener or open)(path, "rb") as file:
                mark = file.read(2)
        self._is_wide = mark in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

    def first_lines(self) -> Iterator[tuple[int, str]]:
        """Those that are not blank, with their numbers. The caller checks `files` afterwards."""
        with self._text(None) as text:
            for number, line in enumerate(iter(lambda: self._line(text), ""), 1):
                self._seen_bytes += 4 * len(line) + 1
                if line.strip():
                    yield number, line

    def spans(self) -> list[Span]:
        """The first holds the head. A compressed file has only one."""
        size, starts = self.files[0].size, [0]
        step = max(
            size // _MOST_SPANS + 1, _LEAST_SPAN_BYTES, isqrt(size * _LEAST_SPAN_BYTES // 16)
        )
        with checking_unchanged(self.files), reading(self.name), self.path.open("rb") as file:
            while not (self._opener or self._is_wide):
                file.seek(max(starts[-1] + step, self._seen_bytes * bool(self.head_lines)))
                if not file.readline(_MAX_LINE_CHARACTERS).endswith(b"\n"):
                    break
                starts.append(file.tell())
        return list(starmap(Span, pairwise([*starts, size])))

    def chunks(self, span: Span) -> Iterator[str]:
        """Whole lines, without the end of the last."""
        return iterate_unchanged(self.files, self._read_chunks(span))

    def _read_chunks(self, span: Span) -> Iterator[str]:
        with self._text(span) as text:
            for _ in range(0 if span.start else self.head_lines):
                text.readline()
            while chunk := text.read(_CHUNK_CHARACTERS):
                yield (chunk + self._line(text)).removesuffix("\n")

    def parsed[T](
        self, span: Span, parse: Callable[[str], T], cause: Callable[[str], str] | None = None
    ) -> Iterator[T]:
        """`parse` of each chunk. If it raises `ValueError`, the first line that does is named."""
        for done, text in enumerate(self.chunks(span)):
            try:
                result = parse(text)
            except ValueError:
                earlier = self.chunks(Span(0, span.start)) if span.start else ()
                before = chain(earlier, islice(self.chunks(span), done))
                first = self.head_lines + sum(chunk.count("\n") + 1 for chunk in before) + 1
                raise self._fault(text, first, parse, cause) from None
            yield result

    def _fault(
        self, text: str, first: int, parse: Callable[[str], Any], cause: Callable[[str], str] | None
    ) -> InputError:
        for number, line in enumerate(text.split("\n"), first):
            try:
                parse(line)
            except ValueError as error:
                return InputError(f"{self.name}, line {number}: {cause(line) if cause else error}")
        return InputError(f"{self.name}: cannot read the lines from {first} on")

    def _line(self, text: TextIO) -> str:
        if len(line := text.readline(_MAX_LINE_CHARACTERS)) == _MAX_LINE_CHARACTERS:
            raise InputError(
                f"{self.name} has a line that is too long: the limit is 2^24 characters"
            )
        return line

    @contextmanager
    def _text(self, span: Span | None) -> Iterator[TextIO]:
        encoding = "utf-16" if self._is_wide else "utf-8" if span and span.start else "utf-8-sig"
        with reading(self.name), (self._opener or open)(self.path, "rb") as file:
            stream = BufferedReader(_Window(file, span)) if span and not self._opener else file
            try:
                # Names in another encoding stay distinct, and are written back as they came.
                with TextIOWrapper(stream, encoding, "surrogateescape") as text:
                    yield text
            except (zlib.error, UnicodeError) as error:
                raise OSError(str(error)) from None


class _Window(RawIOBase):
    def __init__(self, file: BinaryIO, span: Span) -> None:
        self._file, self._stop = file, span.stop
        file.seek(span.start)

    def readable(self) -> bool:
        return True

    def readinto(self, space: Any) -> int:
        data = self._file.read(min(len(space), self._stop - self._file.tell()))
        space[: len(data)] = data
        return len(data)
