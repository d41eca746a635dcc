"""How a dataset is made from others."""

import zlib
from collections.abc import Callable
from typing import Any

from mrmpi.engine.feeds import Feed
from mrmpi.engine.fingerprint.bindings import UserCode
from mrmpi.engine.worker import Worker


def fingerprint(value: object) -> str:
    return f"#{zlib.crc32(ascii(value).encode()):08x}"


class Plan:
    """`step(worker, *feeds)` gets the feeds of each parent, and returns this dataset's."""

    def __init__(
        self,
        name: str,
        step: Callable[..., list[Feed]],
        *parents: Plan,
        user_code: tuple[UserCode, ...] = (),
    ) -> None:
        self.step, self.parents, self.user_code = step, parents, user_code
        # For a cache that a checkpoint restored: its parents, and the action that computed it.
        self._replayed_parents, self._cached_action = parents[:0], 0
        self.is_cached = False  # If so, its step remembers the result, and needs no parents again.
        # The files that it is made from, as a set for each source.
        self.inputs: frozenset[frozenset[str]] = frozenset().union(*(p.inputs for p in parents))
        # The directories and patterns through which they were found, likewise.
        self.input_names: frozenset[tuple[str, ...]] = frozenset().union(
            *(p.input_names for p in parents)
        )
        # Ranks compare it, so those that built different datasets get an error and not a hang.
        self.label: str = f"{name} {fingerprint([p.label for p in parents])}" if parents else name

    @classmethod
    def source(cls, name: str, feed: Feed) -> Plan:
        return cls(name, lambda _: [feed])

    def mark_restored(self, cached_action: int) -> None:
        """The parents will not run, but their functions count in the fingerprint as before."""
        self._replayed_parents, self._cached_action, self.parents = self.parents, cached_action, ()

    def list_user_code(self, worker: Worker) -> list[Any]:
        """The user's functions that the next action on this dataset calls."""
        functions, pending, visited = list[Any](), [self], {self}
        while pending:
            plan = pending.pop()
            functions += [code.function for code in plan.user_code]
            if worker.journal.action >= plan._cached_action:
                plan._replayed_parents = ()
            for parent in plan.parents or plan._replayed_parents:
                if parent not in visited:
                    visited.add(parent)
                    pending.append(parent)
        return functions

    def prepare(self, worker: Worker) -> list[Feed]:
        """Collective. Run the rounds that this dataset waits for."""
        # No recursion, since a loop in a script may chain thousands of rounds.
        stack: list[tuple[Plan, list[Plan], list[Any]]] = [(self, list(self.parents), [])]
        self._check_bindings()
        while True:
            plan, waiting, ready = stack[-1]
            if waiting:
                parent = waiting.pop(0)
                parent._check_bindings()
                stack.append((parent, list(parent.parents), []))
                continue
            if plan.user_code:
                ready[:] = [[f._replace(has_user_code=True) for f in feeds] for feeds in ready]
            feeds = plan.step(worker, *stack.pop()[2])
            ready.clear()
            if plan.is_cached:
                plan.parents = ()  # That frees the earlier rounds of a loop.
            if not stack:
                return feeds
            stack[-1][2].append(feeds)
            del feeds

    def _check_bindings(self) -> None:
        for code in self.user_code:
            code.check_bindings()
