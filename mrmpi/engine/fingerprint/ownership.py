"""Tell the user's code from mrmpi's and from that of installed libraries."""

import os
import sys
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

_PACKAGE_DIRECTORIES = ("site-packages", "dist-packages")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def is_mrmpi_module(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] == "mrmpi"


def is_library_file(path: str) -> bool:
    """Whether `path` belongs to Python or to an installed package."""
    if path.startswith((_STANDARD_LIBRARY, "<frozen ")):
        return True
    return any(directory in path for directory in _PACKAGE_DIRECTORIES)


def is_user_module(module: ModuleType | None) -> bool:
    namespace = getattr(module, "__dict__", {})
    if namespace.get("__name__") == "__main__":
        return True
    path = namespace.get("__file__")
    if not isinstance(path, str) or is_mrmpi_module(namespace.get("__name__")):
        return False
    return not is_library_file(path)


def is_user_class(value_type: type) -> bool:
    return is_user_module(sys.modules.get(value_type.__module__))


def is_user_function(function: FunctionType) -> bool:
    if is_mrmpi_module(function.__globals__.get("__name__")):
        return False
    return not is_library_file(function.__code__.co_filename)


def is_user_code(argument: Any) -> bool:
    """Whether an argument of a transformation can be called, and is not part of mrmpi.

    Functions of libraries count, since they too may modify their input or have side effects.
    """
    if isinstance(argument, partial):
        return any(map(is_user_code, [argument.func, *argument.args, *argument.keywords.values()]))
    if isinstance(argument, MethodType):
        return is_user_code(argument.__func__)
    if isinstance(argument, FunctionType):
        return not is_mrmpi_module(argument.__globals__.get("__name__"))
    return callable(argument) and not is_mrmpi_module(type(argument).__module__)
