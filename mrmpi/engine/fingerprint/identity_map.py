"""A mapping from objects, by identity, that does not keep them alive for long."""

import sys
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np


class IdentityMap[T]:
    """Arrays, and keys that allow no weak reference, stay until the next `evict_unused`."""

    def __init__(self) -> None:
        self._values: dict[int, T] = {}
        self._strong_keys: dict[int, Any] = {}
        self._weak_keys: dict[int, weakref.ref[Any]] = {}

    def get(self, key: Any) -> T | None:
        return self._values.get(id(key))

    def set(self, key: Any, value: T) -> None:
        key_id = id(key)
        self._values[key_id] = value
        if isinstance(key, np.ndarray) or not type(key).__weakrefoffset__:
            self._strong_keys[key_id] = key
        else:
            self._weak_keys[key_id] = weakref.ref(key, lambda _: self._remove(key_id))

    def items(self) -> Iterator[tuple[Any, T]]:
        for key_id, value in list(self._values.items()):
            reference = self._weak_keys.get(key_id)
            key = reference() if reference else self._strong_keys.get(key_id)
            if key is not None:
                yield key, value

    def evict_unused(self) -> list[tuple[Any, T]]:
        """Remove and return the items whose keys only this map refers to."""
        evicted = []
        for key_id in list(self._strong_keys):
            if sys.getrefcount(self._strong_keys[key_id]) <= 2:  # the map and the argument
                evicted.append((self._strong_keys[key_id], self._values[key_id]))
                self._remove(key_id)
        return evicted

    def _remove(self, key_id: int) -> None:
        for table in self._values, self._strong_keys, self._weak_keys:
            table.pop(key_id, None)
