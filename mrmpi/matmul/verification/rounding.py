"""How far a correct floating-point product may be from the exact one."""

from math import hypot, sqrt

import numpy as np

from mrmpi.context import Context
from mrmpi.io.grid import ceil_div
from mrmpi.io.matrix import Matrix
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.arrays import Array, DType
from mrmpi.matmul.operands import fold
from mrmpi.matmul.summation import Summation

_DEVIATIONS = 6  # λ in the bound λ √n u of Higham and Mary (2019)
_GROWTH_PER_STEP = 3  # of the rounding error, in a step of Strassen and Winograd's


def get_unit_roundoff(dtype: DType) -> float:
    return float(np.finfo(dtype).eps) / 2


def bound_relative_error(arithmetic: Arithmetic, term_count: int, panel_depth: int) -> float:
    """The error of a sum in the lanes, as a fraction of the sum of its terms' absolute values.

    Independent rounding errors grow as √n. Those of repeated values all have one sign, so the
    bound is never below the worst case of the partial sums that the kernel really forms.
    """
    if not arithmetic.has_rounded_sums:
        return 4 * get_unit_roundoff(arithmetic.lane)
    probable = _DEVIATIONS * sqrt(term_count)
    worst_case = arithmetic.count_roundings(term_count, panel_depth)
    roundings = min(max(probable, worst_case), term_count) + 4
    # A complex product errs by √2 times as much (Higham, 2002, section 3.6).
    roundings *= sqrt(2) if arithmetic.lane.kind == "c" else 1
    return roundings * get_unit_roundoff(arithmetic.lane)


def bound_strassen_error(
    mr: Context, a: Matrix, b: Matrix, lane: DType, summation: Summation
) -> float:
    """Collective. The absolute error that Strassen's steps may add to any entry.

    They add rows and columns to one another, so it depends on the largest of each.
    """
    if not (summation.strassen_steps and a.shape[1]):
        return 0
    a_norm, b_norm = _bound_vector_norm(mr, a, axis=1), _bound_vector_norm(mr, b, axis=0)
    leaf_depth = ceil_div(min(summation.panel_depth, a.shape[1]), 2**summation.strassen_steps)
    roundings = _DEVIATIONS * sqrt(leaf_depth) * _GROWTH_PER_STEP**summation.strassen_steps
    underflow = a.shape[1] * float(np.finfo(lane).smallest_subnormal)
    return float(roundings * (get_unit_roundoff(lane) * a_norm * b_norm + underflow))


def _bound_vector_norm(mr: Context, matrix: Matrix, axis: int) -> float:
    """Collective. A bound on the 2-norm along `axis`: that of the largest segments, end to end.

    Entries that are not finite are left out, since their blocks take no steps.
    """
    grid = matrix.whole_chunks()

    def measure_block(number: int) -> Array:
        position = grid.position(number)
        block = matrix.read(grid.region(*position))
        sizes = np.abs(block.astype(np.promote_types(block.dtype, np.float64), copy=False))
        sizes[~np.isfinite(sizes)] = 0
        norms = np.zeros(grid.counts[axis])
        if largest := float(sizes.max()):
            sizes /= largest  # Otherwise the squares could overflow or underflow.
            norms[position[axis]] = largest * sqrt(np.square(sizes).sum(axis=axis).max())
        return norms

    segment_norms = fold(mr, grid.blocks, measure_block, lambda x, y: np.maximum(x, y))
    return hypot(*segment_norms.tolist())
