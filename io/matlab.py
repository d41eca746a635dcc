"""MATLAB's files, in MATLAB's orientation. Version 7.3 is HDF5, and SciPy reads the rest."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mrmpi.errors import InputError
from mrmpi.io.disk import reading
from mrmpi.io.grid import Region, Shape
from mrmpi.io.hdf5 import LibraryMatrix, matrix_of
from mrmpi.io.hdf5_files import opened
from mrmpi.io.matrix import ArrayMatrix, Band, Banded, Source, Transposed, choose, strips_of
from mrmpi.io.opening import Opening
from mrmpi.io.sparse import SparseFile
from mrmpi.io.versions import checking_unchanged, read_version
from mrmpi.kernels.arrays import Array

_TYPES = {"double": "f8", "single": "f4", "logical": "?", "sparse": "f8"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def open_matlab(name: str, path: Path, wanted: str | None, opening: Opening) -> Source:
    if not h5py.is_hdf5(path):
        return _open_early(name, path, wanted, opening)
    with opened(name, path) as file:
        names = [key for key in file if not key.startswith("#")]
        variable = file[key := choose(name, "variable", names, wanted)]
        dtype = _type_of(name, np.bytes_(variable.attrs.get("MATLAB_class", "")).decode())
        if "MATLAB_sparse" in variable.attrs:
            opening.require_room(name, 3 * sum(part.nbytes for part in variable.values()))
            shape = int(variable.attrs["MATLAB_sparse"]), len(variable["jc"]) - 1
            dtype = _widened(dtype, "data" in variable and variable["data"].dtype.names)
            return SparseFile(
                name, shape, dtype, path, partial(_load_sparse, name, path, key, shape)
            )
        if variable.attrs.get("MATLAB_empty"):
            return ArrayMatrix(name, np.empty(variable[()].tolist(), dtype))
        if variable.dtype == dtype:
            return Transposed(matrix_of(name, file, key))
        return Transposed(_Converted(name, file, key, _widened(dtype, variable.dtype.names)))


class _Converted(LibraryMatrix):
    """Complex numbers are pairs in the file, and logical ones are bytes."""

    def decoded(self, dataset: Any, region: Region) -> Array:
        return np.asarray(_joined(dataset[region]), self.dtype)


class _Whole(Banded):
    def __init__(
        self, name: str, shape: Any, dtype: Any, path: Path, load: Callable[[], Array]
    ) -> None:
        super().__init__(name, shape, dtype, [path])
        self._load, self.files = load, [read_version(name, path)]

    @property
    def natural_block(self) -> Shape:
        return strips_of(self.shape).block

    def parts(self) -> list[Callable[[], Iterator[Band]]]:
        return [self._bands]

    def _bands(self) -> Iterator[Band]:
        with checking_unchanged(self.files):
            array = self._load()
        grid = strips_of(self.shape)
        for position in np.ndindex(grid.counts):
            rows, columns = grid.region(*position)
            yield Band(rows.start, columns.start, array[rows, columns].astype(self.dtype))


def _open_early(name: str, path: Path, wanted: str | None, opening: Opening) -> Source:
    import scipy.io

    with _parsing(name):
        variables = {key: (shape, kind) for key, shape, kind in scipy.io.whosmat(path)}
    shape, kind = variables[key := choose(name, "variable", list(variables), wanted)]
    dtype = _type_of(name, kind)
    if kind not in ("sparse", "logical"):
        opening.require_room(name, 2 * prod(shape) * dtype.itemsize)

    kept: list[Any] = []  # The rank that describes it is likely to read it next.

    def load() -> Any:
        with suppress(IndexError):
            return kept.pop()
        with _parsing(name):
            array = scipy.io.loadmat(path, variable_names=[key], spmatrix=False)[key]
            if hasattr(array, "check_format"):  # Its compiled code trusts the indices.
                array.check_format()
            return array

    def describe(_: int) -> tuple[bool, bool]:
        array = load()
        if isinstance(array, np.ndarray) and 8 * array.nbytes < opening.room_bytes:
            kept.append(array)
        return array.dtype.kind == "c", hasattr(array, "tocoo")

    [(is_complex, is_sparse)] = opening.spread(1, describe)  # The list of variables tells neither.
    return (SparseFile if is_sparse else _Whole)(
        name, shape, _widened(dtype, is_complex), path, load
    )


def _load_sparse(name: str, path: Path, key: str, shape: tuple[int, int]) -> Any:
    import scipy.sparse

    with opened(name, path) as file, _parsing(name):
        data, rows, starts = (file[key].get(part, np.empty(0))[()] for part in ("data", "ir", "jc"))
        array = scipy.sparse.csc_array(
            (_joined(data), rows.astype("i8"), starts.astype("i8")), shape
        )
        array.check_format()
        return array


def _joined(stored: Array) -> Array:
    if not stored.dtype.names:
        return stored
    joined = stored["real"].astype(np.result_type(stored.dtype["real"], "c8"))
    joined.imag = stored["imag"]
    return joined


def _widened(dtype: np.dtype[Any], is_complex: object) -> np.dtype[Any]:
    return np.result_type(dtype, "c8") if is_complex else dtype


def _type_of(name: str, kind: str) -> np.dtype[Any]:
    if kind not in _TYPES:
        raise InputError(f"{name} is of MATLAB's class '{kind:.40}', and not a matrix of numbers")
    return np.dtype(_TYPES[kind])


@contextmanager
def _parsing(name: str) -> Iterator[None]:
    from scipy.io.matlab import MatReadError

    with reading(name):
        try:
            yield
        except (MatReadError, ValueError, TypeError, IndexError, zlib.error) as error:
            raise OSError(f"it is not a whole MATLAB file ({error})") from None
