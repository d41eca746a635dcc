"""Detect a name that is rebound between a transformation and the action that runs it."""

from collections.abc import Iterable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from mrmpi.engine.fingerprint.hashing import HANDLE_DIGEST, Hasher
from mrmpi.engine.fingerprint.identity_map import IdentityMap
from mrmpi.engine.fingerprint.ownership import is_user_class, is_user_code
from mrmpi.engine.fingerprint.variables import UNBOUND, Variable, list_variables
from mrmpi.errors import InputError

# The names that some task function assigns, by scope. Tasks rebind them, as in a lazy load.
_TASK_VARIABLES = IdentityMap[set[str]]()


class UserCode:
    """A function that was passed to a transformation, and what its names meant at that time."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self._bindings = _list_bindings(function)
        for variable in self._bindings:
            if variable.is_assigned:
                _mark_task_variable(variable)

    def check_bindings(self) -> None:
        for variable in self._bindings:
            value = variable.get_current_value()
            if value is variable.value or variable.value is UNBOUND or _is_task_variable(variable):
                continue
            if value is not UNBOUND and not _is_equivalent(variable.value, value):
                raise InputError(_describe_rebinding(variable, self.function))


def find_user_code(arguments: Iterable[Any]) -> tuple[UserCode, ...]:
    return tuple(UserCode(argument) for argument in arguments if is_user_code(argument))


def _mark_task_variable(variable: Variable) -> None:
    _TASK_VARIABLES.evict_unused()
    _TASK_VARIABLES.set(
        variable.scope, {variable.key, *(_TASK_VARIABLES.get(variable.scope) or ())}
    )


def _is_task_variable(variable: Variable) -> bool:
    return variable.key in (_TASK_VARIABLES.get(variable.scope) or ())


def _list_bindings(function: Any) -> list[Variable]:
    """Follow the functions that `function` can call by name, but no data."""
    bindings: list[Variable] = []
    pending, visited = [function], dict[int, Any]()
    while pending:
        value = pending.pop()
        if id(value) in visited:
            continue
        visited[id(value)] = value
        is_class = isinstance(value, type) and is_user_class(value)
        if is_class or isinstance(value, FunctionType | MethodType | partial):
            variables = list(list_variables(value))
            bindings += [v for v in variables if v.scope is not None and not v.is_in_library]
            pending += [variable.value for variable in variables if callable(variable.value)]
        elif is_user_class(type(value)):
            pending.append(type(value))
        elif "__wrapped__" in getattr(value, "__dict__", ()):
            pending.append(value.__wrapped__)
    return bindings


def _is_equivalent(old: Any, new: Any) -> bool:
    """Whether a name was rebound to equal data, or to a new copy of the same function."""
    if isinstance(old, FunctionType) and isinstance(new, FunctionType):
        old_values, new_values = ([v.value for v in list_variables(f)] for f in (old, new))
        return old.__code__ == new.__code__ and [*map(id, old_values)] == [*map(id, new_values)]
    before, after = Hasher().summarize(old), Hasher().summarize(new)
    has_same_references = [*map(id, before.references)] == [*map(id, after.references)]
    return before.digest == after.digest != HANDLE_DIGEST and has_same_references


def _describe_rebinding(variable: Variable, function: Any) -> str:
    name = variable.name
    code = getattr(function, "__code__", None)
    location = f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
    return (
        f"the variable '{name}' was rebound between a transformation and the action that runs it, "
        f"so the function{location} would use the new value. Bind the value to the function, "
        f"as in `lambda x, {variable.key}={name}: ...` or with functools.partial; or compute the "
        "dataset with cache() and an action before rebinding; or build it again afterwards"
    )
