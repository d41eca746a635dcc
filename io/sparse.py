"""SciPy's sparse matrices, in memory or from a file that is read whole."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mrmpi.io.matrix import Entries, Listing
from mrmpi.io.opening import Spread
from mrmpi.io.versions import checking_unchanged, read_version

_CHUNK_ENTRIES, _MOST_PARTS = 1 << 15, 256


class SparseFile(Listing):
    sparse = True

    def __init__(
        self, name: str, shape: Sequence[int], dtype: Any, path: Path, load: Callable[[], Any]
    ) -> None:
        super().__init__(name, shape, dtype, [path])
        self._load, self.files = load, [read_version(name, path)]

    def parts(self, spread: Spread) -> list[Callable[[], Iterator[Entries]]]:
        return [self._read_entries]

    def _read_entries(self) -> Iterator[Entries]:
        with checking_unchanged(self.files):
            array = _listed(self._load())
        return _entries(array, self.dtype, 0, 1)


class SparseArray(Listing):
    """A stored zero is an entry, as in a file."""

    sparse = True

    def __init__(self, name: str, array: Any) -> None:
        super().__init__(name, array.shape, array.dtype)
        self._array = _listed(array)

    def contents(self) -> Any:
        return self.shape, self._array.row, self._array.col, self._array.data

    def parts(self, spread: Spread) -> list[Callable[[], Iterator[Entries]]]:
        count = min(self._array.nnz // _CHUNK_ENTRIES + 1, _MOST_PARTS)
        return [partial(_entries, self._array, self.dtype, part, count) for part in range(count)]


def _listed(array: Any) -> Any:
    listed = array.tocoo(copy=array.format == "bsr")
    if array.format == "bsr":  # Its blocks are padded with zeros.
        listed.eliminate_zeros()
    return listed


def _entries(array: Any, dtype: Any, part: int, parts: int) -> Iterator[Entries]:
    start, stop = (array.nnz * n // parts for n in (part, part + 1))
    for first in range(start, stop, _CHUNK_ENTRIES):
        some = slice(first, min(first + _CHUNK_ENTRIES, stop))
        rows, columns = (index[some].astype(np.int64) for index in array.coords)
        yield Entries(rows, columns, array.data[some].astype(dtype))
