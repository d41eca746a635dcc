"""When a checkpoint is worth what it costs."""

import time

_LEAST_SECONDS = 5.0  # A job shorter than this pays nothing.
# The job stands still while it copies its memory, and the flush then costs about as much again.
_WORK_PER_COST = 60
_LARGE_BYTES = 32 << 20


class CheckpointTimer:
    """The cost follows what is in memory, so a moment when little is held is taken sooner."""

    def __init__(self, fixed_seconds: float | None) -> None:
        self._fixed_seconds = fixed_seconds
        self._began = self._last = time.monotonic()
        self._seconds_per_byte, self._spent_seconds = 5e-10, 0.0

    def is_due(self, held_bytes: int) -> bool:
        now = time.monotonic()
        if self._fixed_seconds is not None:
            return now - self._last >= self._fixed_seconds
        wait = max(_LEAST_SECONDS, _WORK_PER_COST * self._seconds_per_byte * held_bytes)
        in_credit = now - self._began >= _WORK_PER_COST * self._spent_seconds
        return in_credit and now - self._last >= wait

    def note_checkpoint(self, seconds: float, held_bytes: int) -> None:
        self._last = time.monotonic()
        self.charge(seconds)
        if held_bytes > _LARGE_BYTES:
            self._seconds_per_byte = seconds / held_bytes

    def charge(self, seconds: float) -> None:
        self._spent_seconds += seconds
