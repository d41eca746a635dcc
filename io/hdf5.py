"""Matrices in ordinary HDF5 files."""

import os
from pathlib import Path

import h5py
import numpy as np

from mrmpi.errors import InputError
from mrmpi.io.grid import Region, Shape, shape_of
from mrmpi.io.hdf5_files import datasets_in, files_behind, make_room_to_open, opened
from mrmpi.io.matrix import Matrix, choose
from mrmpi.io.raw import ALIGNED_FROM_BYTES, PAGE_BYTES, Layout, RawMatrix
from mrmpi.io.store.manifest import VIEW_ATTRIBUTE
from mrmpi.io.store.reader import Store
from mrmpi.io.versions import checking_unchanged, pin_version
from mrmpi.kernels.arrays import Array, DType


def open_hdf5(name: str, path: Path, dataset_name: str | None) -> Matrix:
    with opened(name, path) as file:
        if VIEW_ATTRIBUTE in file.attrs:  # The view itself would turn a lost shard into zeros.
            return Store(str(path.parent), path.parent)
        return matrix_of(name, file, _choose(name, file, dataset_name))


def matrix_of(name: str, file: h5py.File, key: str) -> Matrix:
    matrix = LibraryMatrix(name, file, key, (dataset := file[key]).dtype)
    # If a link leads to another file, its offset was read before that file's version was pinned.
    if len(matrix.files) > 1 or not _is_plain(dataset):
        return matrix
    layout = Layout(Path(file.filename), dataset.id.get_offset(), matrix.shape, dataset.dtype)
    return RawMatrix(name, layout)


def from_dataset(dataset: h5py.Dataset) -> Matrix | None:
    """By its file, so that each rank reads only what it needs. None if no path leads to it."""
    if not dataset:
        raise InputError("the h5py dataset's file has been closed")
    path = Path(dataset.file.filename).resolve()
    if dataset.file.driver != "sec2" or dataset.name is None:
        return None
    # Its names mislead after a change of folder, or if a link led to it.
    status = os.fstat(dataset.file.id.get_vfd_handle())
    if not (path.exists() and os.path.samestat(status, path.stat())):
        return None
    if dataset.file.get(dataset.name) != dataset:
        return None
    dataset.file.flush()
    name = f"{path}:{dataset.name}"
    with checking_unchanged([pin_version(name, path)]):
        return open_hdf5(name, path, dataset.name)


def create_hdf5(path: Path, dataset_name: str, shape: Shape, dtype: DType) -> Layout:
    """Make a file whose one dataset has its space already, so that any process can fill it."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    aligned = {"alignment_threshold": ALIGNED_FROM_BYTES, "alignment_interval": PAGE_BYTES}
    with h5py.File(path, "x", locking=False, **aligned) as file:
        dataset = file.create_dataset(
            dataset_name, shape, dtype, dcpl=properties, fill_time="never"
        )
        return Layout(path, dataset.id.get_offset() or 0, shape, dtype)


def dataset_names(name: str, path: Path) -> list[str]:
    with opened(name, path) as file:
        return datasets_in(file)


class LibraryMatrix(Matrix):
    """A dataset that HDF5 has to decode: chunked, compressed, virtual or of an unusual type."""

    def __init__(self, name: str, file: h5py.File, key: str, dtype: DType) -> None:
        self._path, self._key, dataset = Path(file.filename), key, file[key]
        paths = list(dict.fromkeys([self._path, *files_behind(name, dataset)]))
        super().__init__(name, dataset.shape or (), dtype, paths)
        self.files = [pin_version(name, self._path)]
        self.files += [pin_version(f"{path}, a source of {name},", path) for path in paths[1:]]
        if dataset.chunks:
            rows, columns = map(min, dataset.chunks, self.shape, strict=True)
            self.grain = max(rows, 1), max(columns, 1)

    def read(self, region: Region) -> Array:
        if 0 in shape_of(region):
            return np.empty(shape_of(region), self.dtype)
        make_room_to_open(self.name, len(self.paths))
        with checking_unchanged(self.files), opened(self.name, self._path) as file:
            return self.decoded(file[self._key], region)

    def decoded(self, dataset: h5py.Dataset, region: Region) -> Array:
        # HDF5 may leave alone what was never written.
        dataset.read_direct(block := np.zeros(shape_of(region), self.dtype), region)
        return block


def _choose(name: str, file: h5py.File, wanted: str | None) -> str:
    if wanted is not None and isinstance(file.get(wanted), h5py.Dataset):
        return wanted
    return choose(name, "dataset", datasets_in(file), wanted)


def _is_plain(dataset: h5py.Dataset) -> bool:
    """Whether the file holds the dataset exactly as NumPy would hold it in memory."""
    properties = dataset.id.get_create_plist()
    return bool(
        properties.get_layout() == h5py.h5d.CONTIGUOUS
        and not properties.get_external_count()
        and dataset.id.get_storage_size() == dataset.nbytes > 0
        and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)
    )
