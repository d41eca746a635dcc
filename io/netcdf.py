"""netCDF-4 files, which are HDF5 with conventions."""

from pathlib import Path
from typing import Any

import h5py

from mrmpi.errors import InputError
from mrmpi.io.grid import Region
from mrmpi.io.hdf5 import LibraryMatrix
from mrmpi.io.hdf5_files import datasets_in, opened
from mrmpi.io.matrix import Matrix, choose
from mrmpi.io.packed import Packing
from mrmpi.kernels.arrays import Array


def open_netcdf(name: str, path: Path, wanted: str | None) -> Matrix:
    with path.open("rb") as start:
        if start.read(3) == b"CDF":
            raise InputError(f"{name} is classic netCDF; convert it with nccopy -k nc4")
    with opened(name, path) as file:
        names = [key.lstrip("/") for key in datasets_in(file)]
        matrices = names if wanted else [key for key in names if file[key].ndim == 2]
        variable = file[key := choose(name, "variable", matrices, wanted and wanted.lstrip("/"))]
        for side, scales in zip(variable.shape, variable.dims, strict=True):
            users = [user for scale in scales.values() for user in scale.attrs["REFERENCE_LIST"]]
            sides = [*map(len, scales.values()), *(file[at].shape[axis] for at, axis in users)]
            if side < max(sides, default=0):
                raise InputError(f"{name} was written only part of the way along a dimension")
        return _Variable(name, file, key)


class _Variable(LibraryMatrix):
    def __init__(self, name: str, file: h5py.File, key: str) -> None:
        variable = file[key]
        # netCDF fills what was never written with a value of its own, which bytes do not reserve.
        is_filled = (
            variable.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
        )
        unwritten = variable.fillvalue if is_filled and variable.dtype.itemsize > 1 else None
        self._packing = Packing(name, variable.attrs, variable.dtype, unwritten)
        super().__init__(name, file, key, self._packing.dtype)

    def decoded(self, dataset: Any, region: Region) -> Array:
        return self._packing.unpacked(dataset[region])
