"""A product by one of the thesis's variants: three choices over one series of model rounds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from mrmpi.context import Context
from mrmpi.dataset import Dataset
from mrmpi.io.grid import DEFAULT_EDGE, Grid
from mrmpi.io.matrix import Matrix, Source
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.columns import Column, length, to_list
from mrmpi.kernels.groups import Groups
from mrmpi.matmul.forecast import Forecast, forecast
from mrmpi.matmul.job import Product, Progress
from mrmpi.matmul.operands import naming
from mrmpi.matmul.records import Batches, Records
from mrmpi.matmul.schedule import A, B
from mrmpi.matmul.summation import Summation
from mrmpi.matmul.variants import Kind, Round, Scheme, Variant
from mrmpi.model import Model

Mapper = Callable[[Column], Any]
Reducer = Callable[[Groups], Any]


class VariantProduct(Product[Forecast]):
    def __init__(self, mr: Context, *arguments: Any, variant: Variant, **options: Any) -> None:
        self.variant = variant
        self.costs: list[Any] = []  # what each round was measured to take
        mr.depends_on(data=ascii(variant))
        super().__init__(mr, *arguments, **options)

    def _plan(self, sources: Sequence[Source], arithmetic: Arithmetic, ranks: int) -> Forecast:
        scheme = Scheme.of(self.variant, (*sources[A].shape, self.shape[1]))
        plan = forecast(
            self.variant, scheme, arithmetic, ranks, self._mr, self._pool_bytes(arithmetic)
        )
        return plan._replace(disk_bytes=plan.disk_bytes + self._result_bytes(arithmetic))

    def _agreed(self, plan: Forecast) -> Forecast:
        return plan._replace(partitions=self._mr.once(lambda: plan.partitions))

    def _describe_summation(self) -> Summation:
        edge = self.plan.scheme.edge
        return Summation((edge, edge), edge)

    def _compute(
        self, operands: Sequence[Matrix], progress: Progress, finish: Callable[[Dataset], None]
    ) -> None:
        mr, plan, variant = self._mr, self.plan, self.variant
        records = Records(
            plan.scheme,
            plan.arithmetic,
            mr.threads,
            max(1, mr.limits.wave_bytes // 16),
        )
        path = self._temporary("") if variant.materialize else None
        with ExitStack() as stack:
            model = mr.model(plan.scheme.m, plan.scheme.M, bound=variant.bound, materialize=path)
            rounds = Rounds(stack.enter_context(model), records, plan.partitions)
            stack.enter_context(mr.watching_rounds(len(plan.partitions), progress))
            a, b = (_input(mr, records, operand, operands[operand]) for operand in (A, B))
            finish(rounds.result(rounds.run(a.union(b))))
            self.costs = model.costs()


class Rounds:
    def __init__(self, model: Model, records: Records, partitions: list[int]) -> None:
        self._model, self._records, self._scheme = model, records, records.scheme
        self._partitions = partitions

    def run(self, pairs: Dataset) -> Dataset:
        """From the records of A and B to those of C."""
        (level, piped, _), rounds, inputs = self._scheme.choices, self._scheme.rounds(), pairs
        mappers = [
            self._mappers(*pair) for pair in zip([None, *rounds], [*rounds, None], strict=True)
        ]
        for number, step in enumerate(rounds):
            if step.kind is Kind.ENTRIES:
                pairs = self._model.map_round(
                    pairs, self._records.as_summands, step.name, once=True
                )
                continue
            # At level 1 there are no mappers, so each reducer does the work of the next one.
            before = mappers[number] if level > 1 or not number else []
            after = mappers[number + 1] if level == 1 else []
            pairs = _mapped(pairs, before)
            if step.kind is Kind.MULTIPLY and step.number and not piped:
                pairs = pairs.union(
                    inputs.map_batches(partial(self._records.replicate, step.number))
                )
            is_input = step.kind is Kind.BLOCKS and not piped
            pairs = self._model.round_batches(
                pairs,
                partial(_composed, [self._reducer(step), *after]),
                step.name,
                partitions=self._partitions[number],
                once=not is_input,
            )
            inputs = pairs if is_input else inputs
        return _mapped(pairs, mappers[-1] if level > 1 else [])

    def result(self, sums: Dataset) -> Dataset:
        """The blocks of C. The thesis leaves entries where they are, so this is no round of its."""
        records, scheme = self._records, self._scheme
        grid = Grid.of(scheme.shapes[2], scheme.block)
        if scheme.sums_blocks and scheme.block[0] == scheme.edge:
            return sums.map_batches(partial(records.whole_blocks, grid))
        return sums.map_batches(partial(records.key_for_result, grid)).reduce_batches(
            partial(records.assemble, grid), partitions=self._partitions[-1]
        )

    def _mappers(self, done: Round | None, coming: Round | None) -> list[Mapper]:
        """What turns the output of one round into the input of the next."""
        records, kind = self._records, coming and coming.kind
        if kind is Kind.STAND_IN:
            return [records.keyed_by_entry]
        if coming and kind is Kind.MULTIPLY:
            if not coming.number:
                return [partial(records.replicate, 0)]
            return [partial(records.pass_on, coming.number)] * self._scheme.choices.piped
        mappers: list[Mapper] = []
        if done and done.kind is Kind.MULTIPLY and kind is not Kind.ENTRIES:
            mappers.append(records.as_summands)
        if coming and kind is Kind.SUM:
            mappers.append(partial(records.key_for_sum, coming.number))
        return mappers

    def _reducer(self, step: Round) -> Reducer:
        reducers: dict[Kind, Reducer] = {
            Kind.STAND_IN: self._records.stand_in,
            Kind.BLOCKS: self._records.gather_blocks,
            Kind.MULTIPLY: partial(self._records.multiply, step.number),
            Kind.SUM: partial(self._records.add, step.number),
        }
        return reducers[step.kind]


def _input(mr: Context, records: Records, operand: int, matrix: Matrix) -> Dataset:
    edge = records.scheme.edge
    across = max(1, DEFAULT_EDGE // edge)  # Small blocks are read many at a time.

    def cut(batch: Column) -> Batches:
        for (i, j), region in to_list(batch):
            with naming(matrix):
                lanes = records.arithmetic.encode(region)
            yield from records.of_input(operand, (i * across, j * across), lanes)

    return mr.read_blocks(matrix, edge * across).map_batches(cut)


def _mapped(pairs: Dataset, mappers: Sequence[Mapper]) -> Dataset:
    return pairs.map_batches(partial(_composed, mappers)) if mappers else pairs


def _composed(functions: Sequence[Callable[[Any], Any]], given: Any) -> Batches:
    """Each function gives a batch, or yields several."""
    result = functions[0](given)
    for batch in filter(length, result if isinstance(result, Iterator) else [result]):
        yield from _composed(functions[1:], batch) if len(functions) > 1 else [batch]
