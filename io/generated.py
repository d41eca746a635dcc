"""Random matrices, made as they are read."""

from math import isfinite, isqrt

import numpy as np

from mrmpi.errors import InputError
from mrmpi.io.grid import Grid, Shape, default_block, shape_of
from mrmpi.io.matrix import BlockMatrix
from mrmpi.kernels.arrays import Array, DType
from mrmpi.kernels.casting import integer_limits

_EDGE = 256  # Each block of this edge has its own stream, so changing it changes every matrix.
_DEFAULT_INTEGER = 100


class RandomMatrix(BlockMatrix):
    """Uniform entries that depend on the seed, but not on who reads them or in what pieces.

    Integers include both ends of `span`. Its default keeps a product of two such matrices in range.
    """

    def __init__(
        self, shape: Shape, dtype: DType, seed: int, span: tuple[float, float] | None = None
    ) -> None:
        super().__init__(f"random matrix {seed}", shape, dtype)
        self.grain, self._seed = default_block(self.shape, _EDGE), seed
        low, high = span or self._default_span()
        self._low, self._high = low, high
        if self.dtype.kind in "fc":
            largest = float(np.finfo(self.dtype).max)
            fits = isfinite(high - low) and -largest <= low <= high <= largest
        else:
            least, most = integer_limits(self.dtype)
            fits = least <= low <= high <= most and low % 1 == high % 1 == 0
        if not fits:
            raise InputError(f"{low} to {high} is not a range of {self.dtype} values")

    def block(self, i: int, j: int) -> Array:
        random = np.random.default_rng([self._seed, i, j])
        rows, columns = shape_of(Grid(self.shape, self.grain).region(i, j))
        if self.dtype.kind == "c":
            return random.uniform(self._low, self._high, (rows, 2 * columns)).view(np.complex128)
        if self.dtype.kind == "f":
            return random.uniform(self._low, self._high, (rows, columns))
        low, high = int(self._low), int(self._high)
        block: Array = random.integers(low, high, (rows, columns), self.dtype, endpoint=True)
        return block

    def _default_span(self) -> tuple[int, int]:
        if self.dtype.kind in "fcb":
            return 0, 1
        # Small enough for the product to fit even a 32-bit type.
        return 0, max(1, min(_DEFAULT_INTEGER, isqrt((2**31 - 1) // max(*self.shape, 1))))
