"""NumPy's .npy files."""

from pathlib import Path
from tokenize import TokenError
from typing import IO

from numpy.lib import format as npy

from mrmpi.errors import InputError
from mrmpi.io.grid import Shape
from mrmpi.io.raw import ALIGNED_FROM_BYTES, PAGE_BYTES, Layout, RawMatrix
from mrmpi.kernels.arrays import DType


def open_npy(name: str, path: Path) -> RawMatrix:
    with path.open("rb") as file:
        return RawMatrix(name, read_layout(name, path, file))


def read_layout(name: str, path: Path, file: IO[bytes]) -> Layout:
    """Only the header is parsed, so an array of objects is refused without being unpickled."""
    try:
        first = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, by_columns, dtype = read_header(file)
    except (ValueError, TokenError) as error:
        raise InputError(f"{name} is not a whole .npy file: {error!s:.80}") from None
    return Layout(path, file.tell(), shape, dtype, by_columns)  # type: ignore[arg-type]


def create_npy(path: Path, shape: Shape, dtype: DType, *, by_columns: bool = False) -> Layout:
    with path.open("xb") as file:
        header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": by_columns, "shape": shape}
        if shape[0] * shape[1] * dtype.itemsize < ALIGNED_FROM_BYTES:
            npy.write_array_header_1_0(file, header)
        else:  # The same header with more padding.
            size = PAGE_BYTES - npy.MAGIC_LEN - 2
            file.write(npy.magic(1, 0) + size.to_bytes(2, "little"))
            file.write(f"{header!r:{size - 1}}\n".encode())
        layout = Layout(path, file.tell(), shape, dtype, by_columns)
        file.truncate(layout.end)
    return layout
