"""Underflow, integer infinities and rounding never change a result in silence."""

from fractions import Fraction
from itertools import pairwise, product
from math import inf
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import mrmpi
from mrmpi.errors import InputError
from mrmpi.matmul import Variant, multiply

INT32 = np.iinfo(np.int32)


@pytest.mark.parametrize("tiny", [1e-50, 3e-45])  # The second is subnormal in float32.
@pytest.mark.parametrize("variant", [None, Variant("d", 4)])
@pytest.mark.parametrize(
    ("semiring", "dtype", "unit"),
    [
        ("plus-times", "float32", 1),
        ("plus-times", "complex64", 1j),
        ("max-times", "float32", 1),
        (mrmpi.Semiring(np.maximum, np.multiply, 0), "float32", 1),
    ],
)
def test_an_entry_too_small_for_the_dtype_still_counts(semiring, dtype, unit, variant, tiny):
    small, large = np.array([[0, tiny * unit]]), np.array([[1], [1e30]])
    for a, b in (small, large), (large.T, small.T):
        result = multiply(a, b, semiring=semiring, dtype=dtype, variant=variant, verify=True)
        np.testing.assert_allclose(result, (a @ b).astype(dtype), 1e-7, strict=True)


@pytest.mark.parametrize(("dtype", "tiny"), [("float32", 1e-60), ("float16", 1e-10)])
def test_a_chain_keeps_an_entry_too_small_for_the_dtype(dtype, tiny):
    for factors in [tiny, 1.0, 1e4, 1e4], [1e4, 1e4, 1.0, tiny]:
        factors = [*factors, 1e30] if dtype == "float32" else factors
        result = multiply([np.array([[factor]]) for factor in factors], dtype=dtype)
        np.testing.assert_allclose(result, np.array([[np.prod(factors)]], dtype), 1e-3, strict=True)


@pytest.mark.parametrize("dtype", [None, "int32", "int64", "float64"])
@pytest.mark.parametrize("other", ["int32", "int64", "float32"])
def test_max_min_keeps_both_infinities_in_another_dtype(other, dtype):
    a = np.array([[INT32.min], [5], [INT32.max]], np.int32)
    b = np.array([[inf if other == "float32" else np.iinfo(other).max]], other)
    result = multiply(a, b, semiring="max-min", dtype=dtype, verify=True)
    limits = (-inf, inf)
    if result.dtype.kind == "i":
        limits = np.iinfo(result.dtype).min, np.iinfo(result.dtype).max
    assert result.ravel().tolist() == [limits[0], 5, limits[1]]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_an_integer_infinity_in_a_sparse_file_is_no_edge(dtype, command):
    weights = np.array([[0, np.iinfo(dtype).max], [3, 0]], dtype)
    scipy.sparse.save_npz("g.npz", scipy.sparse.csr_array(weights))
    assert multiply("g.npz", "g.npz", semiring="min-plus").tolist() == [[inf, inf], [inf, inf]]
    assert command("apsp g.npz -o d.npy").status == 0
    assert np.load("d.npy").tolist() == [[0, inf], [3, 0]]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_integer_infinity_is_an_edge_of_any_width(dtype, command):
    np.save("g.npy", np.array([[0, np.iinfo(dtype).max], [3, 0]], dtype))
    assert command("apsp g.npy -o d.npy --widest --no-edge=-inf").status == 0
    assert np.load("d.npy").tolist() == [[inf, inf], [3, inf]]


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_matrix_market_records_a_dtype_with_its_own_infinity(dtype, command):
    np.save("g.npy", weights := np.array([[0, np.iinfo(dtype).max], [3, 0]], dtype))
    assert command("convert g.npy -o g.mtx").status == 0
    assert Path("g.mtx").read_text().splitlines()[1] == f"% mrmpi dtype: {dtype}"
    assert scipy.io.mmread("g.mtx").tolist() == weights.tolist()
    assert command("convert g.mtx -o h.npy").status == 0
    np.testing.assert_array_equal(np.load("h.npy"), weights, strict=True)
    assert command("apsp g.mtx -o d.npy").status == 0
    assert np.load("d.npy").tolist() == [[0, inf], [3, 0]]
    Path("e.mtx").write_text(Path("g.mtx").read_text().replace("\n3\n", f"\n{2**40}\n"))
    command("convert e.mtx -o e.npy").assert_refused(f"does not fit {dtype}")


@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize(
    ("add", "law"), [(lambda x, y: y - x, "commutative"), (lambda x, y: abs(x - y), "associative")]
)
def test_an_addition_that_depends_on_the_schedule_is_refused(add, law, dtype):
    ones = np.ones((2, 2), dtype)
    with pytest.raises(InputError, match=f"add is not {law}"):
        multiply(ones, ones, semiring=mrmpi.Semiring(add, np.multiply, 0))


def compute_exact_distances(weights):
    """By Floyd and Warshall's three loops, on fractions."""
    distances = np.array(weights, object)
    for k, i, j in product(range(len(weights)), repeat=3):
        distances[i, j] = min(distances[i, j], distances[i, k] + distances[k, j])
    return distances


def create_zero_cycles(kind, dtype, seed):
    """Fractions on two opposite rings of 12 vertices. Each ring weighs exactly 0."""
    random = np.random.default_rng(seed)
    if kind == "decimal":
        steps = [Fraction(int(n), 100) for n in random.integers(-999, 999, 11)]
        steps.append(-sum(steps))
    else:
        values = (random.random(6) * 10.0 ** random.integers(-12, 6, 6)).astype(dtype).tolist()
        steps = random.permutation([sign * Fraction(v) for v in values for sign in (1, -1)])
    weights = np.where(np.eye(12), 0, np.full((12, 12), inf, object))
    for (u, v), step in zip(pairwise([*range(12), 0]), steps, strict=True):
        weights[u, v], weights[v, u] = step, -step
    return weights


@pytest.mark.parametrize("block", [1, 5, 12])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["decimal", "binary"])
def test_only_a_truly_negative_cycle_is_refused(kind, dtype, block, command):
    weights = create_zero_cycles(kind, dtype, seed=block)
    np.save("g.npy", weights.astype(dtype))
    outcome = command(f"apsp g.npy -o d.npy --block {block} --path 0 6")
    assert outcome.out.startswith("0 -> "), outcome.err
    expected, actual = compute_exact_distances(weights).astype(dtype), np.load("d.npy")
    tolerance = 0 if kind == "decimal" else np.abs(expected).max() * 99 * np.finfo(dtype).eps
    np.testing.assert_allclose(actual, expected, 0, tolerance, strict=True)
    assert not actual.diagonal().any()
    lighter = weights.astype(dtype)
    lighter[3, 4] = np.nextafter(lighter[3, 4], lighter.dtype.type(-inf))
    np.save("h.npy", lighter)
    command(f"apsp h.npy -o e.npy --block {block}").assert_refused("negative cycle")


def test_rounding_returns_to_nearest_after_paths(command):
    np.save("g.npy", create_zero_cycles("binary", "float64", 0).astype(float))
    assert command("apsp g.npy -o d.npy").status == 0
    assert np.float64(1) + 1e-30 == 1


def test_a_negative_cycle_is_reported_with_its_own_weight(command):
    Path("g.edges").write_text("0 1 0.1\n1 2 0.2\n2 0 -0.300001\n")
    command("apsp g.edges -o d.npy").assert_refused("negative cycle", "weighs -1e-06")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_distance_that_overflows_is_not_written_as_unreachable(dtype, command):
    huge = np.finfo(dtype).max
    np.save("g.npy", np.array([[0, huge, inf], [inf, 0, huge], [inf, inf, 0]], dtype))
    command("apsp g.npy -o d.npy").assert_refused(f"beyond {dtype}")
    np.save("h.npy", weights := np.array([[0, huge, huge], [0.1, 0, huge], [huge, huge, 0]], dtype))
    assert command("apsp h.npy -o d.npy").status == 0
    np.testing.assert_array_equal(np.load("d.npy"), weights, strict=True)


def test_ranges_hold_under_mpi(mpi):
    np.save("g.npy", (weights := create_zero_cycles("binary", "float64", 1)).astype(float))
    outcome = mpi(2, "-m", "mrmpi", "apsp", "g.npy", "-o", "d.npy", "--block", "4")
    assert outcome.status == 0, outcome.err
    expected = compute_exact_distances(weights).astype(float)
    np.testing.assert_allclose(np.load("d.npy"), expected, atol=1e-8)
    np.save("a.npy", np.diag(np.full(600, 1e30)))
    np.save("b.npy", np.diag([1.0] * 599 + [1e-50]))  # Only the last rank reads it.
    outcome = mpi(2, "-m", "mrmpi.matmul", "a.npy", "b.npy", "-o", "c.npy", "--dtype", "float32")
    assert outcome.status == 0, outcome.err
    assert np.load("c.npy")[-1, -1] == np.float32(1e-20)
