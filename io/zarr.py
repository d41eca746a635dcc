"""Zarr arrays in a folder. They need the extra `zarr`."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from mrmpi.errors import InputError
from mrmpi.io.disk import reading
from mrmpi.io.grid import Region, ceil_div
from mrmpi.io.matrix import Matrix, choose
from mrmpi.io.packed import Packing
from mrmpi.io.versions import File, checking_unchanged, make_changed_error, pin_version
from mrmpi.kernels.arrays import Array

_METADATA_KEYS = "zarr.json", ".zarray", ".zattrs"


class ZarrMatrix(Matrix):
    def __init__(self, name: str, path: Path, wanted: str | None) -> None:
        self.name = name
        try:
            import zarr
        except ImportError:
            raise InputError(f"reading {name} needs Zarr; install mrmpi's zarr extra") from None
        with self._decoding():
            array: Any = zarr.open(path, mode="r")
            if wanted or isinstance(array, zarr.Group):
                members = dict(array.members(max_depth=8)) if isinstance(array, zarr.Group) else {}
                names = [key for key, member in members.items() if getattr(member, "ndim", 0) == 2]
                array = members[choose(name, "array", names, wanted and wanted.lstrip("/"))]
            self._directory = path / array.path
            self._files_by_key = self._pin_files()
            self.files = list(self._files_by_key.values())
            self._metadata_files = [
                file for key, file in self._files_by_key.items() if key in _METADATA_KEYS
            ]
            with checking_unchanged(self._metadata_files):  # It was read before it was pinned.
                array = zarr.open_array(self._directory, mode="r")
        super().__init__(name, array.shape, array.dtype, [path])
        if "pickle" in str(array.metadata.to_dict() | {"attributes": None}).lower():
            raise InputError(f"{name} is pickled, and unpickling would run its code")
        attributes = dict(array.attrs)
        is_packed = "scale_factor" in attributes or "add_offset" in attributes
        if is_packed and array.metadata.zarr_format == 2 and array.fill_value is not None:
            attributes["_FillValue"] = array.fill_value  # xarray keeps it there.
        self._packing = Packing(name, attributes if is_packed else {}, array.dtype)
        self._array, self.dtype = array, self._packing.dtype
        rows, columns = map(min, array.chunks, self.shape, strict=True)
        self.grain = max(rows, 1), max(columns, 1)

    def read(self, region: Region) -> Array:
        keys = self._list_chunk_keys(region)
        chunk_files = [self._files_by_key[key] for key in keys if key in self._files_by_key]
        with checking_unchanged([*self._metadata_files, *chunk_files]), self._decoding():
            stored = self._array[region]
        for key in keys:
            if key not in self._files_by_key and (self._directory / key).exists():
                raise make_changed_error(self.name, f"its chunk {key} is new")
        return np.ascontiguousarray(self._packing.unpacked(stored))

    def _pin_files(self) -> dict[str, File]:
        """The array's metadata and chunks, by their paths inside its directory."""
        files = {}
        for directory, _, file_names in self._directory.walk(follow_symlinks=True):
            for file_name in file_names:
                key = str((directory / file_name).relative_to(self._directory))
                files[key] = pin_version(f"{key} in {self.name}", directory / file_name)
        return dict(sorted(files.items()))

    def _list_chunk_keys(self, region: Region) -> list[str]:
        """The keys of the files that hold a region, whether they exist or not."""
        file_shape = self._array.shards or self._array.chunks
        index_ranges = [
            range(span.start // edge, ceil_div(span.stop, edge))
            for span, edge in zip(region, file_shape, strict=True)
            if edge
        ]
        return list(map(self._array.metadata.encode_chunk_key, product(*index_ranges)))

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        with reading(self.name):
            try:
                yield
            except InputError:
                raise
            except (ValueError, RuntimeError, KeyError, TypeError) as error:
                raise OSError(str(error)) from None
