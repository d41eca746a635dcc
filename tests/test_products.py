"""`multiply` against the oracle, on the in-process runner."""

from math import inf

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mrmpi
from mrmpi.errors import BudgetError, InputError, IntegerOverflowError
from mrmpi.matmul import multiply

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
REALS = ["bool", *INTEGERS, "float16", "float32", "float64"]
MODULI = 2, 7, 256, 65521, 2**31 - 1, 2**32 - 5, 2**32
SEMIRINGS = [*oracle.DEFINITIONS, *(f"mod:{q}" for q in (7, 2**31 - 1, 2**32))]
RANKS = 1, 2, 3, 5, 7

sides = st.tuples(*[st.integers(0, 11)] * 3)
blocks = st.none() | st.integers(1, 6)
seeds = st.integers(0, 2**32)


def types_of(semiring):
    return REALS + ["complex64", "complex128"] * (semiring in ("plus-times", "or-and"))


def on_ranks(ranks, a, b, *arguments, buffer_bytes=None, **options):
    with mrmpi.local(ranks, buffer_bytes=buffer_bytes) as mr:
        return multiply(a, b, *arguments, context=mr, **options)


def operands(seed, sides, dtypes, semiring):
    random = np.random.default_rng(seed)
    shapes = sides[:2], sides[1:]
    return [
        oracle.small_entries(random, s, t, semiring) for s, t in zip(shapes, dtypes, strict=True)
    ]


@pytest.mark.parametrize(("semiring", "dtype"), [(s, t) for s in SEMIRINGS for t in types_of(s)])
@settings(max_examples=max(5, settings().max_examples // 10))
@given(sides, blocks, st.sampled_from(RANKS), seeds)
def test_every_semiring_and_type(semiring, dtype, sides, block, ranks, seed):
    a, b = operands(seed, sides, (dtype, dtype), semiring)
    got = on_ranks(ranks, a, b, semiring=semiring, block=block, verify=True)
    oracle.assert_same(got, oracle.product(a, b, semiring))


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("semiring", SEMIRINGS)
@settings(max_examples=max(6, settings().max_examples // 10))
@given(st.data(), sides, blocks, seeds)
def test_every_rank_count_with_mixed_types_and_little_memory(
    semiring, ranks, data, sides, block, seed
):
    dtypes = data.draw(st.tuples(*[st.sampled_from(types_of(semiring))] * 2))
    a, b = operands(seed, sides, dtypes, semiring)
    got = on_ranks(ranks, a, b, semiring=semiring, block=block, verify=True, buffer_bytes=48 << 10)
    oracle.assert_same(got, oracle.product(a, b, semiring))


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("sides", [(0, 0, 0), (0, 3, 2), (3, 0, 2), (2, 3, 0), (1, 1, 1)])
@pytest.mark.parametrize("semiring", ["plus-times", "min-plus", "or-and"])
def test_empty_shapes_and_more_ranks_than_entries(semiring, sides, ranks):
    a, b = operands(0, sides, ("float64", "float64"), semiring)
    got = on_ranks(ranks, a, b, semiring=semiring, verify=True)
    oracle.assert_same(got, oracle.product(a, b, semiring))


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("sides", [(131, 97, 113), (3, 4001, 5), (2003, 2, 9)])
def test_operands_and_result_larger_than_the_buffers(sides, ranks):
    a, b = operands(1, sides, ("float64", "float64"), "plus-times")
    with mrmpi.local(ranks, buffer_bytes=24 << 10) as mr:
        multiply(a, b, "c.npy", context=mr, verify=True)
    np.testing.assert_array_equal(np.load("c.npy"), a @ b, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_blas_adds_into_a_large_tile(dtype):
    a, b = operands(2, (1100, 1200, 1030), (dtype, dtype), "plus-times")
    np.testing.assert_array_equal(multiply(a, b, verify=True), a @ b, strict=True)


@pytest.mark.parametrize("modulus", MODULI)
@given(sides, blocks, st.sampled_from(["int64", "uint64", "int32"]), seeds)
def test_residues_of_any_size(modulus, sides, block, dtype, seed):
    random, limits = np.random.default_rng(seed), np.iinfo(dtype)
    a, b = (random.integers(limits.min, limits.max, s, dtype) for s in (sides[:2], sides[1:]))
    got = on_ranks(2, a, b, semiring=f"mod:{modulus}", block=block, verify=True)
    oracle.assert_same(got, oracle.product(a, b, f"mod:{modulus}"))


@settings(max_examples=max(60, settings().max_examples))
@given(sides, blocks, st.integers(0, 62), st.integers(-3, 2), seeds)
def test_integers_are_exact_or_refused(sides, block, bits, spare, seed):
    random, total = np.random.default_rng(seed), [24, 53, 63][seed % 3]
    limits = 2**bits, 2 ** min(max(total - bits + spare, 0), 62)
    a, b = (random.integers(-n, n, s) for n, s in zip(limits, (sides[:2], sides[1:]), strict=True))
    want = oracle.product(a, b, "plus-times")
    if all(-(2**63) <= entry < 2**63 for entry in want.flat):
        got = on_ranks(3, a, b, block=block, verify=True)
        assert got.dtype == np.int64
        oracle.assert_same(got, want)
    else:
        with pytest.raises(IntegerOverflowError, match=r"mod:Q.*--dtype float64"):
            on_ranks(3, a, b, block=block)


@pytest.mark.parametrize("semiring", ["min-plus", "max-plus", "max-min"])
@given(sides, blocks, st.integers(20, 61), seeds)
def test_large_integer_weights_are_exact(semiring, sides, block, bits, seed):
    random = np.random.default_rng(seed)
    a, b = (random.integers(-(2**bits), 2**bits, shape) for shape in (sides[:2], sides[1:]))
    got = on_ranks(2, a, b, semiring=semiring, block=block, verify=True)
    oracle.assert_same(got, oracle.product(a, b, semiring))


def test_an_integer_beyond_float64_is_exact():
    assert multiply([[2**53 + 1]], [[1]]).tolist() == [[9007199254740993]]


def test_terms_may_overflow_if_their_sum_does_not():
    assert multiply([[2**62, 2**62, 5]], [[4], [-4], [1]], verify=True).tolist() == [[5]]


@pytest.mark.parametrize(
    ("a", "b", "options"),
    [
        (np.array([[2**63 + 1]], np.uint64), np.array([[3]], np.uint64), {}),
        ([[2**62, 2**62]], [[1], [1]], {}),
        ([[200]], [[2]], {"dtype": "uint8"}),
        ([[-1]], [[2]], {"dtype": "uint64"}),
        ([[2**62]], [[2**62]], {"semiring": "min-plus"}),
    ],
)
def test_overflow_is_an_error(a, b, options):
    with pytest.raises(IntegerOverflowError, match="overflow"):
        multiply(a, b, **options)


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
@pytest.mark.parametrize("block", [1, 2])
def test_the_identity(block, ranks):
    a = [[1, 2, 3], [4, 5, 6], [7, 8, 10]]
    assert on_ranks(ranks, a, np.eye(3, dtype=int), block=block).tolist() == a


@pytest.mark.parametrize("weight", [-1, -(2**60)])
def test_unreachable_integers_stay_unreachable(weight):
    none = np.iinfo(np.int64).max
    graph = [[0, none, none], [none, 0, weight], [none, none, 0]]
    assert on_ranks(2, graph, graph, semiring="min-plus", block=1).tolist() == graph


def test_infinities_of_both_signs():
    got = multiply([[inf, 1], [-inf, 1]], [[-inf], [2]], semiring="min-plus", verify=True)
    assert got.tolist() == [[3], [-inf]]


def test_nan_and_infinity_pass_through_floats():
    a, b = np.array([[np.nan, 1], [inf, 1], [2, 1]]), np.array([[0.0, 1], [1, 1]])
    want = [[np.nan, np.nan], [np.nan, inf], [1, 3]]
    np.testing.assert_array_equal(on_ranks(2, a, b, block=1, verify=True), want)


def test_the_same_plan_gives_the_same_bits():
    a, b = np.random.default_rng(0).normal(size=(2, 6, 400))
    results = {on_ranks(5, a, b.T, block=6).tobytes() for _ in range(4)}
    assert len(results) == 1


@pytest.mark.parametrize(
    ("semiring", "twin", "dtype"),
    [
        (mrmpi.Semiring(min, max, inf), lambda x, y: np.maximum(x, y).min(1), "float32"),
        (
            mrmpi.Semiring(lambda x, y: x ^ y, lambda x, y: x & y, 0),
            lambda x, y: np.bitwise_xor.reduce(x & y, 1),
            "uint16",
        ),
        (
            mrmpi.Semiring(np.maximum, lambda x, y: x - y if x > y else y - x, 0),
            lambda x, y: abs(x - y).max(1),
            "int32",
        ),
        (
            mrmpi.Semiring(np.logaddexp, np.add, -inf),
            lambda x, y: np.log(np.exp(x + y).sum(1)),
            "float64",
        ),
    ],
)
def test_a_users_own_semiring(semiring, twin, dtype):
    random = np.random.default_rng(3)
    a, b = (random.integers(0, 99, shape).astype(dtype) for shape in ((13, 29), (29, 70)))
    got = on_ranks(3, a, b, semiring=semiring, block=8, verify=True)
    np.testing.assert_allclose(got, twin(a[:, :, None], b[None]), 1e-13, strict=True)


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (np.ones((2, 1)), np.ones((3, 2)), {}, r"2x1.*3x2"),
        (np.ones(3), np.ones((3, 2)), {}, "two dimensions"),
        ([[1], [2, 3]], [[1]], {}, "not a matrix"),
        ([["a"]], [[1]], {}, "not supported"),
        (np.ma.array([[1]], mask=True), [[1]], {}, "masked"),
        ([[1.0]], [[np.nan]], {"semiring": "min-plus"}, "B: the matrix holds nan"),
        ([[-1.0]], [[1.0]], {"semiring": "max-times"}, "A: .*negative"),
        ([[1j]], [[1]], {"semiring": "min-plus"}, "complex"),
        ([[1j]], [[1]], {"dtype": "float64"}, "complex"),
        ([[1.5]], [[1]], {"semiring": "mod:7"}, "1.5, which is not an integer"),
        ([[1.5]], [[2]], {"dtype": "int64"}, "1.5, which is not an integer"),
        ([[1]], [[1]], {"semiring": "mod:1"}, "Q must be"),
        ([[1]], [[1]], {"semiring": "minplus"}, "choose from"),
        ([[1]], [[1]], {"block": 0}, "at least 1"),
        ([[1.0]], [[1.0]], {"semiring": mrmpi.Semiring(min, max, 0)}, "not the semiring's zero"),
        ([[1]], [[1]], {"semiring": mrmpi.Semiring(min, lambda x, y: int(x), 9)}, "vectorise"),
    ],
)
def test_bad_input_is_named(a, b, options, message):
    with pytest.raises(InputError, match=message):
        on_ranks(2, a, b, **options)


def test_a_result_too_large_to_return_is_refused():
    with pytest.raises(BudgetError, match="pass out="):
        multiply(np.ones((9000, 1)), np.ones((1, 9000)), memory="256MiB")


def test_the_operands_are_left_alone():
    a = np.arange(12.0).reshape(3, 4)
    a.flags.writeable = False
    np.testing.assert_array_equal(on_ranks(2, a[:, ::2], a[:2], block=2), a[:, ::2] @ a[:2])


@pytest.mark.parametrize("dtype", ["uint8", "uint64"])
def test_a_truth_minus_one_is_negative_as_in_numpy(dtype):
    smaller = mrmpi.Semiring(np.add, lambda x, y: np.where((x > y) - 1 < 0, x, y), 0)
    a, b = np.array([[1], [5]], dtype), np.array([[3]], dtype)
    assert multiply(a, b, semiring=smaller).tolist() == [[1], [3]]
