"""Faults to inject into a written product. As a script, it runs them on every rank."""

from contextlib import contextmanager
from math import inf
from unittest.mock import patch

import numpy as np

import mrmpi
from mrmpi.errors import VerificationError
from mrmpi.writer import MatrixWriter

REAL = ["float16", "float32", "float64", "int8", "uint32", "int64"]
SEMIRINGS = {  # Each has the dtypes that it is tested with.
    "plus-times": ("plus-times", [*REAL, "bool", "complex64", "complex128"]),
    "min-plus": ("min-plus", REAL),
    "max-plus": ("max-plus", ["float32", "int32"]),
    "max-min": ("max-min", ["float16", "uint8", "int64"]),
    "max-times": ("max-times", ["float64", "uint16"]),
    "or-and": ("or-and", ["bool", "complex64"]),
    "mod:2": ("mod:2", ["int8"]),
    "mod:4294967291": ("mod:4294967291", ["int64"]),
    "custom-min-max": (mrmpi.Semiring(min, max, inf), ["float16", "float32"]),
    "custom-log": (mrmpi.Semiring(np.logaddexp, np.add, -inf), ["float32"]),
    "custom-xor": (mrmpi.Semiring(np.bitwise_xor, np.bitwise_or, 0), ["uint8"]),
}


def create_operands(name, dtype, sides):
    random, dtype = np.random.default_rng(0), np.dtype(dtype)
    operands = []
    for shape in sides[:2], sides[1:]:
        matrix = random.uniform(-30 * (dtype.kind != "u" and name != "max-times"), 30, shape)
        if dtype.kind == "c":
            matrix = matrix + 1j * random.uniform(-30, 30, shape)
        if name == "or-and" or dtype.kind == "b":
            matrix *= random.random(shape) < 0.1
        operands.append(matrix.astype(dtype))
    return operands


def get_last_block(grid):
    return grid.region(*grid.position(grid.blocks - 1))


def swap_blocks(result, grid):
    """The last whole block changes places with the first."""
    first = grid.region(0, 0)
    other = grid.region(*(n // edge - 1 for n, edge in zip(*grid, strict=True)))
    result[first], result[other] = result[other].copy(), result[first].copy()


def swap_rows(result, _):
    result[...] = np.roll(result, len(result) // 2, axis=0)


def zero_result(result, _):
    result[...] = 0


def zero_block(result, grid):
    result[get_last_block(grid)] = 0


def empty_block(result, grid):
    """Fill it with the first entry, which in a sparse result is the semiring's zero."""
    result[get_last_block(grid)] = result[0, 0]


FAULTS = {
    "all-zero": zero_result,
    "block-zeroed": zero_block,
    "block-emptied": empty_block,
    "blocks-swapped": swap_blocks,
    "rows-swapped": swap_rows,
}


@contextmanager
def inject_fault(fault, correct):
    """Make the writer write `correct` as `fault` changes it. That is a function or its name."""
    check_blocks = MatrixWriter._checked

    def replace_blocks(writer, batches):
        FAULTS.get(fault, fault)(faulty := correct.copy(), writer.grid)
        for i, j, _ in check_blocks(writer, batches):
            yield i, j, faulty[writer.grid.region(i, j)].copy()

    with patch.object(MatrixWriter, "_checked", replace_blocks):
        yield


def count_detected_faults(mr):
    count = 0
    for name, (semiring, dtypes) in SEMIRINGS.items():
        a, b = create_operands(name, dtypes[0], (100, 30, 90))
        options = {"semiring": semiring, "block": 30, "verify": True, "context": mr}
        correct = mrmpi.matmul.multiply(a, b, **options)
        for fault in FAULTS:
            try:
                with inject_fault(fault, correct):
                    mrmpi.matmul.multiply(a, b, "c.npy", **options)
            except VerificationError:
                count += 1
    return count


if __name__ == "__main__":
    with mrmpi.Context() as mr:
        detected_count = count_detected_faults(mr)
        if mr.rank == 0:
            print(f"found {detected_count} faults")
