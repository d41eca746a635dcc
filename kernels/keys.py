"""What makes keys equal, their order, and a hash that is the same in every process.

`canonical` is the definition. The code for typed columns is a faster way to the same answers.
"""

import struct
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from enum import IntEnum
from typing import Any

import numpy as np

from mrmpi.errors import InputError
from mrmpi.kernels.arrays import Array, divide
from mrmpi.kernels.columns import Column, record_at, to_list
from mrmpi.kernels.strings import ERRORS, Strings

MAX_NESTING = 32
_MASK = 2**64 - 1
_EPOCH = datetime(1970, 1, 1)


class Kind(IntEnum):
    """Keys of different kinds sort in this order."""

    NONE, NUMBER, NAN, TEXT, SURROGATES, BYTES, DATE, LOCAL_TIME, UTC_TIME, TUPLE = range(10)


Canonical = tuple[Kind, Any]


def canonical(key: Any, depth: int = 0) -> Canonical:
    """A value that Python compares as mrmpi compares keys: like a dict, but NaNs are one key.

    >>> canonical(1) == canonical(1.0) == canonical(True) != canonical("1")
    True
    """
    if isinstance(key, np.datetime64) and type(key.item()) is int:
        return Kind.LOCAL_TIME, key.astype("M8[ns]").item()
    if isinstance(key, np.generic) and not isinstance(key, np.timedelta64):
        key = key.item()
    if key is None:
        return Kind.NONE, 0
    if isinstance(key, int | float):
        return (Kind.NUMBER, key) if key == key else (Kind.NAN, 0)
    if isinstance(key, str):
        with suppress(UnicodeEncodeError):
            if (data := key.encode(errors=ERRORS)).decode(errors=ERRORS) == key:
                return Kind.TEXT, data
        return Kind.SURROGATES, key.encode(errors="surrogatepass")  # No bytes decode to it.
    if isinstance(key, bytes):
        return Kind.BYTES, key
    if isinstance(key, datetime):
        local = key.utcoffset() is None
        since = key - (_EPOCH if local else _EPOCH.replace(tzinfo=UTC))
        return Kind.LOCAL_TIME if local else Kind.UTC_TIME, since // timedelta.resolution * 1000
    if isinstance(key, date):
        return Kind.DATE, key.toordinal()
    if not isinstance(key, tuple):
        raise InputError(
            f"a key of type {type(key).__name__} is not allowed; "
            "use None, integers, floats, strings, bytes, dates, or tuples of these"
        )
    if depth == MAX_NESTING:
        raise InputError(f"a key nests tuples more than {MAX_NESTING} deep")
    return Kind.TUPLE, tuple(canonical(field, depth + 1) for field in key)


def hash_keys(keys: Column) -> Array:
    """A 64-bit hash of each key, which depends on its value and not on its column's type."""
    return _mix(_words(keys))


def hash_partitioner(keys: Column, partitions: int) -> Array:
    return divide(hash_keys(keys), int(partitions))[1]


def key_at(keys: Column, row: int) -> Canonical:
    return canonical(record_at(keys, row))


def is_numeric(keys: Column) -> bool:
    if not isinstance(keys, np.ndarray):
        return False
    return keys.ndim == 1 and keys.dtype.kind in "biuf" and keys.itemsize <= 8


def as_integers(keys: Array) -> Array:
    """For numeric keys, int64 values that are equal and ordered as they are."""
    if keys.dtype.kind == "u":  # All widths alike, since they may meet in one hash table.
        return (keys ^ np.uint64(2**63)).view(np.int64)
    if keys.dtype.kind != "f":
        return keys.astype(np.int64, copy=False)
    bits = np.where(np.isnan(keys), np.nan, keys.astype(np.float64) + 0.0).view(np.int64)
    ordered: Array = bits ^ ((bits >> 63) & (2**63 - 1))
    return ordered


def _words(keys: Column) -> Any:
    """A new array with 64 bits for each key, which equal keys share."""
    if isinstance(keys, Strings):
        return keys.hashes()
    if isinstance(keys, tuple):
        return _fold([_words(field) for field in keys])
    if not is_numeric(keys):
        return _words_of_forms(list(map(canonical, to_list(keys))))
    if keys.dtype.kind != "f":
        return keys.astype(np.uint64)
    keys = keys.astype(np.float64)
    whole = (np.trunc(keys) == keys) & (keys >= -(2.0**63)) & (keys < 2.0**64)
    sizes = np.abs(np.where(whole, keys, 0)).astype(np.uint64)
    words = np.where(whole, np.where(keys < 0, -sizes, sizes), keys.view(np.uint64))
    return np.where(np.isnan(keys), np.uint64(Kind.NAN), words)


def _words_of_forms(forms: Sequence[Canonical]) -> Array:
    alike = defaultdict(list)
    for row, (kind, value) in enumerate(forms):
        alike[kind, len(value) if kind == Kind.TUPLE else 0].append(row)
    words = np.empty(len(forms), np.uint64)
    for (kind, _), rows in alike.items():
        values = [forms[row][1] for row in rows]
        if kind == Kind.TUPLE:
            words[rows] = _fold(list(map(_words_of_forms, zip(*values, strict=True))))
        elif kind in (Kind.TEXT, Kind.SURROGATES, Kind.BYTES):
            words[rows] = Strings.of_bytes(values).hashes()
        else:
            words[rows] = np.array([_word(kind, value) for value in values], np.uint64)
    return words


def _word(kind: Kind, value: Any) -> int:
    if kind == Kind.NUMBER:
        if -(2**63) <= value < 2**64 and value == int(value):
            return int(value) & _MASK
        if isinstance(value, int) and abs(value) > sys.float_info.max:
            return value & _MASK  # No float equals it.
        return int.from_bytes(struct.pack("<d", value), "little")
    return int(kind + value) & _MASK


def _fold(words: list[Any]) -> Any:
    total = np.full(1, len(words), np.uint64)
    for word in words:
        total = _mix(total) + word
    return total


def _mix(words: Array) -> Array:
    """SplitMix64's finaliser, in place."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        words ^= words >> shift
        words *= np.uint64(factor)
    words ^= words >> 31
    return words
