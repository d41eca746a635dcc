"""Block products over any two operations: c ⊕= a ⊗ b, in place and in order of the inner index.

Every kernel takes two-dimensional arrays of one native type, whose rows are contiguous.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any

import numpy as np

from mrmpi.kernels.arrays import Array, DType, cuts
from mrmpi.kernels.expression import Expression, evaluate
from mrmpi.kernels.strides import check_operands, get_row_stride

if TYPE_CHECKING:
    from mrmpi.kernels.generator import MicroKernel
    from mrmpi.kernels.machine import Processor

Kernel = Callable[[Array, Array, Array], None]

_TERMS_PER_THREAD = 1 << 24  # Less than this is not worth starting a thread for.
_NUMPY_EDGE = 128


@lru_cache(maxsize=256)
def kernel_for(
    add: Expression,
    multiply: Expression,
    dtype: np.dtype[Any],
    threads: int = 1,
    processor: Processor | None = None,
) -> Kernel:
    """Generated vector code where the operations have it, else `numpy_product`."""
    from mrmpi.kernels.generator import MicroKernel
    from mrmpi.kernels.lanes import NoVectorFormError
    from mrmpi.kernels.machine import this_processor

    try:
        micro = MicroKernel(add, multiply, dtype, processor or this_processor())
    except NoVectorFormError:
        return partial(_in_threads, partial(numpy_product, add, multiply), dtype, threads)
    return partial(_in_threads, partial(_packed_product, micro), dtype, threads)


@lru_cache(maxsize=256)
def stack_kernel_for(add: Expression, multiply: Expression, dtype: np.dtype[Any]) -> Kernel:
    """For contiguous stacks of small blocks, none of them empty: c[n] ⊕= a[n] ⊗ b[n]."""
    from mrmpi.kernels.generator import generate
    from mrmpi.kernels.lanes import NoVectorFormError
    from mrmpi.kernels.machine import load, this_processor

    processor = this_processor()._replace(vectors_per_row=1)
    try:
        module = generate(add, multiply, dtype, processor, stacked=True)
    except NoVectorFormError:
        return partial(_numpy_stacks, add, multiply)
    run = load(module.globals["product"], processor)

    def kernel(c: Array, a: Array, b: Array) -> None:
        check_operands(c, a, b, dtype, ndim=3)
        if not (c.flags.c_contiguous and a.flags.c_contiguous and a.size and b.size):
            raise ValueError("the stacks of a product must be contiguous and not empty")
        (count, rows, columns), depth = c.shape, a.shape[2]
        padded = np.concatenate([b.reshape(-1), np.zeros(processor.vector_bytes, b.dtype)])
        addresses = c.ctypes.data, columns, a.ctypes.data, depth, padded.ctypes.data
        run(*addresses, rows, columns, depth, count)

    return kernel


def _numpy_stacks(add: Expression, multiply: Expression, c: Array, a: Array, b: Array) -> None:
    with np.errstate(all="ignore"):
        for h in range(a.shape[2]):
            c[...] = evaluate(add, c, evaluate(multiply, a[:, :, h, None], b[:, None, h]))


def numpy_product(add: Expression, multiply: Expression, c: Array, a: Array, b: Array) -> None:
    """The product by NumPy's own loops, one outer product at a time, on parts that fit in cache."""
    with np.errstate(all="ignore"):  # Both sides of a branch are computed.
        for rows, columns in product(*(cuts(extent, _NUMPY_EDGE) for extent in c.shape)):
            total = c[rows, columns]
            for x, y in zip(a[rows].T, b[:, columns], strict=True):
                total = evaluate(add, total, evaluate(multiply, x[:, None], y))
            c[rows, columns] = total


def _packed_product(micro: MicroKernel, c: Array, a: Array, b: Array) -> None:
    itemsize, width = c.itemsize, micro.strip_width
    c_stride, a_stride = get_row_stride(c), get_row_stride(a)
    most = min(len(b), micro.depth) * min(b.shape[1] + width, micro.span)
    space = _aligned_zeros(most * itemsize).view(c.dtype)
    for left in range(0, b.shape[1], micro.span):
        for near in range(0, b.shape[0], micro.depth):
            part = b[near : near + micro.depth, left : left + micro.span]
            depth, columns = part.shape
            whole, ragged = divmod(columns, width)
            strips = space[: depth * (whole + bool(ragged)) * width].reshape(-1, depth, width)
            strips[:whole] = part[:, : whole * width].reshape(depth, whole, width).swapaxes(0, 1)
            if ragged:
                strips[whole, :, :ragged] = part[:, whole * width :]
            micro.run(
                c.ctypes.data + left * itemsize,
                c_stride,
                a.ctypes.data + near * itemsize,
                a_stride,
                strips.ctypes.data,
                len(a),
                columns,
                depth,
            )


def _aligned_zeros(size_bytes: int) -> Array:
    """Bytes that start on a cache line, so that no vector load straddles two."""
    space = np.zeros(size_bytes + 64, np.uint8)
    return space[-space.ctypes.data % 64 :][:size_bytes]


def _in_threads(kernel: Kernel, dtype: DType, threads: int, c: Array, a: Array, b: Array) -> None:
    check_operands(c, a, b, dtype)
    if c.size == 0:
        return
    threads = min(threads, len(c), c.size * len(b) // _TERMS_PER_THREAD)
    if threads <= 1:
        kernel(c, a, b)
        return
    from concurrent.futures import ThreadPoolExecutor

    shares = pairwise(len(c) * thread // threads for thread in range(threads + 1))
    with ThreadPoolExecutor(threads) as pool:
        for done in [pool.submit(kernel, c[top:end], a[top:end], b) for top, end in shares]:
            done.result()
