"""Names that are rebound before their function runs, and ranks that hold different data."""

import decimal
import functools
from pathlib import Path

import numpy as np
import pytest

import mrmpi
from mrmpi.errors import InputError

offset = 0


@pytest.fixture
def mr():
    with mrmpi.local(2) as context:
        yield context


def add_offset(number):
    return number + offset


class OffsetAdder:
    def __call__(self, number):
        return add_offset(number)


TRANSFORMATIONS = {
    "map": lambda data, f: data.map(lambda pair: (pair[0], f(pair[1]))),
    "filter": lambda data, f: data.filter(lambda pair: f(pair[1])),
    "flat_map": lambda data, f: data.flat_map(lambda pair: [(0, f(v)) for v in pair]),
    "map_batches": lambda data, f: data.map_batches(lambda b: (b[0], f(b[1]))),
    "reduce_by_key": lambda data, f: data.reduce_by_key(lambda a, b: f(a + b)),
    "reduce_groups": lambda data, f: data.reduce_groups(lambda k, v: [(k, f(sum(v)))]),
    "partitioner": lambda data, f: data.reduce_by_key("sum", partitioner=lambda k, n: f(k) % n),
    "sort": lambda data, f: data.sort(key=lambda pair: f(pair[1])),
}


@pytest.mark.parametrize("kind", TRANSFORMATIONS)
@pytest.mark.parametrize("function", [add_offset, OffsetAdder(), functools.partial(add_offset)])
def test_a_global_that_is_rebound_before_the_action_is_named(mr, kind, function, monkeypatch):
    data = TRANSFORMATIONS[kind](mr.from_items([(0, 1)]), function).shuffle()
    monkeypatch.setitem(globals(), "offset", 10)
    with pytest.raises(InputError, match="'offset' was rebound"):
        data.collect()


def test_a_loop_variable_is_named_and_the_remedy_works(mr):
    late = early = mr.from_items([0])
    for k in 1, 10, 100:
        late = late.map(lambda x: x + k)  # noqa: B023
        early = early.map(lambda x, k=k: x + k)
    with pytest.raises(InputError, match=r"'k' was rebound.*test_captures.py, line.*k=k"):
        late.write_text("out")
    assert early.collect() == [111]


def test_names_may_be_rebound_once_their_dataset_is_cached_or_done(mr):
    data = mr.from_items([0])
    for k in 1, 10, 100:
        data = data.map(lambda x: x + k).cache()  # noqa: B023
        assert data.map(lambda x: x * k).count() == 1  # noqa: B023
    assert data.collect() == [111]


def test_names_may_be_bound_late_to_equal_values_or_by_tasks(mr):
    def get_model():
        nonlocal model
        model = model or [5]
        return model

    model, data = None, mr.from_items([0])
    for _ in range(2):
        weights = {"a": np.ones(2)}

        def add(x):
            return x + len(weights)  # noqa: B023

        data = data.map(lambda x: add(x) + defined_later + get_model()[0]).map(
            lambda x: x + model[0]
        )
    defined_later = 100
    assert data.collect() == data.collect() == [222]


def test_tasks_get_the_context_variables_of_the_script(mr):
    with decimal.localcontext(prec=40), np.errstate(divide="ignore"):
        results = mr.range(4).map(lambda _: (decimal.Decimal(1) / 3, np.float64(1) / 0)).collect()
    assert results == [(decimal.Decimal("0." + "3" * 40), np.inf)] * 4


def test_rounds_that_build_other_items_on_each_rank_are_refused(mr):
    state = mr.state(np.zeros_like)
    with pytest.raises(InputError, match="from_items differ"):
        state.update_rounds(1, lambda _: mr.from_items([(0, np.random.rand())]), lambda _, v: v)


RANKS_SCRIPT = """
import dataclasses, functools, os, random, tempfile, threading
from pathlib import Path
import numpy as np, scipy.interpolate, scipy.optimize, scipy.sparse, mrmpi
from mrmpi.matmul import multiply

@dataclasses.dataclass
class Config:
    rank: int
    weights: list

class Trainer:
    def __init__(self):
        self.weights, self.epoch_seconds = np.ones(2), []

    def predict(self, number):
        return self.scale(number)

    def scale(self, number):
        return self.weights[0] * number

    def run_epoch(self):
        self.epoch_seconds.append(random.random())
        timings.append(random.random())
        return mr.range(8).map(self.predict).count()

timings = []

def expect_refusal(phrases, action):
    try:
        action()
    except mrmpi.errors.InputError as error:
        assert all(phrase in str(error) for phrase in phrases), error
    else:
        raise AssertionError(phrases)

def capture(value):
    return mr.range(8).map(lambda _: getattr(value, "weights", None)).count()

model = None
def predict(number):
    global model
    if model is None:
        model = np.random.rand(3)
    return number

@functools.cache
def square(number):
    return number * number

with mrmpi.Context() as mr:
    last_differs = np.arange(1_000_000) * (np.arange(1_000_000) < 999_999 + mr.rank)
    for items in [
        [{"id": i} for i in np.roll(range(1000), mr.rank)],
        [Path(f"f{i}") for i in last_differs[-500:]],
        range(10 + mr.rank),
    ]:
        expect_refusal(["from_items", "mr.once"], mr.from_items(items).count)
    for value in [
        last_differs,
        {"a": [[mr.rank]]},
        Config(0, [mr.rank]),
        scipy.optimize.LinearConstraint([[mr.rank]]),
        scipy.interpolate.interp1d([0, 1], [0, mr.rank], "slinear"),
        scipy.sparse.csr_array([[mr.rank + 1]]),
    ]:
        expect_refusal(["'value", "mr.once", "rank_local"], lambda: capture(value))
        assert capture(mr.once(lambda: value)) == capture(mrmpi.rank_local(value)) == 8
    ids = {word: index + mr.rank for index, word in enumerate("abc")}
    expect_refusal(["'ids'"], mr.from_items("abc").map(lambda word: ids[word]).count)
    matrix = np.eye(9) * (mr.rank + 1)
    expect_refusal(["'A'"], lambda: multiply(matrix, np.eye(9), context=mr))
    expect_refusal(["differs"], lambda: mr.read_blocks(matrix).count())
    options = {"scale": 1}
    capture(options)
    options["scale"] += mr.rank
    expect_refusal(["'value'"], lambda: capture(options))

    trainer = Trainer()
    assert trainer.run_epoch() == trainer.run_epoch() == 8
    trainer.weights += mr.rank
    expect_refusal(["'self.weights'"], trainer.run_epoch)

    paths = {Path(f"f{i}") for i in range(100)}
    assert sorted(mr.from_items(paths).collect()) == sorted(paths)
    words = [str(i) for i in range(500)][:: 1 - 2 * mr.rank]
    for value in [
        set(words), dict.fromkeys(words), mr.rank, Path(str(os.getpid())), Config(mr.rank, [1]),
        np.random.default_rng(mr.rank), [random.Random()], {"lock": threading.Lock()},
        tempfile.TemporaryFile(), mr, mr.counter(f"rank {mr.rank}"), [mrmpi.rank_local([mr.rank])],
    ]:
        assert capture(value) == 8
    assert sorted(mr.from_local([mr.rank]).collect()) == [0, 1]
    memo = {}
    for step in range(3):
        holder = {"memo": memo, "step": step}
        squares = mr.range(8).map(predict).map(lambda n: holder["memo"].setdefault(n, square(n)))
        assert sum(squares.collect()) == 140
"""


@pytest.mark.parametrize("runner", [[], ["-m", "mrmpi", "run"]])
def test_ranks_must_agree_on_containers_but_ordinary_programs_run(mpi, runner):
    Path("job.py").write_text(RANKS_SCRIPT)
    outcome = mpi(2, *runner, "job.py")
    assert outcome.status == 0, outcome.err
