"""Sparse matrices as text: `i j value` entries, lists of edges, and lists of neighbours."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mrmpi.errors import InputError
from mrmpi.io import dialect
from mrmpi.io.dialect import Row, cells_of, is_remark, is_text, is_whole
from mrmpi.io.lines import TextFile
from mrmpi.io.matrix import Entries, Listing
from mrmpi.io.opening import Opening, Spread
from mrmpi.io.plain import NAME, NUMBER, Names, number_type, plain_columns
from mrmpi.io.versions import checking_unchanged
from mrmpi.kernels.arrays import Array

_HEADINGS = {"from", "source", "src", "start", "origin", "node1", "vertex1", "vertex", "node", "i"}
_VALUES = {"weight", "value", "cost", "distance", "length", "capacity"}
_NOTE = re.compile(r"\s#(\s.*)?$| \{\}$")
_NETWORKX_WEIGHT = re.compile(r"\{'weight': ([^,}]*)\}$")
_MOST_VERTICES = 1 << 22  # Every rank holds their names.


class Survey(NamedTuple):
    whole: bool
    names: set[str]
    first: list[str]  # those of the file's first row, which `names` has only if they recur
    shape: tuple[int, int]


class EdgeList(Listing):
    """Entries have indices from 0. A graph's vertices are numbered in the order of their names."""

    sparse = True

    def __init__(self, file: TextFile, kind: str, opening: Opening) -> None:
        self._file, self.name, self._kind = file, file.name, kind
        self.files = file.files
        self._separator, rows, _ = dialect.sample(file, opening._replace(format=kind), _cleaned)
        header, rows = self._split(rows) if opening.skip_rows is None else ([], rows)
        self._labels = int(
            self._has_labels(header, rows[0]) if opening.row_labels is None else opening.row_labels
        )
        rows = [row._replace(cells=_trimmed(row.cells)[self._labels :]) for row in rows]
        file.head_lines, self._cells = rows[0].line - 1, len(rows[0].cells)
        if header and rows[0].cells[:1] and rows[0].cells[0].endswith('"'):
            raise InputError(f"{self.name}, line {rows[0].line}: a name cannot hold a line break")
        if _VALUES & {cell.lower() for cell in header[-self._cells :][:2]}:
            raise InputError(
                f"the columns of {self.name} must be from, to and weight, in that order"
            )
        if kind != "adjacency" and self._cells not in (2, 3):
            raise InputError(
                f"{self.name}, line {rows[0].line}: it has {self._cells} cells, but a list of "
                f"{kind} has two, or three with a value; see --skip-rows and --separator"
            )
        values = [cell for row in rows for cell in row.cells[2:3] if kind != "adjacency"]
        self._decimal = dialect.decimal_mark(self.name, values, self._separator, opening)
        self._spans = file.spans()
        surveys: list[Survey] = opening.spread(len(self._spans), self._survey)
        paths = [file.path]
        if kind == "entries":
            shape = [max(survey.shape[axis] for survey in surveys) for axis in (0, 1)]
        else:
            names = set[str]().union(*(survey.names for survey in surveys))
            if opening.skip_rows is None and not opening.vertices:
                self._refuse_strays(rows, names)
            names.update(surveys[0].first)
            self.vertices = self._ordered(names, opening.vertices, paths)
            shape = [len(self.vertices)] * 2
        super().__init__(self.name, shape, "i8" if all(s.whole for s in surveys) else "f8", paths)

    def parts(self, spread: Spread) -> list[Callable[[], Iterator[Entries]]]:
        numbers = {name: number for number, name in enumerate(self.vertices or ())}
        return [partial(self._entries, span, numbers) for span in range(len(self._spans))]

    def _split(self, rows: list[Row]) -> tuple[list[str], list[Row]]:
        """The header, if there is one, and the rows below it and any titles."""
        header, are_numbered = list[str](), all(map(is_whole, _trimmed(rows[-1].cells)[:2]))
        while len(rows) > 1 and self._is_head(rows, are_numbered):
            header, rows = _trimmed(rows[0].cells), rows[1:]
        return header, rows

    def _is_head(self, rows: list[Row], are_numbered: bool) -> bool:
        """Whether the first row is a title or a header, and cannot be an edge."""
        first = _trimmed(rows[0].cells)
        words = [is_text(cell) and not cell[0].isdigit() for cell in first]
        is_named = first[0].lower() in ("", *_HEADINGS) and all(words[1:]) and len(first) > 1
        if self._kind != "adjacency" and len(first) not in (2, 3):
            return 2 * sum(words) > len(words)
        if self._kind != "adjacency" and len(first) == 3 and all(words):
            return True
        return (is_named or (are_numbered and all(words))) and not _recurs(rows)

    def _has_labels(self, header: list[str], first: Row) -> bool:
        """pandas leaves the corner empty. R leaves it out, and quotes the labels."""
        is_short = len(header) + 1 == len(_trimmed(first.cells)) > 2 and self._kind != "adjacency"
        if is_short and not first.is_quoted and header[0].lower() in _HEADINGS:
            raise InputError(
                f"the header of {self.name} is a cell short, so its first column may label the "
                "rows; pass --row-labels or --no-row-labels"
            )
        return header[:1] == [""] or (is_short and first.is_quoted and is_whole(first.cells[0]))

    def _refuse_strays(self, rows: list[Row], names: set[str]) -> None:
        """A title, a header or a footer may look like an edge that meets no other."""
        first, *rest = ([cell.removesuffix(":") for cell in row.cells[:2]] for row in rows)
        if len(rest) < 2:
            return
        are_numbered = all(is_whole(cell) for cells in rest[:-1] for cell in cells)
        is_unlike = all(map(is_whole, first)) != are_numbered
        is_wordy = self._cells == 2 or all(cell.isalpha() and cell[1:] for cell in first)
        may_be_words = self._kind == "edges" and is_wordy and not are_numbered
        if (is_unlike or may_be_words) and not names & set(first):
            raise dialect.unclear(self.name, rows[0], "a header")
        if are_numbered and (odd := [name for name in names if not is_whole(name)]):
            raise InputError(
                f"{self.name} numbers its vertices, but also has {min(odd)!r:.40}; remove that "
                f"line, or pass --skip-rows {rows[0].line - 1} if it is a vertex"
            )

    def _ordered(self, names: set[str], listing: str | None, paths: list[Path]) -> list[str]:
        beside = self._file.path.with_suffix(".v")
        if listing or (self._file.path.suffix == ".e" and beside.is_file()):
            paths.append(path := Path(listing or beside).resolve())
            vertex_file = TextFile(listing or str(path), path)
            self.files = [*self.files, *vertex_file.files]
            with checking_unchanged(vertex_file.files):
                listed = [line.strip() for _, line in vertex_file.first_lines()]
            if missing := names - set(listed):
                raise InputError(
                    f"{self.name} has the vertex {min(missing)!r:.40}, but {path} does not"
                )
            return list(dict.fromkeys(listed))
        return sorted(names, key=(lambda n: (int(n), n)) if all(map(is_whole, names)) else None)

    def _survey(self, span: int) -> Survey:
        whole, names, shape, first = True, set[str](), [0, 0], list[str]()
        for *ends, values, alone in self._file.parsed(self._spans[span], self._columns):
            whole = whole and values.dtype.kind == "i"
            if self._kind == "entries":
                shape = [
                    int(end.max(initial=n - 1)) + 1 for n, end in zip(shape, ends, strict=True)
                ]
            elif self._kind == "edges" and not (span or first):
                sources, targets = ([end.distinct[n] for n in end.numbers.tolist()] for end in ends)
                first = [*sources[:1], *targets[:1]]
                names.update(sources[1:], targets[1:])
            else:
                names.update(*(end.distinct for end in ends), alone)
            if len(names) > _MOST_VERTICES:
                raise InputError(f"{self.name} has more than the limit of 2^22 vertices")
        return Survey(whole, names, first, (shape[0], shape[1]))

    def _entries(self, span: int, numbers: dict[str, int]) -> Iterator[Entries]:
        def numbered(names: Names) -> Array:
            return np.fromiter(map(numbers.__getitem__, names.distinct), np.int64)[names.numbers]

        for *ends, values, _ in self._file.parsed(self._spans[span], self._columns):
            rows, columns = ends if self._kind == "entries" else map(numbered, ends)
            yield Entries(rows, columns, values.astype(self.dtype))

    def _columns(self, text: str) -> tuple[Any, Any, Array, list[str]]:
        """Each line's two ends and its value, and the vertices that have no edge here."""
        if plain := self._plain_columns(text):
            sources, targets, *values = plain
            count = len(sources.numbers if self._kind == "edges" else sources)
            return sources, targets, values[0] if values else np.ones(count, np.int64), []
        rows = self._rows(text)
        if self._kind == "adjacency":
            rows = [[row[0].removesuffix(":"), *row[1:]] for row in rows]
            sources = [row[0] for row in rows for _ in row[1:]]
            targets = [name for row in rows for name in row[1:]]
            if "" in targets or any(not row[0] for row in rows):
                raise ValueError("a name is empty")
            ones = np.ones(len(sources), np.int64)
            return Names.of(sources), Names.of(targets), ones, [row[0] for row in rows]
        if wrong := set(map(len, rows)) - {self._cells}:
            raise ValueError(f"it has {wrong.pop()} cells, but the first row has {self._cells}")
        columns = [[row[column] for row in rows] for column in range(self._cells)]
        if any("" in column for column in columns):
            raise ValueError("a cell is empty")
        weights = self._values(columns[2]) if self._cells == 3 else np.ones(len(rows), np.int64)
        end: Any = _indices if self._kind == "entries" else Names.of
        return end(columns[0]), end(columns[1]), weights, []

    def _plain_columns(self, text: str) -> list[Any] | None:
        if self._kind == "adjacency" or self._labels or self._decimal == ",":
            return None
        end = NAME if self._kind == "edges" else "i8"
        columns = plain_columns(text, self._separator, [end, end, NUMBER][: self._cells])
        if (
            columns
            and end == "i8"
            and not all(0 <= c.min() <= c.max() < 10**18 for c in columns[:2])
        ):
            return None
        return columns

    def _rows(self, text: str) -> list[list[str]]:
        lines, separator = text.split("\n"), self._separator
        if separator == dialect.SPACES and not any(mark in text for mark in '"#%{'):
            rows = list(filter(None, map(str.split, lines)))
        else:
            kept = (_cleaned(line) for line in lines if not (is_remark(line) or line[:2] == "% "))
            rows = list(filter(None, (_trimmed(cells_of(line, separator)) for line in kept)))
        return [row[1:] or [""] for row in rows] if self._labels else rows

    def _values(self, cells: list[str]) -> Array:
        text = "\n".join(cells)
        if self._decimal == ",":
            text = text.replace(".", "?").replace(",", ".")
        dtype = number_type(text)
        try:
            return (
                np.loadtxt(text.split("\n"), dtype, None, ",", ndmin=2).reshape(len(cells))
                if cells
                else np.empty(0, "i8")
            )
        except ValueError:
            raise ValueError(
                f"{cells[0]!r:.40} is not a 64-bit number with the --decimal '{self._decimal}'"
            ) from None


def _indices(cells: list[str]) -> Array:
    if not all(map(str.isdecimal, cells)) or max(map(len, cells), default=0) > 18:
        raise ValueError(f"{cells[0]!r:.40} is not an index from 0")
    return np.array(list(map(int, cells)), np.int64)


def _cleaned(line: str) -> str:
    """Without a comment at its end, and with networkx's weight as a plain number."""
    return _NETWORKX_WEIGHT.sub(r"\1", _NOTE.sub("", line)) if "#" in line or "{" in line else line


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells that a spreadsheet pads a row with."""
    while cells and not cells[-1]:
        cells = cells[:-1]
    return cells


def _recurs(rows: list[Row]) -> bool:
    """Whether a vertex of the first row is also in a later one."""
    return any(set(rows[0].cells[:2]) & set(row.cells[:2]) for row in rows[1:])
