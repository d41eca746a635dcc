"""The matrices that a command reads, and the names of a graph's vertices."""

from argparse import Namespace
from pathlib import Path

from mrmpi.cli.session import Session
from mrmpi.errors import OutputError
from mrmpi.io.disk import writing
from mrmpi.io.draft import hidden_beside
from mrmpi.io.formats import Location
from mrmpi.io.matrix import Source

_HINTS = "format", "separator", "decimal", "skip_rows", "row_labels", "vertices"


def open_operand(session: Session, options: Namespace, name: str) -> Source:
    return session.open_matrix(name, **{hint: getattr(options, hint) for hint in _HINTS})


class Vertices:
    """A file beside the output, with a line for each row, unless the names just count from 0."""

    def __init__(self, session: Session, options: Namespace, source: Source) -> None:
        self._session, names = session, source.vertices or ()
        target = Location.parse(options.output).path
        self._path = target.with_name(f"{target.name}.vertices")
        self._is_needed = any(name != str(number) for number, name in enumerate(names))
        self._text = "".join(f"{name}\n" for name in names).encode(errors="surrogateescape")
        self._is_input = self._path in source.paths
        self._is_stale = options.overwrite and target.exists() and not self._is_input
        is_same = self._path.is_file() and self._path.read_bytes() == self._text
        if self._is_needed and self._path.exists() and not (is_same or options.overwrite):
            raise OutputError(f"{self._path} exists; pass --overwrite to replace it")

    def write(self) -> None:
        """Collective."""
        self._session.once(self._write)
        if self._is_needed:
            self._session.say(f"{self._path.name} names the rows, one on each line.")

    def _write(self) -> None:
        with writing(str(self._path)):
            if self._is_needed:
                (new := hidden_beside(self._path, "new")).write_bytes(self._text)
                new.replace(self._path)
            elif self._is_stale:  # It named the rows of the result that has been replaced.
                Path.unlink(self._path, missing_ok=True)
