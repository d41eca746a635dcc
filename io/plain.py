"""Lines with nothing unusual in them, which can be parsed several times as fast as NumPy does."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mrmpi.kernels.arrays import Array
from mrmpi.kernels.cells import columns_of, decimals
from mrmpi.kernels.numbering import numbering_for
from mrmpi.kernels.scanning import PADDING
from mrmpi.kernels.strings import Strings

NAME, NUMBER = "name", "number"  # as types of columns; the second leaves it to `number_type`
_LEAST_CHARACTERS = 1 << 16  # Less is not worth loading a compiler for.
_UNUSUAL = '"', "#", "%", "{", "(", "\ufeff"


class Names(NamedTuple):
    distinct: list[str]
    numbers: Array  # for each row, into `distinct`

    @classmethod
    def of(cls, names: Sequence[str]) -> Names:
        places = {name: place for place, name in enumerate(dict.fromkeys(names))}
        return cls(list(places), np.fromiter(map(places.__getitem__, names), np.int64))


def plain_columns(text: str, separator: str, types: Sequence[str]) -> list[Any] | None:
    """An array or `Names` for each type, or None if the lines need a more careful reader."""
    is_hex = any(x in text and "0" + x in text for x in "xX")  # Arrow would read it.
    is_unusual = is_hex or not separator.isascii() or any(mark in text for mark in _UNUSUAL)
    if is_unusual or len(text) < _LEAST_CHARACTERS:
        return None
    if separator == " " and "\t" in text:
        text = text.replace("\t", " ")
    try:
        data = np.frombuffer((text + "\n" * (1 + PADDING)).encode(), np.uint8)[:-PADDING]
        columns = columns_of(data, ord(separator), len(types), [*range(len(types))])
        if columns and len(columns[0]):
            return list(map(_typed, columns, types, strict=True))
    except ValueError:
        pass
    return None


def number_type(cells: str) -> str:
    return "f8" if any(mark in cells for mark in ".eEnN") else "i8"


def _typed(cells: Strings, kind: str) -> Array | Names:
    if kind == NAME:
        numbers, firsts = numbering_for(cells).add(cells)
        distinct = cells[firsts].tolist()
        if "\n".join(distinct).split() != distinct:
            raise ValueError("a name is empty or has a space")
        return Names(distinct, numbers)
    short = decimals(cells)
    if kind == NUMBER:
        kind = (
            number_type(str(cells.as_lines().data, "utf-8")) if short is None else short.dtype.name
        )
    if short is not None and np.can_cast(short.dtype, kind):
        return short.astype(kind, copy=False)
    import pyarrow as pa
    import pyarrow.compute as pc

    column = pc.ascii_trim(cells.__arrow_array__(), " ").cast(pa.from_numpy_dtype(kind))
    return np.frombuffer(column.buffers()[1], kind, len(column))  # Arrow's way imports pandas.
