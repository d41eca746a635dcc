"""`mrmpi apsp`, against Floyd and Warshall's own three loops."""

import json
import os
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import mrmpi
from mrmpi.paths.closure import Closure
from mrmpi.paths.graph import Graph

OPERATIONS = {
    "shortest": (np.minimum, np.add, np.inf, 0),
    "widest": (np.maximum, np.minimum, -np.inf, np.inf),
    "reachable": (np.logical_or, np.logical_and, False, True),
}


def oracle(kind, side, edges):
    add, multiply, zero, one = OPERATIONS[kind]
    best = np.where(np.eye(side), one, zero)
    for u, v, weight in edges:
        best[u, v] = add(best[u, v], True if kind == "reachable" else weight)
    for k in range(side):
        best = add(best, multiply(best[:, k, None], best[k]))
    return best


def random_edges(side, seed):
    """With parallel edges, and with zero and negative weights but no negative cycle."""
    random = np.random.default_rng(seed)
    height, pairs = random.integers(0, 9, side), random.integers(0, side, (2 * side, 2)).tolist()
    edges = [(u, v, int(random.integers(0, 4) + height[u] - height[v])) for u, v in pairs]
    return [*edges, (side - 1, side - 1, 0)]


def write(name, edges):
    Path(name).write_text("".join(f"{u} {v} {weight}\n" for u, v, weight in edges))


@pytest.mark.parametrize("kind", OPERATIONS)
@pytest.mark.parametrize(("ranks", "block"), [(1, 23), (3, 4), (4, 5), (2, 1)])
def test_any_layout_gives_the_oracles_result(kind, ranks, block):
    write("g.ijv", edges := random_edges(23, ranks))
    with mrmpi.local(ranks) as mr:
        closure = Closure(mr, Graph(mr, mr.open_matrix("g.ijv"), kind), str, block)
        blocks = dict(closure.run(lambda *_: None).collect())
    counts = range(closure.blocks.counts[0])
    got = np.block([[blocks[i, j] for j in counts] for i in counts])
    np.testing.assert_array_equal(got, oracle(kind, 23, edges), strict=True)


def test_tiles_spill_when_they_do_not_fit(monkeypatch):
    monkeypatch.setattr("mrmpi.engine.memory.MIN_BUFFER_BYTES", 1)
    write("g.ijv", edges := [(u, v, weight / 2) for u, v, weight in random_edges(150, 0)])
    with mrmpi.local(buffer_bytes=60_000) as mr:
        closure = Closure(mr, Graph(mr, mr.open_matrix("g.ijv"), "shortest"), str, 25)
        closure.run(lambda *_: None).write_blocks("d.npy", (150, 150), "f8", 25)
    assert mr.stats.spilled_bytes
    np.testing.assert_array_equal(np.load("d.npy"), oracle("shortest", 150, edges))


@pytest.mark.parametrize("kind", OPERATIONS)
@pytest.mark.parametrize("scale", [1, 0.1])
def test_a_path_is_real_and_best(kind, scale, command):
    edges = [(u, v, abs(weight) * scale) for u, v, weight in random_edges(30, 1)]
    write("g.ijv", edges)
    edges += [(v, u, weight) for u, v, weight in edges]
    best, (add, multiply, _, value) = oracle(kind, 30, edges), OPERATIONS[kind]
    flag = f"--{kind}" * (kind != "shortest")
    report = json.loads(
        command(f"apsp g.ijv -o d.npy --undirected {flag} --block 7 --json --path 3 17").out
    )
    path = list(map(int, report["path"]))
    assert (path[0], path[-1]) == (3, 17)
    for step in pairwise(path):
        weights = [w if kind != "reachable" else True for *ends, w in edges if tuple(ends) == step]
        value = multiply(value, add.reduce(weights))
    assert value == pytest.approx(best[3, 17]) == report["value"]
    assert sorted(os.listdir()) == ["d.npy", "g.ijv"]


def test_under_mpi_with_names(mpi):
    Path("g.csv").write_text(
        "from;to;km\nPadova;Bologna;115,5\nBologna;San Marino;130\nBari;Bari;1\n"
    )
    line = [
        "-m",
        "mrmpi",
        "apsp",
        "g.csv",
        "--format",
        "edges",
        "-o",
        "d.npy",
        "--block",
        "2",
        "--path",
        "Padova",
    ]
    outcome = mpi(2, *line, "San Marino")
    assert outcome.out == "Padova -> Bologna -> San Marino: 245.5\n", outcome.err
    assert Path("d.npy.vertices").read_text() == "Bari\nBologna\nPadova\nSan Marino\n"
    assert np.load("d.npy")[2].tolist() == [np.inf, 115.5, 0, 245.5]


def test_weight_zero_is_an_edge_and_unreachable_stays_so(command):
    write("a.edges", [(0, 1, 0), (1, 2, 1), (0, 2, 5)])
    assert command("apsp a.edges -o a.npy --path 0 2").out == "0 -> 1 -> 2: 1.0\n"
    none = np.iinfo(int).max
    np.save("b", [[none, none, none], [none, none, -1], [none, none, none]])
    assert command("apsp b.npy -o c.npy --path 0 2").out == "no path from 0 to 2\n"
    assert np.load("c.npy").tolist() == [[0, np.inf, np.inf], [np.inf, 0, -1], [np.inf, np.inf, 0]]


@pytest.mark.parametrize("block", [1, 2, 9])
@pytest.mark.parametrize(
    "edges",
    [[(0, 1, 1), (1, 0, -2)], [(0, 1, 1), (1, 1, -1)], [(0, 2, 1), (2, 1, 1), (1, 0, -2.5)]],
)
def test_a_negative_cycle_is_reported(edges, block, command):
    write("g.edges", edges)
    command(f"apsp g.edges -o d.npy --block {block}").assert_refused("negative cycle")
    assert os.listdir() == ["g.edges"]


def test_doubts_are_refused(command):
    np.save("a", [[0, 1, 0], [0, 0, 1], [0, 0, 0]])
    command("apsp a.npy -o d.npy").assert_refused("--no-edge 0")
    assert command("apsp a.npy -o d.npy --no-edge 0 --path 0 2").out == "0 -> 1 -> 2: 2.0\n"
    np.save("b", [[0, np.nan], [1, 0]])
    command("apsp b.npy -o e.npy").assert_refused("--no-edge nan")
    Path("g.csv").write_text("1,2,5\n2,3,5\n3,1,5\n")
    command("apsp g.csv -o e.npy").assert_refused("--format edges")
    command("apsp g.csv --format edges -o e.npy --path 1 4").assert_refused("no vertex '4'")
    np.save("c", [[0, 1], [np.inf, 0]])
    command("apsp c.npy -o e.npy --widest").assert_refused("--no-edge inf")
    Path("t.csv").write_text("T\n,A,B,C,D\n" + "".join(f"{v},1,1,1,1\n" for v in "BACD"))
    command("apsp t.csv -o e.npy --skip-rows 2").assert_refused("different orders")
    write("z.edges", [(0, 1, 5), (0, 1, 0)])
    assert command("apsp z.edges -o z.npy --no-edge 0 --path 0 1").out == "0 -> 1: 5.0\n"
    write("h.edges", [(0, 1, 2**53 + 1)])
    command("apsp h.edges -o e.npy").assert_refused("rounded")
