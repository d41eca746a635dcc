"""Follow the values that the user's functions capture, from action to action.

Their digests decide whether a checkpoint is of this job, and whether all ranks hold the same data.
A small object is hashed before and after every action, which shows whether tasks modify it. If
they do, it is a memo table or the like, and counts no more. A large object is hashed when it is
first captured, at checkpoints, and when the script has dropped it.
"""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mrmpi.engine.fingerprint import generators
from mrmpi.engine.fingerprint.hashing import (
    HANDLE_DIGEST,
    MAX_SMALL_COST,
    RANK_LOCAL_VALUES,
    CodeHolder,
    Hasher,
    Summary,
    compute_digest,
)
from mrmpi.engine.fingerprint.identity_map import IdentityMap
from mrmpi.engine.fingerprint.ownership import is_mrmpi_module
from mrmpi.engine.fingerprint.usage import AttributeUsage, get_attributes
from mrmpi.engine.fingerprint.variables import UNBOUND, Variable, list_variables
from mrmpi.kernels.objects import is_immutable_type

_TASK_STATE = Summary(0, is_modified=True)


@dataclass
class ActionFingerprint:
    """Digests by variable name. Two fingerprints agree if they do on the names that both have."""

    digests: dict[str, int] = field(default_factory=dict)
    # A relaunch may differ in these: seeds, what `once` captures, and what tasks do not use.
    launch_digests: dict[str, int] = field(default_factory=dict)

    def find_difference(self, other: ActionFingerprint, *, is_relaunch: bool) -> str | None:
        name = find_differing_name([self.digests, other.digests])
        if name is None and not is_relaunch:
            return find_differing_name([self.launch_digests, other.launch_digests])
        return name


@dataclass
class Captures:
    """What the functions of one action can reach."""

    fingerprint: ActionFingerprint = field(default_factory=ActionFingerprint)
    shared_digests: dict[str, int] = field(default_factory=dict)  # Every rank must have these.
    generators: dict[str, Any] = field(default_factory=dict)


class CaptureTracker:
    def __init__(self, *, has_checkpoints: bool) -> None:
        self._has_checkpoints = has_checkpoints
        self._final_changes: set[tuple[int, int]] = set()  # of large objects that are gone
        self._known = IdentityMap[Summary]()  # large objects, and those that tasks modify
        self._task_variables = IdentityMap[set[str]]()  # the names that tasks rebind, by scope
        self._dependencies: list[tuple[str, Summary, bool]] = []
        self._walk: _Walk | None = None  # of the running action

    def add_dependency(self, name: str, value: Any, *, is_shared: bool = False) -> int:
        """Hash `value` now, for the next action's fingerprint. Returns its digest."""
        summary = Hasher().summarize(value)
        self._dependencies.append((name, summary, is_shared))
        return summary.digest

    def begin_action(self, functions: Sequence[Any]) -> Captures:
        """Fingerprint the pending dependencies, and everything that `functions` reach."""
        while evicted := self._known.evict_unused():  # One may have held the next.
            if self._has_checkpoints:
                self._final_changes |= _find_changes(evicted)
            evicted.clear()
        self._task_variables.evict_unused()
        RANK_LOCAL_VALUES.evict_unused()
        self._walk = walk = _Walk(Hasher(self._known), self._task_variables)
        for name, summary, is_shared in self._dependencies:
            key = name + walk.follow_references(name, summary)
            walk.captures.fingerprint.digests[key] = summary.digest
            if is_shared:
                walk.captures.shared_digests[key] = summary.digest
        self._dependencies = []
        walk.visit_functions(functions)
        for value, summary in walk.hasher.visited.values():
            if summary.is_large:
                self._known.set(value, summary)
        if functions:
            walk.captures.generators |= generators.list_global_generators()
        return walk.captures

    def end_action(self) -> None:
        """Note the variables that tasks have rebound, and the objects that they modified."""
        walk, self._walk = self._walk, None
        if walk is None:
            return
        for owner, variables in walk.variables_by_owner:
            values_before = {variable.name: variable.value for variable in variables}
            for variable in list_variables(owner):
                if variable.value is not values_before.get(variable.name, UNBOUND):
                    scope = _get_scope(variable, owner)
                    keys = self._task_variables.get(scope) or set()
                    self._task_variables.set(scope, keys | {variable.key})
        hasher = Hasher(self._known, max_cost=2 * MAX_SMALL_COST)
        for value in walk.hashed_objects:
            hasher.cost = 0
            with suppress(RuntimeError):  # An abandoned attempt may still be modifying it.
                hasher.summarize(value)
        for object_id, (value, summary) in hasher.visited.items():
            _, before = walk.hasher.visited.get(object_id, (value, summary))
            if before.digest != summary.digest:
                self._known.set(value, before._replace(is_modified=True))

    def list_large_changes(self) -> set[tuple[int, int]]:
        """The first and the current digest of each large object that has changed in place."""
        return self._final_changes | _find_changes(self._known.items())


def _find_changes(known_objects: Iterable[tuple[Any, Summary]]) -> set[tuple[int, int]]:
    changes, hasher = set(), Hasher()
    for value, summary in known_objects:
        if summary.is_modified:
            continue
        with suppress(Exception):  # A running task may be modifying it.
            if (digest := hasher.summarize(value).digest) != summary.digest:
                changes.add((summary.digest, digest))
    return changes


class _Walk:
    """Visits every variable that some functions reach, breadth first."""

    def __init__(self, hasher: Hasher, task_variables: IdentityMap[set[str]]) -> None:
        self.hasher, self._task_variables = hasher, task_variables
        self.captures = Captures()
        self.hashed_objects: list[Any] = []
        self.variables_by_owner: list[tuple[Any, list[Variable]]] = []
        self._pending: deque[tuple[Any, Variable]] = deque()
        self._followed: dict[int, Any] = {}
        self._name_counts = Counter[str]()

    def visit_functions(self, functions: Sequence[Any]) -> None:
        self._add_functions(functions)
        variables: list[tuple[Any, Variable]] = []
        comparable: list[tuple[Any, Variable, str]] = []
        while self._pending:
            variables.append(self._pending.popleft())
            owner, variable = variables[-1]
            summary = self._summarize(owner, variable)
            owner_name = getattr(owner, "__qualname__", "")
            suffix = self.follow_references(variable.name, summary, owner_name)
            if not summary.is_modified:
                self.captures.fingerprint.launch_digests[variable.name + suffix] = summary.digest
                comparable.append((owner, variable, suffix))
        usage = AttributeUsage(variables)
        for owner, variable, suffix in comparable:
            if not usage.is_unused_method(owner):
                for name, part in usage.list_used_parts(variable.name, variable.value):
                    self._add_used_part(name, suffix, part, is_shared=not variable.is_in_library)

    def follow_references(self, name: str, summary: Summary, owner: str = "") -> str:
        """Returns the suffix that tells the variable from others of its `name`."""
        self._name_counts[f"{name}#{owner}"] += 1
        suffix = f"#{owner}#{self._name_counts[f'{name}#{owner}']}"
        for index, reference in enumerate(summary.references):
            if id(reference) not in self._followed:
                self._followed[id(reference)] = reference
                self._follow_reference(f"{name}{suffix}#{index}", reference)
        return suffix

    def _add_functions(self, functions: Sequence[Any]) -> None:
        self._pending += [(None, Variable("function", function)) for function in functions]

    def _summarize(self, owner: Any, variable: Variable) -> Summary:
        task_keys = self._task_variables.get(_get_scope(variable, owner)) or ()
        if variable.key in task_keys or variable.value is UNBOUND:
            return _TASK_STATE
        summary = self.hasher.summarize(variable.value)
        if not summary.is_modified and id(variable.value) in self.hasher.visited:
            self.hashed_objects.append(variable.value)
        return summary

    def _add_used_part(self, name: str, suffix: str, value: Any, *, is_shared: bool) -> None:
        summary = self.hasher.summarize(value)
        if summary.is_modified:
            return
        self.captures.fingerprint.digests[name + suffix] = summary.digest
        if not is_shared or _may_differ_between_ranks(value):
            return
        if isinstance(value, Collection) or hasattr(type(value), "shape"):
            self.captures.shared_digests[name + suffix] = summary.digest
        elif summary.has_arrays and summary.digest != HANDLE_DIGEST:
            # Of a library's object only the arrays count, such as the weights of a model.
            for key, attribute in get_attributes(value).items():
                if (attribute_summary := self.hasher.summarize(attribute)).has_arrays:
                    self.captures.shared_digests[f"{name}.{key}{suffix}"] = attribute_summary.digest

    def _follow_reference(self, name: str, reference: Any) -> None:
        if generators.is_generator(reference):
            is_global = any(reference is g for g in generators.list_global_generators().values())
            if not is_global:
                self.captures.generators[name] = reference
            if not (is_global or generators.is_unseeded(reference)):
                state = generators.get_state(reference)
                self.captures.fingerprint.launch_digests[name] = compute_digest(state)
        elif RANK_LOCAL_VALUES.get(reference):
            self._pending.append((None, Variable(name.partition("#")[0], reference)))
        elif isinstance(reference, CodeHolder):
            self._add_functions(reference.list_user_code())
        else:
            variables = list(list_variables(reference))
            self.variables_by_owner.append((reference, variables))
            self._pending += [(reference, variable) for variable in variables]


def _get_scope(variable: Variable, owner: Any) -> Any:
    return owner if variable.scope is None else variable.scope


def find_differing_name(digest_tables: Sequence[dict[str, int]]) -> str | None:
    """The first variable that every table has, but not with the same digest."""
    first, *others = digest_tables
    for name, digest in first.items():
        other_digests = {table.get(name) for table in others}
        if None not in other_digests and other_digests - {digest}:
            return name.partition("#")[0]
    return None


def _may_differ_between_ranks(value: Any) -> bool:
    value_type: type = type(value)
    if is_immutable_type(value_type) or is_mrmpi_module(value_type.__module__):
        return True
    return bool(RANK_LOCAL_VALUES.get(value)) or generators.is_generator(value)
