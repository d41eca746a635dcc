"""Rounds of the MR(m, M) model."""

import os
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest
from conftest import written

import mrmpi
from mrmpi.errors import BudgetError

PREFIX_SUMS = Path(__file__).parents[1] / "examples/prefix_sums.py"


def total(key, values):
    yield 0, sum(values)


@pytest.mark.parametrize(("count", "m", "rounds"), [(1000, 10, 5), (1001, 10, 7), (5, 8, 1)])
def test_prefix_sums(count, m, rounds, python):
    outcome = python("-m", "mrmpi", "run", "-n", 2, PREFIX_SUMS, count, m, "out")
    assert outcome.status == 0, outcome.err
    want = enumerate(accumulate(i * i for i in range(count)))
    assert written("out").decode() == "".join(f"{i}\t{s}\n" for i, s in want)
    assert len(outcome.out.splitlines()) == rounds


@pytest.mark.parametrize("materialize", [None, "job"])
@pytest.mark.parametrize("ranks", [1, 3])
def test_each_round_is_measured_once_despite_a_retry(ranks, materialize):
    faults = [OSError()]

    def fragile(key, values):
        if key == 6 and faults:
            raise faults.pop()
        return total(key, values)

    with mrmpi.local(ranks) as mr, mr.model(30, 200, bound=1, materialize=materialize) as model:
        first = model.round(mr.range(100).map(lambda n: (n % 7, n)), fragile, "first")
        assert model.round(first, total).collect() == [(0, 4950)]
        costs = [
            (c.name, c.records, c.groups, c.local_words, c.aggregate_words) for c in model.costs()
        ]
    assert costs == [("first", 100, 7, 30, 200), ("2", 7, 1, 14, 14)]
    assert not faults + os.listdir()


@pytest.mark.parametrize("materialize", [None, "job"])
def test_a_round_that_is_read_again_emits_once(materialize):
    def halve(key, values):
        model.emit(key)
        yield key // 2, sum(values)

    with mrmpi.local(2) as mr, mr.model(10, 100, materialize=materialize) as model:
        pairs = first = model.round(mr.range(4).map(lambda n: (n, 1)), halve)
        while pairs.count() > 1:
            pairs = model.round(pairs, halve)
        assert sorted(model.output(pairs.union(first)).collect()) == [0, 0, 0, 1, 1, 2, 3]
        assert len(model.costs()) == 3


def test_the_bound_holds_for_a_round_that_only_maps():
    with mrmpi.local(2) as mr, pytest.raises(BudgetError, match="'1' takes 11 words"):
        mr.model(10, 10, bound=1).map_round(mr.range(11), abs).count()


def test_words_of_text_arrays_and_objects():
    records = [("k", "123456789"), ("k", np.zeros((2, 3))), ("a longer key", {"x": [1, 2.0]})]
    with mrmpi.local(2) as mr:
        model = mr.model(1, 1)
        model.round(mr.from_items(records), lambda key, values: []).count()
        [cost] = model.costs()
    assert (cost.local_words, cost.aggregate_words) == (3 + 7, 3 + 7 + 5)


@pytest.mark.parametrize(
    ("m", "most", "message"),
    [
        (14, 1000, "a reducer of round 'r' takes 30 words, which is 2.14 times m = 14"),
        (15, 99, "round 'r' takes 200 words, which is 2.02 times M = 99"),
        (15, 100, "the output takes 700 words"),
    ],
)
def test_a_bound_fails_what_exceeds_it(m, most, message):
    with mrmpi.local(2) as mr:
        model = mr.model(m, most, bound=2)
        pairs = mr.range(100).map(lambda n: (n % 7, n))
        last = model.round(pairs, lambda *_: model.emit(np.zeros(100)) or [], "r")
        with pytest.raises(BudgetError, match=message):
            model.output(last)
