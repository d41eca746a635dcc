"""Large blocks of memory for columns that are kept a while and then dropped together."""

from mrmpi.kernels.columns import Column, holds
from mrmpi.kernels.pickles import Pickles
from mrmpi.kernels.strings import Strings, padded

_BLOCK_BYTES = 32 << 20  # From this size on, malloc gives memory back as soon as it is freed.


class Arena:
    """NumPy asks for huge pages for large blocks. They are quicker to touch and to sort from."""

    def __init__(self) -> None:
        self._free, self._used_bytes = padded(0)[:0], 0

    def copy(self, column: Column) -> Column:
        """The same records, with their strings moved here."""
        return self._moved(column) if holds(column, Strings | Pickles) else column

    def _moved(self, column: Column) -> Column:
        if isinstance(column, tuple):
            return tuple(map(self._moved, column))
        if isinstance(column, Pickles):
            return Pickles(self._moved(column.data))
        if not isinstance(column, Strings):
            # A view of the frame that the strings came in would keep all of that alive.
            return column if column.base is None else column.copy()
        size = column.packed_bytes
        self._used_bytes += size
        if size > len(self._free):
            # Pages that are never touched take no memory, but the last huge one does.
            block_bytes = max(size, _BLOCK_BYTES * (self._used_bytes > _BLOCK_BYTES // 4))
            self._free = padded(block_bytes)[:block_bytes]
        space, self._free = self._free[:size], self._free[size:]
        return column.copied_to(space)
