"""Where a thread's time goes. Phases nest, and each second counts for the innermost one."""

from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from time import perf_counter_ns


class Clock:
    def __init__(self, name: str) -> None:
        self.nanoseconds = defaultdict[str, int](int)
        self._name, self._since = name, perf_counter_ns()

    def switch(self, name: str) -> str:
        """Returns the phase that has just ended."""
        ended, now = self._name, perf_counter_ns()
        self.nanoseconds[ended] += now - self._since
        self._name, self._since = name, now
        return ended


CLOCK: ContextVar[Clock | None] = ContextVar("clock", default=None)  # one for each thread


class Phase:
    """For a `with` block that does not yield."""

    def __init__(self, name: str) -> None:
        self._name, self._clock = name, CLOCK.get()

    def __enter__(self) -> None:
        self._outer = self._clock.switch(self._name) if self._clock else ""

    def __exit__(self, *_: object) -> None:
        if self._clock:
            self._clock.switch(self._outer)


class Timed[T]:
    """The same items, each made in the phase `name`."""

    def __init__(self, name: str, items: Iterator[T]) -> None:
        self._phase, self._items = Phase(name), iter(items)

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        with self._phase:
            return next(self._items)
