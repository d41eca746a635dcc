"""Waves: every rank tells every other its status and a byte count, and then the bytes move.

Every collective operation is made of waves. So ranks that have failed, or that are doing
different things, still meet in the next wave and find out.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mrmpi.engine import frames
from mrmpi.engine.transport import Transport, parts
from mrmpi.kernels.arrays import Array

FAILED = -1  # in place of an action's signature
NO_SPLIT = -1


class Status(NamedTuple):
    """What a rank tells everybody about its stage."""

    tasks: int = 0  # unfinished
    done: int = 0
    changing: bool = False  # whether a task is inside the gate
    wish: int = 0  # for a checkpoint
    offered: int = NO_SPLIT
    claimed: int = NO_SPLIT
    returned: int = NO_SPLIT
    microseconds: int = 0  # that its tasks usually take


# What a rank tells each peer: the bytes that it sends now, those still queued, those that it will
# accept next time, and then what it tells everybody.
_FIELDS = ("sending", "queued", "granted", "moving", "backlog", "action", *Status._fields)
_HEADER = np.dtype([(name, "<i8") for name in _FIELDS])


class OutOfStepError(Exception):
    """Some rank has failed or is in another action. Every rank sees this in the same wave."""


class Wave(NamedTuple):
    """What all ranks know after a wave."""

    statuses: Array  # with a row for each rank, and the fields of `Status`
    moved: bool  # whether any rank sent bytes
    backlog: bool  # whether any has more to send, or is about to have


class Exchange:
    """A stream of frames to each peer, of which a wave moves a bounded part.

    Any thread may `post`. One thread runs the waves, and passes `wait` the function to poll.
    """

    def __init__(self, transport: Transport, wave_bytes: int, neighbours: list[int]) -> None:
        self._transport = transport
        self._neighbours = np.isin(np.arange(transport.size), neighbours)  # on the same host
        self._relaying = False
        self._wave_bytes = max(wave_bytes, 2 * transport.size)
        self._send = np.empty(self._wave_bytes, np.uint8)
        self._receive = np.empty(self._wave_bytes, np.uint8)
        self._outboxes: list[deque[memoryview]] = [deque() for _ in range(transport.size)]
        self._assemblers = [frames.Assembler() for _ in range(transport.size)]
        self._queued = np.zeros(transport.size, np.int64)
        self._peers_queued = self._queued.copy()
        self._allowed = self._shares(self._queued)
        self._room = threading.Condition()
        self._closed = False
        self.sent_bytes = 0

    def post(self, rank: int, frame: list[memoryview], *, relayed: bool = False) -> int:
        """Returns its size. A frame is `relayed` if its receiver will post it on."""
        with self._room:
            self._relaying |= relayed
            self._outboxes[rank].extend(frame)
            self._queued[rank] += (size := sum(map(len, frame)))
        return size

    def wait_for_room(self) -> None:
        """Hold a producer back until the waves have caught up with it."""
        with self._room:
            self._room.wait_for(lambda: self._closed or self._queued.sum() < self._wave_bytes)

    def close(self) -> None:
        with self._room:
            self._closed = True
            self._room.notify_all()

    def wave(
        self,
        action: int,
        status: Status,
        deliver: Callable[[int, Any], None],
        wait: Callable[[Callable[[], bool]], None],
    ) -> Wave:
        """Collective. Calls `deliver(sender, value)` for each frame that is now complete."""
        size = self._transport.size
        with self._room:
            queued, relaying = self._queued.copy(), self._relaying
            sending = np.minimum(np.minimum(queued, self._allowed), self._shares(queued))
            left = queued - sending
            self._relaying &= bool(left.any())
        mine, theirs = np.empty(size, _HEADER), np.empty(size, _HEADER)
        mine[:] = 0, 0, 0, sending.any(), relaying or left.any(), action, *status
        mine["sending"], mine["queued"] = sending, left
        mine["granted"] = self._shares(self._peers_queued)
        if left[self._neighbours].sum() > self._wave_bytes:  # It has too much to pass on.
            mine["granted"] *= self._neighbours
        wait(self._transport.alltoallv(mine.view(np.uint8), None, theirs.view(np.uint8), None))
        if action == FAILED or (theirs["action"] != action).any():
            raise OutOfStepError
        self._allowed, self._peers_queued = theirs["granted"], theirs["queued"]
        wave = Wave(theirs, bool(theirs["moving"].any()), bool(theirs["backlog"].any()))
        if wave.moved:
            self._pack(sending)
            wait(self._transport.alltoallv(self._send, sending, self._receive, theirs["sending"]))
            for sender, value in self._unpack(theirs["sending"]):
                deliver(sender, value)
        return wave

    def _shares(self, wanted: Array) -> Array:
        """Divide a wave: half evenly, so that anyone can begin, and half among those who wait."""
        half, waiting = self._wave_bytes // 2, wanted > 0
        return half // len(wanted) + waiting * (half // max(1, int(waiting.sum())))

    def _pack(self, counts: Array) -> None:
        for outbox, space in zip(self._outboxes, parts(self._send, counts), strict=True):
            while len(space):
                piece = outbox.popleft()
                if len(piece) > len(space):
                    outbox.appendleft(piece[len(space) :])
                    piece = piece[: len(space)]
                space[: len(piece)] = np.frombuffer(piece, np.uint8)
                space = space[len(piece) :]
        self.sent_bytes += int(counts.sum())
        with self._room:
            self._queued -= counts
            self._room.notify_all()

    def _unpack(self, counts: Array) -> Iterator[tuple[int, Any]]:
        for sender, data in enumerate(parts(self._receive, counts)):
            for value in self._assemblers[sender].feed(data):
                yield sender, value
