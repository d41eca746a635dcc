"""Loops over bytes, written in Python and compiled on first use.

numba would do, but loading it takes longer than sorting a few hundred megabytes. A `@loop` may use
`if`, `while`, `for` over a `range`, arithmetic, items of flat integer arrays, other loops, and the
primitives below. Every number is an int64 that wraps; `>>` and `//` take it as unsigned.

The annotations are its signature: `int`, or an array type that names its dtypes, such as
`Int64Array`. Each call checks the arguments against them, but
indices and addresses are the caller's responsibility.
"""

import inspect
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, cast, get_args, get_origin

import numpy as np

from mrmpi.kernels.arrays import Array, DType

_COMPILING = threading.Lock()  # `mrmpi.local` runs its ranks as threads.


class Loop:
    """Compiled once for each combination of array types that it is called with."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._compiled: dict[tuple[Any, ...], Callable[..., int]] = {}

    def __call__(self, *arguments: Array | int) -> int:
        types: list[DType | None] = []
        words = []
        for argument in arguments:
            if not isinstance(argument, np.ndarray):
                types.append(None)
                words.append(operator.index(argument))
            elif argument.flags.c_contiguous:
                types.append(argument.dtype)
                words.append(argument.ctypes.data)
            else:
                raise TypeError(f"{self.function.__name__} takes only C-contiguous arrays")
        # Only types that passed the check are ever compiled, so the lookup is the check.
        return (self._compiled.get(tuple(types)) or self._compile(tuple(types)))(*words)

    def read_signature(self) -> dict[str, frozenset[DType | None]]:
        """The dtypes that each parameter takes. None stands for an integer."""
        parameters = inspect.signature(self.function).parameters
        return {name: _parse_annotation(p.annotation) for name, p in parameters.items()}

    def check_types(self, types: Sequence[DType | None]) -> None:
        name, signature = self.function.__name__, self.read_signature()
        if len(types) != len(signature):
            raise TypeError(f"{name} takes {len(signature)} arguments, not {len(types)}")
        for (parameter, allowed), actual in zip(signature.items(), types, strict=True):
            if actual not in allowed:
                expected = " or ".join(sorted(map(_describe_type, allowed)))
                raise TypeError(
                    f"{parameter} of {name} must be {expected}, not {_describe_type(actual)}"
                )

    def _compile(self, types: tuple[DType | None, ...]) -> Callable[..., int]:
        self.check_types(types)
        with _COMPILING:
            from mrmpi.kernels.translator import compile_function

            if types not in self._compiled:
                self._compiled[types] = compile_function(self.function, types)
        return self._compiled[types]


def _parse_annotation(annotation: Any) -> frozenset[DType | None]:
    if annotation is int:
        return frozenset([None])
    if not (arguments := get_args(annotation)):
        raise TypeError(f"a parameter of a @loop must be an int or an array, not {annotation}")
    scalar = arguments[-1]
    if get_origin(scalar) is np.dtype:  # Some versions of NumPy expand `NDArray` at once.
        [scalar] = get_args(scalar)
    if scalar is Any:
        raise TypeError("an array parameter of a @loop must name its dtypes")
    return frozenset(map(np.dtype, get_args(scalar) or [scalar]))


def _describe_type(dtype: DType | None) -> str:
    return "an integer" if dtype is None else f"an array of {dtype}"


def loop[F: Callable[..., Any]](function: F) -> F:
    return cast(F, Loop(function))


class Primitive:
    """An instruction that only a loop can use. `translator.py` holds its code, under `name`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *arguments: Array | int) -> int:
        raise TypeError(f"{self.name} can only be called in a @loop")


address = Primitive("address")  # (array, index)
byte_at = Primitive("byte_at")  # (address)
word_at = Primitive("word_at")  # (address): 8 bytes, the first of them lowest
set_byte = Primitive("set_byte")  # (address, value)
copy = Primitive("copy")  # (target address, source address, size)
prefetch = Primitive("prefetch")  # (address)
bytes_between = Primitive("bytes_between")  # (address, low, high): a bit for each of 64 bytes
trailing_zeros = Primitive("trailing_zeros")  # (word)
swap_bytes = Primitive("swap_bytes")  # (word)
add_floats = Primitive("add_floats")  # (a, b): each the bits of a float64
folded_product = Primitive("folded_product")  # (a, b): the two halves of a * b, xor-ed
