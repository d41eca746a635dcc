"""Choose the fastest schedule that fits in memory and moves little data, from shapes alone."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from math import gcd, inf, isqrt, lcm, prod

from mrmpi.errors import BudgetError
from mrmpi.io.grid import Grid, Shape, ceil_div, default_block
from mrmpi.matmul.costs import (
    Problem,
    buffer_bytes,
    bytes_of_tile,
    least_words,
    pass_times,
    times,
    words,
)
from mrmpi.matmul.schedule import A, B, Layout, Schedule
from mrmpi.sizes import format_bytes

_EDGES, _LAST_RESORTS = (512, 256, 128, 64, 32, 16), (8, 4, 2, 1)
_SHALLOWER = 256, 192, 128, 96  # Panels that leave more room for tiles than the usual ones do.
_MIN_ROUND_BYTES = 8 << 20
_STRIP_BYTES = 2 << 20
_GRIDS_RANKED, _GRIDS_TRIED = 24, 4
_NEAR_THE_BOUND, _NEAR_THE_BEST = 1.45, 1.05


@lru_cache(maxsize=16)
def plan(problem: Problem) -> Schedule:
    if problem.edge is not None:
        attempts: list[Sequence[int]] = [[problem.edge]]
    else:
        native = {edge for grain in problem.grains for edge in grain if 1 < edge <= 4 * _EDGES[0]}
        attempts = [[*_EDGES, *sorted(native)], _LAST_RESORTS]
    smallest = []
    for edges in attempts:
        tried = list(_candidates(problem, edges, _quick_sizes))
        if fitting := [schedule for schedule in tried if _fits(problem, schedule)]:
            enough = _NEAR_THE_BOUND * least_words(problem)
            if words(best := _choose(problem, fitting, enough)) <= enough or not best.passes:
                return best
            return _choose(problem, [*fitting, *_candidates(problem, edges, _snug_sizes)], enough)
        smallest += [buffer_bytes(problem, schedule) for schedule in tried]
    raise BudgetError(
        f"the product needs {format_bytes(min(smallest))} of buffers on each rank, but there is "
        f"room for {format_bytes(problem.tile_bytes)}; raise --memory"
        + " or lower --block"
        * (problem.edge is not None)
    )


def _choose(problem: Problem, schedules: Sequence[Schedule], enough: float) -> Schedule:
    """The fastest of those whose traffic is low `enough`, or else is nearly the lowest."""
    if (least := min(map(words, schedules))) > enough:
        enough = _NEAR_THE_BEST * least
    frugal = (schedule for schedule in schedules if words(schedule) <= enough)
    return min(frugal, key=lambda schedule: times(problem, schedule).total)


def _fits(problem: Problem, schedule: Schedule) -> bool:
    tile_fits = bytes_of_tile(problem, schedule) <= problem.tile_bytes
    return tile_fits and buffer_bytes(problem, schedule) <= problem.pool_bytes


def _candidates(
    problem: Problem,
    edges: Sequence[int],
    sizes: Callable[[Problem, Grid, Layout], Iterator[Schedule]],
) -> Iterator[Schedule]:
    shape = problem.rows, problem.columns
    grids = {Grid.of(shape, problem.edge or default_block(shape, edge)): edge for edge in edges}
    for blocks, edge in grids.items():
        for layout in _promising_layouts(problem, blocks):
            for schedule in sizes(problem, blocks, layout):
                yield schedule._replace(edge=edge)


def _promising_layouts(problem: Problem, blocks: Grid) -> list[Layout]:
    """The few that look fastest, those that move least, and the fastest with one layer."""
    down, across = (max(count, 1) for count in blocks.counts)
    steps = max(1, ceil_div(problem.inner, problem.edge or _EDGES[-1]))
    layouts = {
        Layout(min(rows, down), min(problem.ranks // layers // rows, across), min(layers, steps))
        for layers in _quotients(problem.ranks)
        for rows in _quotients(problem.ranks // layers)
    }
    area = max(1, problem.tile_bytes // problem.lane_bytes)

    def passes_and_tile(layout: Layout) -> tuple[int, Shape]:
        """Roughly, with tiles that are as square as they can be."""
        rows = ceil_div(down, layout.rows) * blocks.block[0]
        columns = ceil_div(across, layout.columns) * blocks.block[1]
        cuts = ceil_div(rows, max(isqrt(area), area // columns))
        more = ceil_div(ceil_div(rows, cuts) * columns, area)
        return cuts * more, (ceil_div(rows, cuts), ceil_div(columns, more))

    def rough_words(layout: Layout) -> float:
        passes, tile = passes_and_tile(layout)
        return passes * (problem.inner / layout.layers * sum(tile) + prod(tile))

    def rough_seconds(layout: Layout) -> float:
        (passes, tile), span = passes_and_tile(layout), problem.inner // layout.layers
        rounds = span // problem.pace.depth + 1
        return passes * pass_times(problem, layout, tile, span, rounds).total

    # In a tie, more rows win: their tiles are longer runs of a file.
    frugal = sorted(sorted(layouts, reverse=True), key=rough_words)
    flat = [layout for layout in frugal if layout.layers == 1]
    fast = sorted(
        sorted({*frugal[:_GRIDS_RANKED], *flat[:_GRIDS_TRIED]}, reverse=True), key=rough_seconds
    )
    fast_and_flat = next(layout for layout in fast if layout.layers == 1)
    return list(dict.fromkeys([*fast[:_GRIDS_TRIED], fast_and_flat, *frugal[:2]]))


def _quotients(count: int) -> set[int]:
    return {count // divisor for divisor in range(1, count + 1)}


def _quick_sizes(problem: Problem, blocks: Grid, layout: Layout) -> Iterator[Schedule]:
    """Those that fit, for as long as shrinking pays; or else the smallest."""
    # Tiles as wide as C are written in long runs, so try to keep them that wide.
    for widening in (1, 8) if problem.strips and layout.columns == 1 else (1,):
        least = inf
        for schedule in _shrinking(problem, blocks, layout, widening):
            if _fits(problem, schedule):
                if (seconds := times(problem, schedule).total) > 1.1 * least:
                    break
                if seconds < least:
                    least = seconds
                    yield schedule
        if least == inf:
            yield schedule


def _shrinking(problem: Problem, blocks: Grid, layout: Layout, widening: int) -> Iterator[Schedule]:
    """Start with one pass, and cut the longest side until nothing is left to cut."""
    passes, depth_limit = [1, 1], max(problem.inner, 1)
    while True:
        yield (schedule := _schedule(problem, blocks, layout, depth_limit, *passes))
        # Without Strassen's steps, deep panels save less than wide tiles do.
        rows, columns = (
            extent * (extent > edge)
            for extent, edge in zip(schedule.tiles.block, blocks.block, strict=True)
        )
        depth = schedule.depth * (problem.edge is None and schedule.depth > 1)
        depth *= 1 if problem.pace.steps else 2
        if not any(sides := [rows, columns / widening, depth]):
            return
        if (longest := sides.index(max(sides))) == 2:
            depth_limit = schedule.depth // 2
        else:
            passes[longest] += 1 + passes[longest] // 4


def _snug_sizes(problem: Problem, blocks: Grid, layout: Layout) -> Iterator[Schedule]:
    """For heights about that of a square, the widest tile that fits."""
    side = isqrt(problem.tile_bytes // problem.lane_bytes)
    tall = problem.rows / layout.rows / max(side, side**2 * layout.columns / problem.columns)
    cuts = range(1, ceil_div(blocks.counts[1], layout.columns) + 1)
    for down in {int(tall * factor) + 1 for factor in (0.6, 0.8, 1, 1.15, 1.3, 1.6, 2.2)}:
        for depth in problem.pace.depth, *_SHALLOWER:
            yield from _first_to_fit(
                problem, partial(_schedule, problem, blocks, layout, depth, down), cuts
            )


def _first_to_fit(problem: Problem, cut: Callable[[int], Schedule], cuts: range) -> list[Schedule]:
    place = bisect_left(cuts, True, key=lambda count: _fits(problem, cut(count)))
    return [s for s in map(cut, cuts[place : place + 1]) if _fits(problem, s)]


def _schedule(
    problem: Problem, blocks: Grid, layout: Layout, depth_limit: int, *passes: int
) -> Schedule:
    height, width = (
        max(1, ceil_div(blocks.counts[x], layout[:2][x] * passes[x])) * blocks.block[x]
        for x in (0, 1)
    )
    tiles, inner = Grid.of(blocks.shape, (height, width)), max(problem.inner, 1)
    if problem.edge is None:
        wanted = max(
            problem.pace.depth, _MIN_ROUND_BYTES // (sum(tiles.block) * problem.lane_bytes)
        )
        depth = _even_depth(problem, min(wanted, depth_limit), layout.layers, depth_limit)
    else:
        depth = min(problem.edge, inner)
    layers = min(layout.layers, ceil_div(inner, depth))
    block = blocks.block
    # Layers share out the blocks to sum, so they need many.
    if problem.strips and (layers == 1 or prod(tiles.block) > layers * _STRIP_BYTES):
        height, width = block[0], tiles.block[1]
        while height % 2 == 0 and height * width * 8 > min(_STRIP_BYTES, problem.pool_bytes // 32):
            height //= 2
        block = height, width
    rows, columns = (max(1, min(layout[:2][x], tiles.counts[x])) for x in (0, 1))
    patch = _patch(rows, columns, tiles.block, problem.per_node * (problem.cluster.nodes > 1))
    layout = Layout(rows, columns, layers, patch)
    return Schedule(tiles, block, 0, problem.inner, depth, layout, problem.grains)


def _patch(rows: int, columns: int, tile: Shape, per_node: int) -> Shape:
    """The reducers of one node, chosen so that they share as many panels as they can."""
    heights = {gcd(rows, per_node, height) for height in range(1, min(rows, per_node) + 1)}
    patches = [(height, gcd(columns, per_node // height)) for height in sorted(heights)]
    return min(patches, key=lambda p: tile[0] / p[1] + tile[1] / p[0], default=(1, 1))


def _even_depth(problem: Problem, wanted: int, layers: int, limit: int) -> int:
    """A depth near `wanted` that gives the layers equal rounds, and that cuts no chunk."""
    inner = max(problem.inner, 1)
    depth = ceil_div(inner, layers * ceil_div(inner, layers * wanted))
    chunks = problem.grains[A][1], problem.grains[B][0]
    for quantum in lcm(*chunks), max(chunks), min(chunks):
        aligned = min(ceil_div(depth, quantum) * quantum, inner)
        if aligned <= min(limit, 4 * max(depth, problem.pace.depth)):
            return aligned
    return depth
