"""Where a result goes, and the files that are made on the way."""

import os
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from mrmpi.context import Context
from mrmpi.io.formats import Location, PathName
from mrmpi.io.matrix import Source
from mrmpi.io.output import check_destination


def destination(
    mr: Context, out: PathName | None, overwrite: bool, inputs: Sequence[Source]
) -> Location | None:
    if out is None:
        return None
    target = Location.parse(out)
    check_destination(target, overwrite or mr.may_replace(target.path), inputs)
    return target


def temporary(mr: Context, target: Location | None, suffix: str) -> Path:
    """A name that is never committed. It follows the output's, so a rerun clears its draft."""
    seed = os.fsencode(target.path) if target else os.urandom(8)
    return mr.once(lambda: shared_folder(mr, target) / f"mrmpi-{zlib.crc32(seed):08x}{suffix}")


def shared_folder(mr: Context, target: Location | None) -> Path:
    if target is not None:
        return target.path.parent
    return Path.cwd() if mr.hosts > 1 else mr.scratch or Path(tempfile.gettempdir())
