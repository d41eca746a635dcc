"""Keep environment variables from child processes, while this process can still read them.

A child inherits either the C environment or a copy of `os.environ`. A hidden variable is removed
from the first and left out of every iteration over the second. A lookup by name still finds it,
so a script that reads `os.environ["SLURM_PROCID"]` gets its value.
"""

import os
import re
from collections.abc import Iterator

_hidden_names: set[bytes] = set()


class _Variables(dict[bytes, bytes]):
    """Replaces the storage of `os.environ` and `os.environb`."""

    def __iter__(self) -> Iterator[bytes]:
        return iter([name for name in list(self.keys()) if name not in _hidden_names])

    def __len__(self) -> int:
        return len(self.keys() - _hidden_names)

    def __setitem__(self, name: bytes, value: bytes) -> None:
        _hidden_names.discard(name)  # A variable that the program sets is meant to be inherited.
        super().__setitem__(name, value)


def hide_variables(pattern: re.Pattern[str]) -> None:
    """Hide every variable whose name starts with a match of `pattern`."""
    if not isinstance(vars(os.environ)["_data"], _Variables):
        os.reload_environ()  # MPI_Init sets variables that Python has not seen.
        vars(os.environ)["_data"] = vars(os.environb)["_data"] = _Variables(os.environb)
    for name in list(filter(pattern.match, os.environ)):
        _hidden_names.add(os.fsencode(name))
        os.unsetenv(name)


def _delete_hidden_variables() -> None:
    while _hidden_names:
        os.environb.pop(_hidden_names.pop(), None)


os.register_at_fork(after_in_child=_delete_hidden_variables)
