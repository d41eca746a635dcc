"""The examples, on two ranks, against NumPy or known answers."""

import gzip
import os
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from conftest import written

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(python):
    def run(name, *arguments):
        outcome = python("-m", "mrmpi", "run", "-n", 2, EXAMPLES / f"{name}.py", *arguments)
        assert outcome.status == 0, outcome.err
        return outcome.out

    return run


def test_url_frequency(example):
    requests = "".join(
        f'::1 - - [date] "GET {url} HTTP/1.1" 200 5\n' for url in ["/b", "/a", "/c", "/c"]
    )
    Path("log.gz").write_bytes(gzip.compress(f"junk\n{requests}".encode()))
    example("url_frequency", "*.gz", "out")
    assert written("out") == b"/c\t2\n/a\t1\n/b\t1\n"
    assert written("out-unreadable") == b"log.gz\t0\tjunk\n"


def test_reverse_links(example):
    os.mkdir("p")
    Path("p/a").write_text('<a href="x">\n<a href="y"> <a href="x">')
    Path("p/b").write_text('<a href="x">')
    example("reverse_links", "p", "out")
    assert sorted(written("out").splitlines()) == [b"x\tp/a p/b", b"y\tp/a"]


def test_pagerank(example):
    links = np.random.default_rng(0).random((20, 20)) < 0.25
    links[3] = False
    Path("links").write_text("".join(f"{a} {b}\n" for a, b in np.argwhere(links)))
    example("pagerank", "links", "out")
    walks = np.where(links.any(axis=1, keepdims=True), links, 1.0)
    walks /= walks.sum(axis=1, keepdims=True)
    want = np.linalg.solve(np.eye(20) - 0.85 * walks.T, np.full(20, 0.15 / 20))
    got = np.loadtxt(written("out").decode().splitlines())
    assert got[:, 0].tolist() == np.argsort(-want).tolist()
    np.testing.assert_allclose(got[:, 1], np.sort(want)[::-1], rtol=1e-6)


def test_kmeans(example):
    points = np.random.default_rng(0).normal([[0, 0], [30, 0], [0, 30]], size=(200, 3, 2))
    np.savetxt("points.csv", points.reshape(-1, 2), delimiter=",", header="x,y", comments="")
    got = np.loadtxt(example("kmeans", "points.csv", 3).splitlines(), delimiter=",")
    np.testing.assert_allclose(got, points.mean(axis=0), atol=1e-5)


def test_join(example):
    Path("orders.csv").write_text("customer,amount\n1,10\n2,5\n1,2.5\n3,1\n9,7\n")
    Path("customers.csv").write_text("id,name,country\n1,a,IT\n2,b,FR\n3,c,IT\n4,d,DE\n")
    example("join", "orders.csv", "customers.csv", "out")
    got = {row["country"]: row["sales"] for row in pq.read_table("out").to_pylist()}
    assert got == {"IT": 13.5, "FR": 5, None: 7}
