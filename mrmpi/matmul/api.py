"""The product, from Python."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from mrmpi.context import Context
from mrmpi.errors import InputError
from mrmpi.io.formats import PathName
from mrmpi.io.matrix import Source
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.semirings import Semiring
from mrmpi.matmul.chain import Chain
from mrmpi.matmul.job import Factor
from mrmpi.matmul.variants import Variant


def multiply(
    a: Any,
    b: Any = None,
    out: PathName | None = None,
    semiring: str | Semiring = "plus-times",
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    power: int = 1,
    dtype: Any = None,
    block: int | None = None,
    strassen: bool = False,
    variant: Variant | None = None,
    verify: bool = False,
    overwrite: bool = False,
    memory: int | str | None = None,
    context: Context | None = None,
    ranks: int | None = None,
) -> Array | None:
    """Collective. Multiply two matrices, each a path or an array that every rank passes.

    Without `b`, `a` is a list of matrices, or one matrix to raise to a `power`.
    The result goes to the path `out`. Without one, every rank gets it as an array.
    The job runs in `context`, or else in one of its own with `memory` for each rank.
    A lone process may start some `ranks` for it. A `variant` replaces the default schedule.

    >>> multiply([[1, 2]], [[3], [4]], semiring="min-plus")
    array([[4]])
    """
    if context is not None and (memory, ranks) != (None, None):
        raise InputError("give the memory and the ranks to the context, not to multiply")
    operands = [a, b] if b is not None else list(a) if _is_chain(a) else [a]
    options: dict[str, Any] = {"power": power, "variant": variant, "dtype": dtype, "block": block}
    options |= {"strassen": strassen, "overwrite": overwrite}
    if ranks is not None:
        from mrmpi.matmul.spawning import multiply_on

        options |= {"transpose_a": transpose_a, "transpose_b": transpose_b, "verify": verify}
        return multiply_on(ranks, operands, out, semiring=semiring, memory=memory, **options)
    with Context(memory=memory) if context is None else nullcontext(context) as mr:
        factors = factors_of(operands, mr.open_matrix, transpose_a, transpose_b)
        return Chain(mr, factors, out, semiring, **options).run(verify=verify)


def factors_of(
    operands: Sequence[Any], open_matrix: Callable[[Any, str], Source], *transposed: bool
) -> list[Factor]:
    """What is given twice is opened once, so that a product can see that it is the same."""
    if any(transposed[len(operands) :]):
        raise InputError("there is no B to transpose")
    opened, factors = dict[Any, Source](), []
    for number, given in enumerate(operands):
        if (key := given if isinstance(given, str | os.PathLike) else id(given)) not in opened:
            opened[key] = open_matrix(given, "AB"[number : number + 1] or f"operand {number + 1}")
        factors.append(Factor(opened[key], any(transposed[number : number + 1])))
    return factors


def _is_chain(given: Any) -> bool:
    """A list of matrices, and not one matrix as a list of rows."""
    if not (isinstance(given, list | tuple) and given):
        return False
    return isinstance(given[0], str | os.PathLike | Source) or np.ndim(given[0]) == 2
