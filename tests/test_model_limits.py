"""The model neither repeats its output nor overlooks the size of a value."""

from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

import mrmpi
from mrmpi.errors import BudgetError


def test_a_second_read_of_a_round_that_runs_once_is_refused():
    with mrmpi.local(2) as mr, mr.model(m=10, M=1000) as model:
        pairs = mr.range(4).map(lambda n: (n % 2, n))
        sums = model.round(pairs, lambda key, values: [(key, sum(values))], once=True)
        assert sums.count() == 2
        with pytest.raises(mrmpi.MrmpiError, match="read twice"):
            sums.count()


@pytest.mark.parametrize(
    "value", [SimpleNamespace(data=np.zeros(100)), deque(range(100)), bytearray(800)]
)
def test_the_bound_holds_for_any_value(value):
    with mrmpi.local() as mr, mr.model(m=10, M=1000, bound=2) as model:
        counts = model.round(mr.from_items([(0, value)]), lambda key, _: [(key, 1)])
        with pytest.raises(BudgetError, match="times m = 10"):
            counts.collect()


def test_each_of_several_fused_map_rounds_is_checked_against_the_bound():
    with mrmpi.local(2) as mr, mr.model(100, 100, bound=1) as model:
        pairs = model.map_round(mr.range(500).map(lambda n: (n, n)), take_first, "wide", once=True)
        for _ in range(3):
            pairs = model.map_round(pairs, take_first, once=True)
        with pytest.raises(BudgetError, match="round 'wide'"):
            model.round(pairs, lambda key, values: []).count()


def take_first(batch):
    return batch[0][:1], batch[1][:1]
