"""Directed rounding of floating-point operations."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from mrmpi.errors import MrmpiError

# FE_UPWARD of <fenv.h>: on x86, Arm, POWER and s390, and RISC-V.
_UPWARD_CANDIDATES = 0x800, 0x400000, 2, 3
_C_LIBRARY = ctypes.CDLL(None)


@contextmanager
def round_upward() -> Iterator[None]:
    """No result is below the exact one, in this thread and in those that it starts."""
    with _set_rounding_mode(_find_upward_mode()):
        yield


@contextmanager
def _set_rounding_mode(mode: int) -> Iterator[None]:
    previous = _C_LIBRARY.fegetround()
    _C_LIBRARY.fesetround(mode)
    try:
        yield
    finally:
        _C_LIBRARY.fesetround(previous)


@cache
def _find_upward_mode() -> int:
    tiny = 2.0**-100
    for mode in _UPWARD_CANDIDATES:
        with _set_rounding_mode(mode):
            if 1 + tiny > 1:
                return mode
    raise MrmpiError("this processor's floating-point rounding mode cannot be set to upward")
