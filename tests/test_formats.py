"""Files in and out, read back by their own libraries."""

import gzip
import os
from math import inf
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import mrmpi
from mrmpi.errors import InputError
from mrmpi.io.formats import open_source
from mrmpi.matmul import multiply, tiled

BANNER = "%%MatrixMarket matrix coordinate"


def hdf5(name, array, **options):
    with h5py.File(f"{name}.h5", "w") as file:
        file.create_dataset("group/x", data=array, **options)
    return f"{name}.h5"


def npy(name, array):
    np.save(name, array)
    return f"{name}.npy"


def market(name, array):
    scipy.io.mmwrite(name, array)
    return f"{name}.mtx"


def store(name, array):
    with mrmpi.local(2) as mr:
        mr.read_blocks(array, 4).write_blocks(name, array.shape, array.dtype, 4)
    return name


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


SAVERS = {
    "npy": npy,
    "fortran": lambda name, x: npy(name, np.asfortranarray(x)),
    "big-endian": lambda name, x: npy(name, swapped(x)),
    "hdf5": hdf5,
    "hdf5 by name": lambda name, x: hdf5(name, swapped(x)) + ":/group/x",
    "compressed": lambda name, x: hdf5(name, x, chunks=(3, 5), compression="gzip", shuffle=True),
    "rows": lambda name, x: hdf5(name, swapped(x), chunks=(1, x.shape[1])),
    "dense text": market,
    "sparse text": lambda name, x: market(name, scipy.sparse.coo_array(x)),
    "store": store,
}


def load(name):
    if name.endswith(".npy"):
        return np.load(name)
    if name.endswith(".mtx"):
        return scipy.io.mmread(name)
    path, _, dataset = name.partition(":")
    with h5py.File(Path(path, "matrix.h5") if os.path.isdir(path) else path) as file:
        return file[dataset or "matrix"][:]


def example(dtype):
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(dtype) for shape in ((11, 13), (13, 9)))
    return (a * (1 + 2j), b) if dtype == "complex128" else (a, b)


@pytest.mark.parametrize("dtype", ["int32", "float32", "complex128"])
@pytest.mark.parametrize("saver", SAVERS)
def test_every_input(saver, dtype):
    a, b = example(dtype)
    names = SAVERS[saver]("a", a), SAVERS[saver]("b", b)
    before = sorted(os.listdir())
    with mrmpi.local(3, scratch=".") as mr:
        np.testing.assert_array_equal(multiply(*names, block=4, verify=True, context=mr), a @ b)
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize("dtype", ["int64", "float32", "complex128"])
@pytest.mark.parametrize("block", [None, 4])
@pytest.mark.parametrize("out", ["c.npy", "c.h5", "c.hdf5:/deep/c", "c.mtx", "c"])
def test_every_output(out, block, dtype):
    a, b = example(dtype)
    with mrmpi.local(3) as mr:
        assert multiply(a, b, out, block=block, context=mr) is None
    np.testing.assert_array_equal(load(out), a @ b, strict=out != "c.mtx")
    assert os.listdir() == [out.partition(":")[0]]


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (2, 3)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint64", "float16", "complex64"])
@pytest.mark.parametrize("suffix", [".h5", ".mtx", ""])
def test_a_round_trip(suffix, dtype, shape, command):
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    np.save("in", array)
    assert command(f"convert in.npy -o middle{suffix}").status == 0
    assert command(f"convert middle{suffix} -o out.npy").status == 0
    np.testing.assert_array_equal(np.load("out.npy"), array, strict=suffix != ".mtx")


@given(st.data(), st.integers(1, 40), st.sampled_from([1, 7, 3000]), st.booleans())
def test_any_region_of_a_raw_file(data, rows, columns, transposed):
    array = np.arange(rows * columns).reshape(rows, columns)
    array = array.T if transposed else array
    bounds = (data.draw(st.tuples(*[st.integers(0, side)] * 2)) for side in array.shape)
    region = tuple(slice(*sorted(pair)) for pair in bounds)
    np.testing.assert_array_equal(open_source(npy("x", array)).read(region), array[region])


def test_chunks_that_cut_across_panels_are_read_once(monkeypatch):
    a = np.random.default_rng(0).integers(0, 9, (60, 60)).astype(float)
    name, entries = hdf5("a", a, chunks=(1, 60), compression="gzip"), []
    source = open_source(name)
    read = source.read
    source.read = lambda region: entries.append(region[0].stop - region[0].start) or read(region)
    monkeypatch.setattr(tiled, "_CHEAP_ENTRIES", 0)
    with mrmpi.local(2) as mr:
        np.testing.assert_array_equal(multiply(source, a, block=4, context=mr), a @ a)
    assert sum(entries) == 60


@pytest.mark.parametrize("symmetry", ["symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.coo_array])
def test_symmetries(layout, symmetry):
    half = np.tril(np.random.default_rng(0).integers(0, 4, (7, 7)), -1) * (1 + 1j)
    other = {"symmetric": half.T, "skew-symmetric": -half.T, "hermitian": half.T.conj()}[symmetry]
    full = half + other + np.eye(7) * (symmetry != "skew-symmetric")
    scipy.io.mmwrite("a", layout(full), symmetry=symmetry)
    np.testing.assert_array_equal(multiply("a.mtx", np.eye(7)), full)


@pytest.mark.parametrize("field", ["integer", "real"])
def test_an_absent_entry_is_no_edge_and_zero_is_an_edge(field):
    Path("g.mtx").write_text(f"{BANNER} {field} general\n3 3 4\n1 2 0\n2 3 -1\n1 2 7\n3 3 2\n")
    got = multiply("g.mtx", "g.mtx", semiring="min-plus", verify=True)
    assert got.tolist() == [[inf, inf, -1], [inf, inf, 1], [inf, inf, 4]]
    assert multiply("g.mtx", np.eye(3, dtype=int)).tolist() == [[0, 7, 0], [0, 0, -1], [0, 0, 2]]


CLEAN = f"{BANNER} real general\n% note\n2 2 2\n1 2 1.5\n2 1 -3e2\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.upper(),
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        "\n" + CLEAN,
    ],
)
def test_text_as_people_save_it(text):
    Path("a.mtx").write_bytes(text.encode())
    Path("a.mtx.gz").write_bytes(gzip.compress(text.encode()))
    for name in "a.mtx", "a.mtx.gz":
        assert multiply(name, np.eye(2)).tolist() == [[0, 1.5], [-300, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.5", "1,5"), "line 4"),
        (CLEAN.replace("2 1 -3e2\n", ""), "truncated"),
        (CLEAN + "1 1 1\n", "more than the 2 entries"),
        (CLEAN.replace("1 2 1.5", "0 2 1.5"), "counts from 1"),
        (CLEAN.replace("real", "integer"), "line 4"),
        (CLEAN.replace("general", "symmetric"), "both sides"),
        ("My matrix\n" + CLEAN, "line 1"),
        (CLEAN.replace("2 2 2", f"{10**15} {10**15} 2"), "limit"),
        ("", "banner"),
    ],
)
def test_doubtful_text_is_refused(text, message):
    Path("a.mtx").write_text(text)
    with pytest.raises(InputError, match=message):
        multiply("a.mtx", np.eye(2), "c.npy")
    assert os.listdir() == ["a.mtx"]


def test_objects_are_never_unpickled():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    with pytest.raises(InputError, match="not supported"):
        multiply(npy("a", np.array([[Trap()]])), [[1]])
    assert os.listdir() == ["a.npy"]
