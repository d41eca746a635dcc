"""What a variant will take: traffic, memory and disk, and so the partitions of each round."""

from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from mrmpi.context import Context
from mrmpi.errors import BudgetError
from mrmpi.io.grid import Shape, ceil_div
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.groups import sorting_cost
from mrmpi.matmul.variants import Kind, Round, Scheme, Variant
from mrmpi.sizes import format_bytes

_PARTITIONS_IN_POOL = 6
_LEAST_SHARE = 8192  # records, of each batch, for each partition; smaller shares are slow to handle
_MOST_PARTITIONS = 512  # for each rank


class Forecast(NamedTuple):
    scheme: Scheme
    arithmetic: Arithmetic
    ranks: int
    rounds: list[Round]
    partitions: list[int]  # of each round, and last for putting the result in blocks
    shuffled_bytes: int
    memory_bytes: int
    disk_bytes: int  # beside the output
    scratch_bytes: int  # for spills, on all hosts together

    @property
    def block(self) -> Shape:
        return self.scheme.block


class _Load(NamedTuple):
    records: int
    record_bytes: int

    @property
    def size(self) -> int:
        return self.records * self.record_bytes

    @property
    def cost(self) -> int:
        return sorting_cost(self.size, self.records)


def forecast(
    variant: Variant,
    scheme: Scheme,
    arithmetic: Arithmetic,
    ranks: int,
    mr: Context,
    pool_bytes: int,
) -> Forecast:
    rounds, lane_bytes, limits = scheme.rounds(), arithmetic.lane.itemsize, mr.limits
    loads = [_load(scheme, step, lane_bytes) for step in rounds]
    room = limits.whole_bytes - limits.pool_bytes + pool_bytes
    for step, load in zip(rounds, loads, strict=True):
        if (cost := _Load(step.largest_group, load.record_bytes).cost) > room:
            raise BudgetError(
                f"a reducer of round '{step.name}' needs {format_bytes(cost)}, but there is room "
                f"for {format_bytes(room)}; lower m or raise --memory"
            )
    written_as_summed = scheme.sums_blocks and scheme.block[0] == scheme.edge
    result = _Load(prod(scheme.shapes[2]), 8 + lane_bytes)
    shuffles = [load for step, load in zip(rounds, loads, strict=True) if step.largest_group]
    shuffles += [result] * (not written_as_summed)

    def partitions(load: _Load, following: _Load) -> int:
        """So that one is sorted in memory, and what it gives waits there until it commits."""
        wanted = ceil_div(_PARTITIONS_IN_POOL * max(load.cost, following.size), pool_bytes * ranks)
        share_bytes = min(_LEAST_SHARE * load.record_bytes, limits.wave_bytes // 32 + 1)
        most = _MOST_PARTITIONS if load.record_bytes > share_bytes else 32
        return variant.partitions or ranks * min(wanted, most)

    def spilled(load: _Load) -> int:
        return load.size * (3 * load.size > pool_bytes * ranks)

    afresh = [step.kind is Kind.MULTIPLY and not scheme.choices.piped for step in rounds]
    kept = 0  # the input as blocks, which f reads again in each round
    if any(afresh) and rounds[0].kind is Kind.BLOCKS:
        kept = rounds[0].records * lane_bytes
    if variant.materialize:
        outputs = [_output_bytes(scheme, step, lane_bytes) for step in rounds]
        disk = mr.copies * (kept + max(map(sum, pairwise([0, *outputs]))))
        scratch = max(map(spilled, shuffles))
    else:
        disk, scratch = 0, kept + max(map(sum, pairwise([0, *map(spilled, shuffles)])))
    largest = max(map(sum, pairwise([0, *(load.cost for load in shuffles)]))) + kept
    moving = sum(load.size for load in shuffles)
    if not variant.materialize:  # A partial sum keeps its key, and so its rank.
        pairs = zip(rounds, loads, strict=True)
        moving -= sum(step.partial_sums * load.record_bytes for step, load in pairs)
    return Forecast(
        scheme,
        arithmetic,
        ranks,
        rounds,
        [partitions(*pair) for pair in pairwise([*loads, result, result])],
        moving * (ranks - 1) // ranks,
        limits.fixed_bytes + limits.pool_bytes - max(0, pool_bytes - largest),
        disk,
        scratch,
    )


def _load(scheme: Scheme, step: Round, lane_bytes: int) -> _Load:
    blocks, area = scheme.q**2, scheme.edge**2
    slots = 3 * area // step.cells
    if step.kind is Kind.SUM:
        before, after = scheme.summands[step.number : step.number + 2]
        labels = blocks * area // step.cells * after, min(before, scheme.m)
    else:
        keys = {Kind.STAND_IN: 2 * blocks * area, Kind.BLOCKS: 2 * blocks}
        labels = keys.get(step.kind, scheme.reducers), slots * (step.kind is not Kind.STAND_IN)
    label_bytes = sum(np.min_scalar_type(limit - 1).itemsize for limit in labels if limit)
    return _Load(step.records, label_bytes + step.cells * lane_bytes)


def _output_bytes(scheme: Scheme, step: Round, lane_bytes: int) -> int:
    """About what a round's reducers give."""
    a, b, c = (prod(shape) for shape in scheme.shapes)
    level, piped, by_block = scheme.choices
    as_entry = lane_bytes + 8
    in_products = lane_bytes + 5 / scheme.edge**2 if by_block else as_entry
    in_sums = in_products if scheme.sums_blocks else as_entry
    if step.kind is Kind.SUM:
        return int(c * scheme.summands[step.number + 1] * in_sums)
    if step.kind is Kind.ENTRIES:
        return c * scheme.K * as_entry
    if step.kind is Kind.MULTIPLY:
        last = step.number + 1 == scheme.multiply_rounds
        each = in_sums if last and level == 1 else in_products
        return int((c + (a + b) * (piped and not last)) * scheme.K * each)
    if step.kind is Kind.STAND_IN and by_block:
        return (a + b) * as_entry
    return int((a + b) * (scheme.K if level == 1 else 1) * in_products)
