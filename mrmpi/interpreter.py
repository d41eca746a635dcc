"""Start mrmpi in a Python process that imports nothing from the working directory.

This module runs while that directory is still on `sys.path`, so it imports only `os` and `sys`,
which the interpreter has already loaded.
"""

import os
import sys


def build_command(*arguments: str) -> list[str]:
    """Return the command line that runs `mrmpi ARGUMENTS` with this interpreter and package."""
    # A path instead of -m, since this package may have been found through the working directory.
    entry_point = os.path.join(os.path.dirname(os.path.abspath(__file__)), "__main__.py")
    return [sys.executable, "-P", entry_point, *arguments]


def remove_working_directory_from_path() -> None:
    """Remove the entry that `python -m` puts first on `sys.path`. PYTHONPATH is unaffected."""
    try:
        if not sys.flags.safe_path and sys.path[0] == os.getcwd():
            del sys.path[0]
    except FileNotFoundError:  # Python adds no entry for a deleted working directory.
        pass
