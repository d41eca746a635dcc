"""NumPy's archives, of dense arrays or of one of SciPy's sparse matrices. Nothing is unpickled."""

import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mrmpi.errors import InputError
from mrmpi.io.disk import reading
from mrmpi.io.grid import Shape, shape_of
from mrmpi.io.matrix import Band, Banded, Source, choose, strips_of
from mrmpi.io.npy import read_layout
from mrmpi.io.opening import Opening
from mrmpi.io.raw import Layout, RawMatrix
from mrmpi.io.sparse import SparseFile
from mrmpi.io.versions import iterate_unchanged, read_version

_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends in the sizes of the two fields that follow it.


def open_npz(name: str, path: Path, wanted: str | None, opening: Opening) -> Source:
    with _opened(name, path) as archive:
        members = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
        if wanted is None and {"format", "shape", "data"} <= members.keys():
            opening.require_room(name, 3 * sum(member.file_size for member in members.values()))
            return _sparse(name, path)
        member = members[choose(name, "array", list(members), wanted)]
        with archive.open(member) as file:
            layout = read_layout(name, path, file)
    deflated = Deflated(name, layout, member.filename)
    if member.file_size < layout.end:
        raise InputError(f"{name} is truncated: it has {member.file_size} of {layout.end} bytes")
    if member.compress_type != zipfile.ZIP_STORED:
        return deflated
    with path.open("rb") as file:
        file.seek(member.header_offset)
        fields = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
        return RawMatrix(name, layout._replace(offset=layout.offset + file.tell() + fields))


class Deflated(Banded):
    """It can only be read from start to end."""

    def __init__(self, name: str, layout: Layout, member: str) -> None:
        super().__init__(name, layout.shape, layout.dtype, [layout.path])
        self._layout, self._member = layout, member
        self.files = [read_version(name, layout.path)]

    @property
    def natural_block(self) -> Shape | None:
        return None if self._layout.by_columns else strips_of(self.shape).block

    def parts(self) -> list[Callable[[], Iterator[Band]]]:
        return [lambda: iterate_unchanged(self.files, self._bands())]

    def _bands(self) -> Iterator[Band]:
        layout = self._layout
        grid = strips_of(self.shape[::-1] if layout.by_columns else self.shape)
        with _opened(self.name, layout.path) as archive, archive.open(self._member) as file:
            file.read(layout.offset)
            for position in np.ndindex(grid.counts):
                rows, columns = shape_of(region := grid.region(*position))
                data = np.frombuffer(file.read(rows * columns * self.dtype.itemsize), layout.dtype)
                band = Band(
                    region[0].start, region[1].start, data.astype(self.dtype).reshape(rows, -1)
                )
                yield Band(band.left, band.top, band.entries.T) if layout.by_columns else band


def _sparse(name: str, path: Path) -> SparseFile:
    def load() -> object:
        import scipy.sparse

        with _opened(name, path):
            matrix = scipy.sparse.load_npz(path)
            if hasattr(matrix, "check_format"):  # Its compiled code trusts the indices.
                matrix.check_format()
            return matrix

    with _opened(name, path) as archive, archive.open("data.npy") as file, np.load(path) as arrays:
        return SparseFile(
            name, arrays["shape"].tolist(), read_layout(name, path, file).dtype, path, load
        )


@contextmanager
def _opened(name: str, path: Path) -> Iterator[zipfile.ZipFile]:
    with reading(name):
        try:
            with zipfile.ZipFile(path) as archive:
                yield archive
        except InputError:
            raise
        except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, RuntimeError) as error:
            raise OSError(str(error)) from None
