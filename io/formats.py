"""What a name such as `A.npy` or `data.h5:/b` refers to."""

import os
import re
import sys
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from mrmpi.errors import InputError
from mrmpi.io.disk import reading
from mrmpi.io.matrix import ArrayMatrix, Source
from mrmpi.io.opening import TEXT_FORMATS, Opening
from mrmpi.io.versions import checking_unchanged, pin_version

PathName = str | os.PathLike[str]


class Format(Enum):
    NPY = ".npy"
    HDF5 = ".h5|.hdf5|.hdf|.he5"
    MARKET = ".mtx|.mtx.gz|.mtx.bz2"
    STORE = ""
    # The rest are only read.
    NPZ = ".npz"
    MATLAB = ".mat"
    NETCDF = ".nc|.nc4"
    ZARR = ".zarr"

    @property
    def suffixes(self) -> tuple[str, ...]:
        return tuple(self.value.split("|"))


WRITTEN = Format.NPY, Format.HDF5, Format.MARKET, Format.STORE
_WITH_NAMES = Format.HDF5, Format.NPZ, Format.MATLAB, Format.NETCDF, Format.ZARR
_TEXT = {
    "table": "csv|tsv|tab",
    "entries": "ijv|coo",
    "edges": "e|el|edges|edgelist",
    "adjacency": "adj|adjlist",
}


class Location(NamedTuple):
    name: str  # as the user wrote it
    path: Path
    format: Format | None
    dataset: str | None

    @classmethod
    def parse(cls, given: PathName) -> Location:
        name = os.fspath(given)
        suffixes = "|".join(re.escape(suffix) for kind in _WITH_NAMES for suffix in kind.suffixes)
        inside = re.fullmatch(f"(.*?(?:{suffixes})):(.*)", name, re.IGNORECASE | re.DOTALL)
        file_name, dataset = inside.groups() if inside else (name, None)
        if not file_name:
            raise InputError("a matrix's name is empty")
        # Resolved now, so that it outlasts a change of folder and a link to an output survives.
        path, lower = Path(os.path.realpath(file_name)), file_name.lower()
        if any(
            (path / mark).exists() for mark in ("zarr.json", ".zarray", ".zgroup") if path.is_dir()
        ):
            return cls(name, path, Format.ZARR, dataset or None)
        if path.is_dir() or not Path(file_name).suffix:
            return cls(name, path, Format.STORE, None)
        files = (kind for kind in Format if kind.value and lower.endswith(kind.suffixes))
        return cls(name, path, next(files, None), dataset or None)


def open_source(given: Any, name: str = "the array", opening: Opening | None = None) -> Source:
    """Open a matrix by its path, or wrap an array. Only a header is read, or text to size it."""
    if isinstance(given, Source):
        return given
    if not isinstance(given, str | os.PathLike):
        return _in_memory(name, given)
    location = Location.parse(given)
    with reading(location.name):
        # The header must be of the version that the reader goes on to pin.
        files = [] if location.path.is_dir() else [pin_version(location.name, location.path)]
    with checking_unchanged(files), reading(location.name):
        return _in_file(location, (opening or Opening()).checked())


def open_matrix(matrix: Any, **hints: Any) -> Any:
    """A file or a store, with its `shape` and `dtype`. Unless it is text or sparse, it can be
    sliced like an array. The hints are `format`, `separator`, `decimal`, `skip_rows`,
    `row_labels` and `vertices`.
    """
    return open_source(matrix, opening=Opening(**hints))


def _in_memory(name: str, given: Any) -> Source:
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(given):
        from mrmpi.io.sparse import SparseArray

        return SparseArray(name, given)
    if "h5py" in sys.modules and isinstance(given, sys.modules["h5py"].Dataset):
        from mrmpi.io.hdf5 import from_dataset

        return from_dataset(given) or ArrayMatrix(name, given)
    return ArrayMatrix(name, given)


def _in_file(location: Location, opening: Opening) -> Source:
    """Each format is imported only when it is needed, which keeps start-up short."""
    name, path, kind, inside = location
    if kind is Format.MATLAB and opening.format:
        with path.open("rb") as file:
            kind = kind if b"\0" in file.read(256) else None  # MATLAB's save -ascii
    match kind:
        case Format.NPY:
            from mrmpi.io.npy import open_npy

            return open_npy(name, path)
        case Format.HDF5:
            from mrmpi.io.hdf5 import open_hdf5

            return open_hdf5(name, path, inside)
        case Format.MARKET:
            from mrmpi.io.market import MarketFile

            return MarketFile(name, path)
        case Format.NPZ:
            from mrmpi.io.npz import open_npz

            return open_npz(name, path, inside, opening)
        case Format.MATLAB:
            from mrmpi.io.matlab import open_matlab

            return open_matlab(name, path, inside, opening)
        case Format.NETCDF:
            from mrmpi.io.netcdf import open_netcdf

            return open_netcdf(name, path, inside)
        case Format.ZARR:
            from mrmpi.io.zarr import ZarrMatrix

            return ZarrMatrix(name, path, inside)
    if not path.is_dir():
        return _in_text(name, path, opening)
    from mrmpi.io.store.reader import Store

    store = Store(name, path)
    store.require_shards()
    return store


def _in_text(name: str, path: Path, opening: Opening) -> Source:
    from mrmpi.io.edges import EdgeList
    from mrmpi.io.lines import TextFile
    from mrmpi.io.table import Table

    named = (
        kind for kind, ends in _TEXT.items() if re.search(rf"(?i)\.({ends})(\.gz|\.bz2)?$", name)
    )
    if (kind := opening.format or next(named, None)) is None:
        raise InputError(
            f"cannot tell the format of {name}; use .npy, .npz, .h5, .mtx, .mat, .nc, .csv or a "
            f"folder, or for other text pass --format {'|'.join(TEXT_FORMATS)}"
        )
    file = TextFile(name, path)
    return Table(file, opening) if kind == "table" else EdgeList(file, kind, opening)
