"""c += a @ b through BLAS, in place and without the GIL."""

import ctypes
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

import numpy as np

from mrmpi.kernels.arrays import Array
from mrmpi.kernels.strides import check_operands, get_row_stride

_ROUTINES = {"f": "sgemm", "d": "dgemm", "F": "cgemm", "D": "zgemm"}
# NumPy cannot add in place, but for a product this small a temporary beats importing SciPy.
_SMALL_BYTES, _FEW_TERMS = 4 << 20, 1 << 26
_LOADING = threading.Lock()  # `mrmpi.local` runs its ranks as threads.


def blas_product(c: Array, a: Array, b: Array) -> None:
    """Takes float or complex arrays of one native type, whose rows are contiguous."""
    check_operands(c, a, b, c.dtype)
    if c.dtype.char not in _ROUTINES:
        raise TypeError(f"BLAS has no product of {c.dtype}")
    if (c.nbytes <= _SMALL_BYTES and c.size * len(b) < _FEW_TERMS) or not len(b):
        with np.errstate(all="ignore"):
            c += a @ b
        return
    one = np.ones(1, c.dtype)
    # BLAS counts by columns, so it is given the transposes: cᵀ += bᵀ aᵀ.
    sizes = map(_integer, (c.shape[1], c.shape[0], len(b)))
    _routine(_ROUTINES[c.dtype.char])(
        b"N", b"N", *sizes, one.ctypes, *_matrix(b), *_matrix(a), one.ctypes, *_matrix(c)
    )


def blas_threads(count: int) -> AbstractContextManager[object]:
    """BLAS cuts up the inner dimension, and so rounds, by its number of threads."""
    from threadpoolctl import threadpool_limits

    _cython_blas()
    limit: AbstractContextManager[object] = threadpool_limits(count, "blas")
    return limit


def _integer(value: int) -> object:
    return np.array(value, np.intc).ctypes


def _matrix(array: Array) -> tuple[object, object]:
    return array.ctypes, _integer(get_row_stride(array))


@cache
def _routine(name: str) -> Callable[..., None]:
    """SciPy's BLAS by address: its Python wrappers hold the GIL, which would stall the shuffle."""
    capsule = _cython_blas().__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    label = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, label)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)(address)


@cache
def _cython_blas() -> ModuleType:
    """This one extension, without the rest of `scipy.linalg`, which takes ten times as long."""
    import scipy

    name = "scipy.linalg.cython_blas"
    with _LOADING:
        if name in sys.modules:
            return sys.modules[name]
        spec = PathFinder.find_spec(name, [str(Path(scipy.__file__).with_name("linalg"))])
        assert spec is not None
        assert spec.loader is not None
        spec.loader.exec_module(module := module_from_spec(spec))
        sys.modules.pop(name, None)  # A later import must bind it to its package as usual.
    return module
