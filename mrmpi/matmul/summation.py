"""What the check of a product must know about its schedule."""

from typing import NamedTuple

from mrmpi.io.grid import Shape


class Summation(NamedTuple):
    block: Shape  # the smallest part of the result that is computed or written separately
    panel_depth: int  # the number of terms of one entry that the kernel gets at once
    strassen_steps: int = 0
