"""Read a store. Blocks are read by offset, so a damaged shard never reaches the HDF5 library."""

from bisect import bisect_right
from functools import partial
from pathlib import Path

import numpy as np

from mrmpi.io.disk import read_exactly
from mrmpi.io.grid import Region, shape_of
from mrmpi.io.matrix import BlockMatrix
from mrmpi.io.store.copies import Shards, opened_shard
from mrmpi.io.store.hosts import HOSTS
from mrmpi.io.store.index import INDEX_TYPE, block_checksum, frame_checksum
from mrmpi.io.store.manifest import MANIFEST_NAME, Copy, Manifest, Shard, count_blocks, pin_manifest
from mrmpi.io.versions import checking_unchanged
from mrmpi.kernels.arrays import Array


class Store(BlockMatrix, Shards):
    def __init__(self, name: str, folder: Path) -> None:
        self.files = [pin_manifest(name, folder)]  # Its checksums pin the shards.
        with checking_unchanged(self.files):
            self.manifest = manifest = Manifest.read(name, folder)
        super().__init__(name, manifest.grid.shape, manifest.dtype, [folder])
        self.grain, self.fill, self.folder = manifest.grid.block, manifest.fill, folder
        self.shards, self.bad_copies = manifest.shards, set()
        owners = [(-1, manifest.absent), *enumerate(shard.blocks for shard in manifest.shards)]
        self._starts = sorted((start, owner) for owner, runs in owners for start, _ in runs)
        self._indexes: dict[Copy, Array] = {}

    @property
    def stamped(self) -> list[str]:
        return [str(self.folder / MANIFEST_NAME)]  # A copy may be lost without changing anything.

    def block(self, i: int, j: int) -> Array:
        grid = self.manifest.grid
        rows, columns = shape_of(grid.region(i, j))
        if (shard := self._shard_of(number := grid.number(i, j))) is None:
            return np.broadcast_to(self.manifest.fill, (rows, columns))
        stored = self.from_any(shard, partial(self._stored, shard, number))
        return stored.view(self.manifest.stored_dtype).reshape(grid.block)[:rows, :columns]

    def hosts_of(self, region: Region) -> list[str]:
        i, j = (span.start // edge for span, edge in zip(region, self.grain, strict=True))
        shard = self._shard_of(self.manifest.grid.number(i, j))
        return [copy.host for copy in shard.copies if copy.host] if shard else []

    def verify(self, shard: Shard, copy: Copy) -> None:
        self._indexes.pop(copy, None)
        for start, stop in shard.blocks:
            for number in range(start, stop):
                self._stored(shard, number, copy)

    def _shard_of(self, number: int) -> Shard | None:
        _, owner = self._starts[bisect_right(self._starts, number, key=lambda run: run[0]) - 1]
        return None if owner < 0 else self.manifest.shards[owner]

    def _stored(self, shard: Shard, number: int, copy: Copy) -> Array:
        size = self.manifest.block_bytes
        if (index := self._indexes.get(copy)) is None:
            index = HOSTS.get().call(copy.host, _read_index, self.folder / copy.path, shard, size)
            self._indexes[copy] = index
        entry = index[bisect_right(index["block"], number) - 1]
        stored = self.part_of(copy, shard.size, int(entry["offset"]), size)
        if block_checksum(stored) != entry["checksum"]:
            position = self.manifest.grid.position(number)
            raise OSError(f"block {position} does not match its checksum")
        return stored


def _read_index(path: Path, shard: Shard, block_bytes: int) -> Array:
    index = np.empty(count_blocks(shard.blocks), INDEX_TYPE)
    with opened_shard(path, shard.size) as descriptor:
        read_exactly(descriptor, index.view(np.uint8).data, shard.index_offset)
        if frame_checksum(descriptor, index, block_bytes, shard.size) != shard.checksum:
            raise OSError("its index or header does not match its checksum")
    return index
