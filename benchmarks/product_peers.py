"""The other ways to get a product. `python product_peers.py NAME ARGUMENT...` runs one.

A peer that works in memory prints the seconds that its product took, and nothing else counts.
One that works from file to file prints nothing, and is timed as a whole process.
"""

import ctypes
import os
import sys
import time
from collections.abc import Callable
from ctypes.util import find_library

import numpy as np

CORES = len(os.sched_getaffinity(0))


def timed(product: Callable[[], object]) -> None:
    start = time.perf_counter()
    product()
    print(time.perf_counter() - start)


def blas(a_path: str, b_path: str) -> None:
    a, b = np.load(a_path), np.load(b_path)
    c = np.ones((len(a), b.shape[1]), a.dtype)  # touched already, so that only BLAS is timed
    timed(lambda: np.matmul(a, b, out=c))


def numpy(a_path: str, b_path: str, c_path: str) -> None:
    a, b = map(load, (a_path, b_path))
    # NumPy has no fast product of bools, but float32 counts paths well enough.
    np.save(c_path, a.astype("f4") @ b.astype("f4") > 0 if a.dtype == bool else a @ b)


def load(path: str) -> np.ndarray:
    if path.endswith(".npy"):
        return np.load(path)
    import h5py

    return h5py.File(path)["x"][:]


def dask(a_path: str, b_path: str, c_path: str) -> None:
    import dask.array as da
    from threadpoolctl import threadpool_limits

    a, b = (da.from_array(np.load(path, "r"), 4096, name=False) for path in (a_path, b_path))
    c = np.lib.format.open_memmap(c_path, "w+", a.dtype, (a.shape[0], b.shape[1]))
    with threadpool_limits(1):
        da.store(a @ b, c, lock=False, num_workers=CORES)


def without_strassen(*arguments: str) -> None:
    """mrmpi itself, which has no option for this. Run it under MPI."""
    from mrmpi.cli.main import main
    from mrmpi.kernels import integers

    integers.MOST_STEPS = 0
    main(["matmul", *arguments])


def scalapack(side_text: str) -> None:
    """`pdgemm` on a 1 by P grid, with blocks of 256. Run it under Open MPI."""
    from mpi4py import MPI

    library = ctypes.CDLL(find_library("scalapack-openmpi"))
    side, edge, world, grid = int(side_text), 256, MPI.COMM_WORLD, ctypes.c_int()
    library.Cblacs_get(-1, 0, ctypes.byref(grid))
    library.Cblacs_gridinit(ctypes.byref(grid), b"R", 1, world.size)
    columns = len(range(world.rank, -(-side // edge), world.size)) * edge
    a, b, c = (np.random.default_rng(seed).random((columns, side)) for seed in range(3))
    layout = np.array([1, grid.value, side, side, edge, edge, 0, 0, side], np.intc).ctypes
    n, first = (np.array(value, np.intc).ctypes for value in (side, 1))
    one, zero = np.ones(1).ctypes, np.zeros(1).ctypes
    of_a, of_b, of_c = ((matrix.ctypes, first, first, layout) for matrix in (a, b, c))
    world.Barrier()
    start = time.perf_counter()
    library.pdgemm_(b"N", b"N", n, n, n, one, *of_a, *of_b, zero, *of_c)
    world.Barrier()
    if world.rank == 0:
        print(time.perf_counter() - start)


def tropical_gemm(a_path: str, b_path: str) -> None:
    import tropical_gemm

    a, b = np.load(a_path), np.load(b_path)
    product = tropical_gemm.minplus_matmul_f64 if a.itemsize == 8 else tropical_gemm.minplus_matmul
    timed(lambda: product(a, b))


def flint(side_text: str, modulus_text: str) -> None:
    import flint

    flint.ctx.threads = CORES
    side, modulus = int(side_text), int(modulus_text)
    entries = np.random.default_rng(0).integers(modulus, size=(2, side * side)).tolist()
    a, b = (flint.nmod_mat(side, side, values, modulus) for values in entries)
    timed(lambda: a * b)


def flint_integers(side_text: str, limit_text: str) -> None:
    import flint

    flint.ctx.threads = CORES
    side, limit = int(side_text), int(limit_text)
    entries = np.random.default_rng(0).integers(-limit, limit, size=(2, side * side)).tolist()
    a, b = (flint.fmpz_mat(side, side, values) for values in entries)
    timed(lambda: a * b)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
