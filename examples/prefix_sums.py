"""Prefix sums in the MR(m, M) model: up a tree with m children to a node, and down it again.

mrmpi run -n 4 prefix_sums.py COUNT M_LOCAL OUT
"""

import sys
from collections.abc import Iterator
from functools import partial

import mrmpi

count, m = int(sys.argv[1]), int(sys.argv[2])
BEFORE = -1  # in place of a child's position: the sum of all that lies before a node
Pair = tuple[int, tuple[int, int]]  # a node, and a child's position and sum


def add_up(node: int, children: Iterator[tuple[int, int]]) -> Iterator[Pair]:
    yield node // m, (node, sum(total for _, total in children))


def hand_down(leaves: bool, _: int, values: Iterator[tuple[int, int]]) -> Iterator[Pair]:
    running = 0
    for child, total in sorted(values):
        if child != BEFORE and leaves:
            model.emit((child, running + total))
        elif child != BEFORE:
            yield child, (BEFORE, running)
        running += total


# A pair is three words, and a reducer gets at most m + 1 of them.
with mrmpi.Context() as mr, mr.model(m, count, bound=6) as model:
    levels = [mr.range(count).map(lambda i: (i // m, (i, i * i)))]
    while m ** len(levels) < count:
        levels.append(model.round(levels[-1], add_up, f"up {len(levels)}"))
    offsets = mr.from_items([])
    while levels:
        pairs = levels.pop().union(offsets)
        offsets = model.round(pairs, partial(hand_down, not levels), f"down {len(levels)}")
    model.output(offsets).sort().write_text(sys.argv[3])
    for cost in model.costs():
        if mr.rank == 0:
            print(f"{cost.name}: {cost.local_words} local words, {cost.aggregate_words} in all")
