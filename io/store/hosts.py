"""The hosts whose disks a thread can reach."""

import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any


class Hosts:
    """By itself, only this host. The engine gives each task one that reaches the job's others."""

    def __init__(self, here: str, names: Sequence[str]) -> None:
        self.here, self.names = here, names

    def call[T](self, host: str | None, function: Callable[..., T], *arguments: Any) -> T:
        """Call a module's function on a host. One that is not in the job is looked for here."""
        if host is None or host == self.here or host not in self.names:
            return function(*arguments)
        result: T = self._call_remotely(host, partial(function, *arguments))
        return result

    def distance(self, host: str | None) -> int:
        return 0 if host in (None, self.here) else 1 if host in self.names else 2

    def warn(self, message: str) -> None:
        """Tell the user of a fault that did no harm."""

    def _call_remotely(self, host: str, call: Callable[[], Any]) -> Any:
        raise NotImplementedError


_ALONE = Hosts(os.uname().nodename, [os.uname().nodename])
HOSTS: ContextVar[Hosts] = ContextVar("hosts", default=_ALONE)
