"""Follow the quotes in a CSV file as Arrow does, since a line end between them ends no row."""

import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from mrmpi.io.csv_layout import CsvLayout
from mrmpi.io.files import Span, fill, open_file
from mrmpi.kernels.arrays import Array, ByteArray, Int64Array
from mrmpi.kernels.loops import address, byte_at, bytes_between, loop, trailing_zeros
from mrmpi.kernels.scanning import PADDING, low_bits
from mrmpi.kernels.strings import NEWLINE

_OUTSIDE, _INSIDE, _JUST_CLOSED = _MODES = range(3)
_QUOTE, _RETURN = b'"\r'
_BLOCK_BYTES = 1 << 20  # also the longest row


class Scan(NamedTuple):
    """Offsets are 0 where there is nothing to point to."""

    mode: int  # at the end
    broken: int = 0  # whether the last quoted cell holds a line end
    first_row: int = 0
    last_row: int = 0
    fault: int = 0  # where text follows the quote that closes such a cell


def scan(span: Span, layout: CsvLayout) -> list[Scan]:
    """What a span of a plain file comes to, for each mode that it might begin in."""
    start, states = max(span.start, layout.offset), np.array([Scan(mode) for mode in _MODES])
    buffer = bytearray(1 + _BLOCK_BYTES + PADDING)
    with open_file(span.file) as stream:
        stream.seek(start - (start > layout.offset))
        buffer[0] = stream.read(1)[0] if start > layout.offset else NEWLINE
        while size := fill(stream, buffer, 1, min(span.stop - start, _BLOCK_BYTES)):
            # Without a quote, nothing changes after the first line.
            line = 0 if buffer.find(_QUOTE, 1, 1 + size) > 0 else buffer.find(NEWLINE, 1, 1 + size)
            for state in states:
                _follow(
                    _bytes(buffer), line if line > 0 else size, start, ord(layout.separator), state
                )
            start, buffer[0] = start + size, buffer[size]
    return [Scan(*state) for state in states.tolist()]


def whole_rows(span: Span, layout: CsvLayout) -> Iterator[memoryview]:
    """Blocks, each in place of the one before, of a span that begins and ends between rows.

    Each is padded, and ends with a line end. It begins with one too, or else Arrow would take a
    first U+FEFF for a byte-order mark.
    """
    file, start, size = span.file, max(span.start, layout.offset), 0
    stop = sys.maxsize if file.codec else span.stop
    buffer = bytearray(b"\n") + bytes(min(stop - start, 2 * _BLOCK_BYTES) + 1 + PADDING)
    with open_file(file) as stream:
        stream.read(start) if file.codec else stream.seek(start)
        while True:
            size += (got := fill(stream, buffer, 1 + size, min(stop - start - size, _BLOCK_BYTES)))
            found = _rows_in(buffer, size, start, ord(layout.separator))
            is_last = got < _BLOCK_BYTES
            if found.fault or (is_last and found.mode == _INSIDE):
                where = f"byte {found.fault}" if found.fault else "the end"
                raise OSError(f"a quote is not closed, and runs on to {where}")
            if is_last:
                buffer[1 + size] = NEWLINE
                yield memoryview(buffer)[: 2 + size]
                return
            if done := max(found.last_row - start, 0):
                yield memoryview(buffer)[: 1 + done]
            if size - done > _BLOCK_BYTES:
                raise OSError("a row passes 1 MiB, or a quote is not closed")
            buffer[1 : 1 + size - done] = buffer[1 + done : 1 + size]
            start, size = start + done, size - done


def _rows_in(buffer: bytearray, size: int, offset: int, separator: int) -> Scan:
    if buffer.find(_QUOTE, 1, 1 + size) < 0:
        end = buffer.rfind(NEWLINE, 0, 1 + size)
        return Scan(_OUTSIDE, last_row=offset + max(end, buffer.rfind(_RETURN, end, 1 + size)))
    _follow(_bytes(buffer), size, offset, separator, state := np.array(Scan(_OUTSIDE)))
    return Scan(*state.tolist())


def _bytes(buffer: bytearray) -> Array:
    return np.frombuffer(buffer, np.uint8)


def between_rows(scans: Mapping[Span, list[Scan]]) -> dict[Span, Span]:
    """Move the ends of all the spans of some files to the next start of a row."""
    starts, mode = {}, _OUTSIDE
    for span in sorted(scans):
        found = scans[span][mode if span.start else _OUTSIDE]
        starts[span], mode = found.first_row, found.mode
    moved, stop = {}, 0
    for span, start in reversed(starts.items()):
        stop = span.stop if span.stop == span.file.size else stop
        moved[span] = Span(span.file, span.start and (start or stop), stop)
        stop = moved[span].start
    return moved


@loop
def _ends_cell(byte: int, separator: int) -> int:
    return (byte == separator) | (byte == NEWLINE) | (byte == _RETURN)


@loop
def _follow(buffer: ByteArray, size: int, offset: int, separator: int, state: Int64Array) -> None:
    """The buffer begins with the byte before `offset`. `state` has the fields of a `Scan`."""
    start, mode, broken = address(buffer, 1), state[0], state[1]
    for block in range(0, size, 64):
        quotes = bytes_between(start + block, _QUOTE, _QUOTE)
        marks = quotes | quotes << 1 | 1 | bytes_between(start + block, NEWLINE, _RETURN)
        marks &= low_bits(size - block)
        while marks:
            at, marks = block + trailing_zeros(marks), marks & (marks - 1)
            byte = byte_at(start + at)
            if mode == _INSIDE:
                mode = _JUST_CLOSED if byte == _QUOTE else _INSIDE
                broken |= _ends_cell(byte, NEWLINE)
            elif byte == _QUOTE and (mode or _ends_cell(byte_at(start + at - 1), separator)):
                mode, broken = _INSIDE, mode and broken
            else:
                if mode and broken and not (_ends_cell(byte, separator) or state[4]):
                    state[4] = offset + at
                if byte == NEWLINE and not state[2]:
                    state[2] = offset + at + 1
                if _ends_cell(byte, NEWLINE):
                    state[3] = offset + at + 1
                mode = _OUTSIDE
    state[0], state[1] = mode, broken
