"""Products of several matrices. What lies between two of them is a draft beside the output."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import pairwise
from math import isinf
from typing import Any

import numpy as np

from mrmpi.context import Context
from mrmpi.errors import InputError
from mrmpi.io.formats import PathName
from mrmpi.io.generated import RandomMatrix
from mrmpi.io.matrix import Source
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.semirings import Modular, Ordered, PlusTimes, Semiring, as_semiring
from mrmpi.matmul.job import Factor, Product, Progress
from mrmpi.matmul.ordering import steps_for
from mrmpi.matmul.places import destination, temporary
from mrmpi.matmul.tiled import TiledProduct
from mrmpi.matmul.variants import Variant


class Chain:
    """Every method is collective. The `options` are those of `Product`."""

    def __init__(
        self,
        mr: Context,
        factors: Sequence[Factor],
        out: PathName | None,
        semiring: str | Semiring,
        *,
        power: int = 1,
        variant: Variant | None = None,
        **options: Any,
    ) -> None:
        self._mr, self.factors, self._out, self._variant = mr, factors, out, variant
        self._semiring, self._options = as_semiring(semiring), options
        if not (isinstance(power, int | np.integer) and 1 + (len(factors) < 2) <= power < 2**63):
            raise InputError(f"give two matrices, or one with a whole power from 2 up, not {power}")
        if variant and options.get("block") is not None:
            raise InputError("a variant's blocks follow from m, so leave the block out")
        is_ring = isinstance(self._semiring, PlusTimes | Modular)
        if options.get("strassen") and (variant or not is_ring):
            raise InputError(
                "Strassen's steps are for plus-times and mod:Q, in the default schedule"
            )
        views = [factor.view for factor in factors]
        for a, b in pairwise(views):
            _require_fit(a, b)
        sides = [*(view.shape[0] for view in views), views[-1].shape[1]]
        if power > 1 and sides[0] != sides[-1]:
            raise InputError(f"only a square matrix has powers, and this is {sides[0]}x{sides[-1]}")
        self.steps = steps_for(sides, power)
        self._target = destination(mr, out, options.get("overwrite", False), views)

    def rehearse(self) -> list[Product[Any]]:
        """The products, to plan but not to run."""
        factors, products = list(self.factors), []
        for number in range(len(self.steps)):
            products.append(product := self._product(number, factors))
            factors.append(Factor(RandomMatrix(product.shape, product.plan.arithmetic.result, 0)))
        return products

    def run(self, *, verify: bool = False, progress: Progress = lambda *_: None) -> Array | None:
        factors, count = list(self.factors), len(self.steps)

        def show(done: int, total: int) -> None:
            progress((len(factors) - len(self.factors)) * total + done, count * total)

        with ExitStack() as stack:
            drafts: dict[int, ExitStack] = {}
            for number in range(count - 1):
                drafts[len(factors)] = draft = stack.enter_context(ExitStack())
                matrix = self._product(number, factors).kept(draft, verify=verify, progress=show)
                matrix.name, matrix.paths = f"product {number + 1}", []
                matrix.sparse = any(factors[n].source.sparse for n in self.steps[number])
                factors.append(Factor(matrix))
                for used in drafts.keys() - {n for step in self.steps[number + 1 :] for n in step}:
                    drafts.pop(used).close()
            self.last = self._product(count - 1, factors)
            return self.last.run(verify=verify, progress=show)

    def _product(self, number: int, factors: Sequence[Factor]) -> Product[Any]:
        a, b = (factors[n] for n in self.steps[number])
        out, options = self._out, dict(self._options)
        if number + 1 < len(self.steps):
            out = temporary(self._mr, self._target, f"-{number}.npy")
            options["dtype"] = options.get("dtype") or self._exact_type(a.source, b.source)
            options["is_intermediate"] = True
        if self._variant is None:
            return TiledProduct(self._mr, a, b, out, self._semiring, **options)
        from mrmpi.matmul.thesis import VariantProduct

        return VariantProduct(self._mr, a, b, out, self._semiring, variant=self._variant, **options)

    def _exact_type(self, *sources: Source) -> str | None:
        """Sparse integers would become floats, which the next product would round in silence."""
        is_whole = all(source.dtype.kind in "biu" for source in sources)
        has_infinity = isinstance(self._semiring, Ordered) and isinf(self._semiring.zero)
        return "int64" if is_whole and has_infinity and any(s.sparse for s in sources) else None


def _require_fit(a: Source, b: Source) -> None:
    if a.shape[1] != b.shape[0]:
        raise InputError(
            f"cannot multiply {a} by {b}: {a.shape[1]} columns against {b.shape[0]} rows"
        )
    if a.vertices and b.vertices and a.vertices != b.vertices:
        raise InputError(f"{a.name} and {b.name} have different vertices; list all with --vertices")
