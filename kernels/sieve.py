"""Find the strings that hold a run of bytes, each from a set of its own, 64 places at a time."""

from collections.abc import Sequence

import numpy as np

from mrmpi.kernels.arrays import Array, BoolArray, Int64Array
from mrmpi.kernels.loops import bytes_between, loop
from mrmpi.kernels.scanning import low_bits
from mrmpi.kernels.strings import Strings

Run = Sequence[frozenset[int]]


class Sieve:
    """A set is widened to two ranges. Unless `is_exact`, more strings pass than should."""

    def __init__(self, run: Run) -> None:
        covers = list(map(_two_ranges, run))
        self.is_exact = all(
            bytes_ == {*range(a, b + 1), *range(c, d + 1)}
            for bytes_, (a, b, c, d) in zip(run, covers, strict=True)
        )
        # The rarest come first, and in threes, since a branch for each would be mispredicted.
        order = sorted(range(len(run)), key=lambda place: len(run[place]))
        order += order[-1:] * (-len(run) % 3)
        self._size = len(run)
        self._tests = np.array([(place, *covers[place]) for place in order], np.int64)

    def passes(self, strings: Strings) -> Array:
        found, tests = np.ones(len(strings), bool), self._tests
        if self._size:
            _sift(strings.starts, strings.sizes, len(found), self._size, tests, tests.size, found)
        return found


def _two_ranges(bytes_: frozenset[int]) -> tuple[int, int, int, int]:
    """
    >>> _two_ranges(frozenset([1, 3, 9]))
    (1, 3, 9, 9)
    """
    codes = sorted(bytes_) or [0]
    cut = max(range(len(codes)), key=lambda at: codes[at] - codes[at - 1])
    return codes[0], codes[cut - 1], codes[cut], codes[-1]


@loop
def _passing(block: int, tests: Int64Array, at: int) -> int:
    place = block + tests[at]
    lower = bytes_between(place, tests[at + 1], tests[at + 2])
    return lower | bytes_between(place, tests[at + 3], tests[at + 4])


@loop
def _holds(start: int, places: int, tests: Int64Array, numbers: int) -> int:
    for block in range(start, start + places, 64):
        likely, at = low_bits(start + places - block), 0
        while at < numbers and likely:
            likely &= _passing(block, tests, at) & _passing(block, tests, at + 5)
            likely, at = likely & _passing(block, tests, at + 10), at + 15
        if likely:
            return True
    return False


@loop
def _sift(
    starts: Int64Array,
    sizes: Int64Array,
    count: int,
    size: int,
    tests: Int64Array,
    numbers: int,
    found: BoolArray,
) -> None:
    for row in range(count):
        found[row] = _holds(starts[row], sizes[row] - size + 1, tests, numbers)
