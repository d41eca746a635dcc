"""k-means on the rows of a CSV file of numbers, a NumPy batch at a time.

mrmpi run -n 4 kmeans.py points.csv 3
"""

import sys
from functools import partial

import numpy as np

import mrmpi

MOST_ROUNDS = 100


def assign(centres: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Key each point by its nearest centre. Summing `(point, 1)` then gives what a mean needs."""
    nearest = np.argmin((centres**2).sum(axis=1) - 2 * points @ centres.T, axis=1)
    return nearest, (points, np.ones(len(points)))


with mrmpi.Context() as mr:
    points = mr.read_csv(sys.argv[1]).map_batches(np.column_stack).cache()
    centres = np.array(points.take(int(sys.argv[2])), float)
    for _ in range(MOST_ROUNDS):
        moved = centres.copy()
        sums = points.map_batches(partial(assign, centres)).reduce_by_key("sum")
        for cluster, (total, count) in sums.collect():
            moved[cluster] = total / count
        if np.allclose(moved, centres):
            break
        centres = moved
    if mr.rank == 0:
        np.savetxt(sys.stdout, centres, "%.6f", ",")
