"""The loops that find, move, hash and compare strings of bytes.

A string is an address and a size. Any loop may read up to `PADDING` bytes past the end of one.
"""

from mrmpi.kernels.arrays import Int64Array, UInt64Array
from mrmpi.kernels.loops import (
    address,
    byte_at,
    bytes_between,
    copy,
    folded_product,
    loop,
    prefetch,
    set_byte,
    swap_bytes,
    trailing_zeros,
    word_at,
)

PADDING = 64
AHEAD = 16  # how many strings early a loop asks for one that it will need
_TAB, _CARRIAGE_RETURN, _SPACE, _MINUS, _ZERO = b"\t\r -0"
_ODD_BITS = 0x9E3779B97F4A7C15  # the golden ratio
_SIGN_BIT = 1 << 63


@loop
def low_bits(count: int) -> int:
    return -1 if count >= 64 else (1 << count) - 1


@loop
def first_word(start: int, size: int) -> int:
    """The first 8 bytes of a string, with zeros in place of those that it lacks."""
    return word_at(start) & low_bits(8 * max(size, 0))


@loop
def ordered_word(start: int, size: int, depth: int) -> int:
    """The 8 bytes from `depth` on, as a number that compares as they do."""
    return swap_bytes(first_word(start + min(depth, size), size - depth)) ^ _SIGN_BIT


@loop
def common_size(a: int, b: int, limit: int) -> int:
    """How many of their first `limit` bytes two strings share."""
    for done in range(0, limit, 8):
        difference = word_at(a + done) ^ word_at(b + done)
        if difference:
            return min(done + (trailing_zeros(difference) >> 3), limit)
    return limit


@loop
def compare(a: int, a_size: int, b: int, b_size: int, depth: int) -> int:
    """Negative, zero or positive, for two strings that do not differ before `depth`."""
    shorter = min(a_size, b_size)
    same = depth + common_size(a + depth, b + depth, shorter - depth)
    return byte_at(a + same) - byte_at(b + same) if same < shorter else a_size - b_size


@loop
def mix(a: int, b: int) -> int:
    return folded_product(folded_product(a ^ _ODD_BITS, _ODD_BITS) ^ b, _ODD_BITS)


@loop
def hash_one(start: int, size: int) -> int:
    total = size
    for done in range(0, size, 8):
        total = mix(total, first_word(start + done, size - done))
    return total


@loop
def hash_all(starts: Int64Array, sizes: Int64Array, count: int, hashes: UInt64Array) -> None:
    for row in range(count):
        hashes[row] = hash_one(starts[row], sizes[row])


@loop
def split(start: int, stop: int, end: int, starts: Int64Array, sizes: Int64Array, room: int) -> int:
    """List the strings that the byte `end` closes, until fewer than 64 places are left."""
    found = 0
    for block in range(start, stop, 64):
        if found + 64 > room:
            break
        ends = bytes_between(block, end, end) & low_bits(stop - block)
        while ends:
            position = block + trailing_zeros(ends)
            starts[found], sizes[found] = start, position - start
            start, found, ends = position + 1, found + 1, ends & (ends - 1)
    return found


@loop
def drop_last(starts: Int64Array, sizes: Int64Array, count: int, byte: int) -> None:
    for row in range(count):
        if sizes[row] and byte_at(starts[row] + sizes[row] - 1) == byte:
            sizes[row] -= 1


@loop
def split_words(start: int, stop: int, starts: Int64Array, sizes: Int64Array, room: int) -> int:
    """List the runs between ASCII white space, until fewer than 64 places are left."""
    begun, found, in_word = 0, 0, 0
    for block in range(start, stop + 1, 64):
        if begun + 64 > room:
            break
        spaces = bytes_between(block, _SPACE, _SPACE) | bytes_between(block, _TAB, _CARRIAGE_RETURN)
        letters = ~spaces & low_bits(stop - block)
        after_letters, in_word = letters << 1 | in_word, letters >> 63
        firsts, ends = letters & ~after_letters, after_letters & ~letters
        while firsts:
            starts[begun] = block + trailing_zeros(firsts)
            begun, firsts = begun + 1, firsts & (firsts - 1)
        while ends:
            sizes[found] = block + trailing_zeros(ends) - starts[found]
            found, ends = found + 1, ends & (ends - 1)
    return found


@loop
def find_one(start: int, size: int, needle: int, needle_size: int) -> int:
    """Where a needle that is not empty first occurs, or -1."""
    first, last, places = byte_at(needle), byte_at(needle + needle_size - 1), size - needle_size + 1
    for block in range(0, places, 64):
        likely = bytes_between(start + block, first, first) & low_bits(places - block)
        likely &= bytes_between(start + block + needle_size - 1, last, last)
        while likely:
            place = block + trailing_zeros(likely)
            if common_size(start + place, needle, needle_size) == needle_size:
                return place
            likely &= likely - 1
    return -1


@loop
def find_all(
    starts: Int64Array, sizes: Int64Array, count: int, needle: int, size: int, found: Int64Array
) -> None:
    for row in range(count):
        found[row] = find_one(starts[row], sizes[row], needle, size)


@loop
def spell(numbers: Int64Array, count: int, ends: Int64Array, starts: Int64Array) -> None:
    """Write each number in decimal, so that it stops just before its end."""
    for row in range(count):
        rest, start = max(numbers[row], -numbers[row]), ends[row]
        while rest or start == ends[row]:
            start -= 1
            set_byte(start, _ZERO + rest - rest // 10 * 10)
            rest //= 10
        set_byte(start - 1, _MINUS)
        starts[row] = start - (numbers[row] < 0)


@loop
def gather(
    a: Int64Array,
    b: Int64Array,
    rows: Int64Array,
    count: int,
    from_a: Int64Array,
    from_b: Int64Array,
) -> None:
    for index in range(count):
        soon = rows[min(index + 2 * AHEAD, count - 1)]
        prefetch(address(a, soon))
        prefetch(address(b, soon))
        from_a[index], from_b[index] = a[rows[index]], b[rows[index]]


@loop
def place(starts: Int64Array, sizes: Int64Array, count: int, targets: Int64Array, end: int) -> None:
    """Copy each string, and the byte `end`, to its target, which then moves past them."""
    for row in range(count):
        soon = min(row + AHEAD, count - 1)
        prefetch(starts[soon])
        prefetch(starts[soon] + (sizes[soon] >> 1))
        prefetch(starts[soon] + sizes[soon])
        copy(targets[row], starts[row], sizes[row])
        set_byte(targets[row] + sizes[row], end)
        targets[row] += sizes[row] + 1
