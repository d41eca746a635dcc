"""The product by its definition, in Python's own numbers. It shares no code with mrmpi."""

import operator
from functools import reduce
from math import inf

import numpy as np


def _absorbing(zero, multiply):
    return lambda x, y: zero if zero in (x, y) else multiply(x, y)


DEFINITIONS = {
    "plus-times": (operator.add, operator.mul, 0),
    "min-plus": (min, _absorbing(inf, operator.add), inf),
    "max-plus": (max, _absorbing(-inf, operator.add), -inf),
    "max-min": (max, min, -inf),
    "max-times": (max, _absorbing(0, operator.mul), 0),
    "or-and": (operator.or_, lambda x, y: bool(x) and bool(y), False),
}


def product(a, b, semiring):
    """An array of objects."""
    if semiring.startswith("mod:"):
        a, b = (np.vectorize(int, [object])(matrix) for matrix in (a, b))
        return product(a, b, "plus-times") % int(semiring[4:])
    add, multiply, zero = DEFINITIONS[semiring]
    result = np.empty((a.shape[0], b.shape[1]), object)
    for i, row in enumerate(a.tolist()):
        for j, column in enumerate(b.T.tolist()):
            result[i, j] = reduce(add, map(multiply, row, column, strict=True), zero)
    return result


def assert_same(got, want):
    """Exactly. An integer type writes an infinity as its extreme value."""
    if got.dtype.kind in "iu":
        limits = np.iinfo(got.dtype)
        want = np.where(want == inf, limits.max, np.where(want == -inf, limits.min, want))
    assert got.shape == want.shape
    assert got.tolist() == want.tolist()


def small_entries(random, shape, dtype, semiring):
    """Whole numbers small enough that no type rounds their sums, and some semiring zeros."""
    dtype = np.dtype(dtype)
    negative = dtype.kind in "ifc" and semiring != "max-times"
    matrix = random.integers(-9 * negative, 2 if dtype.kind == "b" else 10, shape).astype(dtype)
    if dtype.kind == "c":
        matrix.imag = random.integers(-9, 10, shape)
    if semiring in DEFINITIONS and (dtype.kind == "f" or DEFINITIONS[semiring][2] == 0):
        matrix[random.random(shape) < 0.4] = DEFINITIONS[semiring][2]
    return matrix
