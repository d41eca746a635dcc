"""Choose the check that suits a product."""

from collections.abc import Sequence

import numpy as np

from mrmpi.context import Context
from mrmpi.io.matrix import Matrix
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.semirings import Modular, OrAnd, Ordered, PlusTimes, Semiring
from mrmpi.matmul.summation import Summation
from mrmpi.matmul.verification.checks import Check
from mrmpi.matmul.verification.floats import FloatCheck
from mrmpi.matmul.verification.generic import GenericCheck, SelectionCheck
from mrmpi.matmul.verification.residues import ResidueCheck
from mrmpi.matmul.verification.rounding import bound_relative_error, bound_strassen_error


def create_check(
    mr: Context,
    operands: Sequence[Matrix],
    semiring: Semiring,
    arithmetic: Arithmetic,
    summation: Summation,
) -> Check:
    """Collective."""
    a, b = operands
    if isinstance(semiring, Modular):
        return ResidueCheck(semiring.modulus)
    if isinstance(semiring, Ordered | OrAnd):
        return SelectionCheck(arithmetic, np.fmin if semiring.add is min else np.fmax)
    if arithmetic.result.kind not in "fc":
        is_ring = isinstance(semiring, PlusTimes)
        return ResidueCheck(2**64) if is_ring else GenericCheck(arithmetic, relative_error=0)
    relative_error = bound_relative_error(arithmetic, a.shape[1], summation.panel_depth)
    if not arithmetic.suits_blas:
        return GenericCheck(arithmetic, relative_error)
    absolute_error = bound_strassen_error(mr, a, b, arithmetic.lane, summation)
    return FloatCheck(arithmetic, a.shape[1], relative_error, absolute_error)
