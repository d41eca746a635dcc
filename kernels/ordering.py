"""Put columns of keys in the order that `keys.canonical` defines."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from mrmpi.kernels.arrays import Array
from mrmpi.kernels.columns import Column, concatenate, layout, length, to_list
from mrmpi.kernels.keys import as_integers, canonical, is_numeric
from mrmpi.kernels.string_order import search_strings, sort_strings
from mrmpi.kernels.strings import Strings


def sort_keys(keys: Column) -> tuple[Array, Array]:
    """The stable order of the keys, and which places in it begin a new key."""
    if isinstance(keys, Strings):
        return sort_strings(keys)
    # NumPy sorts short integers by counting.
    is_short = isinstance(keys, np.ndarray) and keys.dtype in ("u1", "u2") and keys.ndim == 1
    if is_short:
        order = np.argsort(keys, kind="stable")
        return order, _changes([keys[order]])
    return _sort_codes(_codes(keys))


def ranks(order: Array, first: Array) -> Array:
    """For each key that was sorted, the number of distinct keys before it."""
    result = np.empty(len(order), np.int64)
    result[order] = np.cumsum(first) - 1
    return result


def find_keys(wanted: Column, among: Column) -> Array:
    """The position in `among`, which repeats no key, of each wanted key, or -1."""
    known = length(among)
    order, first = sort_keys(concatenate([among, wanted]))
    earliest = order[first][ranks(order, first)[known:]]
    return np.where(earliest < known, earliest, -1)


def count_below(bounds: Column, keys: Column) -> tuple[Array, Array]:
    """For each key, how many of the sorted, distinct bounds are less, and whether one is equal."""
    if isinstance(keys, Strings) and layout(keys) == layout(bounds):
        return search_strings(bounds, keys)
    count, both = length(bounds), concatenate([bounds, keys])
    codes = as_integers(both) if is_numeric(both) else ranks(*sort_keys(both))
    below = np.searchsorted(codes[:count], codes[count:])
    return below, codes[np.minimum(below, count - 1)] == codes[count:]


def _codes(keys: Column) -> list[Array]:
    """Arrays of int64 that, compared one after another, order the keys."""
    if isinstance(keys, tuple):
        return [code for field in keys for code in _codes(field)]
    if isinstance(keys, Strings):
        return [ranks(*sort_strings(keys))]
    if is_numeric(keys):
        return [as_integers(keys)]
    forms = list(map(canonical, to_list(keys)))
    numbers = {form: rank for rank, form in enumerate(sorted(set(forms)))}
    return [np.fromiter(map(numbers.__getitem__, forms), np.int64, len(forms))]


def _sort_codes(codes: list[Array]) -> tuple[Array, Array]:
    """A radix sort whose digits share a word with a row number, since plain words sort fastest."""
    order = np.arange(len(codes[0]))
    if len(order) < 2:
        return order, np.ones(len(order), bool)
    row_bits, passes = (len(order) - 1).bit_length(), 0
    for passes, digits in enumerate(_digits(codes, 64 - row_bits), 1):
        words = digits[order] if passes > 1 else digits
        words <<= row_bits
        words |= (np.arange(len(order)) if passes > 1 else order).view(np.uint64)
        words.sort()
        places = (words & (1 << row_bits) - 1).view(np.int64)
        order = order[places] if passes > 1 else places
    if passes == 1:  # Its digits are whole keys, and in order already.
        words >>= row_bits
        return order, _changes([words])
    return order, _changes(code[order] for code in codes)


def _digits(codes: list[Array], bits: int) -> Iterator[Array]:
    """New arrays, from the least significant on. Short codes share one."""
    shared: Any = None
    used = 0
    for code in reversed(codes):
        lowest = code.min()
        width = (int(code.max()) - int(lowest)).bit_length()
        for shift in range(0, width, bits):
            digits = (code - lowest).view(np.uint64)
            if shift:
                digits >>= shift
            if used and used + width - shift <= bits:
                shared |= digits << used
                used += width - shift
                continue
            if used:
                yield shared
            shared, used = digits, min(width - shift, bits)
    if used:
        yield shared


def _changes(ordered: Iterable[Array]) -> Array:
    """Where any of some arrays differs from its entry before, and the beginning."""
    first: Array = reduce(
        np.logical_or, (np.append(True, x[1:] != x[:-1])[: len(x)] for x in ordered)
    )
    return first
