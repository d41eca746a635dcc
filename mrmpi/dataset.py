"""Datasets: lazy collections of records, spread over the ranks and moved in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from mrmpi.engine.feeds import Feed
from mrmpi.engine.fingerprint.bindings import UserCode, find_user_code
from mrmpi.engine.fingerprint.hashing import CodeHolder
from mrmpi.engine.fingerprint.ownership import is_user_code
from mrmpi.engine.shuffle import Partitioner, Partitioning
from mrmpi.engine.spill import InMemory
from mrmpi.engine.team import Team
from mrmpi.engine.worker import Worker
from mrmpi.errors import InputError
from mrmpi.io.formats import PathName
from mrmpi.io.grid import Grid, Shape
from mrmpi.kernels.columns import Column, compact, expand, length
from mrmpi.kernels.groups import Groups
from mrmpi.kernels.isolation import to_private_list
from mrmpi.kernels.totals import Fold
from mrmpi.operations import calling, joining, reducing, sorting, user_batches, writing
from mrmpi.operations.calling import Reducer, Step
from mrmpi.operations.holding import Cache, by_split, first_records, in_order
from mrmpi.operations.plan import Plan
from mrmpi.operations.reducing import KeyPartitioner, ValueOrder
from mrmpi.operations.skipping import skip_bad_records
from mrmpi.writer import MatrixWriter

OnBatches = Callable[[Iterator[Column]], Any]
CALLS_USER_CODE = True


class _Chain(NamedTuple):
    """Functions of records that run as one, with no batches between them."""

    source: Dataset
    steps: tuple[Step, ...] = ()
    user_code: tuple[UserCode, ...] = ()


class Dataset(CodeHolder):
    """Nothing runs until an action asks for a result. Actions are collective.

    Keyed records are `(key, value)` tuples. A batch is an array with a record along its first axis,
    `Strings`, or a tuple of such columns. A batch function may return lists or Arrow data in their
    place, and may yield several batches. Every function may modify what it gets and returns.
    """

    def __init__(self, team: Team, plan: Plan) -> None:
        self._team, self.plan = team, plan
        self._batch_bytes = team.lead.budget.limits.batch_bytes
        self._chain: _Chain | None = None  # the steps that made this
        self._has_private_batches = False  # Nothing else refers to them, so they need no copy.
        self.with_offsets: Callable[[], Dataset] | None = None  # for lines straight from a file

    def map(self, function: Callable[[Any], Any]) -> Dataset:
        """Replace each record by `function(record)`."""
        return self._step("map", partial(calling.map_records, function), function)

    def flat_map(self, function: Callable[[Any], Iterable[Any]]) -> Dataset:
        """Replace each record by those that `function(record)` yields."""
        return self._step("flat_map", partial(calling.flat_map_records, function), function)

    def filter(self, keep: Callable[[Any], object]) -> Dataset:
        return self._step("filter", partial(calling.filter_records, keep), keep)

    def fan_out(self, keys_of: Callable[[Any], Iterable[Any]]) -> Dataset:
        """`(key, record)` for each key in `keys_of(record)`. A record travels once to each rank."""
        step = partial(calling.map_records, lambda record: (tuple(keys_of(record)), record))
        return self._step("fan_out", step, keys_of)._map_columns("fan_out", calling.addressed)

    def map_batches(self, function: Callable[[Column], Any], *, arrow: bool = False) -> Dataset:
        """Replace each batch by what `function` makes of it. With `arrow` it gets Arrow arrays."""
        run = partial(
            user_batches.map_batches,
            partial(_call_with_arrow, function) if arrow else function,
            is_user=is_user_code(function),
            is_private=self._has_private_batches,
        )
        return self._through("map_batches", run, find_user_code([function]))

    def map_partitions(
        self, function: Callable[[Iterator[Any]], Any], *, batches: bool = False
    ) -> Dataset:
        """`function` gets an iterator over one split's records or batches, and yields others."""
        if batches:
            run = partial(user_batches.map_batch_iterator, function)
            return self._through("map_partitions", run, find_user_code([function]))
        step = partial(calling.map_split, function)
        return self._step("map_partitions", step, function, by_record=False)

    def reduce_by_key(
        self,
        operation: str | Fold,
        *,
        partitioner: KeyPartitioner | None = None,
        partitions: int | None = None,
    ) -> Dataset:
        """One record for each key, by "sum", "min", "max", "count" or a function of two values.

        The function must be associative and commutative.
        """
        partitioning = self._partitioning(reducing.for_each_key(partitioner), partitions)
        source = self._map_columns("count", reducing.ones) if operation == "count" else self
        name = f"reduce_by_key {operation}" if isinstance(operation, str) else "reduce_by_key"
        step = reducing.folding(operation, partitioning)
        return source._then(name, step, user_code=find_user_code([operation, partitioner]))

    def reduce_groups(
        self,
        reducer: Reducer,
        combiner: Reducer | None = None,
        partitioner: KeyPartitioner | None = None,
        partitions: int | None = None,
        *,
        sort_values: ValueOrder = False,
    ) -> Dataset:
        """The records that `reducer(key, values)` yields. `values` is an iterator.

        `combiner` is called likewise before the shuffle, any number of times for a key.
        `partitioner(key, partitions)` picks a key's partition; by default its hash does.
        `sort_values` is True, or a function that gives what to sort a value by.
        """
        reduce = reducing.on_groups(reducer, self._batch_bytes)
        combine = reducing.on_groups(combiner, self._batch_bytes) if combiner else None
        partitioning = self._partitioning(reducing.for_each_key(partitioner), partitions)
        source = self
        if sort_values:
            source = self._map_columns("sort_values", partial(reducing.ranked, sort_values))
        return source._then(
            "reduce_groups",
            reducing.sorting(partitioning, reduce, combine, sort_values),
            user_code=find_user_code([reducer, combiner, partitioner, sort_values]),
        )

    def map_reduce(
        self,
        mapper: Callable[[Any, Any], Iterable[Any]],
        reducer: Reducer | None,
        combiner: Reducer | None = None,
        partitioner: KeyPartitioner | None = None,
        partitions: int | None = None,
        *,
        sort_values: ValueOrder = False,
    ) -> Dataset:
        """`mapper(key, value)` yields keyed records for `reduce_groups`, if there is a reducer.

        The key of a line from `read_text` is its offset, and of any other lone record None.
        """
        source = self.with_offsets() if self.with_offsets else self
        step = partial(calling.flat_map_records, partial(calling.map_pair, mapper))
        mapped = source._step("flat_map", step, mapper)
        if reducer is None:
            return mapped
        return mapped.reduce_groups(
            reducer, combiner, partitioner, partitions, sort_values=sort_values
        )

    def reduce_batches(
        self,
        function: Callable[[Groups], Any],
        *,
        partitioner: Partitioner | None = None,
        partitions: int | None = None,
    ) -> Dataset:
        """Shuffle keyed records, and give them to `function` many whole groups at a time.

        `partitioner(keys, partitions)` returns the partition of each key in a column.
        """
        limits = self._team.lead.budget.limits
        step = reducing.Round(
            self._partitioning(partitioner, partitions),
            lambda inbox, index: user_batches.map_groups(function, inbox.groups(index), limits),
            in_pieces=False,
        )
        return self._then("reduce_batches", step, user_code=find_user_code([function, partitioner]))

    def shuffle(
        self,
        *,
        combiner: OnBatches | None = None,
        partitioner: Partitioner | None = None,
        partitions: int | None = None,
    ) -> Dataset:
        """The same keyed records, with a split for each partition, which is in order of key.

        `combiner` gets an iterator over batches in order of key, and yields those to send.
        """
        step = reducing.sorting(
            self._partitioning(partitioner, partitions),
            reducing.get_records,
            reducing.on_batches(combiner) if combiner else None,
            by_value=False,
        )
        return self._then("shuffle", step, user_code=find_user_code([combiner, partitioner]))

    def sort(
        self,
        key: Callable[[Any], Any] | None = None,
        *,
        reverse: bool = False,
        partitions: int | None = None,
    ) -> Dataset:
        """Sort across all partitions, by `key(record)` or by the record. Ties come in any order."""
        count = self._partitioning(None, partitions).partitions
        source = self
        if key:
            add_key = partial(calling.map_records, lambda record: (key(record), record))
            source = self._step("map", add_key, key)
        step = partial(sorting.sort, partitions=count, keyed=bool(key), reverse=reverse)
        return source._then(f"{'reverse sort' if reverse else 'sort'} into {count}", step)

    def join(self, other: Dataset, how: str = "inner", *, partitions: int | None = None) -> Dataset:
        """`(key, (mine, theirs))` for each pair of records with equal keys.

        With `how` "left", "right" or "outer", None stands in for a missing partner.
        The values that `other` has for one key must fit in memory.
        """
        if how not in joining.KINDS:
            raise InputError(f"there is no {how!r} join; choose from {', '.join(joining.KINDS)}")
        step = partial(joining.join, how=how, partitioning=self._partitioning(None, partitions))
        return self._then(f"{how} join into {partitions or 'ranks'}", step, other)

    def union(self, *others: Dataset) -> Dataset:
        return self._then("union", lambda _, *feeds: list(chain(*feeds)), *others)

    def cache(self) -> Dataset:
        """Keep the records once an action has computed them, in memory as far as they fit."""
        cached = self._then("cache", step := Cache(self._team))
        cached.plan.is_cached = True
        if step.restored_action is not None:
            cached.plan.mark_restored(step.restored_action)
        return cached

    def checkpoint(self, name: str) -> Dataset:
        """An action: compute and cache the records, and take a checkpoint of the whole job now."""
        cached = self.cache()
        cached._act(f"checkpoint {name}", lambda worker, _: worker.recovery.save_now())
        return cached

    def collect(self) -> list[Any]:
        """All records, on every rank, in order of split or partition. They must fit in memory."""

        def gather(worker: Worker, feeds: list[Feed]) -> list[Column]:
            kept = by_split(worker, feeds, lambda _, some: [InMemory(compact(b)) for b in some])
            mine = {split: [batch.load() for batch in some] for split, some in kept.items()}
            # Under `local`, only the first rank's list is ever seen.
            return list(chain(*in_order(worker, mine, [0] if self._team.is_local else None)))

        return list(chain.from_iterable(map(to_private_list, self._act("collect", gather))))

    def take(self, count: int) -> list[Any]:
        """The first `count` records. It reads a few splits at a time, until it has enough."""
        if count < 0:
            raise InputError(f"cannot take {count} records")
        heads = self.map_partitions(lambda records: islice(records, count))
        return heads._act(f"take {count}", partial(first_records, count))

    def count(self) -> int:
        def total(worker: Worker, feeds: list[Feed]) -> int:
            counts = by_split(worker, feeds, lambda _, batches: sum(map(length, batches)))
            return sum(worker.gather(sum(counts.values())))

        return self._act("count", total)

    def write_text(self, path: PathName, *, overwrite: bool = False) -> None:
        """A folder of `part-*` files with a line for each record, and tabs between fields."""
        writing.write_folder(self._team, self.plan, path, overwrite, writing.text)

    def write_parquet(
        self, path: PathName, columns: Sequence[str] | None = None, *, overwrite: bool = False
    ) -> None:
        """A folder of Parquet files, with a column for each field of a tuple or key of a dict."""
        self._team.add_dependency("columns", columns)
        writer = partial(writing.parquet, column_list(columns))
        writing.write_folder(self._team, self.plan, path, overwrite, writer)

    def write_store(self, path: PathName, *, overwrite: bool = False) -> None:
        """A store of HDF5 shards, from which `read_store` gives the same records."""
        writing.write_folder(self._team, self.plan, path, overwrite, writing.store)

    def write_blocks(
        self,
        path: PathName,
        shape: Shape,
        dtype: Any,
        block: int | Shape | None = None,
        *,
        fill: Any = 0,
        overwrite: bool = False,
    ) -> None:
        """Write records `((i, j), array)`, one for each block, in the format of `path`'s suffix.

        A store leaves out the blocks that hold only `fill`.
        """
        grid = Grid.of(shape, block)
        with MatrixWriter(self._team, path, grid, dtype, fill, overwrite, cached=True) as out:
            out.write(self)
            out.commit()

    def list_user_code(self) -> list[Any]:
        """The user's functions that the next action on this dataset calls."""
        return self.plan.list_user_code(self._team.lead)

    def _then(
        self,
        name: str,
        step: Callable[..., list[Feed]],
        *others: Dataset,
        user_code: tuple[UserCode, ...] = (),
    ) -> Dataset:
        if any(getattr(other, "_team", None) is not self._team for other in others):
            raise InputError(f"{name} takes datasets of the same context")
        if isinstance(step, reducing.Round):
            name += f" into {step.partitioning.partitions}"
        parents = [self.plan, *(other.plan for other in others)]
        return Dataset(self._team, Plan(name, step, *parents, user_code=user_code))

    def _through(
        self,
        name: str,
        function: Callable[[Iterator[Column]], Iterator[Column]],
        user_code: tuple[UserCode, ...] = (),
    ) -> Dataset:
        def plain(batches: Iterator[Column]) -> Iterator[Column]:
            return function(map(expand, filter(length, batches)))

        result = self._then(
            name, lambda _, feeds: [feed.through(plain) for feed in feeds], user_code=user_code
        )
        result._has_private_batches = bool(user_code)  # What user code returns has been copied.
        return result

    def _map_columns(self, name: str, function: Callable[[Column], Column]) -> Dataset:
        """For a function of mrmpi's own, which passes pickled columns on as they are."""
        return self._through(name, partial(calling.each_batch, function))

    def _step(self, name: str, step: Step, function: Any, *, by_record: bool = True) -> Dataset:
        """A `step` that calls `function` joins those before it, with no batch between them."""
        earlier = self._chain
        if earlier is None or len(earlier.steps) == calling.MAX_FUSED:
            earlier = _Chain(self)
        if by_record and self._team.lead.settings.skip_bad_records:
            step = partial(skip_bad_records, self._team, step)
        steps, user_code = (*earlier.steps, step), earlier.user_code + find_user_code([function])
        run = partial(calling.each_record, steps, batch_bytes=self._batch_bytes)
        result = earlier.source._through(f"{name} of {len(steps)}", run, user_code)
        result._chain = _Chain(earlier.source, steps, user_code)
        return result

    def _partitioning(
        self, partitioner: Partitioner | None, partitions: int | None
    ) -> Partitioning:
        return Partitioning.given(partitioner, partitions, self._team.lead.width)

    def _act[T](self, name: str, body: Callable[[Worker, list[Feed]], T]) -> T:
        action = f"{name} of {self.plan.label}"
        return self._team.run(
            action,
            lambda worker: body(worker, self.plan.prepare(worker)),
            functions=self.list_user_code(),
        )


def _call_with_arrow(function: Callable[[Any], Any], batch: Column) -> Any:
    from mrmpi.kernels.arrow import to_arrow

    return function(to_arrow(batch))


def column_list(columns: Sequence[str] | None) -> Sequence[str] | None:
    return (columns,) if isinstance(columns, str) else tuple(columns or ()) or None
