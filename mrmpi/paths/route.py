"""One best path, from the graph and from each vertex's best value to the goal."""

from collections import deque
from collections.abc import Callable

import numpy as np

from mrmpi.kernels.arrays import Array


def route(
    kind: str, weights_from: Callable[[int], Array], to_goal: Array, start: int, goal: int
) -> list[int]:
    """Its vertices, or none if there is no path. Of the best paths, it has the fewest edges."""
    best = to_goal[start]
    if best == {"shortest": np.inf, "widest": -np.inf, "reachable": False}[kind]:
        return []
    if kind != "shortest":
        return _search(lambda u: np.minimum(weights_from(u), to_goal) >= best, start, goal)

    @np.errstate(invalid="ignore")
    def is_tight(u: int) -> Array:
        through = weights_from(u) + to_goal
        return np.asarray((through <= to_goal[u] + slack) & (through < np.inf))

    # Sums were rounded in another order, so an edge may have to be only nearly tight.
    slack, step = 0.0, float(np.spacing(np.abs(to_goal[np.isfinite(to_goal)]).max(initial=0)))
    while not (path := _search(is_tight, start, goal)) and slack < np.inf:
        slack = 2 * slack + step
    return path


def _search(is_usable: Callable[[int], Array], start: int, goal: int) -> list[int]:
    before, queue = {start: start}, deque([start])
    while queue and goal not in before:
        for vertex in np.flatnonzero(is_usable(u := queue.popleft())).tolist():
            if vertex not in before:
                before[vertex] = u
                queue.append(vertex)
    path = [goal] * (goal in before)
    while path and path[-1] != start:
        path.append(before[path[-1]])
    return path[::-1]
