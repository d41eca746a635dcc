"""Semirings, and the fastest arithmetic that is right for each on given operands."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import inf, isinf
from typing import Any, NamedTuple

import numpy as np

from mrmpi.errors import InputError, IntegerOverflowError
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.arrays import Array, DType
from mrmpi.kernels.bits import PackedBits
from mrmpi.kernels.casting import (
    cast,
    cast_with_infinities,
    exact_float_type,
    find_infinities,
    get_infinity,
    integer_limits,
    refuse_entries,
    require_whole,
)
from mrmpi.kernels.expression import Operation, evaluate, trace
from mrmpi.kernels.integers import CarriedResidues, GuardedIntegers, NarrowFactors, ring

MAX_MODULUS = 2**32
_BOOL, _INT64, _UINT32, _UINT64 = map(np.dtype, ("bool", "int64", "uint32", "uint64"))


class Operands(NamedTuple):
    """What the choice of arithmetic depends on."""

    dtypes: tuple[DType, DType]
    inner: int
    sparse: bool  # whether either came from a sparse file
    magnitudes: Callable[[], tuple[int, int]]  # `Semiring.magnitude` of each; it reads them
    underflows: Callable[[DType], bool] = lambda _: False  # `has_underflow` of either; likewise

    @property
    def integral(self) -> bool:
        return all(dtype.kind in "biu" for dtype in self.dtypes)

    @property
    def common(self) -> DType:
        return np.result_type(*self.dtypes)

    def choose_float_lane(self, result: DType) -> DType:
        """Single precision only if no entry underflows in it: 1e-50 times 1e30 is not 0."""
        lane = np.promote_types(result, "f4")
        is_narrowed = any(
            d.kind in "fc" and np.finfo(d).eps < np.finfo(lane).eps for d in self.dtypes
        )
        return np.promote_types(lane, "f8") if is_narrowed and self.underflows(lane) else lane


@dataclass(frozen=True)
class Semiring:
    """Two operations on numbers, and the `zero` that `add` ignores.

    `add` must be associative and commutative. Both may use operators, `min`, `max`, `if`,
    `np.where` and NumPy's ufuncs; they are traced once and compiled, not called for each entry.

    >>> min_max = Semiring(add=min, multiply=max, zero=np.inf)
    """

    add: Operation
    multiply: Operation
    zero: Any
    name: str = "custom"

    @property
    def is_built_in(self) -> bool:
        """If so, `multiply` commutes, and a term with a zero factor leaves a sum as it is."""
        return type(self) is not Semiring and type(self).__module__ == __name__

    def description(self) -> str:
        """Equal for semirings that compute the same, in any process."""
        text = f"{self.name} {self.zero} {trace(self.add)} {trace(self.multiply)}"
        return re.sub(r" at 0x\w+", "", text)

    def absent(self, dtype: DType) -> Any:
        """The NumPy scalar that stands for an absent entry in a sparse file of `dtype`."""
        return _scalar(self.zero, np.result_type(dtype, self.zero))

    def merge_repeats(self, x: Array, y: Array) -> Array:
        """Combine the values that a sparse file lists for one entry."""
        return np.asarray(evaluate(trace(self.add), x, y))

    def magnitude(self, block: Array) -> int:
        """The largest absolute value in a block of whole numbers."""
        require_whole(block)
        return max(-int(block.min(initial=0)), int(block.max(initial=0)))

    def arithmetic(self, operands: Operands, dtype: DType | None) -> Arithmetic:
        """How to multiply `operands`, giving `dtype` or by default the natural type."""
        result = np.result_type(operands.common, self.zero) if dtype is None else dtype
        lane = operands.choose_float_lane(result) if result.kind in "fc" else result
        arithmetic = Arithmetic(self.add, self.multiply, _scalar(self.zero, lane), lane, result)
        ones = np.ones(1, lane)
        for operation in self.add, self.multiply:
            try:
                with np.errstate(all="ignore"):
                    given = np.asarray(evaluate(trace(operation), ones, ones)).dtype
            except (TypeError, OverflowError) as error:
                raise InputError(f"the semiring does not work on {lane}: {error}") from None
            if not np.can_cast(given, lane, "same_kind"):
                raise InputError(f"the semiring turns {lane} into {given}; choose dtype {given}")
        if arithmetic.add(arithmetic.zeros((1,)), ones) != 1:
            raise InputError(f"{self.zero} is not the semiring's zero: add(zero, 1) is not 1")
        _check_addition(arithmetic)
        return arithmetic

    def _refuse_complex(self, *dtypes: DType | None) -> None:
        if any(dtype is not None and dtype.kind == "c" for dtype in dtypes):
            raise InputError(f"{self.name} is not defined for complex numbers")


def _check_addition(arithmetic: Arithmetic) -> None:
    """Unless `add` is associative and commutative, a result would depend on the schedule."""
    triples = np.array(list(product([1, 2, 5], repeat=3))).astype(arithmetic.lane)
    (x, y, z), add = triples.T, arithmetic.add
    laws = {
        "commutative: add(x, y) is not add(y, x)": (add(x, y), add(y, x)),
        "associative: add(add(x, y), z) is not add(x, add(y, z))": (
            add(add(x, y), z),
            add(x, add(y, z)),
        ),
    }
    for law, (left, right) in laws.items():
        is_broken = left != right
        if arithmetic.lane.kind in "fc":
            is_broken = (
                ~np.isclose(left, right, 1e-3, 1e-3) & np.isfinite(left) & np.isfinite(right)
            )
        if is_broken.any():
            values = ", ".join(map(str, triples[is_broken.argmax()]))
            raise InputError(f"the semiring's add is not {law} for x, y, z = {values}")


class PlusTimes(Semiring):
    """The ordinary product. Integers are exact, or an error."""

    def arithmetic(self, operands: Operands, dtype: DType | None) -> Arithmetic:
        if dtype is None:
            dtype = _INT64 if operands.integral else operands.common
        if dtype.kind in "fc":
            return Arithmetic(np.add, np.multiply, 0, operands.choose_float_lane(dtype), dtype)
        if operands.common.kind == "c":
            raise InputError(f"a product of complex numbers cannot have type {dtype}")
        a, b = operands.magnitudes()
        largest_sum = max(a * b * operands.inner, a, b)
        if largest_sum >= 2**63:
            arithmetic: Arithmetic = GuardedIntegers(operands.inner, dtype)
        elif (lane := exact_float_type(largest_sum)) or max(a, b) > NarrowFactors.LIMIT:
            arithmetic = ring(lane or _INT64, dtype, largest_sum)
        else:
            arithmetic = NarrowFactors(max(a, b), dtype)
        arithmetic.decode = partial(_with_remedy, arithmetic.decode)
        return arithmetic


def _with_remedy(decode: Callable[[Array], Array], tile: Array) -> Array:
    try:
        return decode(tile)
    except IntegerOverflowError as error:
        raise IntegerOverflowError(
            f"{error}; use --semiring mod:Q for residues, or --dtype float64 to round"
        ) from None


@dataclass(frozen=True)
class Modular(Semiring):
    """The ordinary product modulo `modulus`, with results from 0 to `modulus` - 1."""

    modulus: int = MAX_MODULUS

    def residues(self, block: Array) -> Array:
        require_whole(block)
        if self.modulus & (self.modulus - 1) == 0 and block.dtype.kind != "f":
            wrapped = block.astype(np.uint32, copy=False)
            return wrapped if self.modulus == 2**32 else wrapped & np.uint32(self.modulus - 1)
        wide = {"f": np.float64, "u": np.uint64}.get(block.dtype.kind, np.int64)
        return np.asarray(np.remainder(block, wide(self.modulus)), np.uint32)

    def arithmetic(self, operands: Operands, dtype: DType | None) -> Arithmetic:
        self._refuse_complex(operands.common, dtype)
        result = _UINT32 if dtype is None else dtype
        if result.kind not in "biu" or integer_limits(result)[1] < self.modulus - 1:
            raise InputError(f"{self.name} needs an integer type that holds {self.modulus - 1}")
        largest_sum = (self.modulus - 1) ** 2 * operands.inner
        if self.modulus & (self.modulus - 1) == 0:
            lane = _UINT32
        else:
            lane = exact_float_type(largest_sum) or _UINT64

        def encode(block: Array) -> Array:
            return self.residues(block).astype(lane, copy=False)

        def decode(tile: Array) -> Array:
            whole = tile.astype(np.uint64) if lane.kind == "f" else tile
            return self.residues(whole).astype(result, copy=False)

        if lane == _UINT64:
            return CarriedResidues(self.modulus, result, encode, decode)
        return ring(lane, result, largest_sum, encode, decode)


class OrAnd(Semiring):
    """Reachability. Every entry that is not 0 counts as true."""

    def merge_repeats(self, x: Array, y: Array) -> Array:
        return np.where(x != 0, x, y)

    def arithmetic(self, operands: Operands, dtype: DType | None) -> Arithmetic:
        return PackedBits(_BOOL if dtype is None else dtype)


class Ordered(Semiring):
    """A semiring whose sum is a minimum or a maximum.

    `min` and `max` keep their first argument when the second is NaN. So a term such as
    inf + -inf drops out of the sum, just as one that holds the semiring's zero should.
    """

    def absent(self, dtype: DType) -> Any:
        self._refuse_complex(dtype)
        # A file's own infinities would become finite in a wider type.
        has_zero = dtype.kind == "f" or (self.zero and get_infinity(dtype, self._signs[0]))
        return self._zero_in(dtype if has_zero else _INT64)

    def magnitude(self, block: Array) -> int:
        for sign in self._signs:
            block = np.where(find_infinities(block, sign), 0, block)
        return super().magnitude(block)

    def arithmetic(self, operands: Operands, dtype: DType | None) -> Arithmetic:
        self._refuse_complex(operands.common, dtype)
        if dtype is None and operands.integral:
            if operands.sparse and isinf(self.zero):
                return self._exact(operands, np.dtype(np.float64))
            only_compares = self.multiply is min and operands.common.kind != "f"
            dtype = operands.common if only_compares else _INT64
        result = operands.common if dtype is None else dtype
        if result.kind != "f":
            return self._exact(operands, result)
        lane = operands.choose_float_lane(result)
        return self._in_lanes(lane, result, self.multiply, lambda tile: cast(tile, result))

    def _exact(self, operands: Operands, result: DType) -> Arithmetic:
        """Whole numbers, in lanes that hold every term exactly."""
        if self.multiply is min and result == operands.common:
            encode = partial(cast_with_infinities, dtype=result, signs=self._signs)
            return Arithmetic(self.add, min, self._zero_in(result), result, result, encode)
        a, b = operands.magnitudes()
        largest = max(self.multiply(a, b), a, b)
        lane = exact_float_type(largest) or _INT64
        if result.kind == "f" and lane == _INT64:
            raise InputError(
                f"{self.name} of entries as large as {max(a, b)} would be rounded in float64; "
                "use --dtype int64 to keep it exact, or --dtype float64 to accept that"
            )
        if largest >= 2**63 - 1:
            raise IntegerOverflowError(
                f"integer overflow: {self.name} of entries as large as {a} and {b} can pass int64"
            )
        zero, unreachable = self._zero_in(lane), self._zero_in(result)

        def multiply(x: Any, y: Any) -> Any:
            return np.where((x == zero) | (y == zero), zero, self.multiply(x, y))

        def decode(tile: Array) -> Array:
            reached = tile != zero
            values = cast_with_infinities(np.where(reached, tile, 0), result, self._signs[1:])
            if (self._infinite(values) & reached).any():
                raise IntegerOverflowError(f"integer overflow: {unreachable} means no path")
            if not reached.all() and not self._infinite(np.array(unreachable)) and self.zero:
                raise InputError(f"an entry is {self.zero}, which {result} cannot express")
            return np.where(reached, values, unreachable)

        sticky = lane == _INT64 and self.multiply is operator.add
        return self._in_lanes(lane, result, multiply if sticky else self.multiply, decode)

    def _in_lanes(
        self, lane: DType, result: DType, multiply: Operation, decode: Callable[[Array], Array]
    ) -> Arithmetic:
        zero = self._zero_in(lane)

        def encode(block: Array) -> Array:
            if block.dtype.kind == "f":
                reason = f"which {self.name} cannot compare; write {self.zero} for an absent entry"
                refuse_entries(np.isnan(block), block, reason)
            if self.zero == 0:
                refuse_entries(block < 0, block, f"but {self.name} takes no negative numbers")
            return cast_with_infinities(block, lane, self._signs)

        return Arithmetic(self.add, multiply, zero, lane, result, encode, decode)

    def _zero_in(self, dtype: DType) -> Any:
        if dtype.kind == "f" or not isinf(self.zero):
            return dtype.type(self.zero)
        return dtype.type(integer_limits(dtype)[self.zero > 0])

    @property
    def _signs(self) -> tuple[int, ...]:
        """Of the infinities that integers may stand for: the zero, and in max-min the one too."""
        if not self.zero:
            return ()
        sign = 1 if self.zero > 0 else -1
        return (sign, -sign) if self.multiply is min else (sign,)

    def _infinite(self, block: Array) -> Array:
        """Where a block holds an infinite zero."""
        return find_infinities(block, self._signs[0]) if self.zero else np.zeros(block.shape, bool)


_NAMED = {
    semiring.name: semiring
    for semiring in [
        PlusTimes(np.add, np.multiply, 0, "plus-times"),
        Ordered(min, operator.add, inf, "min-plus"),
        Ordered(max, operator.add, -inf, "max-plus"),
        Ordered(max, min, -inf, "max-min"),
        Ordered(max, operator.mul, 0, "max-times"),
        OrAnd(np.logical_or, np.logical_and, False, "or-and"),
    ]
}
NAMES = (*_NAMED, "mod:Q")


def as_semiring(semiring: str | Semiring) -> Semiring:
    if isinstance(semiring, Semiring):
        return semiring
    kind, _, modulus = str(semiring).partition(":")
    if kind == "mod":
        if not (modulus.isdecimal() and len(modulus) < 20 and 2 <= int(modulus) <= MAX_MODULUS):
            raise InputError(f"in {semiring}, Q must be a whole number from 2 to {MAX_MODULUS}")
        return Modular(np.add, np.multiply, 0, semiring, int(modulus))
    if semiring not in _NAMED:
        raise InputError(f"there is no semiring '{semiring}'; choose from {', '.join(NAMES)}")
    return _NAMED[semiring]


def _scalar(value: Any, dtype: DType) -> Any:
    try:
        return cast(np.array([value]), dtype)[0]
    except InputError, IntegerOverflowError:
        raise InputError(f"the semiring's zero, {value}, does not fit {dtype}") from None
