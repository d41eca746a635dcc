"""A graph's weights as blocks of a semiring's lanes, whatever file they come from."""

from collections.abc import Iterator
from functools import cached_property
from math import isqrt

import numpy as np

from mrmpi.blocks import one_block
from mrmpi.context import Context
from mrmpi.dataset import Dataset
from mrmpi.errors import InputError, IntegerOverflowError
from mrmpi.io.grid import DEFAULT_EDGE
from mrmpi.io.matrix import Source
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.casting import exact_float_type, find_infinities, integer_limits
from mrmpi.kernels.columns import Column, to_list
from mrmpi.kernels.semirings import Operands, as_semiring
from mrmpi.paths.encoding import Encoding, choose_encoding, count_decimal_places

# Each has its semiring, and the weight of a path with no edges.
KINDS = {"shortest": ("min-plus", 0), "widest": ("max-min", np.inf), "reachable": ("or-and", True)}
_SURVEY_BYTES_PER_ENTRY = 32


class Graph:
    """Collective. In a dense matrix an infinity is no edge, and so is `no_edge` if it is given."""

    def __init__(
        self,
        mr: Context,
        source: Source,
        kind: str,
        *,
        undirected: bool = False,
        unweighted: bool = False,
        no_edge: float | None = None,
    ) -> None:
        self._mr, self._source, self.kind, self.size = mr, source, kind, source.shape[0]
        if source.shape[0] != source.shape[1]:
            raise InputError(f"{source} is not square; if it lists edges, pass --format edges")
        if source.dtype.kind == "c":
            raise InputError(f"{source} is complex, but weights must be real")
        name, self.one = KINDS[kind]
        self._semiring, self._undirected = as_semiring(name), undirected
        self._unweighted = unweighted or kind == "reachable"
        self._no_edge = False if source.dtype.kind == "b" and no_edge is None else no_edge
        mr.depends_on(data=(kind, undirected, unweighted, no_edge))

    @cached_property
    def arithmetic(self) -> Arithmetic:
        lane = self.encoding.lane
        operands = Operands((lane, lane), self.size, False, lambda: (0, 0))
        arithmetic = self._semiring.arithmetic(operands, None)
        if self.kind != "reachable":
            arithmetic.result, arithmetic.decode = self.encoding.result, self.encoding.decode_lanes
        return arithmetic

    @cached_property
    def encoding(self) -> Encoding:
        source, is_whole = self._source, self._source.dtype.kind != "f" or self._unweighted
        may_be_unclear = self._no_edge is None and not source.sparse
        largest, found = 1.0, dict[str, float]()
        if may_be_unclear or (not self._unweighted and (is_whole or self.kind == "shortest")):
            surveys = self._read_for_survey().flat_map(self._survey).reduce_by_key("max").collect()
            found = dict(surveys)
            if may_be_unclear and self.kind == "widest" and found.get("unbounded"):
                raise InputError(
                    f"{source.name} has infinite weights; pass --no-edge inf if they mean no "
                    "edge, or --no-edge=-inf if they are edges of any width"
                )
            if may_be_unclear and found.get("zero") and not found.get("absent"):
                raise InputError(
                    f"{source.name} has zeros off its diagonal, and no infinity; pass --no-edge 0 "
                    "if they mean no edge, or --no-edge inf if they are edges of weight 0"
                )
            largest = 1 if self._unweighted else found.get("largest", 0)
        if is_whole:  # The narrowest floats that hold every sum of two paths exactly.
            longest = int(largest) * (2 * self.size if self.kind == "shortest" else 1)
            if (exact := exact_float_type(longest + 1)) is None:
                raise IntegerOverflowError(
                    f"paths with weights as large as {largest:.3g} would be rounded; "
                    "to accept that, save the weights as floats"
                )
            return Encoding(exact, np.dtype("f8"))
        if self.kind != "shortest":
            return Encoding(dtype := np.promote_types(source.dtype, "f4"), dtype)
        places = np.inf
        if has_negative := bool(found.get("negative")):
            [(_, places)] = (
                self._read_for_survey().map(self._count_places).reduce_by_key("max").collect()
            )
        return choose_encoding(source.dtype, self.size, largest, has_negative, places)

    def blocks(self, edge: int) -> Dataset:
        """Records `((i, j), lanes)`. For an undirected graph, each place has two."""
        encoding, zero = self.encoding, self.arithmetic.zero

        def encode_edges(weights: Array, is_edge: Array) -> Array:
            if self._unweighted:
                return np.asarray(np.where(is_edge, encoding.lane.type(1), zero))
            lanes = encoding.encode_weights(np.where(is_edge, weights, 0))
            lanes[find_infinities(weights, 1)] = np.inf
            lanes[~is_edge] = zero
            return lanes

        def as_lanes(batch: Column) -> Iterator[Column]:
            for (i, j), weights in to_list(batch):
                is_edge = self._is_edge(weights)
                lanes = is_edge if self.kind == "reachable" else encode_edges(weights, is_edge)
                yield one_block(i, j, lanes)
                if self._undirected:
                    yield one_block(j, i, np.ascontiguousarray(lanes.T))

        return self._weights(edge).map_batches(as_lanes)

    def _read_for_survey(self) -> Dataset:
        """In the default blocks, unless the memory is too small for those."""
        edge = isqrt(self._mr.limits.whole_bytes // _SURVEY_BYTES_PER_ENTRY)
        return self._weights(max(edge, 1) if edge < DEFAULT_EDGE else None)

    def _weights(self, edge: int | None = None) -> Dataset:
        source, is_widest = self._source, self.kind == "widest"
        fill = as_semiring("max-min" if is_widest else "min-plus").absent(source.dtype)
        best, no_edge = np.maximum if is_widest else np.minimum, self._no_edge

        def merge(x: Array, y: Array) -> Array:
            if no_edge is None:
                return np.asarray(best(x, y))
            x_is_gap, y_is_gap = (v != v if no_edge != no_edge else v == no_edge for v in (x, y))
            return np.where(x_is_gap, y, np.where(y_is_gap, x, best(x, y)))

        return self._mr.read_blocks(source, edge, fill=fill, merge=merge)

    def _is_edge(self, weights: Array) -> Array:
        dtype, no_edge, is_widest = weights.dtype, self._no_edge, self.kind == "widest"
        if dtype.kind == "f":
            is_edge = weights != (-np.inf if is_widest else np.inf)
            if (gaps := np.isnan(weights)).any():
                if no_edge is None or not np.isnan(no_edge):
                    raise InputError(
                        f"{self._source.name} holds NaN; pass --no-edge nan if that means no edge"
                    )
                is_edge &= ~gaps
        else:
            is_edge = ~find_infinities(weights, -1 if is_widest else 1)
        if dtype.kind in "iu" and dtype.itemsize >= 4 and no_edge == np.inf:
            no_edge = integer_limits(dtype)[1]
        return is_edge if no_edge is None else is_edge & (weights != no_edge)

    def _survey(self, record: tuple[tuple[int, int], Array]) -> Iterator[tuple[str, float]]:
        (i, j), weights = record
        is_edge = self._is_edge(weights)
        is_unbounded = np.isinf(weights) | find_infinities(weights, 1)
        is_zero, is_absent = is_edge & (weights == 0), ~is_edge | is_unbounded
        if i == j:
            np.fill_diagonal(is_zero, False)
            np.fill_diagonal(is_absent, False)
        yield "unbounded", float((is_absent & (weights > 0)).any())
        yield "zero", float(is_zero.any())
        yield "absent", float(is_absent.any())
        finite = weights[is_edge & ~is_unbounded]
        lowest, highest = float(finite.min(initial=0)), float(finite.max(initial=0))
        yield "largest", max(-lowest, highest)
        yield "negative", float(lowest < 0)

    def _count_places(self, record: tuple[tuple[int, int], Array]) -> tuple[str, float]:
        _, weights = record
        return "places", count_decimal_places(weights[self._is_edge(weights)])
