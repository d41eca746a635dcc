"""Where the batch that a task has in hand came from, for the message when a function fails."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from mrmpi.kernels.columns import Column


class Origin(NamedTuple):
    file: str
    batch: Column
    position: Callable[[int], str] | None = None  # of a row of the batch, in the file


ORIGIN: ContextVar[Origin | None] = ContextVar("origin", default=None)  # one for each thread


def describe(batch: Column, row: int | None = None) -> str:
    """Words such as " of a.txt, byte 70", or none for a batch that came from no file."""
    if (origin := ORIGIN.get()) is None:
        return ""
    if origin.position and origin.batch is batch and row is not None:
        return f" of {origin.file}, {origin.position(row)}"
    return f" of {origin.file}"
