"""Products of the shapes, types and files that nothing was tuned to, beside NumPy's."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import h5py
import numpy as np
from timing import CORES, MPIEXEC, REPORT, RESULTS, Rival, compare, script

RESULT = f"{RESULTS}/C.npy"
SQUARE = 6144, 6144, 6144


def entries(shape: tuple[int, int], dtype: str, seed: int) -> np.ndarray:
    x = np.random.default_rng(seed).random(shape, "f4" if dtype in ("bool", "float32") else "f8")
    return x < 0.01 if dtype == "bool" else x + 1j * x[::-1] if dtype == "complex128" else x


def by_columns(name: str, x: np.ndarray) -> None:
    np.save(name, np.asfortranarray(x))


def compressed(name: str, x: np.ndarray) -> None:
    with h5py.File(name, "w") as file:
        file.create_dataset("x", data=x.round(3), compression=1)  # in h5py's own choice of chunks


def product(
    sides: tuple[int, int, int],
    repeats: int,
    dtype: str = "float64",
    save: Callable[[str, Any], None] = np.save,
    options: Sequence[str] = (),
    ranks: int = CORES,
) -> None:
    names = [name + (".h5" if save is compressed else ".npy") for name in "AB"]
    for seed, name in enumerate(names):
        save(name, entries(sides[seed : seed + 2], dtype, seed))
    launch = [*MPIEXEC[:-1], str(ranks), sys.executable, "-m", "mrmpi.matmul"]
    peer = Rival("NumPy", script("product_peers.py", "numpy", *names, RESULT))
    compare([*launch, *names, "-o", RESULT, *options, *REPORT], [peer], names, repeats, 1)


CASES: dict[str, Callable[[int], None]] = {
    "odd-sides": partial(product, (6007, 5003, 7001)),
    "tall": partial(product, (300_000, 600, 600)),
    "wide": partial(product, (600, 600, 300_000)),
    "long-inner": partial(product, (600, 300_000, 600)),
    "matrix-vector": partial(product, (20_000, 20_000, 1)),
    "float32": partial(product, (8192, 8192, 8192), dtype="float32"),
    "complex": partial(product, (4096, 4096, 4096), dtype="complex128"),
    "bool": partial(product, (8192, 8192, 8192), dtype="bool", options=["--semiring", "or-and"]),
    "fortran-order": partial(product, SQUARE, save=by_columns),
    "compressed-hdf5": partial(product, SQUARE, save=compressed),
    "tight-memory": partial(product, SQUARE, options=["--memory", "224MiB"]),
    "many-ranks": partial(product, SQUARE, ranks=4 * CORES),
}
