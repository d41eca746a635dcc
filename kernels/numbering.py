"""Hash tables that number keys in the order in which they first appear."""

from functools import reduce
from typing import Protocol

import numpy as np

from mrmpi.kernels.arrays import Array, Int64Array
from mrmpi.kernels.columns import Column, to_list
from mrmpi.kernels.keys import Canonical, as_integers, canonical, is_numeric
from mrmpi.kernels.loops import address, loop, prefetch
from mrmpi.kernels.scanning import AHEAD, compare, first_word, hash_one, low_bits, mix
from mrmpi.kernels.strings import Strings

# A slot is two words. The first is a key's head. The second has its tail above its number plus 1.
_NUMBER_BITS = 28
MAX_KEYS = 1 << _NUMBER_BITS - 1
# A string this short is all in its head and its tail. A longer one has its hash and `_LONG` there.
_SHORT, _LONG = 12, 15
_FORM_BYTES = 250


class Numbering(Protocol):
    @property
    def size_bytes(self) -> int: ...

    def add(self, keys: Column) -> tuple[Array, Array]:
        """Each key's number, and the rows at which new keys first appear."""


def numbering_for(keys: Column) -> Numbering:
    """An empty table for columns with the layout of `keys`."""
    if isinstance(keys, tuple):
        return _Tuples(keys)
    if isinstance(keys, Strings):
        return _Strings()
    return _Numbers() if is_numeric(keys) else _Objects()


class _Table:
    def __init__(self) -> None:
        self.slots, self.count = np.zeros((16, 2), np.int64), 0

    @property
    def size_bytes(self) -> int:
        return 3 * self.slots.nbytes  # what it takes while it grows

    def probe(self, heads: Array, tails: Array, *strings: Array) -> tuple[Array, Array]:
        rows = len(heads)
        if (wanted := self.count * 3 // 2 + rows + 1) > len(self.slots):
            old, self.slots = self.slots, np.zeros((1 << wanted.bit_length(), 2), np.int64)
            _rehash(old, len(old), self.slots, len(self.slots) - 1)
        numbers, new_rows = np.empty(rows, np.int64), np.empty(rows, np.int64)
        table = self.slots, len(self.slots) - 1, self.count
        new = _probe(heads, tails, rows, *table, numbers, new_rows, *(strings or [heads] * 3))
        self.count += new
        return numbers, new_rows[:new]


class _Numbers(_Table):
    def add(self, keys: Column) -> tuple[Array, Array]:
        return self.probe(np.ascontiguousarray(as_integers(keys)), np.zeros(len(keys), np.int64))


class _Strings(_Table):
    def __init__(self) -> None:
        super().__init__()
        self._known = np.empty((0, 2), np.int64)  # by number, each long string's address and size
        self._copies: list[Strings] = []
        self._copied_bytes = 0

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + self._known.nbytes + self._copied_bytes

    def add(self, keys: Column) -> tuple[Array, Array]:
        heads, tails = np.empty((2, len(keys)), np.int64)
        _describe(keys.starts, keys.sizes, len(keys), heads, tails)
        self._known = with_room(self._known, self.count + len(keys))
        numbers, new_rows = self.probe(heads, tails, keys.starts, keys.sizes, self._known)
        if len(long_rows := new_rows[tails[new_rows] == _LONG]):
            self._copies.append(copies := keys[long_rows].compact())
            self._copied_bytes += copies.nbytes
            self._known[numbers[long_rows], 0] = copies.starts
        return numbers, new_rows


class _Tuples:
    """Numbers each field, and then the pairs of numbers."""

    def __init__(self, keys: tuple[Column, ...]) -> None:
        self._fields = list(map(numbering_for, keys))
        self._pairs = [_Numbers() for _ in keys[1:]]

    @property
    def size_bytes(self) -> int:
        return sum(table.size_bytes for table in [*self._fields, *self._pairs])

    def add(self, keys: Column) -> tuple[Array, Array]:
        pairs = iter(self._pairs)
        fields = (table.add(field) for table, field in zip(self._fields, keys, strict=True))
        return reduce(lambda a, b: next(pairs).add(a[0] << _NUMBER_BITS | b[0]), fields)


class _Objects:
    def __init__(self) -> None:
        self._numbers: dict[Canonical, int] = {}

    @property
    def size_bytes(self) -> int:
        return _FORM_BYTES * len(self._numbers)

    def add(self, keys: Column) -> tuple[Array, Array]:
        known, before = self._numbers, len(self._numbers)
        numbers = np.array([known.setdefault(canonical(key), len(known)) for key in to_list(keys)])
        highest = np.maximum.accumulate(np.append(before - 1, numbers))
        return numbers, np.flatnonzero(np.diff(highest))


def with_room(array: Array, rows: int) -> Array:
    """`array`, or a longer copy that has at least `rows` rows and ends in zeros."""
    if rows <= len(array):
        return array
    longer = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


@loop
def _describe(
    starts: Int64Array, sizes: Int64Array, count: int, heads: Int64Array, tails: Int64Array
) -> None:
    for row in range(count):
        start, size = starts[row], sizes[row]
        if size <= _SHORT:
            heads[row], tails[row] = (
                first_word(start, size),
                first_word(start + 8, size - 8) << 4 | size,
            )
        else:
            heads[row], tails[row] = hash_one(start, size), _LONG


@loop
def _probe(
    heads: Int64Array,
    tails: Int64Array,
    count: int,
    slots: Int64Array,
    mask: int,
    before: int,
    numbers: Int64Array,
    new_rows: Int64Array,
    starts: Int64Array,
    sizes: Int64Array,
    known: Int64Array,
) -> int:
    """Number each key, and return how many are new. Only long strings use the last three arrays."""
    new = 0
    for row in range(count):
        numbers[row] = mix(heads[row], tails[row]) & mask
    for row in range(count):
        prefetch(address(slots, 2 * numbers[min(row + 2 * AHEAD, count - 1)]))
        slot, head, tail = numbers[row], heads[row], tails[row]
        while True:
            entry = slots[2 * slot + 1]
            number = (entry & low_bits(_NUMBER_BITS)) - 1
            if not entry:
                number, new_rows[new], new = before + new, row, new + 1
                slots[2 * slot], slots[2 * slot + 1] = head, tail << _NUMBER_BITS | number + 1
                if tail == _LONG:
                    known[2 * number], known[2 * number + 1] = starts[row], sizes[row]
                break
            if (
                slots[2 * slot] == head
                and entry >> _NUMBER_BITS == tail
                and (
                    tail != _LONG
                    or not compare(
                        known[2 * number], known[2 * number + 1], starts[row], sizes[row], 0
                    )
                )
            ):
                break
            slot = slot + 1 & mask
        numbers[row] = number
    return new


@loop
def _rehash(old: Int64Array, count: int, slots: Int64Array, mask: int) -> None:
    for index in range(count):
        head, entry = old[2 * index], old[2 * index + 1]
        if entry:
            slot = mix(head, entry >> _NUMBER_BITS) & mask
            while slots[2 * slot + 1]:
                slot = slot + 1 & mask
            slots[2 * slot], slots[2 * slot + 1] = head, entry
