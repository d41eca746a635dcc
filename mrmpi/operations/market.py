"""Write a matrix as text. Each rank formats some lines, and then learns where they belong."""

from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from mrmpi.engine.attempts import current_attempt
from mrmpi.engine.feeds import Feed
from mrmpi.engine.worker import Worker
from mrmpi.io.disk import flush, writing
from mrmpi.io.market import text_grid, text_header, text_of_block
from mrmpi.io.output import MatrixDraft
from mrmpi.kernels.columns import Column
from mrmpi.operations.holding import by_split, in_order

_PARTS_PER_RANK, _PIECE_BYTES = 8, 4 << 20


def write_market(draft: MatrixDraft, worker: Worker) -> None:
    """Collective. From the draft's finished binary file, into its result."""
    matrix = draft.open()
    blocks, header = text_grid(matrix.shape).blocks, text_header(matrix)
    parts = Feed(min(blocks, _PARTS_PER_RANK * worker.width), lambda _: iter(()))

    def format_part(part: int, _: Iterator[Column]) -> tuple[Path, int]:
        with draft.room() as room, writing(draft.name):
            with open(path := room / "text", "wb") as file:
                for number in range(*(blocks * n // parts.splits for n in (part, part + 1))):
                    file.write(text_of_block(matrix, number))
            flush(path)
            return path, path.stat().st_size

    def format_all() -> list[tuple[Path, int]]:
        made = in_order(worker, by_split(worker, [parts], format_part))
        with writing(draft.name):
            worker.on_first_rank(lambda: draft.result.write_bytes(header))
        return made

    made = worker.journal.remember(format_all)
    offsets = list(accumulate((size for _, size in made), initial=len(header)))

    def place_part(part: int, _: Iterator[Column]) -> None:
        with writing(draft.name), open(made[part][0], "rb") as file:
            for offset in range(offsets[part], offsets[part + 1], _PIECE_BYTES):
                current_attempt().check()
                worker.write_shared(draft.result, [(offset, memoryview(file.read(_PIECE_BYTES)))])
            flush(draft.result)

    by_split(worker, [parts], place_part)
    with writing(draft.name):
        worker.on_first_rank(lambda: flush(draft.result))
