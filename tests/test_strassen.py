"""Strassen's steps and packed bits give the plain kernels' results."""

import json
from math import inf, nan

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_products import on_ranks

from mrmpi.errors import InputError, VerificationError
from mrmpi.kernels.bits import PackedBits
from mrmpi.kernels.blas import blas_product
from mrmpi.kernels.integers import ring
from mrmpi.kernels.strassen import Strassen
from mrmpi.matmul import multiply, pacing, tiled

sides = st.tuples(*[st.integers(0, 70)] * 3)


@pytest.fixture
def steps(monkeypatch):
    """Makes tiny products take steps, and lists the levels that they reach."""
    levels, step = set(), Strassen._step
    monkeypatch.setattr(pacing, "_CUBES", (32,))
    monkeypatch.setattr(pacing, "_LEAST_HALF", 2)
    monkeypatch.setattr(tiled.TiledProduct, "_fastest_form", forced_form)
    monkeypatch.setattr(Strassen, "_step", lambda *args: levels.add(args[4]) or step(*args))
    return levels


def forced_form(product, plain, arithmetic):
    paces = pacing.paces(arithmetic, 1, may_round_otherwise=product._strassen)
    return plain._replace(pace=paces[-1])


@pytest.mark.parametrize("lane", ["uint32", "int64", "float32", "complex128"])
@given(sides, st.integers(0, 3), st.integers(0, 99))
def test_any_shape_in_any_ring(lane, sides, count, seed):
    (rows, depth, columns), random = sides, np.random.default_rng(seed)
    size = 2**62 if "int" in lane else 4  # Integers wrap.
    shapes = (rows + 2, columns + 2), (rows, depth), (depth, columns)
    framed, a, b = (random.integers(-size, size, shape).astype(lane) for shape in shapes)
    want, lane = framed.copy(), np.dtype(lane)
    want[1:-1, 1:-1] += a @ b
    Strassen(ring(lane, lane, 0).accumulate, 32, count, 2)(framed[1:-1, 1:-1], a, b)
    np.testing.assert_array_equal(framed, want, strict=True)


def test_three_steps_take_343_products_of_512():
    calls, ones = [], np.ones((32, 32))
    Strassen(lambda c, a, b: calls.append(c.shape), 32, 3, 4)(ones.copy(), ones, ones)
    assert calls == [(4, 4)] * 343


@pytest.mark.parametrize("odd", [inf, -inf, nan, 1.5e308])
def test_an_infinity_spoils_only_its_own_row(odd):
    a, b, c = np.ones((16, 16)), np.eye(16), np.zeros((16, 16))
    a[9, 3] = a[9, 12] = odd
    Strassen(blas_product, 16, 2, 2)(c, a, b)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(c, a @ b)


@pytest.mark.parametrize(
    ("semiring", "size", "levels"),
    [
        ("mod:4294967296", 2**62, {3}),
        ("plus-times", 2**25 - 1, {3}),  # with factors that stay within int32
        ("plus-times", 2**26, {2}),
        ("plus-times", 2**28, set()),
        ("plus-times", 2**19, {2}),  # in float64
        ("plus-times", 2**23, set()),
        ("mod:2147483647", 2**62, set()),
        ("min-plus", 99, set()),
    ],
)
def test_whole_numbers_take_the_steps_that_stay_exact(semiring, size, levels, steps):
    a, b = np.random.default_rng(0).choice([-size, size - 1], (2, 65, 65))
    got = on_ranks(2, a, b, semiring=semiring, verify=True)
    oracle.assert_same(got, oracle.product(a, b, semiring))
    assert steps >= levels
    assert max(steps, default=0) == max(levels, default=0)


def test_floats_take_steps_only_when_asked(steps):
    a = np.triu(np.random.default_rng(0).random((64, 64)))
    assert not np.tril(multiply(a, a), -1).any()
    assert not steps
    np.testing.assert_allclose(multiply(a, a, strassen=True, verify=True), a @ a, 0, 1e-12)
    assert steps


def test_the_check_stays_strict_if_no_step_is_taken(monkeypatch):
    def slightly_wrong(c, a, b):
        blas_product(c, a, b)
        c[1, 1] += 1e-3

    monkeypatch.setattr("mrmpi.kernels.arithmetic.blas_product", slightly_wrong)
    a = np.diag([1e9, 1.0])
    with pytest.raises(VerificationError):
        multiply(a, a, strassen=True, verify=True)


def test_they_need_a_ring():
    with pytest.raises(InputError, match="are for plus-times and mod:Q"):
        multiply([[1]], [[1]], semiring="min-plus", strassen=True)


@pytest.mark.parametrize(("memory", "wanted"), [("8GiB", True), ("400MiB", False)])
def test_the_plan_takes_them_where_there_is_room(memory, wanted, command):
    line = f"matmul --random 16384 --plan --json -n 2 --strassen --memory {memory}"
    assert json.loads(command(line).out)["strassen"] == wanted


@given(st.tuples(*[st.integers(60, 200)] * 3), st.integers(1, 2))
def test_packed_bits(sides, threads):
    (rows, depth, columns), random = sides, np.random.default_rng(sum(sides))
    shapes = (rows, columns + 3), (rows, depth), (depth, columns)
    framed, a, b = (random.random(shape) < 0.07 for shape in shapes)
    want, bits = framed.copy(), PackedBits(np.dtype(bool))
    want[:, :-3] |= a @ b
    bits._BAND_ENTRIES = 5000
    bits.accumulate(framed[:, :-3], a, b, threads)
    np.testing.assert_array_equal(framed.view(np.uint8), want.view(np.uint8))
