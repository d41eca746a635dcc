"""A matrix that can be read a region at a time, wherever it is kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mrmpi.errors import InputError
from mrmpi.io.grid import Grid, Region, Shape, shape_of
from mrmpi.io.opening import Spread
from mrmpi.io.versions import File
from mrmpi.kernels.arrays import Array, DType
from mrmpi.kernels.casting import numeric_type

MAX_ENTRIES = 2**60
_STRIP_ENTRIES = 1 << 18


class Source:
    """What is known of a matrix before its entries are read."""

    sparse = False  # whether entries may be absent
    fill: Any = 0  # what a store leaves out
    vertices: Sequence[str] | None = None  # the names of the rows and columns, in a graph
    files: Sequence[File] = ()  # the versions that its entries are read from

    def __init__(
        self, name: str, shape: Sequence[int], dtype: Any, paths: Sequence[Path] = ()
    ) -> None:
        if len(shape) != 2 or min(shape) < 0:
            raise InputError(f"{name} has shape {tuple(shape)}, but a matrix has two dimensions")
        if shape[0] * shape[1] > MAX_ENTRIES:
            raise InputError(f"{name} claims {shape[0]}x{shape[1]} entries; the limit is 2^60")
        try:
            self.dtype: DType = numeric_type(dtype)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        self.name, self.paths = name, paths
        self.shape: Shape = int(shape[0]), int(shape[1])

    @property
    def stamped(self) -> list[str]:
        """The files whose sizes and times change when the matrix does."""
        return list(map(str, self.paths))

    @property
    def natural_block(self) -> Shape | None:
        """The blocks that it can be read in with no shuffle, if there are any."""
        return None

    def contents(self) -> Any:
        """What else decides its entries."""
        return self.shape, self.dtype.name

    def __getitem__(self, index: Any) -> Any:
        raise InputError(f"{self.name} can only be read in order; convert it to slice it")

    def __str__(self) -> str:
        return f"{self.name} ({self.shape[0]}x{self.shape[1]} {self.dtype})"


class Matrix(Source, ABC):
    grain: Shape = (1, 1)  # Reading any entry costs as much as reading its block of this shape.

    @abstractmethod
    def read(self, region: Region) -> Array:
        """A contiguous array of native type, which the caller must not change."""

    def __getitem__(self, index: Any) -> Any:
        """Integers and slices, as for an array. It reads the smallest region that holds them."""
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) > 2:
            raise IndexError("a matrix has only two dimensions")
        indices = (*(slice(None) if i is ... else i for i in indices), slice(None), slice(None))
        (rows, down), (columns, across) = map(_as_span, indices, self.shape, strict=False)
        return self.read((rows, columns))[down, across].copy()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self[:, :], dtype)

    def hosts_of(self, region: Region) -> list[str]:
        """Those that have the start of a region on their own disks."""
        return []

    @property
    def natural_block(self) -> Shape:
        return self.whole_chunks().block

    def whole_chunks(self, block: Shape | None = None) -> Grid:
        """Blocks of about the size of `block` that cut none of the file's chunks."""
        (height, width), (rows, columns) = Grid.of(self.shape, block).block, self.grain
        most = height * width // (rows * columns)
        down, across = (max(1, min(count, most)) for count in (height // rows, width // columns))
        return Grid.of(self.shape, (rows * down, columns * across))


class ArrayMatrix(Matrix):
    def __init__(self, name: str, array: Any) -> None:
        if np.any(getattr(array, "_mask", False)):
            raise InputError(f"{name} has masked entries; give them a value with its filled()")
        try:
            self._array = np.asarray(array)
        except ValueError as error:
            raise InputError(f"{name} is not a matrix: {error}") from None
        super().__init__(name, self._array.shape, self._array.dtype)

    def contents(self) -> Any:
        return self._array

    def read(self, region: Region) -> Array:
        return np.require(self._array[region], self.dtype, ["C", "ALIGNED"])


class BlockMatrix(Matrix):
    """A matrix that comes in whole blocks of the shape `grain`."""

    @abstractmethod
    def block(self, i: int, j: int) -> Array: ...

    def read(self, region: Region) -> Array:
        result = np.empty(shape_of(region), self.dtype)
        for position, in_block, in_region in Grid(self.shape, self.grain).overlaps(region):
            result[in_region] = self.block(*position)[in_block]
        return result


class Transposed(Matrix):
    """No entry moves until it is read."""

    def __init__(self, original: Matrix) -> None:
        super().__init__(original.name, original.shape[::-1], original.dtype, original.paths)
        self.original, self.grain = original, original.grain[::-1]
        self.fill, self.sparse, self.files = original.fill, original.sparse, original.files

    @property
    def stamped(self) -> list[str]:
        return self.original.stamped

    def contents(self) -> Any:
        return "transposed", self.original.contents()

    def read(self, region: Region) -> Array:
        return self.original.read(region[::-1]).T

    def hosts_of(self, region: Region) -> list[str]:
        return self.original.hosts_of(region[::-1])


class Entries(NamedTuple):
    rows: Array
    columns: Array
    values: Array


class Listing(Source, ABC):
    """A source that lists its entries, in any order."""

    @abstractmethod
    def parts(self, spread: Spread) -> list[Callable[[], Iterator[Entries]]]:
        """Any rank can read each."""


class Band(NamedTuple):
    top: int
    left: int
    entries: Array


class Banded(Source, ABC):
    """A source that gives every entry, but in rectangles of its own choosing."""

    @abstractmethod
    def parts(self) -> list[Callable[[], Iterator[Band]]]:
        """Any rank can read each."""


def strips_of(shape: Shape) -> Grid:
    """Its blocks, in order, are the entries by rows."""
    return Grid.of(shape, (max(1, _STRIP_ENTRIES // max(shape[1], 1)), _STRIP_ENTRIES))


def choose(name: str, noun: str, names: Sequence[str], wanted: str | None) -> str:
    """One of the things in a file: that which is wanted, or the only one."""
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    listing = ", ".join(names[:8]) + ", ..." * (len(names) > 8) or "none"
    if wanted is None and names:
        raise InputError(f"{name} has several {noun}s ({listing}); name one, as {name}:{names[0]}")
    raise InputError(f"{name}: there is no such {noun}; the file has {listing}")


def _as_span(index: Any, extent: int) -> tuple[slice, Any]:
    """The run that holds what an index picks, and the index into that run."""
    try:
        if isinstance(index, bool):  # NumPy takes it for a mask, and `range` for 0 or 1.
            raise TypeError
        picked = range(extent)[index]
    except TypeError:
        raise IndexError(f"a stored matrix takes integers and slices, not {index!r:.40}") from None
    if isinstance(picked, int):
        return slice(picked, picked + 1), 0
    first, last = sorted([picked[0], picked[-1]]) if picked else (0, -1)
    return slice(first, last + 1), slice(None, None, picked.step)
