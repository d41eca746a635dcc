"""All-pairs shortest paths, Gram matrices, and reading each format, beside their libraries.

`python graphs.py PEER FILE` runs a peer. For paths, it prints the seconds of the search alone.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse
from scipy.sparse import csgraph
from timing import MRMPI, REPORT, RESULTS, Rival, compare, script

RESULT = ["-o", f"{RESULTS}/out.npy", *REPORT]


def dense(side: int, repeats: int) -> None:
    np.save("g", np.random.default_rng(0).uniform(1, 100, (side, side)))
    peer = Rival("SciPy floyd_warshall", script("graphs.py", "floyd_warshall", "g.npy"), 10)
    compare([*MRMPI, "apsp", "g.npy", *RESULT], [peer], ["g.npy"], repeats)


def sparse(repeats: int) -> None:
    for degree in 4, 400:
        print(f" 4096 vertices, {degree} edges from each")
        graph = scipy.sparse.random_array((4096, 4096), density=degree / 4096, format="csr", rng=0)
        scipy.sparse.save_npz("g", graph)
        peer = Rival("SciPy dijkstra", script("graphs.py", "dijkstra", "g.npz"))
        compare([*MRMPI, "apsp", "g.npz", *RESULT], [peer], ["g.npz"], repeats, 0)


def gram(repeats: int) -> None:
    for name in "ab":
        np.save(name, np.random.default_rng(0).random((6144, 16384)))
    ours, full = (
        [*MRMPI, "matmul", "a.npy", b, "--transpose-b", *RESULT] for b in ("a.npy", "b.npy")
    )
    compare(ours, [Rival("the whole product", full)], ["a.npy", "b.npy"], repeats)


def _zarr() -> Any:
    import zarr

    return zarr


def _hdf5(name: str, x: np.ndarray) -> None:
    with h5py.File(name, "w", userblock_size=512) as file:
        file.create_dataset("x", data=x, chunks=(512, 512), compression=1)
        file["x"].attrs["MATLAB_class"] = np.bytes_("double")


def _listed(name: str, x: np.ndarray) -> None:
    with open(name, "w") as file:
        for i, row in enumerate(x):
            file.writelines(f"{i} {j} {value}\n" for j, value in enumerate(row.tolist()))


def _market(name: str, x: np.ndarray) -> None:
    scipy.io.mmwrite(name, scipy.sparse.coo_array(x))


def _scattered(name: str) -> np.ndarray:
    i, j, values = np.loadtxt(name, "i8,i8,f8", unpack=True)
    (x := np.zeros((i.max() + 1, j.max() + 1)))[i, j] = values
    return x


# Each has a side, a way to write it, and its library's way to read it.
FORMATS: dict[str, tuple[int, Callable[..., Any], Callable[[str], Any]]] = {
    "x.csv": (4096, partial(np.savetxt, delimiter=","), partial(np.loadtxt, delimiter=",")),
    "x.ijv": (4096, _listed, _scattered),
    "x.edges": (4096, _listed, _scattered),
    "x.mtx": (4096, _market, lambda name: scipy.io.mmread(name, spmatrix=False).toarray()),
    "x.npz": (6144, np.savez_compressed, lambda name: np.load(name)["arr_0"]),
    "x7.mat": (
        6144,
        lambda n, x: scipy.io.savemat(n, {"x": x}, do_compression=True),
        scipy.io.loadmat,
    ),
    "x73.mat": (6144, _hdf5, lambda name: h5py.File(name)["x"][:]),
    "x.nc": (6144, _hdf5, lambda name: h5py.File(name)["x"][:]),
    "x.zarr": (6144, lambda n, x: _zarr().create_array(n, data=x), lambda n: _zarr().open(n)[:]),
}


def formats(repeats: int) -> None:
    """Both sides are whole processes that read the file and flush it to the disk as .npy."""
    for name, (side, write, _) in FORMATS.items():
        print(f" {name}, side {side}")
        write(name, np.random.default_rng(0).random((side, side)).round(6))
        peer = Rival("its library", script("graphs.py", "read", name), 0.8)
        compare([*MRMPI, "convert", name, *RESULT], [peer], [], repeats, 0)


CASES: dict[str, Callable[[int], None]] = {
    "apsp-8192": partial(dense, 8192),
    "apsp-4096": partial(dense, 4096),
    "apsp-sparse": sparse,
    "gram": gram,
    "formats": formats,
}

if __name__ == "__main__":
    peer, name = sys.argv[1:]
    if peer == "read":
        found = FORMATS[name][2](name)
        with open(f"{RESULTS}/out.npy", "wb") as file:
            np.save(file, found["x"] if isinstance(found, dict) else found)
            file.flush()
            os.fsync(file)
    else:
        graph = np.load(name) if name.endswith("npy") else scipy.sparse.load_npz(name)
        began = time.perf_counter()
        getattr(csgraph, peer)(graph)
        print(time.perf_counter() - began)
