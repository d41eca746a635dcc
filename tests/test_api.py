"""The per-record API."""

import gc
import os
import re
from collections import Counter, namedtuple
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pytest

import mrmpi
from mrmpi.errors import BudgetError, InputError, JobError

SMALL = 48 << 10


@pytest.fixture(params=[1, 3])
def mr(request):
    with mrmpi.local(request.param) as context:
        yield context


def sizes(key, values):
    yield key, sum(1 for _ in values)


@pytest.mark.parametrize(
    ("keys", "want"),
    [
        ([None, (None, 1)] * 3, [3, 3]),
        ([1, 1.0, True, np.int64(1)], [4]),
        ([(1, "a"), (1.0, "a"), (True, "a"), (np.int64(1), np.str_("a"))], [4]),
        ([2**53 + 1, float(2**53), 1, "1", b"1"], [1] * 5),
        ([0.0, -0.0, np.nan, -np.nan], [2, 2]),
        (["é", "\udcc3\udca9", "\ud800", "\udced\udca0\udc80"], [1] * 4),
        ([date(2020, 1, 1), np.datetime64("2020-01-01")], [2]),
    ],
)
def test_which_keys_are_equal(mr, keys, want):
    for splits in 1, len(keys):
        pairs = mr.from_items([(key, 0) for key in keys], splits=splits)
        for counted in pairs.reduce_by_key("count"), pairs.reduce_groups(sizes):
            assert [count for _, count in counted.collect()] == want


@pytest.mark.parametrize("operation", ["sum", lambda a, b: a + b])
def test_array_values_are_added_and_never_compared(mr, operation):
    [(key, total)] = mr.from_items([(0, np.ones(2))] * 2).reduce_by_key(operation).collect()
    assert (key, total.tolist()) == (0, [2, 2])


@pytest.mark.parametrize(
    ("operation", "values", "want"),
    [
        ("sum", [2**62] * 5, 5 * 2**62),
        ("sum", [-(2**63), -1], -(2**63) - 1),
        ("sum", [True, True, True], 3),
        ("sum", [np.uint8(200)] * 2, 400),
        ("sum", [np.array([200], np.uint8)] * 2, [400]),
        ("sum", [(1, 0.5), (2, 0.25)], (3, 0.75)),
        ("sum", [1, 0.5], 1.5),
        ("min", [(2, "a"), (1, "z"), (1, "y")], (1, "y")),
        ("min", [2**53 + 1, 2.0**54], 2**53 + 1),
        ("max", ["a", "é", "b"], "é"),
        ("max", [1.0, np.nan, 2], np.nan),
        ("max", [np.array([1, 5]), np.array([4, 2])], [4, 5]),
    ],
)
def test_named_reductions_are_exact(mr, operation, values, want):
    for splits in 1, len(values):
        pairs = mr.from_items([("k", value) for value in values], splits=splits)
        np.testing.assert_equal(pairs.reduce_by_key(operation).collect(), [("k", want)])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint64, np.float32])
def test_columns_of_rows_are_summed_without_wrapping(mr, dtype):
    top = 1.5 if dtype is np.float32 else np.iinfo(dtype).max
    rows = mr.range(90).map_batches(lambda n: (n % 2, np.full((len(n), 3), top, dtype)))
    got = {key: row.tolist() for key, row in rows.reduce_by_key("sum").collect()}
    assert got == {0: [45 * top] * 3, 1: [45 * top] * 3}


@pytest.mark.parametrize("partitions", [129, 257])
def test_many_partitions_each_in_order_of_key(mr, partitions):
    pairs = mr.range(10_000).map(lambda n: (f"key {n}", 1))
    parts = pairs.reduce_by_key("sum", partitions=partitions).map_partitions(lambda r: [list(r)])
    parts = parts.collect()
    assert len(parts) == partitions
    assert all(part == sorted(part) for part in parts)
    assert sorted(r for part in parts for r in part) == sorted(
        (f"key {n}", 1) for n in range(10_000)
    )


def test_classic_map_reduce_with_a_combiner_and_a_partitioner(mr):
    Path("a.txt").write_text("b a\n" * 500 + "c\n")

    def mapper(offset, line):
        assert offset % 4 == 0
        return [(word, 1) for word in line.split()]

    def reducer(word, counts):
        yield word, sum(counts)

    counts = mr.read_text("a.txt").map_reduce(
        mapper, reducer, reducer, lambda word, _: "cba".index(word), 3
    )
    assert counts.collect() == [("c", 1), ("b", 500), ("a", 500)]
    assert mr.stats.shuffled_bytes < 2000
    assert mr.from_items([("k", 2), 5]).map_reduce(lambda *r: [r], None).collect() == [
        ("k", 2),
        (None, 5),
    ]


def test_unsigned_keys_of_two_widths_stay_apart(mr):
    def both(_):
        yield np.array([5], "u4"), np.array([1])
        yield np.array([2**63 + 5, 5], "u8"), np.array([10, 100])

    sums = mr.range(1).map_batches(both).reduce_by_key("sum")
    assert dict(sums.collect()) == {5: 101, 2**63 + 5: 10}


def test_take_reads_only_the_splits_that_it_needs(mr):
    seen = []
    numbers = mr.range(5, splits=5).union(mr.range(95, splits=95).cache())
    assert numbers.map(lambda n: seen.append(n) or n).take(1) == [0]
    assert len(seen) == mr.size
    assert numbers.filter(lambda n: n % 4 == 0).take(4) == [0, 4, 0, 4]
    assert len(numbers.take(999)) == 100


def test_a_key_far_larger_than_the_buffers():
    with mrmpi.local(2, buffer_bytes=SMALL) as mr:
        pairs = mr.range(5000).map(lambda n: ("one", 4999 - n))

        def check(key, values):
            yield all(place == value for place, value in enumerate(values))

        assert pairs.reduce_groups(check, sort_values=True).collect() == [True]
        assert mr.stats.spilled_bytes > 5000 * 8
        kept = []
        pairs.reduce_groups(lambda key, values: kept.append(values) or []).count()
        with pytest.raises(JobError, match="after its reducer had ended"):
            list(kept[0])


def test_a_whole_group_beyond_memory_is_refused():
    with mrmpi.local(1, buffer_bytes=1 << 20) as mr, pytest.raises(BudgetError, match="key 0"):
        mr.range(1 << 20).map_batches(lambda n: (0 * n, n)).reduce_batches(lambda g: g.keys).count()


@pytest.mark.parametrize("keys", [lambda n: 7, lambda n: "x" if n % 10 else str(n), lambda n: n])
def test_sorted_partitions_are_even_however_many_keys_are_equal(mr, keys):
    ordered = mr.range(40_000).map(keys).sort(partitions=8)
    assert ordered.collect() == sorted(map(keys, range(40_000)))
    for size in ordered.map_partitions(lambda records: [sum(1 for _ in records)]).collect():
        assert 4000 < size < 6000


def test_counters_and_side_outputs_see_each_record_once(mr):
    seen, odd = mr.counter("seen"), mr.side_output("odd")

    def halve(n):
        seen.add()
        if n % 2:
            odd.add((n, {"why": "odd"}))
        else:
            yield n // 2

    assert mr.range(1000).flat_map(halve).sort(partitions=4).collect() == list(range(500))
    assert mr.counters == {"seen": 1000}
    assert sorted(odd.records().collect()) == [(n, {"why": "odd"}) for n in range(1, 1000, 2)]


def test_a_stateful_mapper_is_set_up_once_for_a_split(mr):
    def running(records):
        total = 0
        for record in records:
            total += record
        yield total

    assert mr.range(6, splits=2).map_partitions(running).collect() == [3, 12]
    assert mr.range(100).filter(lambda n: n % 7 == 0).take(3) == [0, 7, 14]


def test_a_record_for_many_keys_travels_once():
    with mrmpi.local(2) as mr:
        pairs = mr.from_items([b"x" * 100_000]).fan_out(lambda _: range(20))
        assert sorted(pairs.reduce_groups(sizes).collect()) == [(n, 1) for n in range(20)]
        assert mr.stats.shuffled_bytes < 110_000


def test_batches_as_arrow_and_named_tuples_as_pairs(mr):
    words = mr.from_items(["é", "b", "b"])
    upper = words.map_batches(lambda b: (pc.utf8_upper(b), pc.utf8_length(b)), arrow=True)
    assert dict(upper.reduce_by_key("sum").collect()) == {"É": 1, "B": 2}
    pair = namedtuple("Pair", "key value")
    assert dict(words.map(lambda w: pair(w, 1)).reduce_by_key("sum").collect()) == {"é": 1, "b": 2}


def test_a_loop_keeps_only_its_last_round():
    with mrmpi.local(2, buffer_bytes=4 << 20) as mr:
        data = mr.range(20_000).map_batches(lambda n: (n, 0 * n))
        gc.disable()
        try:
            for _ in range(40):
                data = data.map_batches(lambda b: (b[0], b[1] + 1)).reduce_by_key("sum").cache()
                assert data.count() == 20_000
        finally:
            gc.enable()
        assert {value for _, value in data.collect()} == {40}
        assert mr.stats.spilled_bytes == 0


def test_long_chains_run_or_are_refused():
    with mrmpi.local(1) as mr:
        rounds = maps = mr.from_items([(0, 1)])
        for _ in range(400):
            rounds = rounds.map(lambda r: (0, r[1] + 1)).reduce_by_key("max")
            maps = maps.map(lambda r: (0, r[1] + 1))
        assert rounds.collect() == maps.collect() == [(0, 401)]
        with pytest.raises(InputError, match="cache"):
            maps.map(tuple).count()


def test_compression_shrinks_the_shuffle_and_the_spills():
    stats = []
    for compress in False, True:
        with mrmpi.local(2, buffer_bytes=4 << 20, compress=compress) as mr:
            pairs = mr.range(50_000).map(lambda n: (n % 9, "the same old text " * 5))
            assert Counter(dict(pairs.reduce_groups(sizes).collect())).total() == 50_000
            stats.append(mr.stats)
    assert 0 < stats[1].shuffled_bytes < stats[0].shuffled_bytes / 4
    assert 0 < stats[1].spilled_bytes < stats[0].spilled_bytes / 4


def test_a_fold_in_place_does_not_reach_a_cache(mr):
    cached = mr.from_items([("k", [1]), ("k", [2])], splits=1).cache()
    for _ in range(2):
        assert cached.reduce_by_key(lambda a, b: a.extend(b) or a).collect() == [("k", [1, 2])]


def test_a_masked_entry_stays_hidden_and_a_counter_does_not_wrap(mr):
    def masked(numbers):
        mr.counter("n").add(np.uint8(200))
        return 0 * numbers, np.ma.array(numbers, mask=numbers > 0)

    assert mr.range(2).map_batches(masked).shuffle().collect().count((0, None)) == 1
    assert mr.counters == {"n": 400}


def test_overlapping_rounds_cannot_read_their_own_state(mr):
    state = mr.state(lambda keys: keys)
    with pytest.raises(InputError, match="own state"):
        state.update_rounds(2, lambda _: state.items(), lambda new, old: old)


def fail(*_):
    raise ValueError("no")


@pytest.mark.parametrize(
    ("job", "where"),
    [
        (lambda d: d.filter(str).map(int), "at the record 'x' of a.txt, byte 4"),
        (lambda d: d.map_batches(fail), "in a batch of a.txt"),
        (lambda d: d.map(lambda r: (r, 1)).reduce_by_key(fail), "at key '1'"),
        (lambda d: d.map(lambda r: ("k", 1)).reduce_groups(fail), "at key 'k'"),
        (lambda d: d.map(lambda r: open(r).close()), "No such file"),
        (lambda d: d.map(lambda r: next(iter(()))), "StopIteration"),
        (lambda d: d.map_batches(lambda b: next(iter(()))), "StopIteration"),
    ],
)
def test_an_exception_says_where_and_leaves_nothing(mr, job, where):
    Path("a.txt").write_text("1\n1\nx\n2\n")
    with pytest.raises(JobError, match=rf"rank \d .*{re.escape(where)}"):
        job(mr.read_text("a.txt")).write_text("out")
    assert os.listdir() == ["a.txt"]


@pytest.mark.parametrize(
    ("job", "phrase"),
    [
        (lambda d: d.reduce_by_key("mean"), "no reduction 'mean'"),
        (lambda d: d.reduce_by_key("sum"), "sum of text"),
        (lambda d: d.map(lambda r: 1).reduce_by_key("sum"), r"\(key, value\) records"),
        (lambda d: d.map(lambda r: ([], 1)).reduce_by_key("sum"), "type list"),
        (lambda d: d.map(lambda r: ({}, 1)).reduce_groups(sizes), "type dict"),
        (lambda d: d.reduce_groups(lambda key, values: (key, 1)), "must yield"),
        (lambda d: d.reduce_groups(lambda key, values: f"{key}!"), "must yield"),
        (lambda d: d.map_reduce(lambda key, value: (value, 1), None), "must yield"),
        (lambda d: d.map(lambda r: (0, [1])).reduce_by_key("sum"), "or lists"),
        (lambda d: d.map(lambda r: (0, np.ones(int(r[1])))).reduce_by_key("sum"), "shapes"),
        (lambda d: d.map_batches(lambda b: mrmpi.Repeated(b, [0.5])), "must be integers"),
        (lambda d: d.union([1]), "takes datasets"),
        (lambda d: d.reduce_groups(sizes, partitioner=lambda key, n: n), "partitioner chose"),
        (lambda d: d.join(d, "cross"), "no 'cross' join"),
    ],
)
def test_mistakes_are_named(mr, job, phrase):
    with pytest.raises(InputError, match=phrase):
        job(mr.from_items([("k", "1"), ("k", "2")])).collect()
