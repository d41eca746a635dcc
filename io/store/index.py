"""A shard's index, and the checksums that between them cover every byte of the shard."""

import numpy as np
import xxhash

from mrmpi.io.disk import read_exactly
from mrmpi.kernels.arrays import Array

INDEX_TYPE = np.dtype([("block", "<u8"), ("offset", "<u8"), ("checksum", "<u8")])
_PIECE_BYTES = 1 << 20


def block_checksum(stored: Array) -> int:
    return xxhash.xxh3_64_intdigest(stored.reshape(-1).view(np.uint8).data)


def frame_checksum(descriptor: int, index: Array, block_bytes: int, size: int) -> str:
    """The checksum of the bytes around the blocks: HDF5's own records, and the index."""
    digest, piece = xxhash.xxh3_64(), memoryview(bytearray(_PIECE_BYTES))
    offsets = sorted(index["offset"].tolist())
    starts = [0, *(offset + block_bytes for offset in offsets)]
    for start, stop in zip(starts, [*offsets, size], strict=True):
        for offset in range(start, min(stop, size), _PIECE_BYTES):
            read_exactly(descriptor, part := piece[: stop - offset], offset)
            digest.update(part)
    return digest.hexdigest()
