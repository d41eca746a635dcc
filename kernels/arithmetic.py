"""How a product is computed: the type of its vector lanes, its kernel, and the way in and out."""

from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from mrmpi.kernels.arrays import Array, DType, cuts
from mrmpi.kernels.blas import blas_product
from mrmpi.kernels.casting import cast
from mrmpi.kernels.expression import Operation, evaluate, trace
from mrmpi.kernels.product import kernel_for, stack_kernel_for

Conversion = Callable[[Array], Array]
# One running sum of a million float32 terms can err by several per cent, so longer sums are
# formed from partial sums of this many terms.
_PARTIAL_SUM_TERMS = 1024
_PARTIAL_TILE_EDGE = 512


class Arithmetic:
    """Operands are `encode`d as `lane`s, accumulated into tiles, and `decode`d as `result`s."""

    depth = 384  # The kernel is near its peak with panels this deep.

    def __init__(
        self,
        add: Operation,
        multiply: Operation,
        zero: Any,
        lane: DType,
        result: DType,
        encode: Conversion | None = None,
        decode: Conversion | None = None,
    ) -> None:
        self._add, self._multiply = trace(add), trace(multiply)
        self.suits_blas = lane.kind in "fc" and (self._add, self._multiply) == _ORDINARY
        if not self.suits_blas:  # The generated kernel loses more than BLAS by a pass over C.
            self.depth = max(self.depth, 1024)
        self.fields: dict[str, Arithmetic] = {}  # of a structured lane, each a product of its own
        self.exact_steps = 0  # how many of Strassen's would leave every result as it is
        self.zero, self.lane, self.result = zero, lane, result
        self.encode: Conversion = encode or (lambda block: cast(block, lane))
        self.decode: Conversion = decode or (lambda tile: cast(tile, result))

    def zeros(self, shape: tuple[int, ...]) -> Array:
        if self.zero == 0:
            return np.zeros(shape, self.lane)
        return np.full(shape, self.zero, self.lane)

    def add(self, x: Array, y: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(evaluate(self._add, x, y), self.lane)

    def multiply(self, x: Array, y: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(evaluate(self._multiply, x, y), self.lane)

    @cached_property
    def has_rounded_sums(self) -> bool:
        """Whether `add` rounds. One that selects an argument, such as `min`, does not."""
        if self.lane.kind not in "fc":
            return False
        values = np.array([0.3, 1, 7], self.lane)
        return bool((self.add(values, values) != values).any())

    def count_roundings(self, term_count: int, panel_depth: int) -> int:
        """The most additions that one of `term_count` terms passes through, in panels so deep."""
        if not (self.suits_blas or self._forms_partial_sums):
            return term_count
        depth = min(panel_depth, _PARTIAL_SUM_TERMS) if self._forms_partial_sums else panel_depth
        return depth + -(-term_count // panel_depth) * -(-panel_depth // depth)

    @cached_property
    def _forms_partial_sums(self) -> bool:
        return self.has_rounded_sums and np.finfo(self.lane).bits < 64

    def accumulate(self, tile: Array, a: Array, b: Array, threads: int = 1) -> None:
        """tile ⊕= a ⊗ b. The rows of all three are contiguous."""
        if self.suits_blas:
            depth = _PARTIAL_SUM_TERMS if self._forms_partial_sums else max(len(b), 1)
            for h in cuts(len(b), depth):
                blas_product(tile, a[:, h], b[h])
            return
        kernel = kernel_for(self._add, self._multiply, self.lane, threads)
        if not self._forms_partial_sums:
            kernel(tile, a, b)
            return
        rows, columns = (cuts(extent, _PARTIAL_TILE_EDGE) for extent in tile.shape)
        for i, j, h in product(rows, columns, cuts(len(b), _PARTIAL_SUM_TERMS)):
            kernel(partial_sums := self.zeros(tile[i, j].shape), a[i, h], b[h, j])
            tile[i, j] = self.add(tile[i, j], partial_sums)

    def accumulate_stacks(self, tiles: Array, a: Array, b: Array) -> None:
        """tiles[n] ⊕= a[n] ⊗ b[n], for many small blocks in one call. `tiles` is contiguous."""
        if self.fields:
            for name, field in self.fields.items():
                field.accumulate_stacks(part := tiles[name].copy(), a[name], b[name])
                tiles[name] = part
        elif self.suits_blas:
            with np.errstate(all="ignore"):
                tiles += a @ b
        elif a.size and b.size:
            kernel = stack_kernel_for(self._add, self._multiply, self.lane)
            sums = self.zeros(tiles.shape) if self._forms_partial_sums else tiles
            kernel(sums, np.ascontiguousarray(a), b)
            if sums is not tiles:
                tiles[...] = self.add(tiles, sums)


_ORDINARY = trace(np.add), trace(np.multiply)
