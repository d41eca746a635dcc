"""Work out from its first rows how a file of numbers was saved. What is unclear is refused."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from mrmpi.errors import InputError
from mrmpi.io.lines import TextFile
from mrmpi.io.opening import Opening

SPACES = " "  # as a separator: any run of white space
_SAMPLE_ROWS, _FEWEST_ROWS, _SAMPLE_CHARACTERS, _SCORED_CHARACTERS = 60, 6, 1 << 17, 300
_NUMBER = re.compile(r"(?i)[+-]?((\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.ASCII)
_MISSING = re.compile(r"(?i)na|n/a|null|none|#n/a|#[a-z/0]+[!?]|[-?]")
_FORMATTED = re.compile(  # with a currency, groups or a per cent sign; fractions; complex numbers
    r"(?i)[-+\u2212(]?[$€£¥]?[-\u2212]?((\d[\d.,'\s]*|[.,]\d+)([ed][-+]?\d+)?|∞)\)?\s?"
    r"([%$€£¥ij]|/\d+|[-+]\s?[\d.e]+[ij]\)?)?|true|false"
)
_GROUPED = re.compile(r"[+-]?\d{1,3}(\s\d{3})+([.,]\d+)?")  # often by a no-break space
_WHOLE = re.compile(r"[+-]?\d{1,19}", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_COMMENT = re.compile(r"\s*(%|#(?![A-Z/0]+[!?]|N/A))")


class Row(NamedTuple):
    line: int
    cells: list[str]
    is_quoted: bool


class Sample(NamedTuple):
    separator: str
    rows: list[Row]  # the first that are not empty
    above: Row | None  # the last that was skipped, by request or as a comment


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_whole(cell: str) -> bool:
    return bool(_WHOLE.fullmatch(cell))


def is_remark(line: str) -> bool:
    """A comment anywhere. Above the data one needs no space, but further down `#py` is a name."""
    return line.startswith("# ") or line.strip() in ("#", "%")


def is_text(cell: str) -> bool:
    """Whether it is a word, and not a number in any form or a gap where one belongs."""
    return bool(cell) and not (
        is_number(cell) or _FORMATTED.fullmatch(cell) or _MISSING.fullmatch(cell)
    )


def cells_of(line: str, separator: str) -> list[str]:
    if '"' not in line:
        cells = line.split(None if separator == SPACES else separator)
    else:
        csv.field_size_limit(max(csv.field_size_limit(), len(line)))
        line = line.replace("\t", " ").strip() if separator == SPACES else line
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def sample(file: TextFile, opening: Opening, cleaned: Callable[[str], str] = str) -> Sample:
    lines, above = list[tuple[int, str]](), list[tuple[int, str]]()
    for number, line in file.first_lines():
        if "\0" in line:
            raise InputError(f"{file.name} is not text")
        is_opening_comment = opening.skip_rows is None and not lines and _COMMENT.match(line)
        if number <= (opening.skip_rows or 0) or is_opening_comment:
            above = [(number, line.rstrip("\n"))]
        elif line.strip(' \t\n,;|"') and not is_remark(line):
            lines.append((number, cleaned(line.rstrip("\n"))))
        enough = len(lines) >= _FEWEST_ROWS and sum(len(t) for _, t in lines) > _SAMPLE_CHARACTERS
        if enough or len(lines) == _SAMPLE_ROWS:
            break
    if not lines:
        raise InputError(f"{file.name} has no rows")
    texts = [line[:_SCORED_CHARACTERS].rstrip(",") or "," for _, line in lines]
    later = texts[len(texts) // 2 :]  # A title may hold any mark.
    if opening.format == "adjacency" and not any(re.search(r"[,;|\s]", text) for text in later):
        later = texts
    separator = opening.separator or _separator(file.name, later, opening.decimal)
    rows = [Row(n, cells_of(line, separator), line.startswith('"')) for n, line in above + lines]
    return Sample(separator, rows[len(above) :], rows[0] if above else None)


def _separator(name: str, lines: Sequence[str], decimal: str | None) -> str:
    def cut(separator: str) -> list[list[str]]:
        return [cells_of(line, separator) for line in lines]

    def cuts(separator: str) -> bool:
        return any(len(cells) > 1 for cells in cut(separator))

    def is_spaced(cell: str) -> bool:
        words = cell.split()
        return len(words) > 1 and all(map(is_number, words)) and not _GROUPED.fullmatch(cell)

    for separator in "\t;|":
        if cuts(separator) and not any(is_spaced(c) for cells in cut(separator) for c in cells):
            return separator
    if decimal == "," or not cuts(","):
        return SPACES
    words = cut(SPACES)
    marked = [word for some in words for word in some if "," in word]
    are_decimals = all(is_number(word) and word.strip(",") == word for word in marked)
    if not (are_decimals and all(len(some) > 1 for some in words)):
        return ","
    if ".csv" in name.lower() and all(sum(map(is_number, some)) < 2 for some in words):
        raise InputError(
            f"the cells of {name} may be parted by commas or by spaces; "
            "pass --separator , or --separator space"
        )
    return SPACES


def decimal_mark(name: str, values: Sequence[str], separator: str, opening: Opening) -> str:
    if opening.decimal:
        return opening.decimal
    for mark, value in doubtful_marks(values, separator):
        raise InputError(
            f"the '{mark}' in {value}, in {name}, may mark decimals or thousands; "
            f"pass --decimal {mark} if it marks decimals, or else save the file without it"
        )
    return "," if any("," in value and is_number(value) for value in values) else "."


def doubtful_marks(values: Sequence[str], separator: str) -> Iterator[tuple[str, str]]:
    """Each mark that may as well group thousands, with the first value that has it."""
    for mark in ",." if separator == ";" else ",":
        marked = [value for value in values if mark in value]
        if marked and all(map(_MAYBE_THOUSANDS.fullmatch, marked)):
            yield mark, marked[0]


def unclear(name: str, row: Row, what: str) -> InputError:
    return InputError(
        f"{name}, line {row.line}: it may be {what} or data; pass --skip-rows {row.line} if it "
        f"is {what}, or else --skip-rows {row.line - 1}"
    )


def counts_up(cells: Sequence[str], step: int | None = 1) -> bool:
    """Whether they are whole numbers that rise by `step`, or by any one step."""
    if not all(map(is_whole, cells)):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    return len(steps) < 2 and all(found == step if step else found > 0 for found in steps)
