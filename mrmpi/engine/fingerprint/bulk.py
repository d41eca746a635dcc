"""Hash the items of a large container a nesting level at a time, with NumPy."""

from collections.abc import Callable, Collection, Iterable
from itertools import batched, chain, compress
from types import NoneType
from typing import Any

import numpy as np
import xxhash

from mrmpi.kernels.arrays import Array
from mrmpi.kernels.keys import hash_keys

MAX_SMALL_LENGTH = 256
_CHUNK_ITEMS = 1 << 14
_MAX_LEVELS = 5  # It bounds the work that a reference cycle among small containers can cause.
_CONTAINER_TYPES = (tuple, list, dict, set, frozenset)
_PAIR_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_MASK = 2**64 - 1


class BulkHasher:
    """An item's digest depends on the item alone, and not on its neighbors or its position."""

    def __init__(
        self, hash_value: Callable[[Any], int], has_only_attributes: Callable[[type], bool]
    ) -> None:
        self._hash_value, self._has_only_attributes = hash_value, has_only_attributes

    def hash_container(self, container: Collection[Any]) -> int:
        if isinstance(container, dict):
            container = container.copy()  # A task may modify it during a checkpoint.
            keys, values = self._hash_items(container, 1), self._hash_items(container.values(), 1)
            return int(_combine_digests(keys, values).sum())
        digests = self._hash_items(container, 1)
        if isinstance(container, set | frozenset):
            return int(_mix_words(digests).sum())
        return xxhash.xxh3_64_intdigest(digests.data)

    def _hash_items(self, items: Iterable[Any], level: int) -> Array:
        chunks = batched(items, _CHUNK_ITEMS, strict=False)
        return np.concatenate([np.empty(0, np.uint64), *[self._hash(c, level) for c in chunks]])

    def _hash(self, items: tuple[Any, ...], level: int) -> Array:
        item_types = dict.fromkeys(map(type, items))
        if len(item_types) == 1:
            return self._hash_same_type(items, level)
        label_by_type = {item_type: label for label, item_type in enumerate(item_types)}
        labels = np.fromiter(map(label_by_type.__getitem__, map(type, items)), np.intp, len(items))
        return self._hash_groups(items, labels, level)

    def _hash_groups(self, items: Any, labels: Array, level: int) -> Array:
        digests = np.empty(len(items), np.uint64)
        for label in range(int(labels.max()) + 1):
            is_member = labels == label
            members = list(compress(items, is_member.tolist()))
            digests[is_member] = self._hash_same_type(members, level)
        return digests

    def _hash_same_type(self, items: Any, level: int) -> Array:
        item_type = type(items[0])
        if item_type in _CONTAINER_TYPES and level < _MAX_LEVELS:
            lengths = np.fromiter(map(len, items), np.int64, len(items))
            if lengths.min() <= MAX_SMALL_LENGTH < lengths.max():
                return self._hash_groups(items, lengths > MAX_SMALL_LENGTH, level)
            if lengths.max() > MAX_SMALL_LENGTH:  # Many items may refer to the same one.
                return _to_digests(map(self._hash_value, items))
            words = self._hash_containers(items, lengths, level + 1)
        elif self._has_only_attributes(item_type) and level < _MAX_LEVELS:
            words = self._hash_items(map(object.__getstate__, items), level + 1)
        elif (words := _convert_scalars(items)) is None:
            return _to_digests(map(self._hash_value, items))
        return _combine_digests(words, np.full(1, self._hash_value(item_type), np.uint64))

    def _hash_containers(self, containers: Any, lengths: Array, level: int) -> Array:
        ends = np.cumsum(lengths)
        digests = self._hash_items(chain.from_iterable(containers), level)
        if isinstance(containers[0], dict):
            values = chain.from_iterable(map(dict.values, containers))
            digests = _combine_digests(digests, self._hash_items(values, level))
        elif isinstance(containers[0], tuple | list):
            positions = np.arange(len(digests)) - np.repeat(ends - lengths, lengths)
            digests = _combine_digests(digests, positions.view(np.uint64))
        running_sums = np.append(np.uint64(0), np.cumsum(digests))
        sums: Array = running_sums[ends] - running_sums[ends - lengths]
        return sums


def _convert_scalars(items: Any) -> Any:
    """Return a 64-bit word for each of `items`, or None if they are not built-in scalars."""
    item_type = type(items[0])
    if item_type is NoneType:
        return np.zeros(len(items), np.uint64)
    if item_type is float:
        return np.array(items, np.float64).view(np.uint64)
    if item_type in (int, bool):
        try:
            return np.array(items, np.int64).view(np.uint64)
        except OverflowError:
            return _to_digests(map(_convert_integer, items))
    if item_type is bytes:
        return _to_digests(map(xxhash.xxh3_64_intdigest, items))
    if item_type is str:
        try:
            encoded = list(map(str.encode, items))
        except UnicodeEncodeError:
            encoded = [text.encode("utf-8", "surrogatepass") for text in items]
        return _to_digests(map(xxhash.xxh3_64_intdigest, encoded))
    return None


def _convert_integer(value: int) -> int:
    if -(2**63) <= value < 2**63:
        return value & _MASK
    return xxhash.xxh3_64_intdigest(hex(value).encode())


def _to_digests(digests: Iterable[int]) -> Array:
    return np.fromiter(digests, np.uint64)


def _mix_words(words: Array) -> Array:
    return hash_keys(words.view(np.int64))


def _combine_digests(first: Array, second: Array) -> Array:
    return _mix_words(_mix_words(first) * _PAIR_FACTOR + second)
