"""What a schedule takes, from shapes alone: memory, traffic and time."""

from functools import lru_cache
from math import prod, sqrt
from typing import NamedTuple

from mrmpi.io.grid import Shape, ceil_div, rereading
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.arrays import staggered
from mrmpi.kernels.strassen import halvings
from mrmpi.matmul.cluster import Cluster
from mrmpi.matmul.schedule import A, B, Layout, Schedule

_ROUNDS_IN_FLIGHT = 3
_TEMPORARIES = 4  # what decoding a block, or reading a chunk, may allocate, in its own sizes
_NODES_SAMPLED = 4
_SPEED_OF_A_STEP = 1.1
# What a rank's processor spends on each byte, and then on each event.
_SWEEP_SECONDS, _FILE_SECONDS, _SCATTER_SECONDS = 2e-11, 3e-10, 2e-9
_SHUFFLE_SECONDS, _NEW_MEMORY_SECONDS = 1e-9, 2e-9
_PASS_SECONDS, _ROUND_SECONDS, _BLOCK_SECONDS, _CALL_SECONDS = 3e-3, 5e-4, 5e-5, 1e-6


class Pace(NamedTuple):
    """How a kernel multiplies."""

    depth: int = Arithmetic.depth  # It is near its peak with panels this deep.
    steps: int = 0  # the most of Strassen's, on cubes of side `depth`
    least_half: int = 1  # that such a step may leave

    def speed_at(self, side: float) -> float:
        return _SPEED_OF_A_STEP ** halvings(min(int(side), self.depth), self.least_half, self.steps)


class Problem(NamedTuple):
    rows: int
    inner: int
    columns: int
    ranks: int
    pool_bytes: int  # of each rank
    tile_bytes: int  # the part of the pool that a tile may take
    lane_bytes: int = 8  # of an entry while it is multiplied
    item_bytes: int = 8  # of the widest entry in a file
    grains: tuple[Shape, Shape] = (1, 1), (1, 1)  # the chunks of the files of A and B
    edge: int | None = None  # of a block, if the user chose it
    strips: bool = False  # whether C is best written in wide strips
    fixed_bytes: int = 0  # of each rank's memory, besides the pool
    cluster: Cluster = Cluster()
    mirrored: bool = False  # whether half of the blocks of C are transposes of the others
    pace: Pace = Pace()

    @property
    def per_node(self) -> int:
        return ceil_div(self.ranks, self.cluster.nodes)


class Times(NamedTuple):
    """Seconds of the busiest rank or node. The network works while the ranks compute."""

    compute: float
    network: float
    disk: float
    total: float


def bytes_of_tile(problem: Problem, schedule: Schedule) -> int:
    (rows, columns), lane = schedule.tiles.block, problem.lane_bytes
    return rows * staggered(columns, lane) * lane


def buffer_bytes(problem: Problem, schedule: Schedule) -> int:
    """The most that a rank takes from its pool."""
    lane, widest = problem.lane_bytes, max(problem.lane_bytes, problem.item_bytes, 8)
    block = prod(schedule.block)
    panels = [extent * min(schedule.depth, problem.inner) for extent in schedule.tiles.block]
    in_flight = min(_ROUNDS_IN_FLIGHT, schedule.rounds_per_pass) * sum(panels) * lane
    pieces = [ceil_div(p, n) for p, n in zip(panels, schedule.grid[::-1], strict=True)]
    joined = sum(p for p, n in zip(panels, schedule.grid[::-1], strict=True) if n > 1) * lane
    chunk = _TEMPORARIES * max(map(prod, problem.grains)) * problem.item_bytes
    # A piece that is not lanes already is held twice while it is converted.
    multiplying = in_flight + max(pieces) * problem.item_bytes + chunk
    summands = schedule.blocks_per_sum * block * lane * (schedule.layers > 1)
    workspace = bool(problem.pace.steps) * problem.pace.depth**2 * lane
    return (
        bytes_of_tile(problem, schedule)
        + joined
        + workspace
        + max(multiplying, _TEMPORARIES * block * widest + summands)
    )


def rereadings(problem: Problem, schedule: Schedule) -> tuple[float, float]:
    """How many times a pass reads each chunk of A, and of B, because panels cut across it."""
    (rows, columns), depth = schedule.tiles.block, schedule.depth

    def times(shape: Shape, panel: Shape, grain: Shape) -> float:
        return prod(map(rereading, shape, panel, grain, strict=True))

    return (
        times((problem.rows, problem.inner), (rows, depth), problem.grains[A]),
        times((problem.inner, problem.columns), (depth, columns), problem.grains[B]),
    )


def words(schedule: Schedule) -> int:
    """The most that a rank reads from files or receives, with its share of C."""
    rows, columns = schedule.tiles.block
    return schedule.passes * (schedule.span * (rows + columns) + rows * columns)


def least_words(problem: Problem) -> float:
    """The lower bound on `words`, for any classical product on so many ranks of this memory.

    The first term needs no memory limit: Al Daas, Ballard, Grigori, Kumar and Rouse, SPAA 2022.
    """
    ranks, memory = problem.ranks, (problem.pool_bytes + problem.fixed_bytes) / problem.lane_bytes
    least, middle, most = sorted(problem[:3])
    terms = least * middle * most / ranks
    if ranks * middle <= most:
        touched = most * (middle + least) / ranks + middle * least
    elif ranks * least**2 <= most * middle:
        touched = 2 * sqrt(terms * least) + most * middle / ranks
    else:
        touched = 3 * terms ** (2 / 3)
    return max(touched, 2 * terms / sqrt(memory))


def times(problem: Problem, schedule: Schedule) -> Times:
    (rows, columns), (of_a, of_b) = schedule.tiles.block, rereadings(problem, schedule)
    layout, lane, rounds = schedule.layout, problem.lane_bytes, schedule.rounds_per_pass
    reread = schedule.span * (
        rows * (of_a - 1) / layout.columns + columns * (of_b - 1) / layout.rows
    )
    scattered = problem.strips and schedule.tiles.counts[1] > 1
    overhead = (
        _PASS_SECONDS * schedule.sums_per_pass
        + rounds * (_ROUND_SECONDS + rows * columns * lane * _SWEEP_SECONDS)
        + rounds * (schedule.steps > 1) * rows / layout.columns * _CALL_SECONDS
        + reread * lane * _FILE_SECONDS
        + ceil_div(rows * columns, prod(schedule.block)) * _BLOCK_SECONDS
        + scattered * rows * (_CALL_SECONDS + columns * lane * _SCATTER_SECONDS)
    )
    each = pass_times(problem, layout, (rows, columns), schedule.span, rounds)
    extra = schedule.passes * overhead + buffer_bytes(problem, schedule) * _NEW_MEMORY_SECONDS
    compute, network, disk, total = (schedule.passes * seconds for seconds in each)
    return Times(compute + extra, network, disk, total + extra)


def pass_times(problem: Problem, layout: Layout, tile: Shape, span: float, rounds: int) -> Times:
    """The arithmetic and the traffic of one tile, over `span` of the inner dimension."""
    (rows, columns), cluster, lane = tile, problem.cluster, problem.lane_bytes
    read = span * (rows / layout.columns + columns / layout.rows)
    received = span * (rows + columns) - read + rows * columns * (layout.layers > 1)
    filed = (read + rows * columns / layout.layers) * lane
    # Lanes of half the size go twice as fast.
    rate = cluster.gflops * 1e9 * problem.pace.speed_at(min(*tile, span / rounds)) * 8 / lane
    arithmetic = (2 - problem.mirrored) * rows * columns * span / rate
    compute = arithmetic + filed * _FILE_SECONDS + received * lane * _SHUFFLE_SECONDS
    disk = filed * layout.reducers / cluster.disk
    of_a, of_b, of_c = (n * lane / cluster.network for n in _inflow(layout, problem.per_node))
    panels, sums = span * (of_a * rows + of_b * columns), of_c * rows * columns
    # The first round's panels hide behind nothing, and nor do the sums.
    hidden = min(compute, panels) * (1 - 1 / rounds)
    return Times(compute, panels + sums, disk, compute + panels - hidden + sums + disk)


@lru_cache(maxsize=4096)
def _inflow(layout: Layout, per_node: int) -> tuple[float, float, float]:
    """The panels of A, those of B and the tiles that enter a node by the network."""
    if layout.reducers <= per_node:
        return 0, 0, 0
    flows = []
    for first in range(0, layout.reducers, per_node)[:_NODES_SAMPLED]:
        places = list(map(layout.place, range(first, min(first + per_node, layout.reducers))))
        layers, rows, columns = zip(*places, strict=True)
        stacks = len(set(zip(rows, columns, strict=True)))
        flows.append(
            (
                len(set(zip(layers, rows, strict=True))) - len(places) / layout.columns,
                len(set(zip(layers, columns, strict=True))) - len(places) / layout.rows,
                len(places) * (1 - len(places) / stacks / layout.layers),
            )
        )
    return max(flows, key=sum)
