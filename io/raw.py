"""Matrices that lie in a file as one run of bytes, as in .npy and plain HDF5."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrmpi.errors import InputError
from mrmpi.io.disk import Extent, opened, read_exactly, reading
from mrmpi.io.grid import Region, Shape, shape_of
from mrmpi.io.matrix import Matrix
from mrmpi.io.versions import checking_unchanged, read_version
from mrmpi.kernels.arrays import Array, DType

# The data of a large output starts on a page, so that ranks seldom write parts of the same one.
PAGE_BYTES, ALIGNED_FROM_BYTES = 4096, 16 << 20
_SKIPPED_BYTES = 8 << 10  # Reading through a gap this small is cheaper than another system call.
_SCRATCH_BYTES = 1 << 20


class Layout(NamedTuple):
    """Where each entry is. `dtype` has the file's byte order."""

    path: Path
    offset: int
    shape: Shape
    dtype: DType
    by_columns: bool = False

    @property
    def end(self) -> int:
        return self.offset + self.shape[0] * self.shape[1] * self.dtype.itemsize

    def extents(self, region: Region, block: Array) -> Iterator[Extent]:
        """The writes that put `block` in its place."""
        layout, region = self.by_rows(region)
        block = np.asarray(block.T if self.by_columns else block, self.dtype, order="C")
        start, stride = layout.locate(region)
        lines = block.view(np.uint8)
        if lines.shape[1] == stride:
            lines = lines.reshape(1, -1)
        return ((start + row * stride, line.data) for row, line in enumerate(lines))

    def by_rows(self, region: Region) -> tuple[Layout, Region]:
        """This layout and region, transposed if that makes the rows contiguous."""
        if not self.by_columns:
            return self, region
        return self._replace(shape=self.shape[::-1], by_columns=False), region[::-1]

    def locate(self, region: Region) -> tuple[int, int]:
        """The offset of a region's first entry, and the bytes from one row to the next."""
        stride = self.shape[1] * self.dtype.itemsize
        return self.offset + region[0].start * stride + region[
            1
        ].start * self.dtype.itemsize, stride


class RawMatrix(Matrix):
    """Read by system calls: a memory map would count against the rank's resident size."""

    def __init__(self, name: str, layout: Layout) -> None:
        super().__init__(name, layout.shape, layout.dtype, [layout.path])
        self._layout = layout
        self.files = [read_version(name, layout.path)]
        if (size := self.files[0].size) < layout.end:
            raise InputError(f"{name} is truncated: it has {size} bytes but needs {layout.end}")

    def read(self, region: Region) -> Array:
        layout, region = self._layout.by_rows(region)
        block = np.empty(shape_of(region), layout.dtype)
        with (
            checking_unchanged(self.files),
            reading(self.name),
            opened(layout.path, os.O_RDONLY) as descriptor,
        ):
            if block.size:
                _read_lines(descriptor, block.view(np.uint8), *layout.locate(region))
        if not layout.dtype.isnative:
            block = block.byteswap(inplace=True).view(self.dtype)
        return block.T if self._layout.by_columns else block


def _read_lines(descriptor: int, lines: Array, start: int, stride: int) -> None:
    count, width = lines.shape
    flat = lines.reshape(-1).data
    if width == stride:
        read_exactly(descriptor, flat, start)
    elif stride - width > _SKIPPED_BYTES or stride > _SCRATCH_BYTES:
        for row in range(count):
            read_exactly(descriptor, flat[row * width : (row + 1) * width], start + row * stride)
    else:
        scratch = np.empty((min(count, _SCRATCH_BYTES // stride), stride), np.uint8)
        for row in range(0, count, len(scratch)):
            some = lines[row : row + len(scratch)]
            span = scratch.reshape(-1)[: (len(some) - 1) * stride + width]
            read_exactly(descriptor, span.data, start + row * stride)
            some[:] = scratch[: len(some), :width]
