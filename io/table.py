"""A matrix as rows of text, such as a spreadsheet's export. NumPy parses the numbers."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from mrmpi.errors import InputError
from mrmpi.io import dialect
from mrmpi.io.dialect import SPACES, Row, cells_of, counts_up, is_number, is_text, is_whole
from mrmpi.io.lines import Span, TextFile
from mrmpi.io.matrix import Band, Banded
from mrmpi.io.opening import Opening
from mrmpi.kernels.arrays import Array

_FRACTIONAL = ".eEnN"  # A whole number has none of these.
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum")
_OTHER_MARK = str.maketrans(",.", ".?")


class Survey(NamedTuple):
    rows: int
    whole: bool
    labels: list[str]
    last_label: str


class Table(Banded):
    def __init__(self, file: TextFile, opening: Opening) -> None:
        self._file, self.name, self.files = file, file.name, file.files
        self._separator, rows, above = dialect.sample(file, opening)
        titles, rows = self._split(rows) if opening.skip_rows is None else ([], rows)
        heads = [above] if above and opening.skip_rows else titles
        header = next((row.cells for row in reversed(heads) if any(row.cells[1:])), [])
        file.head_lines, self._cells = rows[0].line - 1, len(rows[0].cells)
        self._may_be_titled = 2 * sum(len(row.cells) == self._cells for row in rows) < len(rows)
        is_named = len(header) == self._cells and header[-1]
        self._trailing = self._cells > 1 and not (is_named or any(row.cells[-1] for row in rows))
        self._labelled = opening.row_labels
        if self._labelled is None:
            self._labelled = self._has_labels(header, rows)
        self._numbers = slice(int(self._labelled), self._cells - self._trailing)
        if not header and opening.skip_rows is None:
            self._refuse_unclear_start(above, rows)
        values = [cell for row in rows for cell in row.cells[self._numbers]]
        self._decimal = dialect.decimal_mark(self.name, values, self._separator, opening)
        if self._separator == "," and self._cells == 2 and not opening.separator:
            self._refuse_one_column(rows, bool(titles) and not header)
        self._spans = spans = file.spans()
        surveys: list[Survey] = opening.spread(len(spans), lambda n: self._survey(spans[n]))
        self._tops = list(accumulate((s.rows for s in surveys), initial=0))
        shape = self._tops[-1], self._numbers.stop - self._numbers.start
        super().__init__(
            self.name, shape, "i8" if all(s.whole for s in surveys) else "f8", [file.path]
        )
        header = header[: len(header) - (self._trailing and header[-1:] == [""])]
        self._column_labels = header[-shape[1] :] if len(header) >= shape[1] else []
        self._row_labels = [label for survey in surveys for label in survey.labels]
        if opening.row_labels is None:
            last_row = [survey.last_label for survey in surveys if survey.rows][-1:]
            self._refuse_totals([*last_row, *self._column_labels[1:][-1:]])

    def labels_of_both(self) -> list[str] | None:
        """The names that the rows and the columns of a square table share."""
        rows, columns = self._row_labels, self._column_labels
        places = {name: place for place, name in enumerate(columns)}
        if any(places.get(name, place) != place for place, name in enumerate(rows)):
            raise InputError(f"the rows and the columns of {self.name} are in different orders")
        if len(set(names := rows or columns)) < len(names):
            raise InputError(f"two vertices of {self.name} have the same name")
        return names or None

    def parts(self) -> list[Callable[[], Iterator[Band]]]:
        return [partial(self._bands, number) for number in range(len(self._spans))]

    def _split(self, rows: list[Row]) -> tuple[list[Row], list[Row]]:
        """Titles and headers are the first rows that hold more words than anything else."""
        for at, row in enumerate(rows):
            words, filled = sum(map(is_text, row.cells)), sum(map(bool, row.cells))
            if not (2 * words > filled or _is_index(rows[at:])):
                return rows[:at], rows[at:]
        raise InputError(
            f"{self.name} has no row of numbers; if it lists edges, pass --format edges"
        )

    def _has_labels(self, header: list[str], rows: list[Row]) -> bool:
        firsts = [row.cells[0] for row in rows]
        if self._cells - self._trailing < 2:
            return False
        if 2 * sum(map(is_text, firsts)) > len(firsts):
            return True
        # pandas leaves the corner empty. R leaves it out, and quotes the labels.
        has_corner = header[:1] == [""] and len(header) == self._cells
        is_short = len(header) == self._cells - 1 and not self._trailing
        is_counted = counts_up(firsts) and firsts[0] in ("0", "1")
        if is_counted and all(header[1:]) and (has_corner or (is_short and rows[0].is_quoted)):
            return True
        stands_out = is_counted and not all(is_whole(c) for row in rows for c in row.cells if c)
        if (
            has_corner
            or is_short
            or (len(rows) > 2 and ((header and counts_up(firsts)) or stands_out))
        ):
            raise InputError(
                f"the first column of {self.name}, which begins with {firsts[0]:.40}, may label "
                "the rows; pass --row-labels or --no-row-labels"
            )
        return False

    def _refuse_unclear_start(self, comment: Row | None, rows: list[Row]) -> None:
        is_like_data = comment and self._labelled and len(comment.cells) == self._cells
        if comment and is_like_data and all(map(is_number, comment.cells[self._numbers])):
            raise dialect.unclear(self.name, comment, "a comment")
        first, *rest = (row.cells[self._numbers] for row in rows)
        if not (rest and first and all(map(is_whole, first))):
            return
        numbers = list(map(int, first))
        stands_out = all(not all(map(is_whole, cells)) for cells in rest)
        from_zero = numbers == list(range(len(numbers))) and (
            len(first) > 2 or stands_out or len(rest) > 1 < len(first)
        )
        are_years = 1800 <= numbers[0] < numbers[-1] <= 2200 and numbers == sorted(set(numbers))
        is_even = len(first) > 2 and counts_up(first, None) and (stands_out or self._labelled)
        if from_zero or are_years or is_even:
            raise dialect.unclear(self.name, rows[0], "a header")

    def _refuse_one_column(self, rows: list[Row], has_one_name: bool) -> None:
        cells = [row.cells for row in rows]
        is_odd = ".tsv" in self.name.lower() or any(re.fullmatch(r"0\d+", c[-1]) for c in cells)
        if (is_odd or has_one_name) and all(is_number(",".join(c)) for c in cells):
            raise InputError(
                f"the commas in {self.name} may part two columns or mark decimals; "
                "pass --separator , or --decimal ,"
            )

    def _refuse_totals(self, last_labels: list[str]) -> None:
        for label in filter(_TOTAL.fullmatch, last_labels):
            raise InputError(
                f"{self.name} ends in a row or a column named {label!r}, which may only add up the "
                f"others; remove it, or pass --{'no-' * (not self._labelled)}row-labels to keep it"
            )

    def _filled(self, text: str) -> list[str]:
        blank, lines = f" \t{self._separator}", text.split("\n")
        return [line for line in lines if line.strip(blank) and not dialect.is_remark(line)]

    def _unlabelled(self, line: str) -> tuple[str, str]:
        if '"' in line:
            label, *cells = cells_of(line, self._separator)
            return label, self._separator.join(f'"{cell}"' for cell in cells)
        label, *rest = line.split(None if self._separator == SPACES else self._separator, 1)
        return label.strip(), "".join(rest)

    def _survey(self, span: Span) -> Survey:
        rows, whole, labels = 0, True, list[str]()
        last = ""
        marks = _FRACTIONAL + "," * (self._decimal == ",")
        for filled in map(self._filled, self._file.chunks(span)):
            if self._labelled and filled:
                own, filled = map(list, zip(*map(self._unlabelled, filled), strict=True))
                last = own[-1]
                # Only a square table's labels can be of use, as the names of vertices.
                labels += own[: self._cells - len(labels)]
            whole = whole and not any(map("".join(filled).__contains__, marks))
            rows += len(filled)
        return Survey(rows, whole, labels, last)

    def _bands(self, number: int) -> Iterator[Band]:
        top = self._tops[number]
        for band in filter(len, self._file.parsed(self._spans[number], self._parse, self._cause)):
            yield Band(top, 0, band)
            top += len(band)

    def _parse(self, text: str) -> Array:
        if not (lines := self._filled(text)):
            return np.empty((0, self.shape[1]), self.dtype)
        count, separator = len(lines), self._separator
        if self._labelled:
            lines = [self._unlabelled(line)[1] or "?" for line in lines]
        if self._trailing:
            lines = [
                line.rstrip(" ").removesuffix('""').removesuffix(separator) or "?" for line in lines
            ]
        if self._decimal == ",":
            if separator == ",":
                separator, lines = ";", [";".join(cells_of(line, ",")) for line in lines]
            lines = [line.translate(_OTHER_MARK) for line in lines]
        delimiter = None if separator == SPACES else separator
        band = np.loadtxt(lines, self.dtype, None, delimiter, ndmin=2, quotechar='"')
        if band.shape != (count, self.shape[1]):
            raise ValueError
        return band

    def _cause(self, line: str) -> str:
        cells, other = cells_of(line, self._separator), ".,".replace(self._decimal, "")
        if len(cells) != self._cells:
            first = self._file.head_lines + 1
            remedy = f"; if that is a title, pass --skip-rows {first}" * self._may_be_titled
            return f"it has {len(cells)} cells, but line {first} has {self._cells}{remedy}"
        for column, cell in list(enumerate(cells, 1))[self._numbers]:
            remedy = "; see --skip-rows and --row-labels" * (column == 1 or is_text(cell))
            if not cell:
                return f"cell {column} is empty{remedy}"
            if not is_number(cell):
                return f"cell {column} holds {cell!r:.40}, which is not a plain number{remedy}"
            if other in cell:
                return f"cell {column} holds {cell:.40}, but the --decimal is '{self._decimal}'"
            if self.dtype.kind == "i" and not (is_whole(cell) and abs(int(cell)) < 2**63):
                return f"cell {column} holds {cell:.40}, which is beyond int64"
        return f"cannot read {line!r:.60}"


def _is_index(rows: list[Row]) -> bool:
    """Whether the first row has an empty corner, over labels that cannot be data."""
    (corner, *names), labels = rows[0].cells, [row.cells[0] for row in rows[1:]]
    if corner or not (labels and any(names)):
        return False
    is_counted = names[0] in ("0", "1") and labels[0] in ("0", "1")
    return all(map(is_text, labels)) or (is_counted and counts_up(names) and counts_up(labels))
