"""Files from other programs, written here by those programs' own libraries."""

import io
import json
import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import mrmpi
from mrmpi.errors import BudgetError, InputError
from mrmpi.matmul import multiply

X = np.random.default_rng(0).integers(-9, 9, (7, 5)) * (
    np.random.default_rng(1).random((7, 5)) < 0.6
)


def read(given, fill=0):
    with mrmpi.local(2) as mr:
        source = mr.open_matrix(given)
        blocks = dict(mr.read_blocks(source, 3, fill=fill).collect())
    down, across = (range(-(-side // 3)) for side in source.shape)
    return np.block([[blocks[i, j] for j in across] for i in down])


def same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("array", [X, np.asfortranarray(X / 2), X.astype(">i2")])
def test_npz(save, array):
    save("a.npz", first=np.ones(3), x=array)
    same(read("a.npz:x"), array.astype(array.dtype.name))
    with pytest.raises(InputError, match=r"several arrays \(first, x\)"):
        read("a.npz")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr"])
def test_scipys_sparse_matrices(layout):
    array = scipy.sparse.coo_array(X / 2).asformat(layout)
    array = array.tobsr((7, 1)) if layout == "bsr" else array
    scipy.sparse.save_npz("a.npz", array)
    for given in "a.npz", array:
        same(read(given, np.inf), np.where(X, X / 2, np.inf))
    same(multiply(array, array, transpose_b=True), X @ X.T / 4)


@pytest.mark.parametrize("array", [X / 2, X.astype("i2"), X + 1j, X > 0, X.astype("f4")])
def test_matlab(array):
    scipy.io.savemat("early.mat", {"x": array, "s": "text"}, do_compression=True)
    same(read("early.mat:x"), array)
    kind = {"f8": "double", "c16": "double", "f4": "single", "i2": "int16", "b1": "logical"}
    stored = array.T.astype("u1") if array.dtype == bool else array.T.copy()
    with h5py.File("late.mat", "w", userblock_size=512) as file:
        file["x"] = (
            stored.view([("real", "f8"), ("imag", "f8")]) if array.dtype.kind == "c" else stored
        )
        file["x"].attrs["MATLAB_class"] = np.bytes_(kind[array.dtype.str[1:]])
    same(read("late.mat"), array)
    with pytest.raises(InputError, match="class 'char'"):
        read("early.mat:s")


def test_matlabs_sparse_matrices():
    array = scipy.sparse.csc_array(X / 2)
    scipy.io.savemat("early.mat", {"x": array})
    with h5py.File("late.mat", "w", userblock_size=512) as file:
        file["x/data"], file["x/ir"], file["x/jc"] = array.data, array.indices, array.indptr
        file["x"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=7)
    for name in "early.mat", "late.mat":
        same(read(name, np.inf), np.where(X, X / 2, np.inf))


NETCDF = """
import netCDF4, numpy as np
x = np.arange(35).reshape(7, 5) / 4
with netCDF4.Dataset("a.nc", "w") as file:
    sides = file.createDimension("y", 7), file.createDimension("x", 5)
    packed = file.createVariable("packed", "i2", sides, fill_value=-1, zlib=True)
    packed.scale_factor, packed.add_offset, packed.valid_max = 0.25, -3.0, np.int16(44)
    packed[:] = np.ma.masked_equal(x, 1)
    file.createVariable("part", "f4", sides)[:3] = x[:3]
    file.createVariable("whole", "i4", sides)[:] = 4 * x
    wide = file.createVariable("wide", "f4", sides)
    wide.valid_range, wide[:] = np.int16([0, 8]), x
    growing = file.createDimension("t"), sides[1]
    file.createVariable("long", "f4", growing)[:3] = 1
    file.createVariable("behind", "f4", growing)[:1] = 1
    file.createVariable("short", "i4", sides)[:3] = 1
with netCDF4.Dataset("a.nc") as file:
    gaps = {"packed": np.nan, "part": np.nan, "whole": 0, "wide": np.nan}
    np.savez("want", **{name: np.ma.filled(file[name][:], gap) for name, gap in gaps.items()})
netCDF4.Dataset("classic.nc", "w", format="NETCDF3_CLASSIC").close()
"""


def test_netcdf(python):
    assert python("-c", NETCDF).status == 0  # It has an HDF5 of its own.
    with np.load("want.npz") as wanted:
        assert np.isnan(wanted["packed"]).sum() == 3
        for name, want in wanted.items():
            same(read(f"a.nc:{name}"), want)
    for name, phrase in (
        ("a.nc:short", "never written"),
        ("a.nc:behind", "part of the way"),
        ("classic.nc", "nccopy"),
        ("a.nc", "several"),
    ):
        with pytest.raises(InputError, match=phrase):
            read(name)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(version):
    import zarr

    group = zarr.open_group("a.zarr", mode="w", zarr_format=version)
    group.create_array("x", data=X, chunks=(2, 4))
    for name in "a.zarr", "a.zarr:x", "a.zarr/x":
        same(read(name), X)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_objects_are_never_unpickled():
    import zarr

    np.savez("a.npz", x=np.array([[Trap()]]))
    np.savez("b.npz", data=np.ones(1), format=np.array(Trap()), shape=[1, 1])
    zarr.create_array("c.zarr", data=X, zarr_format=2)
    described = json.loads(Path("c.zarr/.zarray").read_text()) | {"compressor": {"id": "pickle"}}
    Path("c.zarr/.zarray").write_text(json.dumps(described))
    for name in "a.npz", "b.npz", "c.zarr":
        with pytest.raises(InputError, match=r"object|pickle"):
            read(name)
    assert not os.path.exists("unpickled")


def test_absurd_sizes_are_refused_at_once(command):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**9,) * 2}
    )
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header.getvalue())
    command("convert a.npz -o b.npy").assert_refused("truncated")
    Path("a.ijv").write_text("0 0 1\n99999999999 99999999999 1\n")
    command("convert a.ijv -o b.npy").assert_refused("2^60")
    scipy.io.savemat("a.mat", {"x": np.zeros((1500, 1500))}, do_compression=True)
    with mrmpi.local(buffer_bytes=1 << 20) as mr, pytest.raises(BudgetError, match="read whole"):
        mr.open_matrix("a.mat")


@pytest.mark.parametrize("suffix", ["npz", "mat", "nc"])
@pytest.mark.parametrize("kept", [0, 60, 200])
def test_a_damaged_file_is_an_error(suffix, kept, command):
    scipy.io.savemat("whole.mat", {"x": X})
    np.savez("whole.npz", X)
    Path(f"a.{suffix}").write_bytes(
        Path(f"whole.{suffix.replace('nc', 'npz')}").read_bytes()[:kept]
    )
    command(f"convert a.{suffix} -o b.npy").assert_refused(f"a.{suffix}")


def test_slices_of_stored_matrices(command):
    np.save("a", X)
    command("convert a.npy -o s --block 2")
    indices = [0, -1, slice(None), slice(1, 6, 2), slice(None, None, -3), slice(4, 2), np.int8(2)]
    for matrix in map(mrmpi.open_matrix, ["a.npy", "s"]):
        same(np.asarray(matrix), X)
        for i in indices:
            same(matrix[i], X[i])
            for j in indices:
                same(matrix[i, j], X[i, j])
        with pytest.raises(IndexError):
            matrix[7]


def test_h5py_datasets_are_read_by_their_file():
    with h5py.File("a.h5", "w") as file:
        file["x"] = X
        assert mrmpi.open_matrix(file["x"]).paths
        same(multiply(file["x"], X.T), X @ X.T)


def test_info_shows_a_corner_and_draws_a_map(command):
    import matplotlib.image

    np.savetxt("a.csv", np.arange(80).reshape(10, 8), "%d", ";")
    outcome = command("store info a.csv --skip-rows 0 --heat-map a.png")
    assert "10x8 int64" in outcome.out, outcome.err
    assert "40  41  42  43  44  45  ..." in outcome.out
    picture = matplotlib.image.imread("a.png")
    assert picture[60, 200, 1] < picture[-90, 200, 1]  # Greater values are greener.
    command("store info a.csv --heat-map a.png").assert_refused("--overwrite")
