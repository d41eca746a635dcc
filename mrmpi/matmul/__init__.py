"""Matrix products over any semiring, of any size. Start with `multiply`."""

from importlib import import_module

# `python -m` runs this file with the working directory on the path, so it must not import `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from mrmpi.matmul.api import multiply
    from mrmpi.matmul.variants import Variant

__all__ = ["Variant", "multiply"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `python -m mrmpi.matmul -n 4` need not wait for NumPy.
    if name not in __all__:
        raise AttributeError(f"module 'mrmpi.matmul' has no attribute '{name}'")
    return getattr(import_module("mrmpi.matmul.api"), name)
