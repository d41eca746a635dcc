"""Or-and on packed bits."""

import numpy as np

from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.arrays import Array, DType


class PackedBits(Arithmetic):
    """Or-and, with 32 columns of B in a lane, and all ones or none for an entry of A."""

    _WORD = np.dtype(np.uint32)
    _BAND_ENTRIES, _LEAST_SIDE = 1 << 19, 64

    def __init__(self, result: DType) -> None:
        super().__init__(np.logical_or, np.logical_and, False, np.dtype(bool), result, _is_true)
        self._words = Arithmetic(np.bitwise_or, np.bitwise_and, 0, self._WORD, self._WORD)

    def accumulate(self, tile: Array, a: Array, b: Array, threads: int = 1) -> None:
        if min(*tile.shape, len(b)) < self._LEAST_SIDE:
            super().accumulate(tile, a, b, threads)
            return
        depth, width = b.shape
        words = np.zeros((depth, -(-width // 32)), self._WORD)
        words.view(np.uint8)[:, : -(-width // 8)] = np.packbits(b, axis=1)
        height = threads * max(1, self._BAND_ENTRIES // max(depth, width // 8))
        for top in range(0, len(tile), height):
            masks = np.negative(a[top : top + height], dtype=self._WORD)
            sums = np.zeros((len(masks), words.shape[1]), self._WORD)
            self._words.accumulate(sums, masks, words, threads)
            tile[top : top + height] |= np.unpackbits(sums.view(np.uint8), 1, width).view(bool)


def _is_true(block: Array) -> Array:
    return np.asarray(block != 0)
