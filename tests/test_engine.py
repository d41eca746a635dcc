"""The batch API and the engine under it, on the in-process runner."""

import os
import threading
import time
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrmpi
from mrmpi.engine.tasks import TaskThread
from mrmpi.engine.transport import ThreadTransport
from mrmpi.errors import BudgetError, InputError, JobError

ranks = st.sampled_from([1, 2, 3, 5, 7])
KILOBYTE_WAVES = 48 << 10


def sums(groups):
    return groups.keys, np.add.reduceat(groups.values, groups.starts)


def sizes(groups):
    return [(key, len(values)) for key, values in groups]


@given(ranks, st.integers(0, 5000), st.integers(1, 900), st.none() | st.integers(1, 257))
def test_sums_by_key_through_small_waves_and_spills(ranks, count, keys, partitions):
    with mrmpi.local(ranks, buffer_bytes=KILOBYTE_WAVES) as mr:
        pairs = mr.range(count).map_batches(lambda n: (n * n % keys, n))
        got = pairs.reduce_batches(sums, partitions=partitions).collect()
    want = Counter()
    for n in range(count):
        want[n * n % keys] += n
    assert sorted(got) == sorted(want.items())


scalar_keys = (
    st.none()
    | st.booleans()
    | st.integers(-2, 2)
    | st.sampled_from([0.0, -0.0, 1.0, 0.5, 2.0**53, 2**53 + 1, 2**64, "1", b"1", "", "é"])
    | st.dates()
)


@given(ranks, st.lists(st.recursive(scalar_keys, lambda key: st.tuples(key, key), max_leaves=3)))
def test_keys_are_equal_as_in_a_dict(ranks, keys):
    with mrmpi.local(ranks) as mr:
        # One item to a split gives each key the typed column that suits it alone.
        pairs = mr.from_items([(key, 0) for key in keys], splits=len(keys))
        got = pairs.reduce_batches(sizes).collect()
    assert dict(got) == Counter(keys)
    assert len(got) == len(set(keys))


def test_all_nans_are_one_key():
    with mrmpi.local(3) as mr:
        pairs = mr.from_items([(key, 0) for key in (0.0, -0.0, np.nan, -np.nan)])
        assert [size for _, size in pairs.reduce_batches(sizes).collect()] == [2, 2]


def test_a_key_of_another_type_is_refused_by_name():
    with mrmpi.local(2) as mr, pytest.raises(InputError, match="frozenset"):
        mr.from_items([(frozenset(), 1)]).reduce_batches(sizes).collect()


def test_records_beyond_the_buffers_spill_and_leave_no_file(tmp_path):
    with mrmpi.local(2, buffer_bytes=KILOBYTE_WAVES, scratch=tmp_path) as mr:
        pairs = mr.range(60_000).map_batches(lambda n: (n % 20_011, n))
        got = dict(pairs.reduce_batches(sums).collect())
        assert mr.stats.spilled_bytes > 60_000 * 16
    assert got == {key: sum(range(key, 60_000, 20_011)) for key in range(20_011)}
    assert not os.listdir(tmp_path)


def test_no_wave_passes_its_cap_when_three_ranks_send_to_one(monkeypatch):
    largest, alltoallv = [], ThreadTransport.alltoallv

    def recording(self, send, sent, receive, received):
        largest.append(0 if sent is None else max(sent.sum(), received.sum()))
        return alltoallv(self, send, sent, receive, received)

    data = np.random.default_rng(0).integers(0, 256, (4, 50_001), np.uint8)
    with mrmpi.local(4, buffer_bytes=KILOBYTE_WAVES) as mr:
        monkeypatch.setattr(ThreadTransport, "alltoallv", recording)
        pairs = mr.range(4, splits=4).map_batches(lambda n: (n, data[n]))
        at_last = pairs.reduce_batches(
            lambda groups: (groups.keys, groups.values), partitioner=lambda keys, _: 0 * keys + 3
        )
        got = dict(at_last.collect())
    np.testing.assert_array_equal([got[rank] for rank in range(4)], data)
    assert max(largest) <= 1024


def test_a_value_for_many_keys_travels_once_to_each_other_rank():
    value = np.arange(100_000.0)
    with mrmpi.local(3) as mr:
        keys = np.arange(30)
        pairs = mr.range(1).map_batches(lambda _: (keys, mrmpi.Repeated([value], 0 * keys)))
        got = pairs.reduce_batches(lambda groups: [v[0].sum() for _, v in groups]).collect()
        assert got == [value.sum()] * 30
        assert 2 * value.nbytes < mr.stats.shuffled_bytes < 2.1 * value.nbytes


def test_a_custom_partitioner_orders_the_output():
    with mrmpi.local(3) as mr:
        pairs = mr.range(1000).map_batches(lambda n: (n * 7 % 1000, n))
        ordered = pairs.reduce_batches(
            lambda groups: groups.keys, partitioner=lambda keys, n: keys * n // 1000, partitions=10
        )
        assert ordered.collect() == list(range(1000))


@pytest.mark.parametrize("partitioner", [lambda k, n: k + n, lambda k, n: k * 0.5, lambda k, n: 0])
def test_a_bad_partitioner_is_refused(partitioner):
    with mrmpi.local(2) as mr, pytest.raises(InputError, match="partitioner"):
        mr.range(9).map_batches(lambda n: (n, n)).reduce_batches(
            sums, partitioner=partitioner
        ).count()


@given(ranks, st.lists(st.lists(st.integers(0, 3000), max_size=400), max_size=4), st.booleans())
def test_state_carries_over_from_round_to_round(ranks, rounds, together):
    def add(groups, totals):
        return totals + sums(groups)[1]

    with mrmpi.local(ranks, buffer_bytes=4096) as mr:

        def records(number):
            return mr.from_items([(key, number + 1) for key in rounds[number]])

        state = mr.state(lambda keys: keys * 100, partitions=5)
        if together:
            state.update_rounds(len(rounds), records, add)
        else:
            for number in range(len(rounds)):
                state.update(records(number), add)
        got = state.items().collect()
    want = defaultdict(int)
    for number, keys in enumerate(rounds):
        for key in keys:
            want[key] += number + 1
    assert sorted(got) == sorted((key, key * 100 + total) for key, total in want.items())


def test_state_is_not_readable_after_a_failed_update():
    with mrmpi.local(2) as mr:
        state = mr.state(lambda keys: keys)
        with pytest.raises(JobError, match="ZeroDivisionError"):
            state.update(mr.from_items([(1, 1)]), lambda *_: 1 / 0)
        with pytest.raises(JobError, match="half changed"):
            state.items().collect()


@pytest.mark.parametrize("buffer_bytes", [4096, None])
def test_cache_union_and_counters(buffer_bytes):
    with mrmpi.local(3, buffer_bytes=buffer_bytes) as mr:
        computed = mr.counter("computed")

        def square(numbers):
            computed.add(len(numbers))
            return numbers * numbers

        squares = mr.range(2000).map_batches(square).cache()
        both = squares.union(mr.from_local([-1]), squares)
        assert both.collect() == [n * n for n in range(2000)] + [-1] + [n * n for n in range(2000)]
        assert both.count() == 4001
        assert computed.value == 2000


def test_a_busy_rank_gets_fewer_splits():
    others_done = threading.Event()

    def work(numbers):
        if numbers[0] == 0:
            assert others_done.wait(30)
        if numbers[0] == 11:
            others_done.set()
        return [threading.get_ident()]

    with mrmpi.local(2) as mr:
        threads = mr.range(12, splits=12).map_batches(work).collect()
    assert threads.count(threads[0]) <= 2


@pytest.mark.parametrize("stage", ["map", "reduce"])
def test_an_exception_ends_every_rank_and_the_context_goes_on(stage):
    def fragile(batch, where):
        if where == stage and 5 in (batch if stage == "map" else batch.keys):
            raise ValueError("five")
        return (batch, batch) if where == "map" else batch.keys

    with mrmpi.local(3) as mr:
        pairs = mr.range(12).map_batches(lambda batch: fragile(batch, "map"))
        with pytest.raises(JobError, match=r"rank \d on .* ValueError: five"):
            pairs.reduce_batches(lambda groups: fragile(groups, "reduce")).count()
        assert mr.range(12).count() == 12


def test_a_stuck_task_does_not_hide_an_error():
    never = threading.Event()
    started = time.monotonic()
    with mrmpi.local(2) as mr, pytest.raises(JobError, match="ZeroDivisionError"):
        mr.range(2).map_batches(lambda n: [1 / 0 if n[0] else never.wait(200)]).count()
    assert time.monotonic() - started < 100
    never.set()


def test_a_short_pause_after_news_always_ends():
    tasks = TaskThread()

    def pause_often():
        for _ in range(2000):
            tasks.notify()
            tasks.take_news()
            tasks.pause(1)
            tasks.pause(1e-9)

    thread = threading.Thread(target=pause_often, daemon=True)
    thread.start()
    thread.join(60)
    assert not thread.is_alive()


def test_an_action_inside_a_task_is_refused():
    with mrmpi.local(2) as mr, pytest.raises(JobError, match="inside another action"):
        mr.range(2).map_batches(lambda _: [mr.range(1).count()]).count()


def test_too_little_memory_is_refused_with_the_minimum():
    with pytest.raises(BudgetError, match=r"the minimum is \d+MiB"):
        mrmpi.Context(memory="20MiB")


@pytest.mark.parametrize("buffer_bytes", [2 << 10, 6 << 10, 20 << 10])
def test_keys_stay_apart_when_every_run_holds_the_same_ones(buffer_bytes):
    with mrmpi.local(1, buffer_bytes=buffer_bytes) as mr:
        pairs = mr.range(600).map(lambda n: (n % 20, "x" * 100))
        assert pairs.reduce_batches(sizes).collect() == [(key, 30) for key in range(20)]
        counts = pairs.reduce_groups(lambda key, values: [(key, len(list(values)))])
        assert counts.collect() == [(key, 30) for key in range(20)]
