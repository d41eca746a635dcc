"""Plans and schedules, which are pure and so can be checked for any size."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrmpi.engine.memory import Limits
from mrmpi.errors import BudgetError
from mrmpi.matmul.cluster import Cluster
from mrmpi.matmul.costs import Problem, buffer_bytes, least_words, times, words
from mrmpi.matmul.planner import plan
from mrmpi.matmul.schedule import A

MIB = 1 << 20


def problem(sides, ranks, pool_bytes, **options):
    return Problem(*sides, ranks, pool_bytes, pool_bytes * 4 // 5, **options)


grains = st.tuples(st.integers(1, 4), st.integers(1, 4))


@settings(max_examples=max(150, settings().max_examples))
@given(
    st.tuples(*[st.integers(0, 25)] * 3),
    st.integers(1, 12),
    st.integers(3000, 20_000),
    st.none() | st.integers(1, 4),
    st.tuples(grains, grains),
    st.booleans(),
    st.integers(1, 4),
)
def test_a_schedule_makes_each_term_once_and_reads_each_entry_once_a_pass(
    sides, ranks, pool_bytes, edge, grains, strips, nodes
):
    given_problem = problem(sides, ranks, pool_bytes, edge=edge, grains=grains, strips=strips)
    schedule = plan(given_problem._replace(cluster=Cluster(nodes)))
    assert schedule.reducers <= ranks
    assert buffer_bytes(given_problem, schedule) <= pool_bytes
    terms, written, sent = np.zeros(sides, int), Counter(), 0
    for number in range(schedule.passes):
        reads, holders = [np.zeros(sides[:2], int), np.zeros(sides[1:], int)], set()
        for round_number in range(schedule.rounds_per_pass):
            received = np.zeros((schedule.reducers, 2), object)
            for reducer, operand in np.ndindex(received.shape):
                received[reducer, operand] = np.zeros_like(reads[operand])
            for reader in range(schedule.reducers):
                for operand, region, reducers in schedule.pieces(number, round_number, reader):
                    reads[operand][region] += 1
                    sent += reads[operand][region].size * len(set(reducers) - {reader})
                    holders |= set(reducers)
                    for reducer in reducers:
                        received[reducer, operand][region] += 1
            for a, b in received:
                terms += a[:, :, None] * b[None]
        assert max(counts.max(initial=0) for counts in reads) <= 1
        written.update(position for r in holders for position, _ in schedule.blocks(number, r))
    assert (terms == 1).all()
    blocks = [
        range(-(-side // edge)) for side, edge in zip(sides[::2], schedule.block, strict=True)
    ]
    assert written == dict.fromkeys(product(*blocks), schedule.layers)
    assert sent + sides[0] * sides[2] * (schedule.layers - 1) == schedule.shuffled_entries


@given(st.tuples(*[st.integers(1, 10**7)] * 3), st.integers(1, 600), st.integers(12, 9000))
def test_any_product_gets_a_plan_that_fits(sides, ranks, mebibytes):
    given_problem = problem(sides, ranks, mebibytes * MIB, strips=True)
    assert buffer_bytes(given_problem, plan(given_problem)) <= mebibytes * MIB


def test_memory_does_not_grow_with_the_inner_dimension():
    short, long = (problem((256, inner, 256), 2, 900 * MIB, edge=256) for inner in (4096, 2**30))
    assert buffer_bytes(short, plan(short)) == buffer_bytes(long, plan(long))


@pytest.mark.parametrize(
    ("sides", "layout"),
    [
        ((32768, 32768, 32768), (4, 4, 1)),
        ((10**6, 100, 100), (16, 1, 1)),
        ((100, 10**7, 100), (1, 1, 16)),
    ],
)
def test_the_grid_follows_the_shape(sides, layout):
    schedule = plan(problem(sides, 16, 900 * MIB))
    assert (*schedule.grid, schedule.layers) == layout


def test_panels_follow_the_chunks_of_a_file():
    schedule = plan(problem((9000, 9000, 9000), 4, 900 * MIB, grains=((300, 300), (300, 300))))
    assert schedule.depth % 300 == 0
    assert next(schedule.pieces(0, 0, 0)).region[A].stop % 300 == 0


def test_a_block_that_cannot_fit_is_refused():
    with pytest.raises(BudgetError, match="lower --block"):
        plan(problem((9000, 9000, 9000), 2, 100 * MIB, edge=4096))


def on_cluster(sides, ranks, **rates):
    limits = Limits.of_memory(1200 * 10**6)
    room = limits.pool_bytes, limits.lasting_bytes
    cluster = Cluster(max(1, ranks // 4), **rates)
    return Problem(
        *sides, ranks, *room, strips=True, fixed_bytes=limits.fixed_bytes, cluster=cluster
    )


@pytest.mark.parametrize("ranks", [4, 16, 60, 10_000])
@pytest.mark.parametrize(
    "sides", [(65536,) * 3, (300_000,) * 3, (10**8, 2000, 2000), (2000, 10**8, 2000)]
)
def test_traffic_is_near_the_lower_bound(sides, ranks):
    given_problem = on_cluster(sides, ranks)
    assert 1 <= words(plan(given_problem)) / least_words(given_problem) <= 1.5


@pytest.mark.parametrize(
    ("sides", "ranks", "expected"),
    [
        ((8000, 8000, 8000), 8, 3 * 4000**2),  # a cube for each rank
        ((400, 10, 10), 4, 2 * 100 * 10 + 10 * 10),  # a quarter of A and of C, and all of B
        ((1000, 10, 1000), 4, 500**2 + 2 * 500 * 10),  # a square of C, and its panels
        ((10**6,) * 3, 1, 2 * 10**18 / (150 * 10**6) ** 0.5),  # held back by memory
    ],
)
def test_the_lower_bound(sides, ranks, expected):
    assert least_words(on_cluster(sides, ranks)) == pytest.approx(expected)


def test_a_prediction_follows_the_slowest_resource():
    def predicted(**rates):
        given_problem = on_cluster((32768,) * 3, 16, **rates)
        return times(given_problem, plan(given_problem)).total

    matrix_bytes = 8 * 32768**2
    assert predicted(gflops=1) == pytest.approx(2 * 32768**3 / 16e9, rel=0.01)
    assert predicted(disk=1e6) == pytest.approx(3 * matrix_bytes / 1e6, rel=0.01)
    # At best, four nodes each get a quarter of two matrices from the others.
    assert predicted(network=1e5) == pytest.approx(matrix_bytes / 2 / 1e5, rel=0.01)
