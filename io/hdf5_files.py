"""Open HDF5 files, and check those behind a dataset. HDF5 reads what is missing as zeros."""

import resource
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from operator import lt
from pathlib import Path
from typing import Any

import h5py

from mrmpi.errors import InputError
from mrmpi.io.disk import reading
from mrmpi.io.versions import read_version

_MAX_VIRTUAL_DEPTH = 8
_FEW_FILES, _OTHER_FILES = 4, 256  # The second is for MPI, spills and the user's own.


class LockedError(InputError):
    pass


@contextmanager
def opened(name: str, path: Path) -> Iterator[h5py.File]:
    with reading(name):
        try:
            file = h5py.File(path, "r")
        except OSError as error:
            if "lock" not in str(error).replace("block", ""):
                raise
            raise LockedError(
                f"cannot lock {name}: either a program is still writing it, or its file system "
                "has no locks and you should set HDF5_USE_FILE_LOCKING=FALSE"
            ) from None
        with file:
            try:
                yield file
            except (KeyError, RuntimeError, TypeError) as error:
                raise OSError(str(error)) from None


def datasets_in(file: h5py.File) -> list[str]:
    names: list[str] = []
    file.visit(names.append)
    return [f"/{name}" for name in names if file.get(name, getclass=True) is h5py.Dataset]


def files_behind(name: str, dataset: h5py.Dataset, depth: int = 0) -> Iterator[Path]:
    """Its own file, and those of its virtual sources and its external storage."""
    yield (home := Path(dataset.file.filename))
    yield from _external_files(name, dataset)
    if not dataset.is_virtual:
        return
    if depth == _MAX_VIRTUAL_DEPTH:
        raise InputError(f"{name} nests virtual datasets more than {depth} deep")
    for (file_name, key), reach in _reaches(dataset).items():
        path = home if file_name == "." else home.parent / file_name
        source_name = f"{path}:{key}, a source of {name}"
        with opened(source_name, path) as file:
            if not isinstance(source := file.get(key), h5py.Dataset):
                raise InputError(f"{source_name}: there is no such dataset")
            if not all(_is_within(source, *mapped) for mapped in reach):
                raise InputError(f"{source_name}, is smaller than the part that is mapped")
            yield path
            yield from files_behind(name, source, depth + 1)


def make_room_to_open(name: str, files: int) -> None:
    """HDF5 holds all the sources of a dataset open at once."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files > _FEW_FILES and 0 <= allowed < (needed := files + _OTHER_FILES):
        if 0 <= most < needed:
            raise InputError(f"{name} is in {files} files; raise ulimit -n to {needed}")
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, most))


def _reaches(dataset: h5py.Dataset) -> dict[tuple[str, str], list[tuple[Any, Any]]]:
    """For each source, the selections in it and in the virtual dataset."""
    reaches = defaultdict(list)
    for mapping in dataset.virtual_sources():
        reaches[mapping.file_name, mapping.dset_name].append((mapping.src_space, mapping.vspace))
    return reaches


def _is_within(source: h5py.Dataset, selection: Any, target: Any) -> bool:
    if selection.get_select_type() == h5py.h5s.SEL_ALL:
        return bool(source.size >= target.get_select_npoints())
    if selection.is_regular_hyperslab():
        _, _, count, block = selection.get_regular_hyperslab()
        if h5py.h5s.UNLIMITED in (*count, *block):  # It grows with the source.
            return True
    _, last = selection.get_select_bounds()
    return len(last) == source.ndim and all(map(lt, last, source.shape, strict=True))


def _external_files(name: str, dataset: h5py.Dataset) -> Iterator[Path]:
    left = dataset.nbytes if dataset.external else 0
    for file_name, offset, size in dataset.external or ():
        path, beside = Path(file_name).resolve(), Path(dataset.file.filename).parent / file_name
        if beside.exists() and beside.resolve() != path:
            raise InputError(
                f"{name} keeps its data in {file_name}, which HDF5 looks for in the working "
                f"folder; run this in {Path(dataset.file.filename).parent}"
            )
        with reading(f"{path}, which holds data of {name}"):
            if (needed := min(size, left)) and read_version(name, path).size < offset + needed:
                raise EOFError("it ends too early")
        left -= needed
        yield from [path] * bool(needed)
