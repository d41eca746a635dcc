"""Pass a command's error, with its type, to the mrmpi process that started the command."""

import json
import os
from contextlib import suppress
from pathlib import Path

from mrmpi import errors
from mrmpi.errors import MrmpiError

ERROR_REPORT = "MRMPI_ERROR_REPORT"  # the path of the file to write


def write_error_report(error: MrmpiError) -> None:
    """Do nothing unless the parent process asked for a report."""
    if path := os.environ.get(ERROR_REPORT):
        with suppress(OSError):  # On a full disk, the parent still has standard error.
            Path(path).write_text(json.dumps([type(error).__name__, str(error)]))


def read_error_report(path: Path) -> MrmpiError | None:
    try:
        type_name, message = json.loads(path.read_bytes())
    except OSError, ValueError:
        return None
    error_type: type[MrmpiError] = getattr(errors, type_name, MrmpiError)
    return error_type(message)
