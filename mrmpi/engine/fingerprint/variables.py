"""List the variables through which a function, a class or a module reaches other values."""

import dis
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple

from mrmpi.engine.fingerprint.ownership import is_user_class, is_user_function, is_user_module

UNBOUND: Any = object()
BOUND_METHOD_TYPES = (MethodType, BuiltinFunctionType, MethodWrapperType)
_DYNAMIC_LOOKUPS = {"getattr", "vars"}


class Variable(NamedTuple):
    name: str  # as the user would write it
    value: Any
    scope: dict[str, Any] | CellType | None = None  # where it can be rebound, if anywhere
    is_assigned: bool = False  # by the function that uses it, through `global` or `nonlocal`
    is_in_library: bool = False  # a detail of a library's closure, which ranks need not share

    @property
    def key(self) -> str:
        """Its key in `scope`. The functions that share a cell may not agree on a prefix."""
        return self.name.rpartition(".")[2]

    def get_current_value(self) -> Any:
        if isinstance(self.scope, dict):
            return self.scope.get(self.key, UNBOUND)
        return self.value if self.scope is None else _get_cell_value(self.scope)


class _CodeNames(NamedTuple):
    """The names in a code object and in those nested in it, in order of first use."""

    read_globals: dict[str, None]
    assigned_globals: dict[str, None]
    assigned_cells: dict[str, None]
    read_attributes: dict[str, None]
    assigned_attributes: dict[str, None]
    imported_modules: dict[str, None]


_FIELD_BY_OPERATION = {
    "LOAD_GLOBAL": "read_globals",
    "LOAD_NAME": "read_globals",
    "STORE_GLOBAL": "assigned_globals",
    "STORE_DEREF": "assigned_cells",
    "LOAD_ATTR": "read_attributes",
    "IMPORT_FROM": "read_attributes",
    "STORE_ATTR": "assigned_attributes",
    "IMPORT_NAME": "imported_modules",
}


def list_variables(value: Any) -> Iterator[Variable]:
    """Yield the variables of a function, a partial, a bound method, a class or a module."""
    if isinstance(value, FunctionType):
        yield from _list_function_variables(value)
    elif isinstance(value, partial):
        yield Variable("the function of a partial", value.func)
        parameters = getattr(getattr(value.func, "__code__", None), "co_varnames", ())
        is_named = isinstance(value.func, FunctionType) and len(parameters) >= len(value.args)
        for index, argument in enumerate(value.args):
            yield Variable(parameters[index] if is_named else f"argument {index + 1}", argument)
        for keyword, argument in value.keywords.items():
            yield Variable(keyword, argument)
    elif isinstance(value, MethodType):
        yield Variable("the function of a method", value.__func__)
        yield Variable("self", value.__self__)
    elif isinstance(value, BOUND_METHOD_TYPES):
        yield Variable(f"the object of the method {value.__name__}", value.__self__)
    elif isinstance(value, type):
        yield from _list_class_variables(value)
    elif isinstance(value, ModuleType):
        for name, attribute in list(vars(value).items()):
            if not name.startswith("__"):
                yield Variable(f"{value.__name__}.{name}", attribute, vars(value))


def list_attribute_names(function: FunctionType) -> list[str]:
    """The attributes that the user's `function` reads, and the globals, which include `getattr`."""
    if not is_user_function(function):
        return []
    names = _analyze_code(function.__code__)
    return [*names.read_attributes, *names.read_globals]


def _list_function_variables(function: FunctionType) -> Iterator[Variable]:
    code, is_user = function.__code__, is_user_function(function)
    if not (is_user or function.__closure__):
        return
    names = _analyze_code(code)
    parameters = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
    variables = [
        Variable(name, default)
        for name, default in (defaults | (function.__kwdefaults__ or {})).items()
    ]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        variables.append(Variable(name, _get_cell_value(cell), cell, name in names.assigned_cells))
    if not is_user:  # A decorator or a factory: only what it was given can be the user's.
        yield from (variable._replace(is_in_library=True) for variable in variables)
        return
    scope = function.__globals__
    for name in names.read_globals | names.assigned_globals:
        is_assigned = name in names.assigned_globals
        if name in scope or is_assigned:
            variables.append(Variable(name, scope.get(name, UNBOUND), scope, is_assigned))
    for name, attribute in vars(function).items():
        variables.append(Variable(f"{function.__name__}.{name}", attribute))
    for name in filter(sys.modules.__contains__, names.imported_modules):
        variables.append(Variable(name, sys.modules[name]))
    for variable in variables:
        yield from _expand_module(variable, names, ())


def _expand_module(
    variable: Variable, names: _CodeNames, parents: tuple[ModuleType, ...]
) -> Iterator[Variable]:
    """Replace one of the user's modules by those of its attributes that the code names.

    The others may hold anything, such as the start time, and must not count.
    """
    module = variable.value
    if not isinstance(module, ModuleType) or not _may_hold_user_code(module):
        yield variable
        return
    scope = vars(module)
    used_names = [n for n in names.read_attributes | names.assigned_attributes if n in scope]
    if not used_names or not _DYNAMIC_LOOKUPS.isdisjoint(names.read_globals):
        yield variable
        return
    for name in used_names if module not in parents else ():
        is_assigned = name in names.assigned_attributes
        attribute = Variable(f"{variable.name}.{name}", scope[name], scope, is_assigned)
        yield from _expand_module(attribute, names, (*parents, module))


def _may_hold_user_code(module: ModuleType) -> bool:
    is_namespace_package = "__path__" in vars(module) and not vars(module).get("__file__")
    return is_namespace_package or is_user_module(module)


def _list_class_variables(user_class: type) -> Iterator[Variable]:
    for base in filter(is_user_class, user_class.__bases__):
        yield Variable(base.__name__, base)
    for name, attribute in list(vars(user_class).items()):
        if isinstance(attribute, staticmethod | classmethod):
            attribute = attribute.__func__
        elif isinstance(attribute, property):
            attribute = attribute.fget
        elif isinstance(attribute, cached_property):
            attribute = attribute.func
        # Python and its libraries keep their own caches under such names.
        is_reserved = name.startswith("_abc_") or (name.startswith("_") and name.endswith("_"))
        if not is_reserved or (isinstance(attribute, FunctionType) and name != "__annotate_func__"):
            yield Variable(f"{user_class.__name__}.{name}", attribute)


def _get_cell_value(cell: CellType) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return UNBOUND


@lru_cache(maxsize=4096)
def _analyze_code(code: CodeType) -> _CodeNames:
    names = _CodeNames({}, {}, {}, {}, {}, {})
    for instruction in dis.get_instructions(code):
        if field := _FIELD_BY_OPERATION.get(instruction.opname):
            getattr(names, field)[instruction.argval] = None
        elif isinstance(instruction.argval, CodeType):
            for outer, inner in zip(names, _analyze_code(instruction.argval), strict=True):
                outer.update(inner)
    return names
