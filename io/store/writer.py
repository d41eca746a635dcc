"""Write a store: each task its own shard, then one rank the view and the manifest."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mrmpi.errors import CheckpointError, OutputError
from mrmpi.io.disk import WriteBehind, flush, opened
from mrmpi.io.grid import Grid, Region
from mrmpi.io.output import Blocks, Receipt
from mrmpi.io.store.index import INDEX_TYPE, block_checksum, frame_checksum
from mrmpi.io.store.manifest import (
    MANIFEST_NAME,
    VIEW_ATTRIBUTE,
    VIEW_NAME,
    Manifest,
    Runs,
    Shard,
    as_runs,
    copies_in,
)
from mrmpi.kernels.arrays import Array

MAX_BLOCK_BYTES = 2**32 - 1  # HDF5's limit on a chunk
_FORMATS = ("earliest", "v110")  # what any HDF5 with virtual datasets can read


class ShardWriter:
    """One attempt's shard. Its name is its own, so it takes no lock, which some clusters lack."""

    def __init__(self, manifest: Manifest, cached: bool) -> None:
        self._manifest, self._cached = manifest, cached
        self._fill = np.array(manifest.fill, manifest.stored_dtype).tobytes()
        self._checksums: dict[int, int] = {}
        self.numbers: list[int] = []  # of the blocks that it was given
        self.absent: list[int] = []

    def write(self, blocks: Blocks, path: Path) -> Shard | None:
        """There is no shard if every block is absent."""
        grid, stored = self._manifest.grid, self._stored(blocks)
        if (first := next(stored, None)) is None:
            return None
        behind = None if self._cached else WriteBehind(path)
        with h5py.File(path, "x", libver=_FORMATS, locking=False) as file:
            dataset = file.create_dataset("blocks", grid.shape, first[2].dtype, chunks=grid.block)
            for i, j, block in chain([first], stored):
                origin = i * grid.block[0], j * grid.block[1]
                dataset.id.write_direct_chunk(origin, block.reshape(-1).view(np.uint8))
                self._checksums[grid.number(i, j)] = block_checksum(block)
                if behind:
                    behind.add([(path.stat().st_size - block.nbytes, block.nbytes)])
            index = self._index(dataset)
            index_offset = file.create_dataset("index", data=index).id.get_offset()
        flush(path)
        size = path.stat().st_size
        with opened(path, os.O_RDONLY) as descriptor:
            checksum = frame_checksum(descriptor, index, self._manifest.block_bytes, size)
        return Shard([], size, index_offset, checksum, as_runs(self._checksums))

    def _stored(self, blocks: Blocks) -> Iterator[tuple[int, int, Array]]:
        grid, dtype, fill = self._manifest.grid, self._manifest.stored_dtype, self._fill
        for i, j, block in blocks:
            self.numbers.append(grid.number(i, j))
            stored = np.ascontiguousarray(block, dtype)
            if stored[0, :1].tobytes() == fill and stored.tobytes() == fill * stored.size:
                self.absent.append(grid.number(i, j))
                continue
            if stored.shape != grid.block:  # HDF5 stores whole chunks.
                stored = np.zeros(grid.block, dtype)
                stored[: block.shape[0], : block.shape[1]] = block
            yield i, j, stored

    def _index(self, dataset: Any) -> Array:
        grid, entries = self._manifest.grid, []

        def list_chunk(chunk: Any) -> None:
            row, column = chunk.chunk_offset
            number = grid.number(row // grid.block[0], column // grid.block[1])
            entries.append((number, chunk.byte_offset, self._checksums[number]))

        dataset.id.chunk_iter(list_chunk)
        return np.array(sorted(entries), INDEX_TYPE)


def require_storable(manifest: Manifest) -> None:
    if manifest.block_bytes > MAX_BLOCK_BYTES:
        raise OutputError(
            f"a store's block must be under 4 GiB; {manifest.grid.block} is too large"
        )


def finish_store(folder: Path, manifest: Manifest, receipts: Sequence[Receipt]) -> None:
    """Write the view and the manifest. The shards must be on disk already."""
    manifest = manifest._replace(
        shards=[receipt.shard for receipt in receipts if receipt.shard],
        absent=sorted(run for receipt in receipts for run in receipt.absent),
    )
    copies = [copy for shard in manifest.shards for copy in shard.copies]
    for copy in copies:
        if not (copy.host or (folder / copy.path).exists()):
            raise CheckpointError(f"{folder / copy.path} was written, and is gone")
    (folder / VIEW_NAME).unlink(missing_ok=True)
    if not any(copy.host for copy in copies):  # A view would show other hosts' shards as empty.
        _write_view(folder / VIEW_NAME, manifest)
        flush(folder / VIEW_NAME)
    manifest.write(folder)
    flush(folder)


def replace_store(new: Path, old: Path) -> None:
    """Move a finished store over another. A reader sees one or the other, whenever this stops."""
    kept = {copy.path for copy in copies_in(new)}
    for path in new.glob("shard-*.h5"):
        path.replace(old / path.name)
    (old / VIEW_NAME).unlink(missing_ok=True)
    flush(old)
    for name in MANIFEST_NAME, VIEW_NAME:
        with suppress(FileNotFoundError):
            (new / name).replace(old / name)
    flush(old)
    new.rmdir()
    for path in old.glob("shard-*.h5"):
        if path.name not in kept:
            path.unlink()


def _write_view(path: Path, manifest: Manifest) -> None:
    grid, dtype = manifest.grid, manifest.stored_dtype
    # The low-level calls, because `h5py.VirtualSource` copies itself for each of many mappings.
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_fill_value(np.array([manifest.fill], dtype))
    space = h5py.h5s.create_simple(grid.shape)
    for shard in manifest.shards:
        for rows, columns in _rectangles(grid, shard.blocks):
            extent = rows.stop - rows.start, columns.stop - columns.start
            space.select_hyperslab((rows.start, columns.start), (1, 1), block=extent)
            properties.set_virtual(space, shard.copies[0].path.encode(), b"blocks", space)
    with h5py.File(path, "x", libver=_FORMATS, locking=False) as file:
        file.attrs[VIEW_ATTRIBUTE] = MANIFEST_NAME
        stored_type = h5py.h5t.py_create(dtype, logical=True)
        h5py.h5d.create(
            file.id, b"matrix", stored_type, h5py.h5s.create_simple(grid.shape), properties
        )


def _rectangles(grid: Grid, runs: Runs) -> Iterator[Region]:
    across = grid.counts[1]
    for start, stop in runs:
        while start < stop:
            whole_rows = 0 if start % across else (stop - start) // across
            end = min(stop, (start // across + max(whole_rows, 1)) * across)
            first, last = (grid.region(*grid.position(number)) for number in (start, end - 1))
            yield slice(first[0].start, last[0].stop), slice(first[1].start, last[1].stop)
            start = end
