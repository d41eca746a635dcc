"""The look of every plot. Nothing here needs a screen."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

# Okabe and Ito's colours, which most colour-blind readers can tell apart, and two more.
COLOURS = [
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#f0e442"),
    *("#332288", "#882255", "#000000"),
]
GREY = "#c8c8c8"
_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "mrmpi",
}


@contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    """Draw and save it inside the `with`."""
    with rc_context(_STYLE):
        yield Figure((width, height))


def literal(text: str) -> str:
    """A user's text, which Matplotlib must not read as mathematics, or hide from a legend."""
    printable = "".join(c if c.isprintable() else "?" for c in text)
    return " " * text.startswith("_") + printable.replace("$", r"\$")
