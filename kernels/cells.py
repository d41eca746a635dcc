"""Cut rows of text into cells, and read those that are short decimal numbers."""

import numpy as np

from mrmpi.kernels.arrays import Array, Int64Array
from mrmpi.kernels.loops import byte_at, bytes_between, loop, trailing_zeros
from mrmpi.kernels.scanning import low_bits
from mrmpi.kernels.strings import NEWLINE, Strings

_RETURN, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _E = b"\r +-.0e"
# Such digits and powers are exact in float64, so that their product or quotient is rounded once.
_MOST_DIGITS, _MOST_EXPONENT = 15, 22
_POWERS = np.array([float(10**exponent) for exponent in range(_MOST_EXPONENT + 1)])


def columns_of(text: Array, separator: int, width: int, wanted: list[int]) -> list[Strings] | None:
    """None unless each line that is not empty has `width` cells. Quotes mean nothing here.

    The text ends in a line end, and padding follows it.
    """
    starts, sizes = np.empty((2, len(text) // width + 2, width), np.int64)
    rows = _cut(text.ctypes.data, len(text), separator, width, starts, sizes)
    if rows < 0:
        return None
    return [
        Strings.wrap_unchecked(starts[:rows, at], sizes[:rows, at], (text,), text=True)
        for at in wanted
    ]


def decimals(cells: Strings) -> Array | None:
    """If all are like 12, -0.5 or 3.2e-5, and none like 007 or -0. int64 if all are like 12."""
    digits, exponents = np.empty(len(cells), np.int64), np.empty(len(cells), np.int64)
    whole = _read(cells.starts, cells.sizes, len(cells), digits, exponents)
    if whole < 0:
        return None
    if whole:
        return digits
    numbers: Array = digits / _POWERS.take(-exponents, mode="clip")
    return numbers * _POWERS.take(exponents, mode="clip") if exponents.max() > 0 else numbers


@loop
def _cut(
    start: int, size: int, separator: int, width: int, starts: Int64Array, sizes: Int64Array
) -> int:
    """Returns the number of rows, or -1."""
    found, column, stop = 0, 0, start + size
    for block in range(start, stop, 64):
        marks = bytes_between(block, separator, separator) | bytes_between(block, NEWLINE, NEWLINE)
        marks = (marks | bytes_between(block, _RETURN, _RETURN)) & low_bits(stop - block)
        while marks:
            end, marks = block + trailing_zeros(marks), marks & (marks - 1)
            ends_row = byte_at(end) != separator
            if column or end > start or not ends_row:
                if ends_row != (column + 1 == width):
                    return -1
                starts[found], sizes[found] = start, end - start
                found, column = found + 1, 0 if ends_row else column + 1
            start = end + 1
    return found // width


@loop
def _read(
    starts: Int64Array, sizes: Int64Array, count: int, digits: Int64Array, exponents: Int64Array
) -> int:
    """Each number is digits * 10**exponent. Returns whether all are plain integers, or -1."""
    whole = True
    for row in range(count):
        start, stop = starts[row], starts[row] + sizes[row]
        start += byte_at(start) == _SPACE
        is_negative = byte_at(start) == _MINUS
        start += is_negative
        value, point, end = 0, 0, start
        while end < stop:
            digit = byte_at(end) - _ZERO & 255
            if digit < 10:
                value = 10 * value + digit
            elif byte_at(end) == _POINT and not point:
                point = end
            else:
                break
            end += 1
        exponent = (point + 1 - end if point else 0) + (_exponent(end, stop) if end < stop else 0)
        before = (point or end) - start
        is_odd = before < 1 or (before > 1 and byte_at(start) == _ZERO) or is_negative > (value > 0)
        if is_odd or end - start > _MOST_DIGITS or max(exponent, -exponent) > _MOST_EXPONENT:
            return -1
        digits[row], exponents[row] = -value if is_negative else value, exponent
        whole &= not point and end == stop
    return whole


@loop
def _exponent(start: int, stop: int) -> int:
    """Of text like e-05; or else one that is far too large."""
    sign, value = byte_at(start + 1), 0
    first = start + 1 + ((sign == _MINUS) | (sign == _PLUS))
    if byte_at(start) | 32 != _E or first >= stop or stop - first > 3:
        return 999
    for at in range(first, stop):
        digit = byte_at(at) - _ZERO & 255
        value = 10 * value + (digit if digit < 10 else 999)
    return -value if sign == _MINUS else value
