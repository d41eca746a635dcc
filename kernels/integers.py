"""Exact sums of products of whole numbers, and of their residues."""

from itertools import product
from math import inf
from typing import Any

import numpy as np

from mrmpi.errors import IntegerOverflowError
from mrmpi.kernels.arithmetic import Arithmetic, Conversion
from mrmpi.kernels.arrays import Array, DType, cuts
from mrmpi.kernels.blas import blas_product
from mrmpi.kernels.casting import cast
from mrmpi.kernels.strassen import MOST_STEPS, OPERAND_GROWTH, SUM_GROWTH

_INT64, _UINT64 = np.dtype(np.int64), np.dtype(np.uint64)


def ring(
    lane: DType,
    result: DType,
    largest_sum: int,
    encode: Conversion | None = None,
    decode: Conversion | None = None,
) -> Arithmetic:
    """Whole numbers, in lanes that wrap or else in floats that hold `largest_sum`."""
    arithmetic = Arithmetic(np.add, np.multiply, 0, lane, result, encode, decode)
    limit = 2 ** (np.finfo(lane).nmant + 1) if lane.kind == "f" else inf
    arithmetic.exact_steps = _steps_within(largest_sum, SUM_GROWTH, limit)
    return arithmetic


def _steps_within(size: int, growth: int, limit: float) -> int:
    return sum(size * growth**steps <= limit for steps in range(1, MOST_STEPS + 1))


class NarrowFactors(Arithmetic):
    """Sums in int64 of factors that fit int32, which most processors multiply much faster."""

    LIMIT = 2**31 - 1

    def __init__(self, largest_factor: int, result: DType) -> None:
        def multiply(x: Any, y: Any) -> Any:
            return (x << 32 >> 32) * (y << 32 >> 32)  # LLVM needs no shift for that.

        super().__init__(np.add, np.multiply, 0, _INT64, result)
        self._narrow = Arithmetic(np.add, multiply, 0, _INT64, _INT64)
        self.exact_steps = _steps_within(largest_factor, OPERAND_GROWTH, self.LIMIT)

    def accumulate(self, tile: Array, a: Array, b: Array, threads: int = 1) -> None:
        self._narrow.accumulate(tile, a, b, threads)


class CarriedResidues(Arithmetic):
    """Sums of products of 32-bit residues, kept in 64 bits without a division."""

    depth = 1024  # Up to 2048, float32 errs by less than half a carry.
    _EDGE, _LEAST_SIDE = 512, 128

    def __init__(self, modulus: int, result: DType, encode: Conversion, decode: Conversion) -> None:
        def add(total: Any, term: Any) -> Any:
            # A lost carry was worth 2**64. Adding its residue cannot carry again, because a
            # term is at most (2**32 - 1)**2.
            total = total + term
            return np.where(total < term, total + 2**64 % modulus, total)

        def multiply(x: Any, y: Any) -> Any:
            # The masks change no residue; they let LLVM use a 32-by-32-bit multiply.
            return (x & 0xFFFFFFFF) * (y & 0xFFFFFFFF)

        super().__init__(add, multiply, 0, _UINT64, result, encode, decode)
        self._wrapping = Arithmetic(np.add, multiply, 0, _UINT64, _UINT64)
        self._modulus = modulus

    def add(self, x: Array, y: Array) -> Array:
        return super().add(x, y % self._modulus)

    def accumulate(self, tile: Array, a: Array, b: Array, threads: int = 1) -> None:
        """To test each term is slow. So sums wrap, and a float32 product counts the carries."""
        if min(*tile.shape, len(b)) < self._LEAST_SIDE:
            super().accumulate(tile, a, b, threads)
            return
        for j, h in product(cuts(tile.shape[1], self._EDGE), cuts(len(b), self.depth)):
            right = _fraction(b[h, j])
            for i in cuts(len(tile), self._EDGE * threads):
                part = tile[i, j]
                carries = _fraction(part >> 32)
                blas_product(carries, _fraction(a[i, h]), right)
                self._wrapping.accumulate(part, a[i, h], b[h, j], threads)
                carries -= _fraction(part >> 32)
                lost = np.rint(carries).astype(np.int32).astype(np.uint64) * (2**64 % self._modulus)
                part += lost
                if (wrapped_again := part < lost).any():
                    part[wrapped_again] += 2**64 % self._modulus


def _fraction(numbers: Array) -> Array:
    """Of 2**32, which they are below."""
    fractions = numbers.astype(np.uint32).astype(np.float32)
    fractions *= 2.0**-32
    return fractions


class GuardedIntegers(Arithmetic):
    """Integer sums whose terms may pass 64 bits, although the total may not.

    The wrapped sum is exact modulo 2**64. A float estimate, whose error is bounded by the sum of
    the terms' sizes, tells whether it is also the true sum.
    """

    _LANE = np.dtype([("wrapped", np.int64), ("estimate", np.float64), ("size", np.float64)])
    _EDGE = 512

    def __init__(self, inner: int, result: DType) -> None:
        super().__init__(np.add, np.multiply, 0, self._LANE, result, self._encode, self._decode)
        self._relative_error = (inner + 4) * np.finfo(np.float64).eps
        self.fields = {
            name: Arithmetic(np.add, np.multiply, 0, self._LANE[name], self._LANE[name])
            for name in self._LANE.names or ()
        }

    def add(self, x: Array, y: Array) -> Array:
        total = self.zeros(x.shape)
        for name in self.fields:
            total[name] = x[name] + y[name]
        return total

    def accumulate(self, tile: Array, a: Array, b: Array, threads: int = 1) -> None:
        # A field is strided, so the kernels get copies, of a bounded size.
        rows, columns, depths = (cuts(extent, self._EDGE) for extent in (*tile.shape, len(b)))
        for name, arithmetic in self.fields.items():
            for i in rows:
                for j in columns:
                    part = tile[name][i, j].copy()
                    for h in depths:
                        arithmetic.accumulate(
                            part, a[name][i, h].copy(), b[name][h, j].copy(), threads
                        )
                    tile[name][i, j] = part

    def _encode(self, block: Array) -> Array:
        lanes = self.zeros(block.shape)
        lanes["wrapped"] = block if block.dtype.kind == "u" else cast(block, np.dtype(np.int64))
        lanes["estimate"] = block
        lanes["size"] = np.abs(lanes["estimate"])
        return lanes

    def _decode(self, tile: Array) -> Array:
        unsigned = self.result == np.uint64
        wrapped = tile["wrapped"].astype(np.uint64 if unsigned else np.int64)
        doubt = np.abs(tile["estimate"] - wrapped) + tile["size"] * self._relative_error
        if (overflowed := doubt >= 2.0**63).any():
            first = tile[overflowed][0]
            raise IntegerOverflowError(
                f"integer overflow: an entry of about {first['estimate']:.3g}, from terms of up "
                f"to {first['size']:.3g}, cannot be computed in {wrapped.dtype}"
            )
        return cast(wrapped, self.result)
