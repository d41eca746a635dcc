"""A function may modify any record that it gets or returns, and Python objects obey the budget."""

import json
import os
import re
from pathlib import Path

import mutations
import numpy as np
import pytest

import mrmpi
from mrmpi.errors import BudgetError, JobError
from mrmpi.kernels.collector import collect_batches
from mrmpi.kernels.columns import size_bytes, to_list


@pytest.fixture(params=[1, 3])
def mr(request):
    with mrmpi.local(request.param) as context:
        yield context


@pytest.mark.parametrize("first_seed", range(0, 160, 20))
def test_random_pipelines_equal_plain_python_on_deep_copies(first_seed):
    for seed in range(first_seed, first_seed + 20):
        with mrmpi.local(1 + seed % 3, **mutations.choose_settings(seed)) as mr:
            mutations.check_seed(mr, seed)


def test_random_pipelines_under_mpi(mpi):
    outcome = mpi(2, mutations.__file__, 200, 215)
    assert outcome.status == 0, outcome.err


def test_numeric_batches_are_private(mr):
    def double(batch):
        batch *= 2
        return batch

    def yield_one_buffer(_):
        buffer = np.zeros((2, 3))
        for value in range(3):
            buffer[...] = value
            yield buffer

    cached = mr.range(4).cache()
    assert cached.map_batches(double).map_batches(double).collect() == [0, 4, 8, 12]
    assert cached.map_partitions(lambda b: map(double, b), batches=True).count() == 4
    assert cached.collect() == [0, 1, 2, 3]
    rows = mr.range(1).map_batches(yield_one_buffer).cache()
    assert rows.map(double).count() == 6
    assert [row[0] for row in rows.collect()] == [0, 0, 1, 1, 2, 2]
    twins = mr.range(3).map_batches(lambda n: (n, n)).map_batches(lambda b: (double(b[0]), b[1]))
    assert twins.collect() == [(0, 0), (2, 1), (4, 2)]


def test_blocks_are_private(mr):
    matrix = np.ones((4, 2))
    blocks = mr.read_blocks(matrix, 2)
    blocks.map(lambda record: record[1].fill(7)).count()
    cached = blocks.cache()
    cached.count()
    matrix += 1
    assert matrix.tolist() == [[2, 2]] * 4
    assert [block.sum() for _, block in cached.collect()] == [4, 4]


def test_a_partitioner_and_a_sort_key_cannot_change_the_records(mr):
    def partition(keys, count):
        keys %= count
        return keys

    pairs = mr.range(6).map(lambda n: (n, [n, -n]))
    shuffled = pairs.shuffle(partitioner=partition, partitions=2)
    assert sorted(shuffled.collect()) == [(n, [n, -n]) for n in range(6)]
    ordered = pairs.map(lambda pair: (0, pair[1])).reduce_groups(
        lambda _, values: values, sort_values=list.pop
    )
    assert ordered.collect() == [[n, -n] for n in range(5, -1, -1)]


def test_state_shares_nothing_with_results_caches_or_other_keys(mr):
    def append_one(_, lists):
        for values in lists:
            values.append(1)
        return lists

    state, records = mr.state(lambda keys: [[]] * len(keys)), mr.range(4).map(lambda n: (n, 0))
    state.update(records, append_one)
    collected, cached = state.items().collect(), state.items().cache()
    cached.count()
    state.items().map(lambda record: record[1].clear()).count()
    state.update(records, append_one)
    assert sorted(collected) == sorted(cached.collect()) == [(n, [1]) for n in range(4)]
    assert sorted(state.items().collect()) == [(n, [1, 1]) for n in range(4)]


def test_a_side_output_keeps_a_record_as_it_was_added(mr):
    side = mr.side_output("side")

    def add_twice(number):
        record = [number]
        for _ in range(2):
            side.add(record)
            record[0] += 10

    mr.range(2).map(add_twice).count()
    side.records().map(list.clear).count()
    assert sorted(side.records().collect()) == [[0], [1], [10], [11]]


def test_the_arrays_of_a_repeated_column_are_shared_and_read_only(mr):
    def address(_):
        return np.arange(3), mrmpi.Repeated([np.ones(1000)], np.zeros(3, int))

    pairs = mr.range(1).map_batches(address)
    sums = pairs.reduce_batches(lambda groups: [array.sum() for array in groups.values])
    assert sums.collect() == [1000] * 3
    with pytest.raises(JobError, match="read-only"):
        pairs.reduce_groups(lambda _, arrays: [next(arrays).fill(0)]).count()


def test_records_that_cannot_be_pickled_still_pass_between_maps(mr):
    Path("a.txt").write_text("first\nsecond\n")
    matches = mr.from_items(["ab", "c"]).map(re.compile("a(.)").match).filter(bool)
    assert matches.map(lambda match: match[1]).collect() == ["b"]
    generators = mr.range(3).map(lambda n: (n, (n * m for m in range(3))))
    assert generators.map(lambda record: sum(record[1])).collect() == [0, 3, 6]
    assert mr.from_items(["a.txt"]).map(open).map(read_and_close).collect() == ["first\nsecond\n"]
    cell = mutations.make_local_cell(1)
    cells = mr.range(2).map(lambda _: cell).cache()
    for _ in range(2):
        assert cells.map(lambda c: mutations.add_in_place(c, 1).number).collect() == [2, 2]


def read_and_close(file):
    with file:
        return file.read()


def test_a_copy_keeps_the_references_within_a_record(mr):
    def make_cycle(_):
        node = {"children": []}
        node["children"] += [node, node]
        return node

    flags = mr.range(1).map(make_cycle).map(lambda node: node["children"][1] is node)
    assert flags.collect() == [True]


@pytest.mark.parametrize(
    "records",
    [
        [(1, "a"), (2, "b"), (2.5, "c"), (3, None), (4, "d", 5), "e", (), None, (2**70, b"f")],
        [(n, (str(n), [n] if n % 3 else None)) for n in range(50)],
        [tuple(range(n)) for n in range(70)],
        [((((((n,),),),),), {n}) for n in range(9)],
    ],
)
def test_the_collector_keeps_every_value_and_type(records):
    for batch_bytes in 1, 1 << 20:
        actual = [r for batch in collect_batches(records, batch_bytes) for r in to_list(batch)]
        assert repr(actual) == repr(records)


@pytest.mark.parametrize("wrap", [bytes, bytearray, lambda data: {"a": {"b": {"c": [data]}}}])
def test_batches_stay_small_when_a_few_records_are_large(wrap):
    records = ((n, wrap(bytes(50_000 if 600 <= n < 900 else 0))) for n in range(1000))
    sizes = list(map(size_bytes, collect_batches(records, 200_000)))
    assert max(sizes) < 300_000
    assert sum(sizes) > 300 * 50_000


def test_batches_of_very_large_integers_stay_small():
    batches = collect_batches((2**400_000 + n for n in range(100)), 200_000)
    assert max(map(size_bytes, batches)) < 300_000


def test_a_whole_group_of_objects_beyond_memory_is_refused():
    with mrmpi.local(1, buffer_bytes=16 << 20) as mr, pytest.raises(BudgetError, match="key 0"):
        mr.range(4000).map(lambda _: (0, [[] for _ in range(100)])).reduce_batches(len).count()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
def test_arrays_of_short_floats_are_summed_in_double_precision(mr, dtype):
    pairs = mr.range(20_000).map(lambda _: (0, (np.full(2, 0.1, dtype), 1)))
    [(_, (total, count))] = pairs.reduce_by_key("sum").collect()
    np.testing.assert_allclose(total, [count * complex(dtype(0.1))] * 2, rtol=1e-9)


MEMORY_JOB = """
import dataclasses, os, numpy as np, mrmpi
from PIL import Image

@dataclasses.dataclass(slots=True)
class Document:
    body: bytes

def merge(a, b):
    a.update(b)
    return a

KINDS = [
    lambda n: {"a": {"b": {"c": {"d": "x" * 100_000 + str(n)}}}},
    lambda n: Document(bytes(100_000)),
    lambda n: Image.new("RGB", (160, 160), n),
    lambda n: np.ones(100_000)[:2],
    lambda n: b"x" * (1_000_000 if 600 <= n < 780 else 0),
    lambda n: None if n % 500 > 50 else "x" * 1_000_000,
]
with mrmpi.Context() as mr:
    numbers = mr.range(1800, splits=1)
    for index, make in enumerate(KINDS):
        pairs = numbers.map(lambda n, make=make: (n % 2 * 2, make(n)))
        is_cached = (index + mr.size) % 2
        assert (pairs.cache() if is_cached else pairs.shuffle()).map(len).count() == 1800
    sets = numbers.map(lambda n: (n % 900, set(range(n * 1200, (n + 1) * 1200))))
    assert sum(sets.reduce_by_key(merge).map(lambda pair: len(pair[1])).collect()) == 1800 * 1200
    fanned = numbers.filter(lambda n: n == 0).map(lambda _: [bytes(1_000_000)])
    assert fanned.fan_out(lambda _: range(180)).shuffle(partitions=1).count() == 180
"""


@pytest.mark.parametrize("rank_count", [1, 2])
def test_any_picklable_record_stays_within_the_budget(rank_count, python):
    Path("job.py").write_text(MEMORY_JOB)
    options = "--memory", "216MiB", "--json", "-n", rank_count
    outcome = python("-m", "mrmpi", "run", *options, "job.py", env={"XDG_CACHE_HOME": os.devnull})
    assert outcome.status == 0, outcome.err
    assert json.loads(outcome.out)["peak_memory_bytes"] <= 216 << 20
