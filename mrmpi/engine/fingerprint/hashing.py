"""A digest of any Python value that covers all of its data and is the same in every process.

Sets and dicts are hashed without regard to order. Handles, such as locks and open files, all have
one digest. Code and random generators are hashed by name, and are reported as *references* for the
caller to follow, because their variables and states have lives of their own.
"""

import copyreg
import logging
import os
import pickle
import sys
import threading
from abc import ABC
from array import array
from collections.abc import Collection, ItemsView, Iterator, KeysView, ValuesView
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from math import inf
from types import CodeType, FunctionType, MappingProxyType, ModuleType, NoneType
from typing import Any, Generic, NamedTuple

import numpy as np
import xxhash

from mrmpi.engine.fingerprint.bulk import MAX_SMALL_LENGTH, BulkHasher
from mrmpi.engine.fingerprint.generators import is_generator
from mrmpi.engine.fingerprint.identity_map import IdentityMap
from mrmpi.engine.fingerprint.ownership import is_user_class, is_user_module
from mrmpi.engine.fingerprint.variables import BOUND_METHOD_TYPES
from mrmpi.kernels.strings import Strings

HANDLE_DIGEST = 0
# The cost of hashing counts one unit for a scalar, or for `_BYTES_PER_UNIT` of a buffer.
MAX_SMALL_COST = 2048
_MIN_MEMOIZED_COST = 64  # inside a large container, where a memo of every item would be large too
_BYTES_PER_UNIT = 16 << 10
_SCALAR_TYPES = {NoneType, bool, int, float, complex, range}
_ARRAY_CHUNK_ENTRIES = 1 << 18
_MAX_DEPTH = 10_000_000
_MASK = 2**64 - 1
_RECURSION_LIMIT_LOCK = threading.RLock()  # Under `local`, every rank's thread hashes.

# The values that `rank_local` has marked.
RANK_LOCAL_VALUES = IdentityMap[bool]()


class CodeHolder:
    """The base of a dataset: a handle that leads to the user's functions."""

    def list_user_code(self) -> list[Any]:
        raise NotImplementedError


class Summary(NamedTuple):
    digest: int
    references: tuple[Any, ...] = ()
    is_modified: bool = False  # It contains an object that tasks have modified.
    has_arrays: bool = False
    is_large: bool = False


class Hasher:
    """Takes the summaries of `known` objects as they are, and stops early beyond `max_cost`."""

    def __init__(self, known: IdentityMap[Summary] | None = None, max_cost: float = inf) -> None:
        self._known, self._max_cost = known, max_cost
        self.visited: dict[int, tuple[Any, Summary]] = {}  # by id; holding the object reserves it
        self.cost = 0
        self._depths: dict[int, int] = {}  # of the objects that are being hashed, by id
        self._references: list[Any] = []
        self._modified_count = self._array_count = self._bulk_depth = 0

    def summarize(self, value: Any) -> Summary:
        self._references, self._modified_count, self._array_count = [], 0, 0
        with _allow_deep_recursion():
            if RANK_LOCAL_VALUES.get(value):
                digest = self._hash_object(value)
            else:
                digest = self._hash_value(value)
        references = _deduplicate_references(self._references)
        return Summary(digest, references, self._modified_count > 0, self._array_count > 0)

    def _hash_value(self, value: Any) -> int:
        self.cost += 1
        value_type = type(value)
        if value_type is str and len(value) < _BYTES_PER_UNIT:
            return xxhash.xxh3_64_intdigest(value.encode("utf-8", "surrogatepass"), seed=1)
        if value_type in _SCALAR_TYPES:
            return _hash_text(hex(value) if value_type is int else repr(value))
        if RANK_LOCAL_VALUES.get(value):
            self._references.append(value)
            return _hash_text("rank-local")
        value_id = id(value)
        if value_id in self._depths:
            return _hash_text(f"cycle of length {len(self._depths) - self._depths[value_id]}")
        summary = self._known.get(value) if self._known else None
        if summary is None and value_id in self.visited:
            summary = self.visited[value_id][1]
        if summary is not None:
            self._references += summary.references
            self._modified_count += summary.is_modified
            self._array_count += summary.has_arrays
            return summary.digest
        return self._hash_and_memoize(value)

    def _hash_and_memoize(self, value: Any) -> int:
        first_reference, cost = len(self._references), self.cost
        modified_count, array_count = self._modified_count, self._array_count
        self._depths[id(value)] = len(self._depths)
        digest = self._hash_object(value)
        del self._depths[id(value)]
        is_large = self.cost - cost > MAX_SMALL_COST
        if not self._bulk_depth or self.cost - cost >= _MIN_MEMOIZED_COST:
            references = _deduplicate_references(self._references[first_reference:])
            self._references[first_reference:] = references
            is_modified = self._modified_count > modified_count
            # Inside a large container or a library's object, most containers are temporary.
            is_tracked = is_large and (not self._bulk_depth or isinstance(value, np.ndarray))
            has_arrays = self._array_count > array_count
            summary = Summary(digest, references, is_modified, has_arrays, is_tracked)
            self.visited[id(value)] = value, summary
        if is_large and self._max_cost == inf and not self._bulk_depth:
            self.cost = cost  # A small object stays small although it refers to a large one.
        return digest

    def _hash_object(self, value: Any) -> int:
        value_type: type = type(value)
        if self.cost > self._max_cost:
            return _hash_text("not hashed")
        if value_type in (tuple, list, dict) or isinstance(value, set | frozenset):
            return self._hash_container(value)
        if value_type is str:
            return self._hash_buffer("str", value.encode("utf-8", "surrogatepass"))
        if value_type in (bytes, bytearray, memoryview, pickle.PickleBuffer):
            view = memoryview(value)
            return self._hash_buffer("bytes", view if view.c_contiguous else view.tobytes())
        if value_type is np.memmap and value.filename and value.mode == "r":
            return self._hash_parts(*_describe_memory_map(value))
        if value_type in (np.ndarray, np.memmap):
            return self._hash_array(value)
        if isinstance(value, type | ModuleType | FunctionType | partial | CodeHolder):
            return self._hash_code(value)
        if isinstance(value, BOUND_METHOD_TYPES) or is_generator(value):
            self._references.append(value)
            return _hash_text(getattr(value, "__name__", value_type.__name__))
        if has_only_attributes(value_type):
            return self._hash_parts(value_type, self._hash_object(object.__getstate__(value) or ()))
        # What pickle saves is temporary, so only the object itself can be remembered as large.
        self._bulk_depth += 1
        digest = self._hash_library_object(value)
        self._bulk_depth -= 1
        return digest

    def _hash_buffer(self, kind: str, data: Any) -> int:
        self.cost += memoryview(data).nbytes // _BYTES_PER_UNIT
        return xxhash.xxh3_64_intdigest(data, seed=_hash_text(kind))

    def _hash_parts(self, *parts: Any) -> int:
        digests = array("Q", [self._hash_value(part) for part in parts])
        return xxhash.xxh3_64_intdigest(digests)

    def _hash_container(self, container: Collection[Any]) -> int:
        if len(container) > MAX_SMALL_LENGTH:
            self.cost += len(container)
            if self.cost > self._max_cost:
                return _hash_text("not hashed")
            self._bulk_depth += 1
            digest = BulkHasher(self._hash_value, has_only_attributes).hash_container(container)
            self._bulk_depth -= 1
        elif isinstance(container, dict):
            digest = sum([self._hash_parts(key, item) for key, item in list(container.items())])
        elif isinstance(container, set | frozenset):
            digest = sum([self._hash_parts(item) for item in list(container)])
        else:
            digest = self._hash_parts(*container)
        return _hash_text(f"{type(container).__name__} {digest & _MASK}")

    def _hash_array(self, values: Any) -> int:
        self._array_count += 1
        header = f"{values.dtype.str} {values.dtype.names} {values.shape}"
        if values.dtype.names:  # The padding between fields is undefined.
            return self._hash_parts(header, *[values[name] for name in values.dtype.names])
        if values.dtype.hasobject or values.dtype.kind == "T":
            return self._hash_parts(header, values.ravel().tolist())
        self.cost += values.nbytes // _BYTES_PER_UNIT
        if self.cost > self._max_cost:
            return _hash_text("not hashed")
        hasher = xxhash.xxh3_64(header.encode())
        if values.flags.c_contiguous and values.nbytes <= _ARRAY_CHUNK_ENTRIES:
            hasher.update(values.tobytes())
            return hasher.intdigest()
        # The iterator gives the entries in C order whatever the strides, and copies only a chunk.
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        chunks: Any = np.nditer(values, flags, order="C", buffersize=_ARRAY_CHUNK_ENTRIES)
        for chunk in chunks:
            hasher.update(np.ascontiguousarray(chunk).view(np.uint8).data)
        return hasher.intdigest()

    def _hash_code(self, value: Any) -> int:
        if isinstance(value, type):
            self._references += [value] if is_user_class(value) else []
            return _hash_text(f"{value.__module__}.{value.__qualname__}")
        if isinstance(value, ModuleType):
            self._references += [value] if is_user_module(value) else []
            return _hash_text(value.__name__)
        if isinstance(value, partial) and self._bulk_depth:  # as in a list of tasks
            return self._hash_parts(value.func, value.args, value.keywords)
        self._references.append(value)
        if isinstance(value, FunctionType):
            return _hash_bytecode(value.__code__)
        return _hash_text(type(value).__name__)

    def _hash_library_object(self, value: Any) -> int:
        """Hash what pickle would save. An object that wraps a handle is a handle itself."""
        value_type = type(value)
        if isinstance(value, logging.Logger | logging.LoggerAdapter) or value is os.environ:
            return HANDLE_DIGEST
        if value_type.__module__.startswith("mrmpi.engine"):
            return HANDLE_DIGEST
        try:
            contents = _extract_contents(value)
            parts = _reduce_object(value) if contents is None else [contents]
        except Exception:
            return HANDLE_DIGEST
        if not is_user_class(value_type):
            attributes = [
                item for part in parts[2:3] if type(part) is dict for item in part.values()
            ]
            if HANDLE_DIGEST in [self._hash_value(attribute) for attribute in attributes]:
                return HANDLE_DIGEST
        return self._hash_parts(value_type, *parts)


def compute_digest(value: Any) -> int:
    return Hasher().summarize(value).digest


def _extract_contents(value: Any) -> Any:
    """Return the data of an object whose pickle is missing or differs between processes."""
    if isinstance(value, Strings):
        return value.tolist()
    if isinstance(value, MappingProxyType):
        return dict(value)
    if isinstance(value, KeysView):
        return set(value)
    if isinstance(value, ValuesView | ItemsView):
        return list(value)
    if "__wrapped__" in getattr(value, "__dict__", ()):  # such as a function with `lru_cache`
        return value.__wrapped__
    tree_class: Any = getattr(sys.modules.get("scipy.spatial"), "cKDTree", ())
    if isinstance(value, tree_class):  # Its pickle contains pointers.
        return value.data, value.indices, value.leafsize, value.boxsize
    is_tensor = hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray)
    if is_tensor:  # Its pickle contains its address.
        with suppress(Exception):
            return np.from_dlpack(value)
    return None


def _reduce_object(value: Any) -> list[Any]:
    """Return the constructor, arguments, state, list items and dict items that pickle saves."""
    reduce: Any = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    if isinstance(reduced, str):
        return [reduced]
    constructor, arguments, state, list_items, dict_items = [*reduced, None, None, None][:5]
    name = getattr(constructor, "__qualname__", "")
    return [name, arguments, state, list(list_items or ()), dict(dict_items or ())]


def _describe_memory_map(values: Any) -> tuple[Any, ...]:
    """A read-only map may be larger than memory, so its file's version stands for its entries."""
    mapped_array = values
    while isinstance(mapped_array.base, np.ndarray):
        mapped_array = mapped_array.base
    offset = mapped_array.offset + values.ctypes.data - mapped_array.ctypes.data
    version = None
    with suppress(OSError):
        status = os.stat(values.filename)
        version = status.st_size, status.st_mtime_ns
    return str(values.filename), version, offset, str(values.dtype), values.shape, values.strides


@lru_cache(maxsize=1024)
def has_only_attributes(value_type: type) -> bool:
    """Whether `__dict__` and the slots are all the state that an instance has."""
    bases = [base for base in value_type.__mro__ if base not in (object, ABC, Generic)]
    return bool(bases) and all(map(is_user_class, bases))


@lru_cache(maxsize=4096)
def _hash_bytecode(code: CodeType) -> int:
    constants = [_hash_bytecode(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return compute_digest((code.co_qualname, code.co_code, code.co_names, constants))


def _hash_text(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"))


def _deduplicate_references(references: list[Any]) -> tuple[Any, ...]:
    return tuple({id(reference): reference for reference in references}.values())


@contextmanager
def _allow_deep_recursion() -> Iterator[None]:
    """A linked structure may be deeper than the default limit. Python's frames need no C stack."""
    with _RECURSION_LIMIT_LOCK:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _MAX_DEPTH))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
