"""An output that is a matrix: one file that all ranks write into, or a store."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mrmpi.errors import BudgetError, InputError, OutputError, StoreError
from mrmpi.io.disk import Extent, WriteBehind, flush
from mrmpi.io.draft import Draft
from mrmpi.io.formats import WRITTEN, Format, Location
from mrmpi.io.grid import Shape
from mrmpi.io.matrix import Matrix, Source
from mrmpi.io.npy import create_npy
from mrmpi.io.raw import Layout, RawMatrix
from mrmpi.io.store.manifest import MANIFEST_NAME, VIEW_NAME, Manifest, Runs, Shard, as_runs
from mrmpi.kernels.arrays import Array, DType
from mrmpi.sizes import format_bytes

WriteExtents = Callable[[Path, Iterable[Extent]], None]
Blocks = Iterable[tuple[int, int, Array]]
DEFAULT_DATASET = "/matrix"
_LINE_BYTES = {"b": 2, "f": 25, "c": 50}  # the longest, in a Matrix Market file


class Receipt(NamedTuple):
    """What one task has written."""

    blocks: Runs
    shard: Shard | None = None
    absent: Sequence[tuple[int, int]] = ()


def check_destination(target: Location, overwrite: bool, inputs: Sequence[Source] = ()) -> None:
    """Refuse an output whose writing would lose anything that the user has not given up."""
    name, path = target.name, target.path
    if target.format not in WRITTEN or name.lower().endswith((".gz", ".bz2")):
        raise OutputError(
            f"cannot tell which format to write {name} in; "
            "use .npy, .h5, .mtx, or no suffix for a store"
        )
    for source in inputs:
        for used in source.paths:
            if path.is_relative_to(used) or (path.exists() and path.samefile(used)):
                raise OutputError(f"the output {name} is also an input ({source.name})")
            if used.is_relative_to(path):
                raise OutputError(f"the output {name} holds an input ({source.name})")
    if not path.parent.is_dir():
        raise OutputError(f"cannot write {name}: there is no folder {path.parent}")
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if target.format is Format.HDF5 and path.is_file():
        _refuse_losing_datasets(target)
    if not overwrite:
        raise OutputError(f"the output {name} exists; pass --overwrite to replace it")
    if not (_is_store(target) if target.format is Format.STORE else path.is_file()):
        raise OutputError(f"{name} is not a matrix file or a store, so it will not be replaced")


def _refuse_losing_datasets(target: Location) -> None:
    """A file is replaced whole. Unless a dataset is named, its only one may go."""
    from mrmpi.io.hdf5 import dataset_names
    from mrmpi.io.hdf5_files import LockedError

    try:
        names = dataset_names(target.name, target.path)
    except InputError as error:
        if isinstance(error, LockedError) or not os.access(target.path, os.R_OK):
            raise OutputError(f"{error}. It may hold other data, so it stays") from None
        return  # A damaged file may be replaced too.
    others = set(names) - {"/" + (target.dataset or DEFAULT_DATASET).lstrip("/")}
    if others and (target.dataset or len(names) > 1):
        raise OutputError(f"writing {target.name} would delete {min(others)}; choose a new file")


def _is_store(target: Location) -> bool:
    try:
        Manifest.read(target.name, target.path)
    except StoreError, OSError:  # A damaged store may be replaced too.
        return all((target.path / name).exists() for name in (MANIFEST_NAME, VIEW_NAME))
    return True


def disk_bytes(kind: Format | None, shape: Shape, dtype: DType) -> int:
    """The most that an output takes while it is being written."""
    line = _LINE_BYTES.get(dtype.kind, 3 * dtype.itemsize + 2) * (kind is Format.MARKET)
    return shape[0] * shape[1] * (dtype.itemsize + 2 * line)  # A line is in a part, and the whole.


def require_disk_and_scratch(
    folder: Path, needed_bytes: int, scratch: Path | None, spilled_bytes: int
) -> None:
    scratch = scratch or Path(tempfile.gettempdir())
    together = folder.stat().st_dev == scratch.stat().st_dev
    require_disk(folder, needed_bytes + spilled_bytes * together)
    require_disk(scratch, spilled_bytes)


def require_disk(folder: Path, needed_bytes: int) -> None:
    if needed_bytes > (free := shutil.disk_usage(folder).free):
        raise BudgetError(
            f"the job needs {format_bytes(needed_bytes)} of disk in {folder}, "
            f"but only {format_bytes(free)} is free"
        )


@dataclass
class MatrixDraft(Draft):
    location: Location
    manifest: Manifest  # with no blocks yet
    layout: Layout | None = None  # None for a store
    on_disks: bool = False  # whether a store's shards go elsewhere

    def check(self) -> None:
        check_destination(self.location, self.overwrite)

    def allocate(self) -> None:
        kind, shape, dtype = self.location.format, self.manifest.grid.shape, self.manifest.dtype
        if not self.on_disks:
            require_disk(self.target.parent, disk_bytes(kind, shape, dtype))
        self.folder.mkdir()
        if kind is Format.STORE:
            from mrmpi.io.store.writer import require_storable

            require_storable(self.manifest)
            self.result.mkdir()
        elif kind is Format.HDF5:
            from mrmpi.io.hdf5 import create_hdf5

            dataset = self.location.dataset or DEFAULT_DATASET
            self.layout = create_hdf5(self.result, dataset, shape, dtype)
        elif kind is Format.NPY:
            self.layout = create_npy(self.result, shape, dtype)
        else:  # Text goes through a binary file, since no rank can know where its lines belong.
            self.layout = create_npy(self.folder / "binary", shape, dtype, by_columns=True)

    def write(self, blocks: Blocks, write_extents: WriteExtents, cached: bool) -> Receipt:
        """Put blocks in the file, and on the disk. A second attempt writes over the first."""
        assert self.layout
        grid, path, numbers = self.manifest.grid, self.layout.path, []
        behind = None if cached else WriteBehind(path)
        for i, j, block in blocks:
            write_extents(path, extents := list(self.layout.extents(grid.region(i, j), block)))
            numbers.append(grid.number(i, j))
            if behind:
                behind.add((offset, len(data)) for offset, data in extents)
        if numbers:
            flush(path)
        return Receipt(as_runs(numbers))

    def finish(self, receipts: Sequence[Any]) -> None:
        if self.layout:
            flush(self.layout.path)
        else:
            from mrmpi.io.store.writer import finish_store

            finish_store(self.result, self.manifest, receipts)

    def open(self) -> Matrix:
        """What has been written, once it is finished."""
        if self.layout:
            return RawMatrix(self.name, self.layout)
        from mrmpi.io.store.reader import Store

        return Store(self.name, self.result)

    def _move(self) -> None:
        if not self.layout and (self.target / MANIFEST_NAME).exists():
            from mrmpi.io.store.writer import replace_store

            replace_store(self.result, self.target)
        else:
            self.result.replace(self.target)
