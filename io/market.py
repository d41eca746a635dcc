"""Matrix Market files, streamed so that they may be larger than memory.

SciPy's reader needs the whole file, and would read `1,5` as 1.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrmpi.errors import InputError, IntegerOverflowError
from mrmpi.io.grid import Grid, Shape
from mrmpi.io.lines import Span, TextFile
from mrmpi.io.matrix import Entries, Listing, Matrix
from mrmpi.io.opening import Spread
from mrmpi.io.plain import plain_columns
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.casting import cast

_FIELDS = {
    "real": "f8",
    "double": "f8",
    "complex": "c16",
    "integer": "i8",
    "unsigned-integer": "u8",
    "pattern": "i8",
}
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")
_WRITTEN_ENTRIES = 1 << 16
_DTYPE_COMMENT, _RECORDED_DTYPES = "% mrmpi dtype: ", ("int32", "uint32")


class Tally(NamedTuple):
    entries: int = 0
    side: int = 0  # of the diagonal, for the first entry that is off it

    def plus(self, later: Tally) -> Tally:
        return Tally(self.entries + later.entries, self.side or later.side)


class MarketFile(Listing):
    """A span of it can be read once the spans before it have been surveyed."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self._file = name, TextFile(name, path)
        with closing(self._header()) as lines:
            layout, self._field, self._symmetry = self._banner(next(lines, ""))
            self.sparse = layout == "coordinate"
            self._dtype_name = _FIELDS[self._field]
            rows, columns, *listed = self._sizes(lines)
        super().__init__(name, (rows, columns), self._dtype_name, [path])
        self.files = self._file.files
        if self._symmetry != "general" and rows != columns:
            raise InputError(f"{name} is {self._symmetry}, but {rows}x{columns} is not square")
        self._side = rows - (self._symmetry == "skew-symmetric")  # of the triangle in an array
        dense = (
            rows * columns if self._symmetry == "general" else self._side * (self._side + 1) // 2
        )
        values = {"pattern": [], "complex": [("value", "f8"), ("imaginary", "f8")]}
        self._columns = [("row", "i8"), ("column", "i8")] * self.sparse
        self._columns += values.get(self._field, [("value", _FIELDS[self._field])])
        self._expected = listed[0] if self.sparse else dense

    def parts(self, spread: Spread) -> list[Callable[[], Iterator[Entries]]]:
        spans = self._file.spans()
        surveys = spread(len(spans) - 1, lambda number: self._survey(spans[number]))
        before = accumulate(surveys, Tally.plus, initial=Tally())
        return [
            partial(self._entries, span, tally, is_last=span is spans[-1])
            for span, tally in zip(spans, before, strict=True)
        ]

    def _survey(self, span: Span) -> Tally:
        """What a span holds, without parsing it."""
        tally = Tally()
        for text in self._file.chunks(span):
            side = tally.side
            if self.sparse and self._symmetry != "general" and not side:
                side = next(filter(None, map(_side_of, _filled(text))), 0)
            tally = Tally(tally.entries + _count_filled(text), side)
        return tally

    def _entries(self, span: Span, before: Tally, *, is_last: bool) -> Iterator[Entries]:
        """The entries, counting from 0, with those that symmetry implies."""
        seen, triangles = before.entries, {before.side}
        for table in self._file.parsed(span, self._parse, self._cause):
            if seen + len(table) > self._expected:
                raise InputError(
                    f"{self.name} has more than the {self._expected} entries it claims"
                )
            entries = Entries(*self._positions(table, seen), self._values(table))
            seen += len(table)
            yield entries
            if self._symmetry != "general":
                triangles |= set(np.unique(np.sign(entries.rows - entries.columns)))
                if triangles >= {-1, 1}:
                    raise InputError(
                        f"{self.name} is {self._symmetry} but lists entries on both sides of the "
                        "diagonal; if it lists them all, call it general"
                    )
                yield self._mirror(entries)
        if is_last and seen < self._expected:
            raise InputError(f"{self.name} is truncated: it has {seen} of {self._expected} entries")

    def _header(self) -> Generator[str]:
        for number, line in self._file.first_lines():
            self._file.head_lines = number
            yield line

    def _banner(self, line: str) -> list[str]:
        words = line.lower().lstrip("% \t").split()
        allowed = ["matrixmarket"], ["matrix"], ["coordinate", "array"], _FIELDS, _SYMMETRIES
        valid = len(words) == 5 and all(
            map(lambda word, known: word in known, words, allowed, strict=True)
        )
        if not valid or words[2:4] == ["array", "pattern"]:
            raise InputError(
                f"{self.name}, line {max(self._file.head_lines, 1)}: expected a banner such as "
                f"'%%MatrixMarket matrix coordinate real general', but found {line.strip()!r:.70}"
            )
        return words[2:]

    def _sizes(self, lines: Iterator[str]) -> list[int]:
        for line in lines:
            recorded = line.removeprefix(_DTYPE_COMMENT).strip()
            if self._field == "integer" and recorded in _RECORDED_DTYPES:
                self._dtype_name = recorded
            if not (words := line.partition("%")[0].split()):
                continue
            if len(words) == 2 + self.sparse and all(w.isdecimal() and len(w) < 20 for w in words):
                return list(map(int, words))
            raise InputError(
                f"{self.name}, line {self._file.head_lines}: expected the numbers of rows, columns"
                f"{' and entries' * self.sparse}, but found {line.strip()!r:.60}"
            )
        raise InputError(f"{self.name} is truncated: it ends before its size")

    def _parse(self, text: str) -> Array:
        if columns := plain_columns(text, " ", [kind for _, kind in self._columns]):
            return np.rec.fromarrays(columns, self._columns).view(np.ndarray)
        lines = _filled(text)
        return (
            np.loadtxt(lines, self._columns, None, ndmin=1) if lines else np.empty(0, self._columns)
        )

    def _cause(self, line: str) -> str:
        wanted = " ".join(dict(self._columns))
        return f"expected '{wanted}' of a {self._field} matrix, but found {line.strip()!r:.60}"

    def _positions(self, table: Array, first: int) -> tuple[Array, Array]:
        if self.sparse:
            rows, columns = table["row"] - 1, table["column"] - 1
            outside = (
                (rows < 0) | (rows >= self.shape[0]) | (columns < 0) | (columns >= self.shape[1])
            )
            if outside.any():
                row, column, *_ = table[outside][0].item()
                raise InputError(f"entry ({row}, {column}) is outside {self}, which counts from 1")
            return rows, columns
        numbers = np.arange(first, first + len(table))
        if self._symmetry == "general":
            return numbers % self.shape[0], numbers // self.shape[0]
        # Counted from its end, the lower triangle has columns of 1, 2, 3... entries.
        from_end = self._expected - 1 - numbers
        back = ((np.sqrt(8.0 * from_end + 1) - 1) // 2).astype(np.int64)
        return self.shape[0] - 1 - (from_end - back * (back + 1) // 2), self._side - 1 - back

    def _values(self, table: Array) -> Array:
        if self._field == "pattern":
            return np.ones(len(table), self.dtype)
        values = cast(table["value"], self.dtype).copy()
        if self._field == "complex":
            values.imag = table["imaginary"]
        return values

    def _mirror(self, entries: Entries) -> Entries:
        rows, columns, values = (field[entries.rows != entries.columns] for field in entries)
        if self._symmetry == "skew-symmetric":
            if (
                values.dtype.kind in "iu"
                and ((values != 0) & ((-values < 0) == (values < 0))).any()
            ):
                raise IntegerOverflowError(f"integer overflow in negating an entry of {self}")
            values = -values
        return Entries(columns, rows, values.conj() if self._symmetry == "hermitian" else values)


def _filled(text: str) -> list[str]:
    """The lines that hold data."""
    lines = text.split("\n")
    if "%" in text:
        lines = [line.partition("%")[0] for line in lines]
    return list(filter(str.strip, lines))


def _count_filled(text: str) -> int:
    """Without making the lines, if each of them begins like a number."""
    data = np.frombuffer(f"\n{text}\n".encode(errors="replace"), np.uint8)
    firsts = data[np.flatnonzero(data[:-1] == ord("\n")) + 1]
    return len(firsts) if ord("+") <= firsts.min() <= firsts.max() < 128 else len(_filled(text))


def _side_of(line: str) -> int:
    """1 below the diagonal and -1 above it. A bad line is left for the parser to name."""
    with suppress(ValueError):
        row, column = map(int, line.split()[:2])
        return (row > column) - (row < column)
    return 0


def text_grid(shape: Shape) -> Grid:
    """Its blocks, taken by columns, are the file's entries in order."""
    return Grid.of(shape, (_WRITTEN_ENTRIES, max(1, _WRITTEN_ENTRIES // max(shape[0], 1))))


def text_header(matrix: Matrix) -> bytes:
    """Every entry follows, because an absent one means different things to different readers."""
    field = {"f": "real", "c": "complex"}.get(matrix.dtype.kind, "integer")
    if matrix.dtype == np.uint64:
        field = "unsigned-integer"
    rows, columns = matrix.shape
    # The extremes of these types stand for infinities, but would be finite as int64.
    comment = f"{_DTYPE_COMMENT}{matrix.dtype}\n" if matrix.dtype in _RECORDED_DTYPES else ""
    return f"%%MatrixMarket matrix array {field} general\n{comment}{rows} {columns}\n".encode()


def text_of_block(matrix: Matrix, number: int) -> bytes:
    grid, kind = text_grid(matrix.shape), matrix.dtype.kind
    j, i = divmod(number, grid.counts[0])
    values = matrix.read(grid.region(i, j)).ravel(order="F")
    if kind == "c":
        lines = map("{!r} {!r}\n".format, values.real.tolist(), values.imag.tolist(), strict=True)
    else:
        lines = map(("{!r}\n" if kind == "f" else "{:d}\n").format, values.tolist())
    return "".join(lines).encode()
