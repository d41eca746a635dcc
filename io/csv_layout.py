"""Work out how a CSV file was saved, from its beginning."""

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from mrmpi.errors import InputError
from mrmpi.io.dialect import doubtful_marks
from mrmpi.io.files import File, open_file
from mrmpi.io.text import require_text
from mrmpi.kernels.strings import ERRORS

MISSING = ("", "na", "n/a", "#n/a", "null")  # in a column of numbers, in any case
_SEPARATORS = ",;\t|"
_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 20, 100
_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,18})")
_REAL = re.compile(
    r"(?i)[+-]?(((0|[1-9][0-9]*)([.,][0-9]*)?|[.,][0-9]+)(e[+-]?[0-9]+)?|nan|inf|infinity)"
)


class Row(NamedTuple):
    cells: list[str]
    end: int  # in characters


class CsvLayout(NamedTuple):
    separator: str
    names: list[str]  # none for a file that has no rows
    offset: int  # of the first row of data
    sample: str  # some whole lines from there on

    def position(self, file: File, name: str) -> int:
        exact = [at for at, known in enumerate(self.names) if known == name]
        found = exact or [
            at for at, known in enumerate(self.names) if known.lower() == name.lower()
        ]
        if len(found) != 1:
            raise InputError(
                f"{file.name} has {len(found) or 'no'} columns named {name!r}; it has {self.names}"
            )
        return found[0]

    def sample_columns(self) -> list[Sequence[str]]:
        rows = [row.cells for row in _rows(self.sample, self.separator, None)]
        columns = list(zip(*(row for row in rows if len(row) == len(self.names)), strict=True))
        return [*columns] or [()] * len(self.names)


class Hints(NamedTuple):
    """What the user has said about the files."""

    columns: Sequence[str] | None
    separator: str | None
    header: bool | None

    def check(self, types: Mapping[str, type]) -> None:
        if not (isinstance(types, Mapping) and set(types.values()) <= {int, float, str}):
            raise InputError(f"types maps the names of columns to int, float or str, not {types}")
        if not all(isinstance(name, str) for name in [*(self.columns or ()), *types]):
            raise InputError("columns go by name; without a header they are 'f0', 'f1' and so on")
        if self.separator is not None and not re.fullmatch(r"[\t -~]|[\x01\x1f]", self.separator):
            raise InputError(f"a separator is one ASCII character, not {self.separator!r}")
        if not isinstance(self.header, bool | None):
            raise InputError(f"header is True or False, not {self.header!r}")


@lru_cache(maxsize=1)  # for the next span of the file
def find_layout(file: File, hints: Hints) -> CsvLayout:
    with open_file(file) as stream:
        data = stream.read(_SAMPLE_BYTES)
    require_text(file, data)
    if len(data) == _SAMPLE_BYTES:
        data = data[: max(map(data.rfind, b"\r\n")) + 1]
        if not data:
            raise InputError(f"the first row of {file.name} is longer than the limit of 1 MiB")
    text = data.decode(errors=ERRORS).removeprefix("\ufeff")
    separator = hints.separator or _find_separator(file, text, hints.header)
    if not (rows := _rows(text, separator, _SAMPLE_ROWS)):
        return CsvLayout(separator, [], len(data), "")
    titles = _title_lines(rows) if hints.header is None else 0
    names, start = [cell.strip() for cell in rows[titles].cells], rows[titles].end
    confirmed = hints.columns and {n.lower() for n in hints.columns} <= {n.lower() for n in names}
    if hints.header is False:
        names, start = [f"f{number}" for number in range(len(names))], 0
    elif hints.header is None and not confirmed:
        _require_header(file, rows, titles)
    offset = len(data) - len(text[start:].encode(errors=ERRORS))
    return CsvLayout(separator, names, offset, text[start:])


def _require_header(file: File, rows: Sequence[Row], titles: int) -> None:
    """No row is taken for a header or a title if it might be data."""
    header, *body = ([cell.strip() for cell in row.cells] for row in rows[titles:])
    if titles and (_has_number(header) or not any(map(_has_number, body))):
        raise InputError(
            f"the first row of {file.name}, {rows[0].cells[0]!r:.40}, may be a title or the "
            "header; name the columns=, or pass header=True and a separator= that no cell holds"
        )
    if _has_number(header):
        raise InputError(
            f"the first row of {file.name} holds a number; pass header=False if it is data, "
            "or header=True if it names the columns"
        )


def _has_number(cells: Sequence[str]) -> bool:
    return any(_REAL.fullmatch(cell) and not cell.isalpha() for cell in cells)


def infer_type(file: File, name: str, cells: Sequence[str], separator: str) -> type:
    """Codes such as 007, and integers that would be rounded, stay text."""
    values = [value for cell in cells if (value := cell.strip()).lower() not in MISSING]
    others = [value for value in values if not _REAL.fullmatch(value)]
    if not values or 2 * len(others) > len(values) or any(map(str.isdigit, others)):
        return str
    if others:
        raise InputError(
            f"column {name!r} of {file.name} holds numbers, but also {others[0]!r:.40}; "
            f"correct that, or pass types={{{name!r}: str}}"
        )
    if all(value.lstrip("+-").isdecimal() for value in values):
        return int if all(_INTEGER.fullmatch(v) and abs(int(v)) < 2**63 for v in values) else str
    refuse_doubtful(file, name, values, separator)
    return float


def refuse_doubtful(file: File, name: str, values: Sequence[str], separator: str) -> None:
    for mark, value in doubtful_marks(values, separator):
        raise InputError(
            f"the '{mark}' in {value}, in column {name!r} of {file.name}, may mark decimals or "
            f"thousands; pass types={{{name!r}: float}} for decimals, or else str"
        )


def _rows(text: str, separator: str, most: int | None) -> list[Row]:
    """The rows that are not empty."""
    stream, rows = io.StringIO(text, newline=""), list[Row]()
    csv.field_size_limit(max(csv.field_size_limit(), _SAMPLE_BYTES))
    for cells in csv.reader(stream, delimiter=separator):
        if any(map(str.strip, cells)):
            rows.append(Row(cells, stream.tell()))
        if len(rows) == most:
            break
    return rows


def _width(rows: Sequence[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _title_lines(rows: Sequence[Row]) -> int:
    """Above a table of several columns, a row with only a first cell is a title."""
    titles = (n for n, row in enumerate(rows) if any(map(str.strip, row.cells[1:])))
    return next(titles, 0) if _width(rows) > 1 else 0


def _find_separator(file: File, text: str, header: bool | None) -> str:
    scores = {}
    for separator in _SEPARATORS:
        rows = _rows(text, separator, _SAMPLE_ROWS)
        titles = _title_lines(rows) if header is None else 0
        if rows and (width := len(rows[titles].cells)) > 1:
            scores[separator] = all(len(row.cells) == width for row in rows[titles:]), -titles
    best = [separator for separator, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise InputError(
            f"the columns of {file.name} could be separated by {best[0]!r} or by {best[1]!r}; "
            "pass separator="
        )
    return best[0] if best else ","
