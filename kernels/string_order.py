"""Sort strings by their bytes.

NumPy sorts integers that hold a few bytes of each string and its row. Strings that tie are settled
by a merge sort, or, if there are many of them, by the same step on their next bytes.
"""

import numpy as np

from mrmpi.kernels.arrays import Array, BoolArray, Int64Array
from mrmpi.kernels.loops import address, loop, prefetch
from mrmpi.kernels.scanning import AHEAD, common_size, compare, low_bits, ordered_word
from mrmpi.kernels.strings import Strings

_FEW = 256  # The most ties that the merge sort takes.


def sort_strings(strings: Strings) -> tuple[Array, Array]:
    """The stable order of the strings, and which places in it begin a new string."""
    starts, sizes, count = strings.starts, strings.sizes, len(strings)
    order, first = np.arange(count), np.zeros(count, bool)
    spare, crowds = np.empty(4 * _FEW, np.int64), np.empty((count // _FEW + 1, 2), np.int64)
    bits = (count - 1).bit_length()
    pending = [(0, count, 0)] if count else []
    while pending:
        low, high, depth = pending.pop()
        rows, size = order[low:high], high - low
        depth = _add_digits(starts, sizes, rows, size, depth, bits)
        rows.sort()
        _drop_digits(rows, size, bits, first[low:high])
        if depth >= 0:
            depth += (64 - bits) // 8
            found = _settle_ties(starts, sizes, rows, first[low:high], size, depth, spare, crowds)
            pending += [(low + a, low + b, depth) for a, b in crowds[:found].tolist()]
    return order, first


def search_strings(bounds: Strings, strings: Strings) -> tuple[Array, Array]:
    """For each string, how many of the sorted bounds are less, and whether the next is equal."""
    below, equal = np.empty(len(strings), np.int64), np.empty(len(strings), bool)
    _search(
        bounds.starts,
        bounds.sizes,
        len(bounds),
        strings.starts,
        strings.sizes,
        len(strings),
        below,
        equal,
    )
    return below, equal


@loop
def _search(
    bound_starts: Int64Array,
    bound_sizes: Int64Array,
    bounds: int,
    starts: Int64Array,
    sizes: Int64Array,
    count: int,
    below: Int64Array,
    equal: BoolArray,
) -> None:
    for row in range(count):
        low, high, found = 0, bounds, False
        while low < high:
            middle = low + high >> 1
            sign = compare(bound_starts[middle], bound_sizes[middle], starts[row], sizes[row], 0)
            low, high = middle + 1 if sign < 0 else low, high if sign < 0 else middle
            found |= sign == 0
        below[row], equal[row] = low, found


@loop
def _add_digits(
    starts: Int64Array, sizes: Int64Array, rows: Int64Array, count: int, depth: int, bits: int
) -> int:
    """Put a digit above each row's `bits`. Returns its depth, or -1 if it is the string's size.

    The strings agree before `depth`, if those that end there are thought to go on with zeros.
    """
    lead, longest = rows[0], 0
    shared = sizes[lead] - depth
    for index in range(count):
        row = rows[index]
        longest = max(longest, sizes[row])
        if shared > 0:
            prefetch(starts[rows[min(index + AHEAD, count - 1)]] + depth)
            limit = min(shared, sizes[row] - depth)
            shared = common_size(starts[lead] + depth, starts[row] + depth, limit)
    depth += max(shared, 0)
    for index in range(count):
        row = rows[index]
        if depth < longest:
            prefetch(starts[rows[min(index + AHEAD, count - 1)]] + depth)
            rows[index] = ordered_word(starts[row], sizes[row], depth) >> bits << bits | row
        else:
            rows[index] = sizes[row] << bits | row
    return depth if depth < longest else -1


@loop
def _drop_digits(rows: Int64Array, count: int, bits: int, first: BoolArray) -> None:
    previous = -1
    for index in range(count):
        digit = rows[index] >> bits
        first[index], previous = index == 0 or digit != previous, digit
        rows[index] &= low_bits(bits)


@loop
def _settle_ties(
    starts: Int64Array,
    sizes: Int64Array,
    rows: Int64Array,
    first: BoolArray,
    count: int,
    depth: int,
    spare: Int64Array,
    crowds: Int64Array,
) -> int:
    """Sort each short run of ties, and list the long ones in `crowds`."""
    low, found = 0, 0
    for high in range(1, count + 1):
        soon, later = high + 2 * AHEAD, high + 4 * AHEAD
        if later + 1 < count:  # Strings without a tie ask for row 0, so as not to branch.
            row = rows[later] * (1 - (first[later] & first[later + 1]))
            prefetch(address(starts, row))
            prefetch(address(sizes, row))
            prefetch(starts[rows[soon] * (1 - (first[soon] & first[soon + 1]))] + depth)
        if high == count or first[high]:
            if high - low > _FEW:
                crowds[2 * found], crowds[2 * found + 1] = low, high
                found += 1
            elif high - low > 1:
                _merge_sort(starts, sizes, rows, first, low, high - low, depth, spare)
            low = high
    return found


@loop
def _merge_sort(
    starts: Int64Array,
    sizes: Int64Array,
    rows: Int64Array,
    first: BoolArray,
    low: int,
    count: int,
    depth: int,
    spare: Int64Array,
) -> None:
    """`spare` holds two lists, of each string's next word and its row, which take turns."""
    source, target, width = 0, 2 * _FEW, 2
    for index in range(count):
        row = rows[low + index]
        spare[2 * index], spare[2 * index + 1] = ordered_word(starts[row], sizes[row], depth), row
    while width < 2 * count:
        for begin in range(0, 2 * count, 2 * width):
            middle, end = min(begin + width, 2 * count), min(begin + 2 * width, 2 * count)
            left, right = source + begin, source + middle
            for out in range(target + begin, target + end, 2):
                take_right = right < source + end and (
                    left == source + middle
                    or _difference(starts, sizes, spare, right, left, depth) < 0
                )
                taken = right if take_right else left
                spare[out], spare[out + 1] = spare[taken], spare[taken + 1]
                left, right = left + 2 - 2 * take_right, right + 2 * take_right
        source, target, width = target, source, 2 * width
    for index in range(count):
        at = source + 2 * index
        rows[low + index] = spare[at + 1]
        first[low + index] = index == 0 or _difference(starts, sizes, spare, at - 2, at, depth) != 0


@loop
def _difference(
    starts: Int64Array, sizes: Int64Array, spare: Int64Array, a: int, b: int, depth: int
) -> int:
    if spare[a] != spare[b]:
        return -1 if spare[a] < spare[b] else 1
    a, b = spare[a + 1], spare[b + 1]
    return compare(starts[a], sizes[a], starts[b], sizes[b], depth + 8)
