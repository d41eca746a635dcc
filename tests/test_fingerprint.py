"""A checkpoint is used only if everything that the job's functions can reach is unchanged."""

import collections
import configparser
import dataclasses
import functools
import gc
import itertools
import logging
import os
import random
import re
import threading
import types
import weakref
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import scipy.spatial

import mrmpi
from mrmpi.engine.fingerprint.hashing import Hasher
from mrmpi.errors import CheckpointError


class InterruptionError(Exception):
    pass


def run_and_interrupt(job):
    """Return what `job(mr)` gave, and leave a checkpoint of it."""
    results = []
    with pytest.raises(InterruptionError), mrmpi.local(2, checkpoint="saved") as mr:  # noqa: PT012
        results.append(job(mr))
        mr.range(1).checkpoint("end")
        raise InterruptionError
    return results[0]


def run_until_it_starts(job):
    try:
        return run_and_interrupt(job)
    except CheckpointError:
        return run_and_interrupt(job)


def is_replayed(job):
    """Whether a second run returns the first one's results. Each task draws a new token."""
    first = run_and_interrupt(job)
    return run_and_interrupt(job) == first


@dataclasses.dataclass
class Item:
    number: int


@dataclasses.dataclass(slots=True)
class SlottedItem:
    number: int

    def __getstate__(self):
        return None


def make_large_array(number):
    values = np.zeros(5_000_000)
    values[1_234_567] = number
    return values


def make_linked_list(number):
    node = Item(number)
    for _ in range(3000):
        node = Item(node)
    return node


def make_config(number):
    config = configparser.ConfigParser()
    config["a"] = {"k": str(number)}
    return config


def make_class(number):
    class Config:
        NUMBER = number

    return Config


def make_module(number):
    module = types.ModuleType("settings")
    module.__file__, module.NUMBER = "settings.py", number
    return module


VALUE_FACTORIES = {
    "regular expression": lambda n: re.compile(str(n)),
    "timedelta": timedelta,
    "date": lambda n: date(2020, 1, n),
    "decimal": Decimal,
    "path": lambda n: Path(str(n)),
    "dataclass": Item,
    "slots that do not pickle": SlottedItem,
    "class attribute": make_class,
    "module": make_module,
    "configparser": make_config,
    "large array": make_large_array,
    "strided array": lambda n: make_large_array(n)[1::2],
    "object array": lambda n: np.array([str(n)], object),
    "masked array": lambda n: np.ma.array([1, 2, 3], mask=np.arange(3) == n),
    "sparse matrix": lambda n: scipy.sparse.csr_array([[n]]),
    "k-d tree": lambda n: scipy.spatial.KDTree(np.arange(200).reshape(100, 2) * n),
    "set of tuples": lambda n: {(n, n)},
    "large dict": lambda n: {i: [i, n * (i == 1990)] for i in range(2000)},
    "large counter": lambda n: collections.Counter({str(i): n * (i == 1990) for i in range(3000)}),
    "many instances": lambda n: [Item(n * (i == 700)) for i in range(1000)],
    "long string": lambda n: "x" * 3_000_000 + str(n),
    "linked list": make_linked_list,
    "bound built-in method": lambda n: {0: n}.get,
    "cached function": lambda n: functools.cache(lambda: n),
    "vectorized function": lambda n: np.vectorize(lambda: n),
    "partial": lambda n: functools.partial(max, n),
    "closures": lambda n: [lambda: 0, lambda: n],
    "dict view": lambda n: {0: n}.values(),
    "rank-local list": lambda n: [mrmpi.rank_local([n])],
    "seeded generator": np.random.default_rng,
    "seeded Random": random.Random,
}


@pytest.mark.parametrize("kind", VALUE_FACTORIES)
def test_a_captured_value_decides_whether_the_checkpoint_is_used(kind):
    def run(number):
        value = VALUE_FACTORIES[kind](number)
        return run_until_it_starts(
            lambda mr: mr.range(1).map(lambda _: (value, os.urandom(8))[1]).collect()
        )

    first = run(1)
    assert run(1) == first
    assert run(2) != first


def sum_state(mr, initial=np.zeros_like, update=lambda _, old: old, value=0):
    state = mr.state(initial)
    records = mr.range(1).map(lambda n: (n, value))
    state.update_rounds(1, lambda _: records, update)
    return state.items().collect()


def update_in_place(mr, number, size):
    table = np.zeros(size)
    lookups = mr.range(1).map(lambda _: table[0])
    lookups.count()
    table[0] = number
    return lookups.collect()


def read_behind_cache(mr, number):
    cached = mr.range(1).map(lambda _: number).cache()
    cached.count()
    return cached.collect()


JOBS = {
    "items": lambda mr, n: mr.from_items([(0, Item(n))]).collect(),
    "functions as items": lambda mr, n: mr.from_items([lambda: n]).map(lambda f: f()).collect(),
    "local items": lambda mr, n: mr.from_local([Path(str(n))]).collect(),
    "array": lambda mr, n: [block.sum() for _, block in mr.read_blocks(np.eye(2) * n).collect()],
    "once": lambda mr, n: mr.once(lambda: n),
    "initial state": lambda mr, n: sum_state(mr, initial=lambda keys: keys + n),
    "update": lambda mr, n: sum_state(mr, update=lambda _, old: old + n),
    "rounds": lambda mr, n: sum_state(mr, update=lambda new, _: new.values, value=n),
    "sort key": lambda mr, n: mr.range(2).sort(key=lambda i: i == n).collect(),
    "sort direction": lambda mr, n: mr.range(2).sort(reverse=n == 2).collect(),
    "reduction": lambda mr, n: (
        mr.range(2).map(lambda i: (0, i)).reduce_by_key(["min", "max"][n - 1]).collect()
    ),
    "reducer": lambda mr, n: mr.from_items([(0, 0)]).reduce_groups(lambda *_: [n]).collect(),
    "cache": read_behind_cache,
    "small array in place": lambda mr, n: update_in_place(mr, n, 1),
    "large array in place": lambda mr, n: update_in_place(mr, n, 5_000_000),
}


@pytest.mark.parametrize("kind", JOBS)
def test_no_part_of_a_job_is_replayed_with_other_data(kind, capsys):
    def run(number):
        with mrmpi.local(2) as mr:
            expected = JOBS[kind](mr, number)
        assert run_until_it_starts(lambda mr: JOBS[kind](mr, number)) == expected
        return expected

    first = run(1)
    assert run_and_interrupt(lambda mr: JOBS[kind](mr, 1)) == first
    assert "not using" not in capsys.readouterr().err
    assert run(2) != first


def test_a_mismatch_names_the_variable_and_keeps_the_checkpoint(capsys):
    def make_job(rate):
        return lambda mr: mr.range(1).map(lambda _: rate).collect()

    run_and_interrupt(make_job(1))
    indexes = list(Path("saved").glob("*/index-*"))
    with pytest.raises(CheckpointError, match="'rate' had another value"):
        run_and_interrupt(make_job(2))
    assert indexes
    assert all(path.exists() for path in indexes)
    assert run_and_interrupt(make_job(2)) == [2]
    assert "not using the checkpoint" in capsys.readouterr().err


READERS = {
    "open": lambda mr: mr.range(1).map(lambda _: Path("value").read_text()).collect(),
    "library function": lambda mr: mr.from_items(["value"]).map(np.loadtxt).map(float).collect(),
    "once": lambda mr: mr.once(functools.partial(np.loadtxt, "value")).tolist(),
    "environment": lambda mr: mr.range(1).map(lambda _: os.getenv("VALUE")).collect(),
    "copied environment": lambda mr: mr.range(1).map(lambda _: {**os.environ}["VALUE"]).collect(),
}


@pytest.mark.parametrize("kind", READERS)
def test_files_and_variables_that_tasks_read_count(kind, monkeypatch, capsys):
    def run(text):
        Path("value").write_text(text)
        monkeypatch.setenv("VALUE", text)
        monkeypatch.setenv("PMI_FD_OF_THIS_LAUNCH", os.urandom(4).hex())
        return run_and_interrupt(READERS[kind])

    first = run("1.5")
    assert run("1.5") == first
    assert "not using" not in capsys.readouterr().err
    assert run("2.5") != first
    assert re.search("(value|VALUE) has changed", capsys.readouterr().err)


def test_a_checkpoint_holds_no_value_of_a_variable(monkeypatch):
    monkeypatch.setenv("TOKEN", "top secret")
    run_and_interrupt(lambda mr: mr.range(1).map(lambda _: len(os.environ["TOKEN"])).collect())
    assert not any(b"top secret" in path.read_bytes() for path in Path("saved").glob("*/*"))


def test_a_file_that_was_absent_counts():
    def read_optional(_):
        try:
            return Path("optional").read_text()
        except FileNotFoundError:
            return None

    assert run_and_interrupt(lambda mr: mr.range(1).map(read_optional).collect()) == [None]
    Path("optional").write_text("now")
    assert run_and_interrupt(lambda mr: mr.range(1).map(read_optional).collect()) == ["now"]


@pytest.mark.parametrize(
    "job",
    [
        lambda mr: mr.range(2).map(lambda n: Path(f"out-{n}").write_text("x")).count(),
        lambda mr: mr.once(lambda: Path("out-1").write_text("x")),
    ],
)
def test_a_file_that_skipped_code_wrote_is_written_again_if_it_is_gone(job):
    run_and_interrupt(job)
    os.unlink("out-1")
    run_and_interrupt(job)
    assert Path("out-1").read_text() == "x"


@pytest.mark.parametrize("uses_state", [False, True])
def test_a_partitioner_that_depends_on_the_hash_seed_never_splits_a_key(uses_state, python):
    Path("job.py").write_text(f"""
import os, signal, time, numpy as np, mrmpi
def make_pairs(number):
    time.sleep(0.03)
    if number == 9 and not os.path.exists("stopped"):
        os.mkdir("stopped")
        os.kill(os.getpid(), signal.SIGTERM)
    return [(str(key), 1) for key in range(20)]
def partition(keys, count):
    return np.array([hash(key) % count for key in keys])
with mrmpi.Context(checkpoint="saved") as mr:
    pairs = mr.range(20, splits=20).flat_map(make_pairs)
    if {uses_state}:
        state = mr.state(lambda keys: [0] * len(keys), partitioner=partition, partitions=5)
        for records in mr.range(1).flat_map(make_pairs), pairs.reduce_by_key("sum"):
            state.update(records, lambda new, old: old)
        print(state.items().count())
    else:
        print(pairs.reduce_batches(lambda g: g.keys, partitioner=partition, partitions=5).count())
""")
    assert python("job.py", env={"PYTHONHASHSEED": "1"}).status == 75
    assert "chose other partitions" in python("job.py", env={"PYTHONHASHSEED": "2"}).err
    assert python("job.py", env={"PYTHONHASHSEED": "3"}).out == "20\n"


class LazyModel:
    instance = None

    def __init__(self):
        self.weights, self.lock, self.log = None, threading.Lock(), logging.getLogger(__name__)

    def predict(self, _):
        if self.weights is None:
            self.weights = np.random.default_rng().random(3)
        LazyModel.instance = LazyModel.instance or [os.urandom(8)]
        return os.urandom(8)


def test_memo_tables_lazy_loads_handles_and_temporary_files_do_not_prevent_resuming():
    def job(mr):
        LazyModel.instance = None
        memo, loaded, model, rng = {}, None, LazyModel(), np.random.default_rng()
        calls, event = itertools.count(), threading.Event()

        def work(number):
            nonlocal loaded
            loaded = loaded or os.urandom(8)
            memo[number] = next(calls), rng.random(), event.is_set(), mr.rank
            Path(name := f"temporary-{number}").write_bytes(model.predict(number))
            token = Path(name).read_bytes()
            os.unlink(name)
            return token

        tokens = mr.range(4).map(work).collect()
        memo["from the script"] = 1
        return tokens + mr.range(4).map(work).collect()

    assert is_replayed(job)


@pytest.mark.parametrize("source", ["Generator", "RandomState", "Random", "random", "np.random"])
def test_a_resumed_job_continues_the_draws_of_its_generator(source):
    def draw_twice(mr, between=lambda: None):
        random.seed(0)
        np.random.seed(0)
        draw = {
            "Generator": np.random.default_rng(0).random,
            "RandomState": np.random.RandomState(0).rand,
            "Random": random.Random(0).random,
            "random": lambda: random.random(),
            "np.random": lambda: np.random.rand(),
        }[source]
        numbers = [*mr.range(3, splits=1).map(lambda _: draw()).collect(), mr.once(draw)]
        mr.range(1).checkpoint("half")
        between()
        return [*numbers, draw(), *mr.range(3, splits=1).map(lambda _: draw()).collect()]

    def interrupt():
        raise InterruptionError

    with mrmpi.local() as mr:
        expected = draw_twice(mr)
    with pytest.raises(InterruptionError), mrmpi.local(checkpoint="saved") as mr:
        draw_twice(mr, interrupt)
    with mrmpi.local(checkpoint="saved") as mr:
        assert draw_twice(mr) == expected
    assert len(set(expected)) == 8


def test_a_large_object_is_hashed_once_and_is_not_kept_alive(monkeypatch):
    sizes, hash_array = [], Hasher._hash_array
    monkeypatch.setattr(
        Hasher, "_hash_array", lambda h, a: sizes.append(a.size) or hash_array(h, a)
    )
    with mrmpi.local(checkpoint="saved", checkpoint_every=float("inf")) as mr:
        table = collections.defaultdict(list, weights=[np.zeros(5_000_000)])
        reference = weakref.ref(table["weights"][0])
        for step in range(5):
            options = {"step": step, "table": table}
            assert mr.range(1).map(lambda _, o=options: o["step"]).collect() == [step]
        assert sizes == [5_000_000]
        del table, options
        for _ in range(2):
            mr.range(1).count()
        gc.collect()
        assert reference() is None
