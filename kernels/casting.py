"""Changes of type that refuse, rather than wrap or truncate, a value that does not fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mrmpi.errors import InputError, IntegerOverflowError
from mrmpi.kernels.arrays import Array, DType


def numeric_type(name: Any) -> DType:
    """The native NumPy type called `name`, which must be one that matrices may have."""
    try:
        dtype: DType = np.dtype(name)
    except TypeError, SyntaxError:
        raise InputError(f"'{name}' is not a type; try float64, float32 or int64") from None
    if dtype.kind not in "biufc" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
        raise InputError(
            f"type {dtype} is not supported: a matrix holds bool, integer, float or complex "
            "numbers of up to 64 bits"
        )
    return np.dtype(dtype.name)


def refuse_entries(bad: Array, block: Array, reason: str) -> None:
    if bad.any():
        raise InputError(f"the matrix holds {block[bad][0]}, {reason}")


def require_whole(block: Array) -> None:
    if block.dtype.kind == "f":
        whole = np.isfinite(block) & (np.trunc(block) == block)
        refuse_entries(~whole, block, "which is not an integer")


def cast(block: Array, dtype: DType) -> Array:
    """`block` as `dtype`. Only floats may round, and no finite value may become infinite."""
    if block.dtype == dtype or np.can_cast(block.dtype, dtype) or block.size == 0:
        return block.astype(dtype, copy=False)
    if block.dtype.kind == "c" and dtype.kind != "c":
        raise InputError(f"the matrix holds complex numbers, which {dtype} cannot")
    if dtype.kind in "fc":
        with np.errstate(over="ignore"):
            rounded = block.astype(dtype)
        if not np.isfinite(rounded).all():
            refuse_entries(np.isfinite(block) & ~np.isfinite(rounded), block, f"beyond {dtype}")
        return rounded
    require_whole(block)
    low, high = integer_limits(dtype)
    for extreme in int(block.min()), int(block.max()):
        if not low <= extreme <= high:
            raise IntegerOverflowError(f"integer overflow: {extreme} does not fit {dtype}")
    return block.astype(dtype)


def has_underflow(block: Array, dtype: DType) -> bool:
    """Whether an entry is too small for the float type `dtype` to keep its leading digits."""
    limits = np.finfo(dtype)
    for part in (block.real, block.imag) if block.dtype.kind == "c" else (block,):
        small = part[np.abs(part) < float(limits.tiny)]
        if (small.astype(limits.dtype) != small).any():
            return True
    return False


def get_infinity(dtype: DType, sign: int) -> Any:
    """How `dtype` writes the infinity with this sign, or None if it cannot.

    Wide integers use their extreme values. Those of narrow types, and the 0 of unsigned ones, are
    too common to mean that.
    """
    if dtype.kind == "f":
        return dtype.type(sign * np.inf)
    if dtype.itemsize < 4 or (dtype.kind == "u" and sign < 0):
        return None
    return dtype.type(integer_limits(dtype)[sign > 0])


def find_infinities(block: Array, sign: int) -> Array:
    infinity = get_infinity(block.dtype, sign)
    return np.zeros(block.shape, bool) if infinity is None else np.asarray(block == infinity)


def cast_with_infinities(block: Array, dtype: DType, signs: Sequence[int]) -> Array:
    """Like `cast`, but the infinities with these signs stay infinite."""
    if block.dtype == dtype or block.dtype.kind == dtype.kind == "f" or not signs:
        return cast(block, dtype)
    sign, *other_signs = signs
    is_infinite, infinity = find_infinities(block, sign), get_infinity(dtype, sign)
    if not is_infinite.any():
        return cast_with_infinities(block, dtype, other_signs)
    if infinity is None:
        raise InputError(f"an entry is {sign * np.inf}, which {dtype} cannot express")
    finite = cast_with_infinities(np.where(is_infinite, 0, block), dtype, other_signs)
    return np.where(is_infinite, infinity, finite)


def narrow(numbers: Any, limit: int) -> Array:
    """Numbers that are known to be below `limit`, in the smallest type that holds them."""
    return np.asarray(numbers).astype(np.min_scalar_type(limit - 1), copy=False)


def integer_limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def exact_float_type(magnitude: int) -> DType | None:
    """The narrowest float type that holds every integer up to `magnitude`, if there is one."""
    if magnitude > 2**53:
        return None
    return np.dtype(np.float32 if magnitude <= 2**24 else np.float64)
