"""The one way that bytes move between ranks, and its form for ranks that are threads."""

from collections.abc import Callable, Iterable
from pathlib import Path
from queue import Empty, Queue
from typing import Protocol

import numpy as np

from mrmpi.io.disk import Extent, write_extents
from mrmpi.kernels.arrays import Array


class Transport(Protocol):
    rank: int
    size: int

    def alltoallv(
        self, send: Array, sent: Array | None, receive: Array, received: Array | None
    ) -> Callable[[], bool]:
        """Collective. Start moving bytes, packed in rank order, `sent[r]` of them to rank r.

        Without counts, the parts are equal. Returns a function to poll until it gives True.
        """

    def write_shared(self, path: Path, extents: Iterable[Extent]) -> None:
        """Write into a file that ranks on other hosts are writing too."""

    def close(self) -> None: ...

    def abort(self) -> None:
        """End every rank, because they can no longer be reached."""


class ThreadTransport:
    """Ranks that are threads of this process, or the only rank."""

    def __init__(self, rank: int, mailboxes: list[list[Queue[Array]]]) -> None:
        self.rank, self.size, self._mailboxes = rank, len(mailboxes), mailboxes

    @classmethod
    def connect(cls, ranks: int) -> list[Transport]:
        mailboxes = [[Queue[Array]() for _ in range(ranks)] for _ in range(ranks)]
        return [cls(rank, mailboxes) for rank in range(ranks)]

    def alltoallv(
        self, send: Array, sent: Array | None, receive: Array, received: Array | None
    ) -> Callable[[], bool]:
        if sent is None or received is None:
            sent = received = np.full(self.size, len(send) // self.size)
        for mailboxes, part in zip(self._mailboxes, parts(send, sent), strict=True):
            mailboxes[self.rank].put(part.copy())
        awaited = list(zip(self._mailboxes[self.rank], parts(receive, received), strict=True))

        def poll() -> bool:
            while awaited:
                mailbox, part = awaited[-1]
                try:
                    part[:] = mailbox.get(timeout=0.01)
                except Empty:
                    return False
                awaited.pop()
            return True

        return poll

    def write_shared(self, path: Path, extents: Iterable[Extent]) -> None:
        write_extents(path, extents)

    def close(self) -> None:
        pass

    def abort(self) -> None:
        pass  # The threads are daemons, and end with the process.


def parts(buffer: Array, counts: Array) -> list[Array]:
    """Each rank's part of a buffer that is packed in rank order."""
    ends = np.cumsum(counts).tolist()
    return [buffer[end - count : end] for end, count in zip(ends, counts.tolist(), strict=True)]
