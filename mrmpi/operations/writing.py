"""Write a file for each split into a folder, which appears whole or not at all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from mrmpi.engine.feeds import Feed, Splits
from mrmpi.engine.team import Team
from mrmpi.engine.worker import Worker
from mrmpi.errors import OutputError
from mrmpi.io.disk import writing
from mrmpi.io.files import would_find_output
from mrmpi.io.folder import FolderDraft, write_part
from mrmpi.io.formats import PathName
from mrmpi.io.text import encode_lines
from mrmpi.kernels.columns import Column, chunks, coalesce, deserialize_column, expand
from mrmpi.operations.holding import by_split, hold, in_order
from mrmpi.operations.outputs import Output
from mrmpi.operations.plan import Plan
from mrmpi.operations.reading import stored
from mrmpi.phases import Phase

Folder = Output[FolderDraft]
Writer = Callable[[Worker, list[Feed], Folder], None]
WritePart = Callable[[Path, str, Iterator[Column]], Any]  # gets a folder, and the part's number


def write_folder(team: Team, plan: Plan, path: PathName, overwrite: bool, writer: Writer) -> None:
    """Collective."""
    action = f"writing {path} from {plan.label}"
    draft = FolderDraft.of(path, overwrite, chain(*plan.inputs))
    for input_name in chain(*plan.input_names):
        if would_find_output(input_name, draft.target):
            raise OutputError(
                f"the output {draft.name} is inside the input {input_name}, so the next run "
                "would read it as data; choose an output directory outside the input"
            )
    with closing(Output(team, draft, action)) as output:
        functions = plan.list_user_code(team.lead)
        team.run(action, partial(_write, plan, output, writer), functions=functions)
        output.commit()


class Stored:
    """Collective. Records in a store that is never committed, and so never outlasts its job."""

    def __init__(self, team: Team, plan: Plan, path: PathName) -> None:
        action = f"storing {plan.label}"
        self._output = output = Output(team, FolderDraft.of(path, True, ()), action)
        self.close, self.delete = output.close, output.delete
        functions = plan.list_user_code(team.lead)
        team.run(action, partial(_write, plan, output, store), functions=functions)
        self.plan = Plan(action, self._feeds)

    def _feeds(self, worker: Worker) -> list[Feed]:
        from mrmpi.io.store.records import RecordStore

        return [stored(RecordStore(self._output.draft.name, self._output.draft.result), worker)]


def _write(plan: Plan, output: Folder, writer: Writer, worker: Worker) -> None:
    feeds = plan.prepare(worker)
    nothing = [] if any(feed.splits for feed in feeds) else [Feed(1, lambda _: iter(()))]
    writer(worker, feeds + nothing, output)  # An empty result has one empty part.


def text(worker: Worker, feeds: list[Feed], output: Folder) -> None:
    def write(room: Path, number: str, batches: Iterator[Column]) -> None:
        write_part(room / f"part-{number}", encode_lines(batches))

    _seal(worker, output, len(_parts(worker, feeds, output, write)))


def store(worker: Worker, feeds: list[Feed], output: Folder) -> None:
    from mrmpi.io.store.records import write_manifest, write_shard

    def write(room: Path, number: str, batches: Iterator[Column]) -> Any:
        make = partial(write_shard, batches=batches)
        return output.placement.write(room, f"shard-{number}", int(number), make)

    shards = _parts(worker, feeds, output, write)
    output.settle_shards(worker, shards)
    if worker.rank == 0:
        with writing(output.draft.name):
            write_manifest(output.draft.result, shards)
    _seal(worker, output, 1 + sum(not copy.host for shard in shards for copy in shard.copies))


def parquet(names: Sequence[str] | None, worker: Worker, feeds: list[Feed], output: Folder) -> None:
    """All parts need one schema, so the records are kept until each rank has seen its own."""
    from mrmpi.io.parquet import as_table, common_schema, write_parquet

    seen: dict[Any, None] = {}

    def note_schema(batch: Column) -> None:
        seen.setdefault(as_table(deserialize_column(batch), names).schema)

    held = hold(worker, feeds, note_schema, consumed=True)
    schemas = worker.journal.remember(lambda: list(chain(*worker.gather(list(seen)))))
    schema = common_schema(schemas, names)

    def write(room: Path, number: str, batches: Iterator[Column]) -> None:
        tables = (as_table(batch, names) for batch in batches)
        write_parquet(room / f"part-{number}.parquet", schema, tables)

    _seal(worker, output, len(_parts(worker, [held], output, write)))


def _blameless(batches: Iterator[Any], errors: list[Exception]) -> Iterator[Any]:
    """For use inside `writing`. An error in making the records is not the output's fault."""
    try:
        yield from batches
    except Exception as error:
        errors.append(error)


def write_splits(
    worker: Worker,
    feeds: Sequence[Feed],
    output: Output[Any],
    prepare: Callable[[Iterator[Column]], Iterator[Any]],
    write: Callable[[Path, int, Iterator[Any]], Any],
) -> list[Any]:
    """Collective. Each attempt writes in a room of its own. Rank 0 gets what `write` returned."""
    draft = output.draft

    def attempt(split: int, batches: Iterator[Column]) -> Any:
        errors: list[Exception] = []
        with Phase("write"), draft.room() as room:
            with writing(draft.name):
                result = write(room, split, _blameless(prepare(batches), errors))
            if errors:
                raise errors.pop()
        return room, result

    def accept(written: Any) -> Any:
        draft.accept(written[0])
        return written[1]

    return in_order(worker, by_split(worker, feeds, attempt, accept=accept), to=[0])


def _parts(worker: Worker, feeds: list[Feed], output: Folder, write: WritePart) -> list[Any]:
    limits = worker.budget.limits
    digits = max(5, len(str(len(Splits(feeds)) - 1)))  # so that names sort

    def even(batches: Iterator[Column]) -> Iterator[Column]:
        for batch in coalesce(map(expand, batches), limits.batch_bytes // 2):
            yield from map(deserialize_column, chunks(batch, limits.wave_bytes))

    return write_splits(
        worker, feeds, output, even, lambda room, n, batches: write(room, f"{n:0{digits}}", batches)
    )


def _seal(worker: Worker, output: Folder, files: int) -> None:
    if worker.rank == 0:
        with writing(output.draft.name):
            output.draft.seal(files)
