"""A column of strings that stay where they were read."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mrmpi.kernels import scanning
from mrmpi.kernels.addresses import as_indices, check_in_buffers, measure_capacity
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.scanning import PADDING

NEWLINE = ord("\n")
ERRORS = "surrogateescape"  # so that bytes that are not UTF-8 come back unchanged
_WORDS_PER_BATCH = 1 << 16
_CACHED_ROWS = 1 << 18  # In a longer column, selecting rows waits for memory unless it asks ahead.


def padded(size: int) -> Array:
    """Memory for `size` bytes of strings."""
    return np.empty(size + PADDING, np.uint8)


class Strings(NDArrayOperatorsMixin):
    """A sequence of `str` if `text`, else of `bytes`. NumPy and Arrow both accept it.

    It holds an address and a size for each string, so selecting and joining move none of them.
    `buffers` keeps that memory alive, and each ends in padding.
    """

    def __init__(self, starts: Array, sizes: Array, buffers: tuple[Array, ...], text: bool) -> None:
        starts, sizes = as_indices(starts, "starts").copy(), as_indices(sizes, "sizes").copy()
        check_in_buffers(starts, sizes, buffers := tuple(buffers))
        self._set_fields(starts, sizes, buffers, text)

    @classmethod
    def wrap_unchecked(
        cls, starts: Array, sizes: Array, buffers: tuple[Array, ...], text: bool
    ) -> Self:
        """For the kernels, whose addresses lie in `buffers` by construction. It takes no copy."""
        strings = cls.__new__(cls)
        strings._set_fields(starts, sizes, buffers, text)
        return strings

    def _set_fields(
        self, starts: Array, sizes: Array, buffers: tuple[Array, ...], text: bool
    ) -> None:
        self._starts, self._sizes = np.ascontiguousarray(starts), np.ascontiguousarray(sizes)
        # Compiled loops follow these without a check, so they must never change.
        self._starts.setflags(write=False)
        self._sizes.setflags(write=False)
        self._buffers, self.text = buffers, text

    @property
    def starts(self) -> Array:
        return self._starts

    @property
    def sizes(self) -> Array:
        return self._sizes

    @property
    def buffers(self) -> tuple[Array, ...]:
        return self._buffers

    @classmethod
    def end_to_end(cls, buffer: Array, sizes: Array, text: bool) -> Strings:
        """The strings in a padded buffer, where one spare byte follows each."""
        sizes, capacity = as_indices(sizes, "sizes").copy(), measure_capacity(buffer)
        # As unsigned numbers, negative sizes are too large as well.
        is_each_inside = int(sizes.view(np.uint64).max(initial=0)) <= capacity
        if len(sizes) and not (is_each_inside and int(sizes.sum()) + len(sizes) - 1 <= capacity):
            raise ValueError(f"sizes do not fit a buffer of {capacity} bytes and its padding")
        return cls.wrap_unchecked(_places(buffer, sizes + 1), sizes, (buffer,), text)

    @classmethod
    def of_bytes(cls, items: Sequence[bytes], text: bool = False) -> Strings:
        sizes = np.fromiter(map(len, items), np.int64, len(items))
        return cls.end_to_end(
            np.frombuffer(b"\n".join([*items, bytes(PADDING)]), np.uint8), sizes, text
        )

    @classmethod
    def of_text(cls, items: Sequence[str]) -> Strings | None:
        """None if some string is not what any bytes decode to."""
        joined = "\n".join([*items, " " * PADDING])
        try:
            data = joined.encode(errors=ERRORS)
        except UnicodeEncodeError:
            return None
        if not joined.isascii() and data.decode(errors=ERRORS) != joined:
            return None
        buffer, size = np.frombuffer(data, np.uint8), len(data) - PADDING
        lines = next(cls.batches_of_lines(buffer, 0, size, len(items) + 1, text=True), None)
        if lines is not None and len(lines) == len(items):
            return lines
        return cls.of_bytes([item.encode(errors=ERRORS) for item in items], text=True)

    @classmethod
    def of_integers(cls, numbers: Array) -> Strings:
        """In decimal. They must fit int64."""
        numbers = as_indices(numbers, "numbers")
        width = 1 + max(len(str(f(initial=0))) for f in (numbers.min, numbers.max))
        buffer, starts = padded(width * len(numbers)), np.empty_like(numbers)
        ends = buffer.ctypes.data + width * np.arange(1, len(numbers) + 1)
        scanning.spell(numbers, len(numbers), ends, starts)
        return cls.wrap_unchecked(starts, ends - starts, (buffer,), text=True)

    @classmethod
    def batches_of_lines(
        cls, buffer: Array, start: int, stop: int, rows: int, text: bool
    ) -> Iterator[Strings]:
        """The complete lines in part of a padded buffer, about `rows` at a time."""
        capacity = measure_capacity(buffer)
        if not 0 <= start <= stop <= capacity:
            raise ValueError(f"start={start} and stop={stop} are not within {capacity} bytes")
        start, stop = start + buffer.ctypes.data, stop + buffer.ctypes.data
        starts, sizes = np.empty((2, room := min(rows, stop - start) + 64), np.int64)
        while found := scanning.split(start, stop, NEWLINE, starts, sizes, room):
            yield cls.wrap_unchecked(starts[:found].copy(), sizes[:found].copy(), (buffer,), text)
            start = int(starts[found - 1] + sizes[found - 1]) + 1

    @classmethod
    def concatenate(cls, columns: Sequence[Strings]) -> Strings:
        buffers = {id(buffer): buffer for column in columns for buffer in column.buffers}
        starts = np.concatenate([column.starts for column in columns])
        sizes = np.concatenate([column.sizes for column in columns])
        return cls.wrap_unchecked(starts, sizes, tuple(buffers.values()), columns[0].text)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return self[[rows]].tolist()[0]
        if len(self) > _CACHED_ROWS and _are_positions(rows, len(self)):
            starts, sizes = np.empty((2, len(rows)), np.int64)
            scanning.gather(self.starts, self.sizes, rows.copy(), len(rows), starts, sizes)
            return self.wrap_unchecked(starts, sizes, self.buffers, self.text)
        if (starts := self.starts[rows]).ndim > 1:
            raise IndexError(f"Strings have one dimension, but the index has {starts.ndim}")
        return self.wrap_unchecked(starts, self.sizes[rows], self.buffers, self.text)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __repr__(self) -> str:
        return f"Strings({self[:5].tolist()!r:.200}{', ...' * (len(self) > 5)})"

    def __reduce__(self) -> tuple[Any, ...]:
        sizes = self.sizes.astype(np.min_scalar_type(self.sizes.max(initial=0)))
        return type(self).end_to_end, (self._packed(), sizes, self.text)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.tolist(), dtype or ("T" if self.text else object))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = (np.asarray(x) if isinstance(x, Strings) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __arrow_array__(self, type: Any = None) -> Any:
        import pyarrow as pa

        offsets, data = np.append(0, np.cumsum(self.sizes)), padded(self.packed_bytes)
        # Each string overwrites the spare byte of the one before.
        scanning.place(self.starts, self.sizes, len(self), offsets + data.ctypes.data, 0)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
        binary = pa.Array.from_buffers(pa.large_binary(), len(self), buffers)
        return binary.cast(type or (pa.large_string() if self.text else pa.large_binary()))

    @cached_property
    def packed_bytes(self) -> int:
        return int(self.sizes.sum()) + len(self)

    @property
    def nbytes(self) -> int:
        return self.packed_bytes + 16 * len(self)

    def tolist(self) -> list[Any]:
        data = self.as_lines().data
        items: list[Any] = (
            str(data, "utf-8", ERRORS).split("\n") if self.text else bytes(data).split(b"\n")
        )
        if len(items) == len(self) + 1:
            items.pop()
            return items
        ends = np.cumsum(self.sizes + 1) - 1
        parts = map(
            data.__getitem__, map(slice, (ends - self.sizes).tolist(), ends.tolist(), strict=True)
        )
        return [str(part, "utf-8", ERRORS) if self.text else bytes(part) for part in parts]

    def as_lines(self) -> Array:
        """The bytes of all strings, with a newline after each."""
        return self._packed()[:-PADDING]

    def compact(self) -> Strings:
        """The same strings, keeping little other memory alive."""
        if sum(map(len, self.buffers)) <= self.packed_bytes * 9 // 8 + PADDING:
            return self
        return self.end_to_end(self._packed(), self.sizes, self.text)

    def copied_to(self, space: Array) -> Strings:
        """The same strings in `space`, which has `packed_bytes`, and is followed by padding."""
        if len(self) and self.packed_bytes > min(measure_capacity(space), len(space)):
            raise ValueError(f"space must have {self.packed_bytes} bytes, and padding after them")
        if not space.flags.writeable:
            raise ValueError("space is read-only")
        targets = _places(space, self.sizes + 1)
        starts = targets.copy()
        scanning.place(self.starts, self.sizes, len(self), targets, NEWLINE)
        return self.wrap_unchecked(starts, self.sizes, (space,), self.text)

    def find(self, needle: str | bytes) -> Array:
        """The offset in bytes at which `needle` first occurs in each string, or -1."""
        if not isinstance(needle, str | bytes | bytearray):
            raise TypeError(f"needle must be str or bytes, not {type(needle).__name__}")
        sought = Strings.of_bytes(
            [needle.encode(errors=ERRORS) if isinstance(needle, str) else needle]
        )
        found = np.zeros(len(self), np.int64)
        if needle:
            scanning.find_all(
                self.starts, self.sizes, len(self), sought.starts[0], sought.sizes[0], found
            )
        return found

    def cut(self, offsets: Array) -> tuple[Strings, Strings]:
        """What each string has before and after its byte at an offset. Given -1, all is before."""
        offsets = as_indices(np.broadcast_to(offsets, len(self)), "offsets")
        before = np.where(offsets < 0, self.sizes, np.minimum(offsets, self.sizes))
        skipped = np.minimum(before + 1, self.sizes)
        return (
            Strings.wrap_unchecked(self.starts, before, self.buffers, self.text),
            Strings.wrap_unchecked(
                self.starts + skipped, self.sizes - skipped, self.buffers, self.text
            ),
        )

    def without_last(self, byte: int) -> Strings:
        """Each string without its last byte, if that is `byte`."""
        sizes = self.sizes.copy()
        scanning.drop_last(self.starts, sizes, len(self), byte)
        return Strings.wrap_unchecked(self.starts, sizes, self.buffers, self.text)

    def words(self) -> Iterator[Strings]:
        """The runs of bytes between ASCII white space, in batches."""
        buffer = self._packed()
        start = buffer.ctypes.data
        stop = start + self.packed_bytes
        while True:
            starts, sizes = np.empty((2, _WORDS_PER_BATCH), np.int64)
            if not (found := scanning.split_words(start, stop, starts, sizes, _WORDS_PER_BATCH)):
                return
            start = int(starts[found - 1] + sizes[found - 1])
            yield Strings.wrap_unchecked(starts[:found], sizes[:found], (buffer,), self.text)

    def hashes(self) -> Array:
        hashes = np.empty(len(self), np.uint64)
        scanning.hash_all(self.starts, self.sizes, len(self), hashes)
        return hashes

    def _packed(self) -> Array:
        """A padded buffer of the strings, with a newline after each."""
        buffer = padded(self.packed_bytes)
        scanning.place(self.starts, self.sizes, len(self), _places(buffer, self.sizes + 1), NEWLINE)
        return buffer


def join(fields: Sequence[Strings], separator: int) -> Strings:
    """Each row's fields as one string, with the byte `separator` between them."""
    steps = np.sum([field.sizes for field in fields], axis=0) + len(fields)
    buffer = padded(int(steps.sum()))
    targets = _places(buffer, steps)
    for field in fields:
        scanning.place(field.starts, field.sizes, len(field), targets, separator)
    return Strings.wrap_unchecked(targets - steps, steps - 1, (buffer,), fields[0].text)


def _are_positions(rows: Any, count: int) -> bool:
    flat = isinstance(rows, np.ndarray) and rows.dtype == np.int64 and rows.ndim == 1
    return flat and bool(rows.min(initial=0) >= 0 and rows.max(initial=0) < count)


def _places(buffer: Array, steps: Array) -> Array:
    places: Array = np.cumsum(steps)
    places -= steps
    places += buffer.ctypes.data
    return places
