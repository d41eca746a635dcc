"""The order in which to multiply several matrices, or to raise one to a power."""

from collections.abc import Sequence

from mrmpi.errors import InputError

Step = tuple[int, int]  # Its factors: the operands count from 0, and each step's result follows.
MAX_OPERANDS = 100


def steps_for(sides: Sequence[int], power: int = 1) -> list[Step]:
    """The fewest terms for a chain whose operand n has `sides[n]` rows, then repeated squaring.

    >>> steps_for([50, 2, 50, 1]), steps_for([9, 9], power=5)
    ([(1, 2), (0, 3)], [(0, 0), (1, 1), (2, 0)])
    """
    count, steps = len(sides) - 1, list[Step]()
    if count > MAX_OPERANDS:
        raise InputError(f"a chain has at most {MAX_OPERANDS} matrices, not {count}")
    best = {(first, first + 1): (0, 0) for first in range(count)}  # its terms, and where it splits
    for length in range(2, count + 1):
        for first, end in zip(range(count), range(length, count + 1), strict=False):
            best[first, end] = min(
                (best[first, at][0] + best[at, end][0] + sides[first] * sides[at] * sides[end], at)
                for at in range(first + 1, end)
            )

    def multiplied(left: int, right: int) -> int:
        steps.append((left, right))
        return count + len(steps) - 1

    def of_range(first: int, end: int) -> int:
        at = best[first, end][1]
        return multiplied(of_range(first, at), of_range(at, end)) if at else first

    base = result = of_range(0, count)
    for digit in f"{power:b}"[1:]:
        result = multiplied(result, result)
        result = multiplied(result, base) if digit == "1" else result
    return steps
