"""Pieces of panels, without their runs of the semiring's zero, and the products that are left."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from mrmpi.io.grid import Region
from mrmpi.kernels.arrays import Array
from mrmpi.matmul.schedule import A

_BAND = 256  # rows of A, or columns of B, that are left out together


class Run(NamedTuple):
    """Some rows of a panel of A, or some columns of a panel of B."""

    start: int
    stop: int
    lanes: Array | None  # None if they are all zero


def runs_of(lanes: Array, operand: int, start: int, zero: Any) -> list[Run]:
    """`zero` is None if the semiring does not promise that such terms vanish."""
    lines = lanes if operand == A else lanes.T
    if zero is None or not lines.size or (lines[::_BAND, 0] != zero).all():
        return [Run(start, start + len(lines), lanes)]
    runs = []
    tops = range(0, len(lines), _BAND)
    for is_zero, group in groupby(tops, lambda top: bool((lines[top : top + _BAND] == zero).all())):
        some = list(group)
        part = lines[some[0] : some[-1] + _BAND]
        kept = None if is_zero else np.ascontiguousarray(part if operand == A else part.T)
        runs.append(Run(start + some[0], start + some[0] + len(part), kept))
    return runs


def products(
    of_a: Sequence[Run], of_b: Sequence[Run], regions: Sequence[Region], *, has_nan: bool
) -> Iterator[tuple[Region, Array, Array]]:
    """The factors for each part of these regions of C that the two panels can change."""
    has_gaps = any(run.lanes is None for run in (*of_a, *of_b))
    # In ordinary arithmetic, zero times an infinity or a NaN is NaN.
    a_spoils, b_spoils = (
        [has_nan and has_gaps and not _is_finite(run) for run in runs] for runs in (of_a, of_b)
    )
    for a, a_spoiling in zip(of_a, a_spoils, strict=True):
        for b, b_spoiling in zip(of_b, b_spoils, strict=True):
            left, right = a.lanes, b.lanes
            if left is not None and right is None and a_spoiling:
                right = np.zeros((left.shape[1], b.stop - b.start), left.dtype)
            if right is not None and left is None and b_spoiling:
                left = np.zeros((a.stop - a.start, len(right)), right.dtype)
            if left is None or right is None:
                continue
            for rows, columns in regions:
                top, bottom = max(rows.start, a.start), min(rows.stop, a.stop)
                first, end = max(columns.start, b.start), min(columns.stop, b.stop)
                if top < bottom and first < end:
                    yield (
                        (slice(top, bottom), slice(first, end)),
                        left[top - a.start : bottom - a.start],
                        right[:, first - b.start : end - b.start],
                    )


def _is_finite(run: Run) -> bool:
    return run.lanes is None or bool(np.isfinite(run.lanes).all())
