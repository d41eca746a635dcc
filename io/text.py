"""Read lines from any stretch of a file, and write records as lines."""

import codecs
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mrmpi.errors import BudgetError, InputError
from mrmpi.io.files import File, Span, fill, open_file
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.columns import Column, length, record_at, to_list
from mrmpi.kernels.strings import ERRORS, NEWLINE, Strings, join, padded
from mrmpi.sizes import format_bytes

TAB, _CARRIAGE_RETURN = b"\t\r"
_BINARY_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "xz": rb"\xfd7zXZ\0",
    "lz4": rb"\x04\x22\x4d\x18",
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "zip": rb"PK\x03\x04",
    "tar": rb"(?s:.{257})ustar(?:\0|  \0)",
    "HDF5": rb"\x89HDF",
    "NumPy": rb"\x93NUMPY",
    "Parquet": rb"PAR1\x15",
}
_BINARY_SIGNATURE = re.compile(b"|".join(b"(%b)" % s for s in _BINARY_SIGNATURES.values()))
_SIGNATURE_BYTES = 265  # up to the end of tar's
_ENDLESS = 1 << 62
_PAST_THE_END_BYTES = 1024  # enough to finish most lines
_FEW_ROWS = 1 << 12  # are not worth compiling a loop for
_BYTES_PER_LINE = 32  # A batch has no more lines than if they were this long.


class Lines(NamedTuple):
    strings: Strings
    base: int  # what turns an address into an offset in the file

    def offsets(self) -> Array:
        offsets: Array = self.strings.starts + self.base
        return offsets


class FormattedLines(Strings):
    """Strings that are known to hold no LF, which `as_lines` writes without a check."""


def read_lines(span: Span, raw: bool, batch_bytes: int, line_bytes: int) -> Iterator[Lines]:
    """If `raw`, bytes with only the LF dropped; else text, with no CR before LF and no BOM."""
    file, start, stop = span
    size, stop = (_ENDLESS, _ENDLESS) if file.codec else (file.size, stop)
    # The line that holds the byte before `start` belongs to the span before.
    offset, skipping, rest = max(start - 1, 0), start > 0, padded(0)[:0]
    with open_file(file) as stream:
        if not size and stream.read(1):
            raise InputError(f"{file.name} has data but reports no size; copy it to a file first")
        if offset:
            stream.seek(offset)
        while offset < stop:
            wanted = max(min(batch_bytes, stop - offset + _PAST_THE_END_BYTES), len(rest), 4)
            buffer = padded(len(rest) + wanted + 1)
            buffer[: len(rest)] = rest
            got = fill(stream, buffer, len(rest), min(wanted, size - offset - len(rest)))
            filled = len(rest) + got
            done = 0 if raw or offset or skipping else _mark_size(file, buffer[:filled])
            base, most = offset - buffer.ctypes.data, batch_bytes // _BYTES_PER_LINE
            for lines in Strings.batches_of_lines(buffer, done, filled, most, not raw):
                done = int(lines.starts[-1] + lines.sizes[-1]) + 1 - buffer.ctypes.data
                mine, skipping = lines[skipping : np.searchsorted(lines.starts, stop - base)], False
                if len(mine):
                    yield Lines(mine if raw else mine.without_last(_CARRIAGE_RETURN), base)
            done = filled if skipping else done
            offset, rest = offset + done, buffer[done:filled]
            if got < wanted:
                if len(rest) and offset < stop:
                    yield Lines(
                        Strings.end_to_end(buffer[done:], np.array([len(rest)]), not raw), base
                    )
                return
            if len(rest) > line_bytes:
                raise BudgetError(
                    f"the line at byte {offset} of {file.name} is longer than the "
                    f"{format_bytes(line_bytes)} that a rank has for one; raise --memory"
                )


def read_whole(file: File, raw: bool, limit_bytes: int) -> str | bytes:
    with open_file(file, any_kind=raw) as stream:
        data = bytearray()
        while len(data) <= limit_bytes and (more := stream.read(1 << 20)):
            data += more
    if len(data) > limit_bytes:
        raise BudgetError(
            f"{file.name} is larger than the {format_bytes(limit_bytes)} that a rank has for one "
            "record; raise --memory, or use read_text"
        )
    return bytes(data) if raw else data[_mark_size(file, data) :].decode(errors=ERRORS)


def encode_lines(batches: Iterable[Column]) -> Iterator[Array]:
    """The bytes of one file, with a line for each record."""
    for index, batch in enumerate(filter(length, batches)):
        data = as_lines(batch)
        starts_with_mark = index == 0 and bytes(data[:3]) == codecs.BOM_UTF8
        if starts_with_mark and not isinstance(_get_outer_field(batch, 0, 0), bytes):
            yield data[:3]  # `read_text` drops one mark, which must not be the record's U+FEFF.
        yield data


def as_lines(batch: Column) -> Array:
    """The bytes of a line for each record, with tabs between the fields of a tuple.

    Raises `InputError` for a record that `read_text` would not give back as it was written.
    """
    if isinstance(batch, FormattedLines):
        return batch.as_lines()
    fields = list(_fields(batch, is_field=False))
    lines = fields[0] if len(fields) == 1 else join(fields, TAB)
    data = lines.as_lines()
    if np.count_nonzero(data == NEWLINE) != len(lines):
        _refuse_breaks(lines)
    if fields[-1].text:
        _refuse_final_carriage_returns(batch, lines, data)
    return data


def as_formatted_lines(batch: Strings | tuple[Column, ...]) -> FormattedLines:
    """For a command whose output is bytes: lines that were read, or fields that may hold tabs."""
    if isinstance(batch, Strings):
        lines = batch
    else:
        lines = join([part for field in batch for part in _fields(field, is_field=False)], TAB)
        _refuse_breaks(lines)
    return FormattedLines.wrap_unchecked(lines.starts, lines.sizes, lines.buffers, text=False)


def require_text(file: File, head: bytes) -> None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        raise InputError(f"{file.name} is UTF-32; save it as UTF-8")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{file.name} is UTF-16; save it as UTF-8")
    if (match := _BINARY_SIGNATURE.match(head)) and match.lastindex:
        raise InputError(
            f"{file.name} is not text, but {list(_BINARY_SIGNATURES)[match.lastindex - 1]} data; "
            "only files named .gz, .bz2 or .zst are decompressed, and archives never are"
        )


def _mark_size(file: File, data: Array | bytearray) -> int:
    require_text(file, head := bytes(data[:_SIGNATURE_BYTES]))
    return 3 * head.startswith(codecs.BOM_UTF8)


def _fields(column: Column, *, is_field: bool) -> Iterator[Strings]:
    """The text of each field. With `is_field`, the column is itself a field of a tuple."""
    if isinstance(column, tuple):
        for field in column:
            yield from _fields(field, is_field=True)
    elif isinstance(column, Strings):
        if is_field and len(rows := np.flatnonzero(column.find("\t") >= 0)):
            raise _make_tab_error(column[rows[0]])
        yield column
    elif column.ndim == 1 and column.dtype.kind == "i" and len(column) > _FEW_ROWS:
        yield Strings.of_integers(column)
    else:
        plain = column.ndim == 1 and column.dtype.kind in "biuf"
        # NumPy would otherwise round an array's entries, and leave most of a long one out.
        with np.printoptions(
            threshold=sys.maxsize,
            linewidth=sys.maxsize,
            floatmode="unique",
            suppress=True,
            legacy="1.25",
        ):
            format_value = str if plain else _format_field if is_field else _format_record
            texts = list(map(format_value, to_list(column)))
        yield Strings.of_text(texts) or _encode_each(texts)


def _format_record(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors=ERRORS)
    if isinstance(value, tuple):
        return "\t".join(map(_format_field, value))
    return str(value.tolist() if isinstance(value, np.ndarray) else value)


def _format_field(value: Any) -> str:
    """The fields of a nested tuple become fields of the line."""
    text = _format_record(value)
    if "\t" in text and not isinstance(value, tuple):
        raise _make_tab_error(text)
    return text


def _encode_each(texts: list[str]) -> Strings:
    """The slow path of `Strings.of_text`, which names a string that no bytes decode to."""
    encoded = []
    for text in texts:
        try:
            encoded.append(text.encode(errors=ERRORS))
        except UnicodeEncodeError:
            raise InputError(
                f"{text!a:.80} holds half a character, which UTF-8 cannot write"
            ) from None
        if (decoded := encoded[-1].decode(errors=ERRORS)) != text:
            raise InputError(
                f"the surrogate escapes in {text!a:.80} would be read back as {decoded!a:.80}; "
                "encode it to bytes, or use write_store"
            )
    return Strings.of_bytes(encoded, text=True)


def _make_tab_error(field: str | bytes) -> InputError:
    return InputError(
        f"the field {field!r:.80} holds a tab, so it would be read back as several fields; "
        "escape it, join the fields into one string, or use write_parquet or write_store"
    )


def _refuse_breaks(lines: Strings) -> None:
    if len(broken := np.flatnonzero(lines.find(bytes([NEWLINE])) >= 0)):
        raise InputError(
            f"the record {lines[broken[0]]!r:.80} holds a line break, so it would be read back as "
            "several; escape it, split it with flat_map, or use write_parquet or write_store"
        )


def _refuse_final_carriage_returns(batch: Column, lines: Strings, data: Array) -> None:
    """`read_text` drops a CR before an LF, except with `raw`, which is how bytes are read back."""
    # Before the LF of an empty line comes another LF, even at index -1.
    last_bytes = data[np.cumsum(lines.sizes + 1) - 2]
    for row in np.flatnonzero(last_bytes == _CARRIAGE_RETURN).tolist():
        if not isinstance(_get_outer_field(batch, row, -1), bytes):
            raise InputError(
                f"the record {lines[row]!r:.80} ends with a carriage return, which read_text would "
                "drop; strip it, or encode the record to bytes for CRLF line ends"
            )


def _get_outer_field(batch: Column, row: int, index: int) -> Any:
    """The first (`index` 0) or the last (-1) field of a record, through any nested tuples."""
    value = record_at(batch, row)
    while isinstance(value, tuple) and value:
        value = value[index]
    return value
