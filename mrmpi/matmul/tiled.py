"""The default product: tiles of C stay in place, and the planner picks their grid."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod
from typing import NamedTuple

from mrmpi.dataset import Dataset
from mrmpi.errors import BudgetError
from mrmpi.io.formats import Format
from mrmpi.io.grid import DEFAULT_EDGE, MAX_REREADING, Shape, ceil_div, default_block
from mrmpi.io.matrix import Matrix, Source
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.matmul import costs, planner
from mrmpi.matmul.cluster import Cluster
from mrmpi.matmul.job import Product, Progress
from mrmpi.matmul.pacing import kernel_at, paces
from mrmpi.matmul.rounds import Pass, Workspace
from mrmpi.matmul.schedule import A, B, Schedule
from mrmpi.matmul.summation import Summation
from mrmpi.sizes import format_bytes

_LEAST_MIRRORED = 4 * DEFAULT_EDGE
_LEAST_STEPPED, _GAIN_FROM_STEPS = 8 * DEFAULT_EDGE, 1.05
_CHEAP_ENTRIES = 1 << 24  # Reading this many again costs less than a copy of the file.


class TiledPlan(NamedTuple):
    problem: costs.Problem
    schedule: Schedule
    arithmetic: Arithmetic
    memory_bytes: int  # the peak of the largest rank
    disk_bytes: int  # for the result, and for copies of operands that cannot be read in panels
    scratch_bytes: int = 0

    @property
    def ranks(self) -> int:
        return self.problem.ranks

    @property
    def block(self) -> Shape:
        return self.schedule.block

    @property
    def shuffled_bytes(self) -> int:
        return self.schedule.shuffled_entries * self.problem.lane_bytes


class TiledProduct(Product[TiledPlan]):
    def _plan(self, sources: Sequence[Source], arithmetic: Arithmetic, ranks: int) -> TiledPlan:
        limits, target, pool = self._mr.limits, self._target, self._pool_bytes(arithmetic)
        problem = costs.Problem(
            *sources[A].shape,
            self.shape[1],
            ranks=ranks,
            pool_bytes=pool,
            tile_bytes=min(pool, limits.lasting_bytes),
            lane_bytes=arithmetic.lane.itemsize,
            item_bytes=max(self._type_of(source).itemsize for source in sources),
            grains=(_grain(sources[A]), _grain(sources[B])),
            edge=self._block,
            strips=target is None or target.format in (Format.NPY, Format.HDF5),
            fixed_bytes=limits.fixed_bytes,
            cluster=self.cluster or Cluster(nodes=ceil_div(self._mr.size, self._mr.ranks_per_host)),
        )
        problem = self._fastest_form(problem, arithmetic)
        schedule = planner.plan(problem)
        memory = limits.fixed_bytes + self._held_bytes(arithmetic)
        disk = self._result_bytes(arithmetic)
        for operand, source in enumerate(self.sources):
            if not source.sparse and _needs_copy(problem, schedule, operand, source):
                disk += prod(source.shape) * source.dtype.itemsize
        memory += costs.buffer_bytes(problem, schedule)
        return TiledPlan(problem, schedule, arithmetic, memory, disk)

    def _fastest_form(self, plain: costs.Problem, arithmetic: Arithmetic) -> costs.Problem:
        """With half of a symmetric result left out, or with Strassen's steps, if those fit."""
        threads = max(1, self._mr.threads * self._mr.size // plain.ranks)  # of a planned rank
        pace, *deeper = paces(arithmetic, threads, may_round_otherwise=self._strassen)
        plain = plain._replace(pace=pace)
        if self._is_symmetric():
            square = plain._replace(edge=self._block or DEFAULT_EDGE, strips=False, mirrored=True)
            with suppress(BudgetError):
                planner.plan(square)
                return square
        if self._block or min(plain[:3]) < _LEAST_STEPPED or not deeper:
            return plain
        seconds = {plain: costs.times(plain, planner.plan(plain)).total / _GAIN_FROM_STEPS}
        for form in (plain._replace(pace=pace) for pace in deeper):
            with suppress(BudgetError):
                seconds[form] = costs.times(form, planner.plan(form)).total
        return min(seconds, key=seconds.__getitem__)

    def _is_symmetric(self) -> bool:
        """Whether this is a matrix times its transpose, with enough blocks to leave half out."""
        a, b = self._factors
        is_worth_it = self._block or self.shape[0] >= _LEAST_MIRRORED
        is_gram = self._has_one_source and a.transposed != b.transposed
        return bool(is_gram and is_worth_it and self.semiring.is_built_in)

    def _agreed(self, plan: TiledPlan) -> TiledPlan:
        """A resumed product keeps its first schedule, so that it adds in the same order."""
        problem, schedule, *sizes = self._mr.once(lambda: plan[:2] + plan[3:])
        if costs.buffer_bytes(problem, schedule) > plan.problem.pool_bytes:
            raise BudgetError(
                f"the checkpoint's schedule needs {format_bytes(sizes[0])} on each rank; "
                "raise --memory, or delete the checkpoint"
            )
        return TiledPlan(problem, schedule, plan.arithmetic, *sizes)

    def _describe_summation(self) -> Summation:
        # To ask for Strassen's steps is not enough, since the plan may have none.
        return Summation(self.plan.block, self.plan.schedule.depth, self.plan.problem.pace.steps)

    def _is_awkward(self, operand: int, source: Source) -> bool:
        return _needs_copy(self.plan.problem, self.plan.schedule, operand, source)

    def _compute(
        self, operands: Sequence[Matrix], progress: Progress, finish: Callable[[Dataset], None]
    ) -> None:
        """Each pass reuses the tiles of the one before, so that one's blocks must be gone."""
        mr, schedule, arithmetic = self._mr, self.plan.schedule, self.plan.arithmetic
        workspace = Workspace(schedule, arithmetic.lane, mr.size)
        total = schedule.passes * (each := schedule.steps // schedule.layers)

        def on_round(pass_number: int, round_number: int) -> None:
            progress(pass_number * each + round_number + 1, total)

        progress(0, total)
        skipped = arithmetic.zero if self.semiring.is_built_in and not arithmetic.fields else None
        problem = self.plan.problem
        kernel = kernel_at(problem.pace, arithmetic, mr.threads)
        shared = mr, schedule, operands, arithmetic, kernel, workspace, skipped, problem.mirrored
        for number in range(schedule.passes):
            Pass(*shared, number, on_round).run(finish)


def _grain(source: Source) -> Shape:
    if isinstance(source, Matrix):
        return source.grain
    return default_block(source.shape) if source.sparse else (1, 1)


def _needs_copy(problem: costs.Problem, schedule: Schedule, operand: int, source: Source) -> bool:
    if not isinstance(source, Matrix):
        return True
    times = costs.rereadings(problem, schedule)[operand]
    return (
        bool(source.paths) and times > MAX_REREADING and times * prod(source.shape) > _CHEAP_ENTRIES
    )
