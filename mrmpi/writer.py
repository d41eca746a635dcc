"""Write blocks from every rank into one matrix, which appears whole or not at all."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mrmpi.engine.attempts import current_attempt
from mrmpi.engine.team import Team
from mrmpi.engine.worker import Worker
from mrmpi.errors import InputError, OutputError
from mrmpi.io.disk import writing
from mrmpi.io.formats import Format, Location, PathName
from mrmpi.io.grid import Grid, shape_of
from mrmpi.io.matrix import Matrix
from mrmpi.io.output import Blocks, MatrixDraft, Receipt
from mrmpi.io.store.manifest import Manifest, as_runs, count_blocks, covers
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.casting import cast, numeric_type
from mrmpi.kernels.columns import Column, as_pairs, to_list
from mrmpi.operations.outputs import Output
from mrmpi.operations.writing import write_splits

if TYPE_CHECKING:
    from mrmpi.dataset import Dataset


class MatrixWriter:
    """Every method is collective. Leaving the `with` before `commit` leaves nothing behind."""

    def __init__(
        self,
        team: Team,
        path: PathName,
        grid: Grid,
        dtype: Any,
        fill: Any,
        overwrite: bool,
        cached: bool,
    ) -> None:
        self._team, self._cached, self.grid, self.dtype = team, cached, grid, numeric_type(dtype)
        target, fill = Location.parse(path), cast(np.array([fill]), self.dtype)[0]
        manifest = Manifest(grid, self.dtype, fill, [], [])
        draft = MatrixDraft(target.name, target.path, overwrite, target, manifest)
        draft.on_disks = target.format is Format.STORE and bool(team.lead.settings.disks)
        team.add_dependency("fill", fill)
        self._output = Output(team, draft, f"creating {target.name}, {grid} of {self.dtype}")
        self._draft = self._output.draft
        self._writes: list[list[Receipt]] = []  # They are complete only on rank 0.
        self._finished = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._output.close()

    def write(self, blocks: Dataset) -> None:
        """Add records `((i, j), array)`."""

        def run(worker: Worker) -> list[Receipt]:
            feeds, write = blocks.plan.prepare(worker), partial(self._write_split, worker)
            return write_splits(worker, feeds, self._output, self._checked, write)

        if self._finished:
            raise OutputError(f"{self._draft.name} is already finished")
        action = f"write_blocks of {blocks.plan.label}"
        self._writes.append(self._team.run(action, run, functions=blocks.list_user_code()))

    def finish(self) -> Matrix:
        """End the writing, and return the matrix as it now lies on disk, to check or to use."""
        self._finish_once()
        # As an action, so that no rank can commit and move the files while another opens them.
        return self._team.run("opening a matrix", lambda _: self._draft.open())

    def commit(self) -> None:
        """Give the matrix its name."""
        self._finish_once()
        if self._draft.location.format is Format.MARKET:
            from mrmpi.operations.market import write_market

            self._team.run(
                f"writing {self._draft.name} as text", partial(write_market, self._draft)
            )
        self._output.commit()

    def _checked(self, batches: Iterator[Column]) -> Iterator[tuple[int, int, Array]]:
        grid = self.grid
        for batch in batches:
            for key, value in zip(*map(to_list, as_pairs(batch)), strict=True):
                block = np.asarray(value)
                is_pair = isinstance(key, tuple) and len(key) == 2
                if not (is_pair and all(map(_below, key, grid.counts, strict=True))):
                    raise InputError(
                        f"there is no block {key!r:.40} in a grid of {grid.counts} blocks"
                    )
                if block.shape != (expected := shape_of(grid.region(*key))):
                    raise InputError(
                        f"block {key} has shape {block.shape}, but its place is {expected}"
                    )
                current_attempt().check()  # One that has lost must not write over the winner.
                yield int(key[0]), int(key[1]), cast(block, self.dtype)

    def _write_split(self, worker: Worker, room: Path, split: int, blocks: Blocks) -> Receipt:
        draft = self._draft
        if draft.layout:
            return draft.write(blocks, worker.write_shared, self._cached)
        from mrmpi.io.store.writer import ShardWriter

        number = len(self._writes) + split  # It only spreads the shards over disks and hosts.
        writer = ShardWriter(draft.manifest, self._cached)
        stem = f"shard-{draft.token[:8]}-{len(self._writes)}-{split:05}"
        shard = self._output.placement.write(room, stem, number, partial(writer.write, blocks))
        return Receipt(as_runs(writer.numbers), shard, as_runs(writer.absent))

    def _finish_once(self) -> None:
        if not self._finished:
            self._team.run("finishing a matrix", self._finish)
            self._finished = True

    def _finish(self, worker: Worker) -> None:
        receipts = [receipt for write in self._writes for receipt in write]
        if self._draft.on_disks:
            self._output.settle_shards(worker, [r.shard for r in receipts if r.shard])
        if worker.rank != 0:
            return
        runs = [run for receipt in receipts for run in receipt.blocks]
        if not covers(runs, self.grid.blocks):
            raise OutputError(
                f"{self._draft.name} needs each of its {self.grid.blocks} blocks "
                f"exactly once; it got {count_blocks(runs)}, with gaps or repeats"
            )
        with writing(self._draft.name):
            self._draft.finish(receipts)


def _below(index: Any, count: int) -> bool:
    return isinstance(index, int | np.integer) and bool(0 <= index < count)
