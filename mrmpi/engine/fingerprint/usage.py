"""Find the attributes of captured objects that an action's tasks can use.

A job's object often also holds what only the script uses, such as timings. Ranks may differ in it.
"""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from types import FunctionType, SimpleNamespace
from typing import Any

from mrmpi.engine.fingerprint.hashing import RANK_LOCAL_VALUES, has_only_attributes
from mrmpi.engine.fingerprint.ownership import is_user_class
from mrmpi.engine.fingerprint.variables import Variable, list_attribute_names

_MAX_ATTRIBUTE_DEPTH = 8
_DYNAMIC_LOOKUPS = {"getattr", "vars", "asdict", "astuple", "__dict__", "__getattr__"}
# Python calls any other special method without its name appearing in the code.
_BOOKKEEPING_METHODS = {"__init__", "__post_init__", "__repr__", "__eq__", "__replace__"}


class AttributeUsage:
    """Follows method calls by name, starting from the functions that are not methods."""

    def __init__(self, variables: Sequence[tuple[Any, Variable]]) -> None:
        pending: list[FunctionType] = []
        self._unused_methods = defaultdict[str, list[FunctionType]](list)
        for owner, variable in variables:
            if not isinstance(variable.value, FunctionType):
                continue
            is_implicit = variable.key.endswith("__") and variable.key not in _BOOKKEEPING_METHODS
            if isinstance(owner, type) and not is_implicit:
                self._unused_methods[variable.key].append(variable.value)
            else:
                pending.append(variable.value)
        self._names: set[str] = set()
        used_function_ids: set[int] = set()
        while pending:
            function = pending.pop()
            used_function_ids.add(id(function))
            for name in set(list_attribute_names(function)) - self._names:
                self._names.add(name)
                pending += self._unused_methods.pop(name, [])
        # A library's function, as in `map(model.predict)` or `attrgetter`, may use any attribute.
        self._is_unknown = not self._names or not _DYNAMIC_LOOKUPS.isdisjoint(self._names)
        methods = {id(method) for methods in self._unused_methods.values() for method in methods}
        self._unused_function_ids = set() if self._is_unknown else methods - used_function_ids

    def is_unused_method(self, function: Any) -> bool:
        return id(function) in self._unused_function_ids

    def list_used_parts(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        """Yield `value`, or for an object of the user's, those of its attributes that are used."""
        return self._list_parts(name, value, set(), 0)

    def _list_parts(
        self, name: str, value: Any, visited_ids: set[int], depth: int
    ) -> Iterator[tuple[str, Any]]:
        value_type: type = type(value)
        is_namespace = isinstance(value, Namespace | SimpleNamespace)
        is_record = is_namespace or is_user_class(value_type)
        attributes = (
            get_attributes(value) if is_record and not isinstance(value, Collection | type) else {}
        )
        if not attributes or depth == _MAX_ATTRIBUTE_DEPTH or RANK_LOCAL_VALUES.get(value):
            yield name, value
            return
        visited_ids.add(id(value))
        # The methods of a library's base class are not followed.
        uses_all = self._is_unknown or not (is_namespace or has_only_attributes(value_type))
        for key, attribute in attributes.items():
            is_used = uses_all or key in self._names
            if is_used and id(attribute) not in visited_ids:
                yield from self._list_parts(f"{name}.{key}", attribute, visited_ids, depth + 1)


def get_attributes(value: Any) -> dict[str, Any]:
    """The contents of `__dict__` and of the slots."""
    with suppress(Exception):
        state: Any = object.__getstate__(value)
        return (state[0] or {}) | state[1] if isinstance(state, tuple) else dict(state or {})
    return {}
