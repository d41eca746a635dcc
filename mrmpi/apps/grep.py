"""The lines that match a pattern, as `grep -E` finds them in the C locale."""

from contextlib import suppress

import numpy as np

from mrmpi.apps.patterns import Pattern
from mrmpi.dataset import Dataset
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.strings import Strings


def grep(raw_lines: Dataset, pattern: Pattern, *, invert: bool = False) -> Dataset:
    def chosen(lines: Strings) -> Strings:
        found = np.zeros(len(lines), bool)
        found[_matching_rows(lines, pattern)] = True
        result: Strings = lines[found != invert]
        return result

    return raw_lines.map_batches(chosen)


def _matching_rows(lines: Strings, pattern: Pattern) -> Array:
    """Three tests, each slower and finer than the one before, until one is exact."""
    rows: Array = np.arange(len(lines))
    if pattern.sieves is not None:
        rows = rows[np.any([sieve.passes(lines) for sieve in pattern.sieves], axis=0)]
        if pattern.sieves_are_exact or not len(rows):
            return rows
    import pyarrow as pa
    import pyarrow.compute as pc

    with suppress(pa.ArrowInvalid):  # RE2 refuses very many repetitions.
        rows = np.compress(pc.match_substring_regex(pa.array(lines[rows]), pattern.for_re2), rows)
        if pattern.re2_is_exact:
            return rows
    return np.compress([bool(pattern.for_python.search(line)) for line in lines[rows]], rows)
