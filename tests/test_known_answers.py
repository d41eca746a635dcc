"""Public matrices and graphs. They are not in this repository; MRMPI_MTX names `mtx/`."""

import os
from pathlib import Path

import numpy as np
import pytest

import mrmpi
from mrmpi.errors import IntegerOverflowError
from mrmpi.matmul import multiply

FOLDER = Path(os.environ.get("MRMPI_MTX", Path(__file__).parents[2] / "shared/data/mtx")).absolute()
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the public matrices are not here")

SQUARES = {
    "west0067": {"sum": 29.5251236238, "trace": -0.3274869844, (0, 1): 0, (1, 0): 0.0527701571},
    "LFAT5": {"trace": 6.3165854563e14, (0, 0): 8886.674888},
    "karate": {"sum": 1212, "trace": 156},
    "jagmesh7": {"sum": 49582, "trace": 7450},
    "cover": {"sum": 287, "trace": 66},
    "skew_int32": {(0, 0): -900000000001513, (0, 1): 2310000936},
    "full": {"sum": 6.194462, (0, 1): 0.47181, (1, 0): 1.028397},
    "complex": {"sum": -2.824746 + 15.690186j, (0, 1): -0.046845 + 1.146145j},
    "nist_ex1_freeformat": {"sum": 2244.660225, (0, 1): 1503},
    "array_skew-symmetric": {"trace": -7018},
    "coordinate_hermitian_row": {"trace": 1910, (0, 2): 300 - 30j},
}


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("name", SQUARES)
def test_squares(name, ranks, command):
    path = f"{FOLDER / name}.mtx"
    if ranks == 1:
        assert command(["matmul", path, path, "-o", "c.npy", "--verify"]).status == 0
    else:
        with mrmpi.local(ranks) as mr:
            multiply(path, path, "c.npy", verify=True, context=mr)
    c = np.load("c.npy")
    for what, want in SQUARES[name].items():
        got = (getattr(c, what)() if isinstance(what, str) else c[what]).item()
        assert got == (want if c.dtype.kind == "i" else pytest.approx(want, rel=1e-9, abs=1e-6))


def test_the_limits_of_int64():
    path = FOLDER / "matrix_int64.mtx"
    assert multiply(path, np.eye(7, dtype=int))[0, 1] == 2**63 - 1
    assert multiply(path, path, semiring="mod:4294967296")[0, 6] == 2**32 - 8
    with pytest.raises(IntegerOverflowError):
        multiply(path, path)


def test_a_dense_array_and_a_compressed_file():
    a = multiply(FOLDER / "2col_array.mtx", np.eye(2))
    assert a.tolist() == [[10, 20], [11, 21], [12, 22]]
    assert multiply(FOLDER / "2col_array.mtx", a.T).sum() == 5058
    identity = FOLDER / "matrix_coordinate_real_general.mtx.gz"
    assert multiply(identity, identity).tolist() == np.eye(3).tolist()


@pytest.mark.parametrize(
    ("name", "side", "finite", "total"),
    [("cover", 7, 35, 181), ("karate", 34, 34**2, 2702), ("jagmesh7", 1138, 1138**2, 31667786)],
)
def test_distances(name, side, finite, total, command):
    assert command(["apsp", f"{FOLDER / name}.mtx", "-o", "d.npy"]).status == 0
    distances = np.load("d.npy")
    assert distances.shape == (side, side)
    reached = distances[np.isfinite(distances)]
    assert (len(reached), reached.sum()) == (finite, total)


@pytest.mark.parametrize(
    ("name", "finite", "total"),
    [
        ("sssp-dir", 76, 842.3),
        ("sssp-undir", 104, 319.4),
        ("bfs-dir", 60, 101),
        ("bfs-undir", 68, 96),
    ],
)
def test_graphs(name, finite, total, command):
    stem = FOLDER.parent / "graphs" / name
    graph = [f"{stem}-input", "--format=adjacency"] if "bfs" in name else [f"{stem}-input.e"]
    assert (
        command(["apsp", *graph, "-o", "d.npy", *["--undirected"] * ("undir" in name)]).status == 0
    )
    distances, (vertices, want) = np.load("d.npy"), np.loadtxt(f"{stem}-output").T
    np.testing.assert_array_equal(np.loadtxt("d.npy.vertices"), vertices)
    np.testing.assert_allclose(distances[0], np.where(want > 2**62, np.inf, want))
    reached = distances[np.isfinite(distances)]
    assert (len(reached), reached.sum()) == (finite, pytest.approx(total))


@pytest.mark.parametrize("version", ["v7", "v73"])
def test_matlab(version, command):
    file = FOLDER.parent / f"mat/array_{version}.mat"
    assert command(["matmul", f"{file}:a2x2", f"{file}:a2x1", "-o", "c.npy"]).status == 0
    np.testing.assert_array_equal(np.load("c.npy"), [[7.0], [8.0]], strict=True)
    assert multiply(f"{file}:a1x2", np.eye(2)).tolist() == [[1, 2]]
