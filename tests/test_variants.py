"""The thesis's variants, against the oracle and against its formulas."""

import json
import operator
import os
from math import ceil
from pathlib import Path

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrmpi
from mrmpi.errors import BudgetError
from mrmpi.matmul import Variant, multiply
from mrmpi.matmul.thesis import VariantProduct

FURTHER_ROUNDS = {"a": 1, "b": 2, "c": 0, "d": 2, "e": 0, "f": 2, "d-prime": 0, "f-prime": 0}
# The exponent of m; then K, the exponent of the reducers, and the multiply and sum rounds.
FIGURE_5_2 = [
    (4, 64, 26, 16, 2),
    (8, 64, 22, 4, 1),
    (12, 64, 18, 1, 1),
    (14, 32, 15, 1, 1),
    (16, 16, 12, 1, 1),
    (18, 8, 9, 1, 1),
    (20, 4, 6, 1, 1),
    (22, 2, 3, 1, 1),
    (24, 1, 0, 1, 0),
]


def run(ranks, a, b, variant, semiring="plus-times", out=None, **settings):
    with mrmpi.local(ranks, **settings) as mr:
        product = VariantProduct(mr, a, b, out, semiring, variant=variant)
        return product.run(), product, mr.stats


@pytest.mark.parametrize(("m", "groups", "reducers", "multiplies", "sums"), FIGURE_5_2)
def test_the_plan_is_the_thesiss_table(m, groups, reducers, multiplies, sums, command):
    line = f"matmul --random 4096 --semiring mod:4294967296 -m 2^{m} -M 2^30 --memory 8GiB"
    for choice, further in [("", 0), *((f"--variant {v}", n) for v, n in FURTHER_ROUNDS.items())]:
        plan = json.loads(command(f"{line} {choice} --plan --json").out)
        got = [plan[key] for key in ("K", "reducers", "multiply_rounds", "sum_rounds", "rounds")]
        assert got == [groups, 2**reducers, multiplies, sums, multiplies + sums + further]


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("name", FURTHER_ROUNDS)
def test_rounds_and_records_follow_the_formulas(name, ranks):
    edge, q, groups = [(2, 7, 5), (3, 5, 2), (2, 3, 1), (4, 4, 4), (2, 8, 3)][ranks - 1]
    m, n = edge**2, (edge * q) ** 2
    a, b = np.random.default_rng(ranks).integers(-9, 9, (2, edge * q, edge * q))
    got, product, _ = run(ranks, a, b, Variant(name, m, groups * n))
    oracle.assert_same(got, oracle.product(a, b, "plus-times"))

    each = 1 if name in "ace" else m
    multiplies = [min(groups, q - first) for first in range(0, q, groups)]
    want = [(2 * k + groups * (r > 0)) * n // each for r, k in enumerate(multiplies)]
    want = [2 * n] * {"a": 1, "b": 2, "d": 1, "f": 1}.get(name, 0) + want
    want += [groups * n // m] * (name in ("d", "f"))
    while groups > 1:
        want.append(groups * n // (m if "prime" in name else 1))
        groups = ceil(groups / m)
    assert [cost.records for cost in product.costs] == want
    assert [step.records for step in product.plan.rounds] == want
    first = next(cost for cost in product.costs if cost.name == "multiply 1")
    assert first.groups == q * q * multiplies[0]
    assert first.local_words == 2 * (m // each) * (each + 2)  # with a key and a slot for each


@pytest.mark.parametrize("name", FURTHER_ROUNDS)
@given(
    st.tuples(*[st.integers(1, 11)] * 3),
    st.sampled_from([2, 4, 5, 9, 16, 200]),
    st.integers(1, 6),
    st.sampled_from([*oracle.DEFINITIONS, "mod:4294967296", "mod:2147483647"]),
    st.sampled_from(["int32", "float64"]),
    st.integers(1, 5),
)
def test_any_shape_and_semiring(name, sides, m, groups, semiring, dtype, ranks):
    random = np.random.default_rng(sides)
    a, b = (oracle.small_entries(random, s, dtype, semiring) for s in (sides[:2], sides[1:]))
    variant = Variant(name, m, groups * max(sides) ** 2)
    got, product, _ = run(ranks, a, b, variant, semiring, buffer_bytes=1 << 20)
    oracle.assert_same(got, oracle.product(a, b, semiring))
    for cost, step in zip(product.costs, product.plan.rounds, strict=True):
        assert cost.records <= step.records


@pytest.mark.parametrize("name", ["a", "f", "d-prime"])
def test_awkward_arithmetic_through_spills_and_stores(name):
    random = np.random.default_rng(0)
    variant = Variant(name, 9, 3 * 14**2, materialize=True)
    a, b = random.integers(-9, 9, (14, 14)), random.integers(-9, 9, (14, 14))
    a[0, :2], b[:2] = (2**62, -(2**62)), 5  # The terms overflow, but not their sum.
    a[0, 2:] = 0
    got, _, stats = run(2, a, b, variant, buffer_bytes=24 << 10)
    oracle.assert_same(got, oracle.product(a, b, "plus-times"))
    assert stats.spilled_bytes
    a, b = random.random((2, 14, 14))
    # Here the zero does not cancel a product, so padding would show.
    distances = mrmpi.Semiring(operator.add, lambda x, y: np.hypot(x, y) + 1, 0)
    want = (np.hypot(a[:, :, None], b) + 1).sum(1)
    np.testing.assert_allclose(run(2, a, b, variant, distances)[0], want)
    np.testing.assert_allclose(run(3, a * 1j, b, variant)[0], a * 1j @ b)


@pytest.mark.parametrize("name", ["c", "b", "f-prime"])
def test_large_blocks_round_alike_on_any_ranks(name):
    a, b = np.random.default_rng(1).normal(size=(2, 620, 620))
    variant = Variant(name, 300**2, 2 * 620**2)
    one, _, _ = run(4, a, b, variant)
    three, product, stats = run(3, a, b, variant)
    np.testing.assert_allclose(one, a @ b, atol=1e-10)
    assert one.tobytes() == three.tobytes()
    assert 0.7 < stats.shuffled_bytes / product.plan.shuffled_bytes < 1.3


def test_the_sum_by_block_breaks_the_bound_and_the_sum_by_entry_does_not():
    a = np.ones((32, 32))
    assert run(2, a, a, Variant("f", 16, 8 * 32**2, bound=4))[0][0, 0] == 32
    with pytest.raises(BudgetError, match="'sum 1' takes 144 words, which is 9 times m = 16"):
        run(2, a, a, Variant("f-prime", 16, 8 * 32**2, bound=4))


def test_stored_rounds_have_copies_and_go_after_the_next(monkeypatch):
    from mrmpi.io.folder import FolderDraft

    seen, seal = [], FolderDraft.seal

    def watched(self, files):
        shards = sorted(Path().glob(".*.round-*/result/shard-*"))
        seen.append(({path.parts[0].split(".")[2] for path in shards}, len(shards)))
        assert 3 * sum("copy" not in path.name for path in shards) == len(shards)
        seal(self, files)

    monkeypatch.setattr(FolderDraft, "seal", watched)
    a, variant = np.ones((6, 6)), Variant("d-prime", 4, 36, materialize=True)
    run(2, a, a, variant, out="c.npy", copies=3, checkpoint="saved", checkpoint_every=0)
    assert [sorted(names) for names, _ in seen] == [
        ["round-1"],
        ["round-1", "round-2"],
        ["round-2", "round-3"],
    ]
    assert os.listdir() == ["c.npy"]
    assert (np.load("c.npy") == 6).all()


def test_under_mpi(mpi):
    line = (
        "matmul --random 100 --semiring min-plus --variant d -m 2^6 -M 30000 --materialize --json"
    )
    outcome = mpi(3, "-m", "mrmpi", *line.split())
    assert outcome.status == 0, outcome.err
    report = json.loads(outcome.out)
    assert (report["verified"], report["rounds"]) == (True, 5 + 1 + 2)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("--variant g", "no variant 'g'"),
        ("-m 1", "at least 2"),
        ("-m 2^x", "2^12"),
        ("-M 99", "M must hold one matrix"),
        ("-m 16 --block 4", "follow from m"),
        ("--materialize", "need --variant"),
        ("--random 100000 -m 4", "10000 rounds"),
        ("--random 8192 -m 2^26 --memory 1GiB", "lower m or raise --memory"),
        ("--random 262144 --variant b -m 2^20 -M 2^44", "TiB of disk"),
    ],
)
def test_refusals(options, phrase, command):
    command(f"matmul {options}").assert_refused(phrase)


def test_from_python():
    got = multiply([[1, 2], [3, 4]], [[5], [6]], variant=Variant("e", m=2))
    assert got.tolist() == [[17], [39]]
