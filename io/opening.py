"""What opening a matrix may need besides its name."""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

from mrmpi.errors import BudgetError, InputError
from mrmpi.sizes import format_bytes

TEXT_FORMATS = "table", "entries", "edges", "adjacency"
# `spread(count, function)` gives `function(n)` for each n below `count`, with the ranks' help.
Spread = Callable[[int, Callable[[int], Any]], list[Any]]


def one_by_one(count: int, function: Callable[[int], Any]) -> list[Any]:
    return list(map(function, range(count)))


class Opening(NamedTuple):
    # What the user has said about a text file.
    format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    row_labels: bool | None = None
    vertices: str | None = None
    # What the job has.
    spread: Spread = one_by_one
    room_bytes: float = inf

    def checked(self) -> Opening:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(
            self.separator or "", self.separator
        )
        if self.format not in (None, *TEXT_FORMATS):
            raise InputError(f"the format is one of {', '.join(TEXT_FORMATS)}, not {self.format!r}")
        if separator is not None and (
            len(separator) != 1 or separator in '"\r\n.+-' or separator.isalnum()
        ):
            raise InputError(f"a separator is tab, space or a mark such as ';', not {separator!r}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"the decimal mark is '.' or ',', not {self.decimal!r}")
        return self._replace(separator=separator)

    def require_room(self, name: str, size_bytes: int) -> None:
        if size_bytes > self.room_bytes:
            raise BudgetError(
                f"{name} can only be read whole, which takes {format_bytes(size_bytes)}, but a "
                f"rank has room for {format_bytes(self.room_bytes)}; raise --memory"
            )
