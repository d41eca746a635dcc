"""Tables for a terminal."""

from collections.abc import Sequence

_WIDEST = 100


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """A cell is one line, and holds nothing that a terminal would act on."""
    cells = [[_printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip(), flush=True)


def _printable(text: str) -> str:
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: _WIDEST + 1])
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST - 3]}..."
