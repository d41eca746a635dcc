"""MapReduce on MPI. Start with `Context`, or with `mrmpi.matmul.multiply`."""

from importlib import import_module

from mrmpi.errors import MrmpiError

# `python -m` runs this file with the working directory on the path, so it must not import `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from mrmpi.context import Context, local
    from mrmpi.dataset import Dataset
    from mrmpi.io.formats import open_matrix
    from mrmpi.kernels.columns import Repeated
    from mrmpi.kernels.groups import Groups
    from mrmpi.kernels.semirings import Semiring
    from mrmpi.kernels.strings import Strings
    from mrmpi.markers import rank_local

__version__ = "0.5.0"
__all__ = [
    "Context",
    "Dataset",
    "Groups",
    "MrmpiError",
    "Repeated",
    "Semiring",
    "Strings",
    "local",
    "open_matrix",
    "rank_local",
]

# Names load on first use, so that a command can start its ranks without waiting for NumPy.
_HOMES = {
    "Context": "context",
    "local": "context",
    "open_matrix": "io.formats",
    "rank_local": "markers",
    "Dataset": "dataset",
    "Repeated": "kernels.columns",
    "Groups": "kernels.groups",
    "Semiring": "kernels.semirings",
    "Strings": "kernels.strings",
}


def __getattr__(name: str) -> Any:
    if name == "matmul":
        return import_module("mrmpi.matmul")
    if name not in _HOMES:
        raise AttributeError(f"module 'mrmpi' has no attribute '{name}'")
    return getattr(import_module(f"mrmpi.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "matmul"]
