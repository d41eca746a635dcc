"""The kernels that a product can choose from, and the panels that each wants."""

from functools import partial

from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.product import Kernel
from mrmpi.kernels.strassen import MOST_STEPS, Strassen
from mrmpi.matmul.costs import Pace

_CUBES, _LEAST_HALF = (4096, 8192), 750


def paces(arithmetic: Arithmetic, threads: int, *, may_round_otherwise: bool) -> list[Pace]:
    """The plain one, and any with Strassen's steps, which take more memory."""
    is_rounded = arithmetic.suits_blas and arithmetic.result.kind in "fc"
    steps = MOST_STEPS if is_rounded and may_round_otherwise else arithmetic.exact_steps
    least = _LEAST_HALF * threads  # Only one thread adds the halves.
    cubes = [cube for cube in _CUBES if steps > 1 and cube >= 4 * least]
    return [Pace(arithmetic.depth), *(Pace(cube, steps, least) for cube in cubes)]


def kernel_at(pace: Pace, arithmetic: Arithmetic, threads: int) -> Kernel:
    plain = partial(arithmetic.accumulate, threads=threads)
    return Strassen(plain, pace.depth, pace.steps, pace.least_half) if pace.steps else plain
