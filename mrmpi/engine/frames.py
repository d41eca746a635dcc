"""A frame is one value as bytes, for the shuffle and for a job's own scratch files.

It holds its length, a table of sizes, a small pickle, and then each array's memory, which is never
copied here. Frames are trusted, so none is ever read from a user's file.
"""

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

from mrmpi.kernels.arrays import Array

_CODEC = "zstd"
_WORD = 8
_ALIGNMENT = 64
_PADDING = memoryview(bytes(_ALIGNMENT))


def encode(value: Any) -> list[memoryview]:
    """The pieces that, end to end, make the frame. They share the memory of `value`'s arrays."""
    arrays: list[pickle.PickleBuffer] = []
    header = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    parts = [memoryview(header), *(array.raw() for array in arrays)]
    table = np.array([0, len(parts), *map(len, parts)], "<i8")
    pieces = []
    for part in table.view(np.uint8).data, *parts:
        pieces += [part, _PADDING[: -len(part) % _ALIGNMENT]]
    table[0] = sum(map(len, pieces))
    return [piece for piece in pieces if len(piece)]


def encode_compressed(value: Any) -> list[memoryview]:
    """A smaller frame that `decode` turns into the same value."""
    return encode(_Compressed(value))


class _Compressed:
    def __init__(self, value: Any) -> None:
        self._frame = b"".join(encode(value))

    def __reduce__(self) -> tuple[Any, ...]:
        import pyarrow as pa

        packed = pa.Codec(_CODEC, compression_level=1).compress(self._frame)
        return _inflate, (np.frombuffer(packed, np.uint8), len(self._frame))


def _inflate(packed: Array, size: int) -> Any:
    import pyarrow as pa

    return decode(np.frombuffer(pa.decompress(packed, size, _CODEC), np.uint8))


def decode(frame: Array) -> Any:
    """The value in a frame of bytes. Its arrays share the frame's memory."""
    count = int(frame[_WORD : 2 * _WORD].view("<i8")[0])
    end = (2 + count) * _WORD
    parts = []
    for size in frame[2 * _WORD : end].view("<i8").tolist():
        start = end + -end % _ALIGNMENT
        end = start + size
        parts.append(frame[start:end].data)
    return pickle.loads(parts[0], buffers=parts[1:])


class Assembler:
    """Rebuilds the frames of a stream that arrives cut at any byte."""

    _frame: Array
    _filled: int

    def __init__(self) -> None:
        self._begin()

    def feed(self, data: Array) -> Iterator[Any]:
        """Take the next bytes, and yield the value of each frame that they complete."""
        while len(data):
            size = min(len(data), len(self._frame) - self._filled)
            self._frame[self._filled : self._filled + size] = data[:size]
            self._filled += size
            data = data[size:]
            if self._filled == _WORD == len(self._frame):
                self._frame = np.empty(int(self._frame.view("<i8")[0]), np.uint8)
            elif self._filled == len(self._frame):
                frame = self._frame
                self._begin()
                yield decode(frame)

    def _begin(self) -> None:
        self._frame, self._filled = np.empty(_WORD, np.uint8), 0
