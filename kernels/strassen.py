"""Strassen-Winograd steps around any ring's kernel: seven products of halves in place of eight.

The sums are ordered so that each step needs only three buffers.
"""

import threading
from itertools import product

import numpy as np

from mrmpi.kernels.arrays import Array, cuts, staggered
from mrmpi.kernels.product import Kernel

MOST_STEPS = 3
OPERAND_GROWTH, SUM_GROWTH = 4, 16  # A step makes them at most so many times as large.


def halvings(side: int, least: int, most: int) -> int:
    """How often a side is halved, if no half may be below `least`."""
    return min(max((side // least).bit_length() - 1, 0), most)


class Strassen(threading.local):
    """A kernel, for lanes that NumPy's + and - are right for.

    It works on cubes of up to `edge`, in buffers of edge² lanes for each thread. It halves them
    at most `steps` times, and only while the halves have sides of `least` or more.
    """

    def __init__(self, kernel: Kernel, edge: int, steps: int, least: int) -> None:
        self._kernel, self._edge, self._least, self._steps = kernel, edge, least, steps
        self._buffers: dict[int, Array] = {}

    def __call__(self, c: Array, a: Array, b: Array) -> None:
        with np.errstate(all="ignore"):
            for i, j, h in product(*map(self._cuts, (*c.shape, len(b)))):
                self._cube(c[i, j], a[i, h], b[h, j])

    def _cuts(self, extent: int) -> list[slice]:
        """Even parts, of which only the last may be left with rows that cannot be halved."""
        count, unit = -(-extent // self._edge), 1 << self._steps
        size = min(-(-extent // (max(count, 1) * unit)) * unit, self._edge)
        return cuts(extent, size or 1)

    def _cube(self, c: Array, a: Array, b: Array) -> None:
        sides = *c.shape, len(b)
        steps = halvings(min(sides), self._least, self._steps)
        if not steps or not _stays_finite(a, b, steps):
            self._kernel(c, a, b)
            return
        rows, columns, depth = (side >> steps << steps for side in sides)
        self._step(c[:rows, :columns], a[:rows, :depth], b[:depth, :columns], steps)
        for rest in (
            (c[:rows, :columns], a[:rows, depth:], b[depth:, :columns]),
            (c[:rows, columns:], a[:rows], b[:, columns:]),
            (c[rows:], a[rows:], b),
        ):
            if all(part.size for part in rest):
                self._kernel(*rest)

    def _step(self, c: Array, a: Array, b: Array, steps: int, level: int = 1) -> None:
        if level > steps:
            self._kernel(c, a, b)
            return

        def accumulate(total: Array, left: Array, right: Array) -> None:
            self._step(total, left, right, steps, level + 1)

        (a11, a12, a21, a22), (b11, b12, b21, b22) = _quarters(a), _quarters(b)
        c11, c12, c21, c22 = _quarters(c)
        x, y, z = self._space(level, a11, b11, c11)
        z.fill(0)
        accumulate(z, np.add(a21, a22, out=x), np.subtract(b12, b11, out=y))
        c12 += z
        c22 += z
        z.fill(0)
        accumulate(z, a11, b11)
        c11 += z
        accumulate(z, np.subtract(x, a11, out=x), np.subtract(b22, y, out=y))
        c12 += z
        accumulate(c12, np.subtract(a12, x, out=x), b22)
        accumulate(c21, a22, np.subtract(b21, y, out=y))
        accumulate(z, np.subtract(a11, a21, out=x), np.subtract(b22, b12, out=y))
        c21 += z
        c22 += z
        accumulate(c11, a12, b21)

    def _space(self, level: int, *like: Array) -> list[Array]:
        """Kept from call to call, because new memory is slow to touch."""
        lane, side = like[0].dtype, self._edge >> level
        if level not in self._buffers:
            self._buffers[level] = np.empty((3, side, staggered(side, lane.itemsize)), lane)
        pairs = zip(self._buffers[level], like, strict=True)
        return [space[: len(part), : part.shape[1]] for space, part in pairs]


def _quarters(matrix: Array) -> list[Array]:
    return [quarter for half in np.vsplit(matrix, 2) for quarter in np.hsplit(half, 2)]


def _stays_finite(a: Array, b: Array, steps: int) -> bool:
    """The sums would spread an infinity or a NaN to entries that it has no part in."""
    if a.dtype.kind not in "fc":
        return True
    parts = a.view(a.real.dtype), b.view(a.real.dtype)
    x, y = (1 + abs(float(part.max())) + abs(float(part.min())) for part in parts)
    return bool(4 * x * y * len(b) * SUM_GROWTH**steps < float(np.finfo(a.dtype).max))
