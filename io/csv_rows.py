"""Read the rows of CSV files as typed columns, from any stretch of a file."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mrmpi.errors import InputError
from mrmpi.io.csv_layout import MISSING, CsvLayout, Hints, find_layout, infer_type, refuse_doubtful
from mrmpi.io.csv_quotes import Scan, scan, whole_rows
from mrmpi.io.disk import reason
from mrmpi.io.files import File, Span
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.arrow import from_arrow
from mrmpi.kernels.cells import columns_of, decimals
from mrmpi.kernels.columns import Column
from mrmpi.kernels.strings import Strings, padded

_ARROW_TYPES = {int: pa.int64(), float: pa.float64()}


class Field(NamedTuple):
    name: str
    kind: type
    given: bool  # whether the user chose the type
    decimal_comma: bool  # whether 1,234 is known to be a little over 1


class CsvReader(NamedTuple):
    """The columns to take from every file, with the types that the first one suggests."""

    fields: list[Field]
    hints: Hints

    @classmethod
    def of(cls, files: Sequence[File], hints: Hints, types: Mapping[str, type]) -> CsvReader:
        fields: list[Field] = []
        for file in files:
            if (layout := find_layout(file, hints)).names:
                given = {layout.position(file, name): kind for name, kind in types.items()}
                samples, fields = layout.sample_columns(), []
                # Spreadsheets often save some columns with no name and no cells.
                used = [
                    n for n, cells in zip(layout.names, samples, strict=True) if n or any(cells)
                ]
                for name in hints.columns or used:
                    at = layout.position(file, name)
                    kind = given.get(at) or infer_type(file, name, samples[at], layout.separator)
                    fields.append(Field(name, kind, at in given, "," in "".join(samples[at])))
                if samples[0]:
                    break
        return cls(fields, hints)

    def scan(self, span: Span) -> list[Scan]:
        return scan(span, find_layout(span.file, self.hints))

    def read(self, span: Span) -> Iterator[Column]:
        """The span must begin and end between rows."""
        file = span.file
        layout = find_layout(file, self.hints)
        start = max(span.start, layout.offset)
        if not layout.names:
            return
        positions = [layout.position(file, field.name) for field in self.fields]
        if not (layout.sample if file.codec else start < span.stop):
            return
        for block in whole_rows(span, layout):
            columns = _plain_rows(file, block, layout, positions)
            columns = columns or _filled_rows(file, block, layout, positions)
            if len(columns[0]):
                yield tuple(map(partial(_typed, file), self.fields, columns, strict=True))


def _plain_rows(
    file: File, block: memoryview, layout: CsvLayout, wanted: list[int]
) -> list[Strings] | None:
    """None if there is a quote, a ragged row, or what may be an empty one."""
    try:
        if '"' in str(block, "utf-8"):
            return None
    except UnicodeDecodeError as error:
        near = bytes(block[max(error.start - 20, 0) : error.end])
        raise InputError(f"{file.name} is not UTF-8, as in {near!r}; save it as UTF-8") from None
    columns = columns_of(
        np.frombuffer(block, "u1"), ord(layout.separator), len(layout.names), wanted
    )
    return columns if columns and any(column.sizes.all() for column in columns) else None


def _filled_rows(file: File, block: memoryview, layout: CsvLayout, wanted: list[int]) -> list[Any]:
    """Arrow's columns of text. Those that are not wanted are read only to tell an empty row."""
    for positions in set(wanted), range(len(layout.names)):
        cells = _parse(file, block, layout, list(map(str, positions)))
        if not len(cells) or any(np.diff(_bounds(c.chunk(0))).all() for c in cells.columns):
            break
    else:
        cells = cells.filter(reduce(pc.or_, (pc.not_equal(c, "") for c in cells.columns)))
    return [cells[str(at)].combine_chunks() for at in wanted]


def _parse(file: File, block: memoryview, layout: CsvLayout, wanted: list[str]) -> Any:
    names = [str(number) for number in range(len(layout.names))]
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block), column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                invalid_row_handler=lambda row: (
                    "error" if row.text.strip(layout.separator + " \t") else "skip"
                ),
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
            ),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"cannot read {file.name}: {reason(error)}") from None


def _bounds(cells: Any) -> Array:
    return np.frombuffer(cells.buffers()[1], np.int32)[cells.offset :][: len(cells) + 1]


def _typed(file: File, field: Field, cells: Any) -> Column:
    if isinstance(cells, Strings):
        if field.kind is str:  # The next block will be read over them.
            return cells.copied_to(padded(cells.packed_bytes)[: cells.packed_bytes])
        if (short := decimals(cells)) is not None and np.can_cast(short.dtype, field.kind):
            return short.astype(field.kind, copy=False)
        cells = pa.array(cells, pa.string())
    if field.kind is str:
        return from_arrow(cells)
    try:
        numbers = cells.cast(_ARROW_TYPES[field.kind])
    except pa.ArrowInvalid:  # Most files need no tidying.
        cells = _tidied(file, field, cells)
        try:
            numbers = cells.cast(_ARROW_TYPES[field.kind])
        except pa.ArrowInvalid as error:
            raise _misfit(file, field, reason(error)) from None
    if len(codes := _codes_among(cells, may_have_zeros=field.given)):
        raise _misfit(file, field, f"it holds the code {cells[codes[0]]}")
    return from_arrow(numbers)


def _codes_among(cells: Any, *, may_have_zeros: bool) -> Array:
    """The rows that begin like 007 or 0x1F. A regular expression would cost as much as parsing."""
    bounds, data = _bounds(cells), np.frombuffer(cells.buffers()[2] or b"0", np.uint8)
    digits = bounds[:-1] + (data.take(bounds[:-1], mode="clip") == ord("-"))
    first, second = (data.take(digits + after, mode="clip") for after in (0, 1))
    is_code = second | 32 == ord("x")
    if not may_have_zeros:
        is_code |= second - ord("0") < 10
    return np.flatnonzero(is_code & (first == ord("0")) & (digits + 1 < bounds[1:]))


def _tidied(file: File, field: Field, cells: Any) -> Any:
    cells = pc.replace_substring_regex(pc.utf8_trim_whitespace(cells), r"^\+([^-+])", r"\1")
    cells = pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)), None, cells)
    if field.kind is int:
        return cells
    if not (field.given or field.decimal_comma):
        refuse_doubtful(file, field.name, cells.drop_null().to_pylist(), ",")
    return pc.replace_substring(cells, ",", ".")


def _misfit(file: File, field: Field, cause: str) -> InputError:
    return InputError(
        f"column {field.name!r} of {file.name} is not all {field.kind.__name__} ({cause}); "
        f"pass types={{{field.name!r}: str}}{', or float for fractions' * (field.kind is int)}"
    )
