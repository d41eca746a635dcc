"""Check the arrays of a block product before compiled code gets their addresses."""

from mrmpi.kernels.arrays import Array, DType


def check_operands(c: Array, a: Array, b: Array, dtype: DType, ndim: int = 2) -> None:
    """For c += a @ b, or with `ndim` = 3 for stacks of those."""
    if not (c.dtype == a.dtype == b.dtype == dtype and dtype.isnative):
        raise TypeError(f"the kernel takes native {dtype}, not {c.dtype}, {a.dtype} and {b.dtype}")
    if not (
        c.ndim == a.ndim == b.ndim == ndim
        and a.shape[:-1] == c.shape[:-1]
        and b.shape == (*c.shape[:-2], a.shape[-1], c.shape[-1])
    ):
        raise ValueError(f"cannot add the product of {a.shape} and {b.shape} to {c.shape}")
    if not c.flags.writeable:
        raise ValueError("the result of the product is read-only")


def get_row_stride(matrix: Array) -> int:
    """In entries. Raises `ValueError` unless the rows are contiguous, in order and disjoint."""
    rows, columns = matrix.shape
    if not matrix.size:
        return max(columns, 1)
    # NumPy leaves the stride of an axis of length 1 arbitrary.
    stride, remainder = divmod(matrix.strides[0], matrix.itemsize) if rows > 1 else (columns, 0)
    if remainder or stride < columns or (columns > 1 and matrix.strides[1] != matrix.itemsize):
        raise ValueError(f"the kernel needs contiguous rows, but the strides are {matrix.strides}")
    return int(stride)
