"""Detect a rank that ends its script while the others open another context.

The others would wait for it forever in MPI_Comm_dup. So all ranks meet in one allgather, both to
open a context on COMM_WORLD and to exit, and each says which of the two it is doing.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mrmpi.engine import failure
from mrmpi.errors import JobError

_OPENING, _EXITING = 0, 1
_POLL_SECONDS = 0.0005

_comm: Any = None  # a duplicate of COMM_WORLD, from the first context until the exit
_barriers: list[Callable[[], object]] = []


@contextmanager
def using_barrier(barrier: Callable[[], object]) -> Iterator[None]:
    """Call `barrier` before each new context, in place of the allgather.

    Under `mrmpi run`, a rank whose script has ended does not exit, but runs the next action of the
    command's own context. An action of that context is therefore where the others can find it.
    """
    _barriers.append(barrier)
    try:
        yield
    finally:
        _barriers.pop()


def announce_context(world: Any) -> None:
    """Collective. Raise `JobError` if another rank has called `announce_exit` instead."""
    global _comm
    if _barriers:
        _barriers[-1]()
        return
    if "mpi4py.run" in sys.modules:  # `python -m mpi4py` must reach its own abort without waiting.
        return
    if _comm is None:
        _comm = world.Dup()
    elif _EXITING in (intentions := _gather_intentions(_OPENING)):
        _forget_communicator()
        error = JobError(
            f"rank {intentions.index(_EXITING)} has ended its script, so the other ranks cannot "
            "open a context. Every rank must open the same contexts in the same order"
        )
        failure.mark_shared(error, world.rank - intentions.index(_OPENING))
        raise error


def announce_exit() -> None:
    """Collective. Say that this rank opens no more contexts. Further calls do nothing."""
    if _comm is not None:
        _gather_intentions(_EXITING)
        _forget_communicator()


def _gather_intentions(own_intention: int) -> bytearray:
    intentions = bytearray(_comm.size)
    request = _comm.Iallgather(bytes([own_intention]), intentions)
    while not request.Test():  # A blocking call would spin.
        time.sleep(_POLL_SECONDS)
    return intentions


def _forget_communicator() -> None:
    global _comm
    _comm = None


os.register_at_fork(after_in_child=_forget_communicator)
