"""Tasks that fail, tasks that are slow, and records that are bad."""

import itertools
import json
import os
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_ends, written

import mrmpi
from mrmpi.engine.feeds import Dealer, Feed, Splits
from mrmpi.errors import JobError


def failing_once(at):
    """A function that passes records on, but raises the first time that it meets some."""
    pending = set(at)

    def function(record):
        if record in pending:
            pending.remove(record)
            raise OSError("a passing fault")
        return record

    return function


REDUCTIONS = {
    "named": lambda pairs: pairs.reduce_by_key("sum"),
    "function": lambda pairs: pairs.reduce_by_key(lambda a, b: int(a) + int(b)),
    "groups": lambda pairs: pairs.reduce_groups(total),
    "combiner": lambda pairs: pairs.reduce_groups(total, total),
}


def total(key, values):
    yield key, sum(values)


@pytest.mark.parametrize("buffer_bytes", [48 << 10, 4 << 20])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_retried_map_task_doubles_nothing(reduction, buffer_bytes):
    with mrmpi.local(3, buffer_bytes=buffer_bytes) as mr:
        seen, side, fragile = mr.counter("seen"), mr.side_output("s"), failing_once([1999, 5000])

        def mapper(n):
            seen.add()
            side.add(n)
            return fragile(n) % 100, n

        got = REDUCTIONS[reduction](mr.range(6000, splits=6).map(mapper)).collect()
        assert sorted(got) == [(key, sum(range(key, 6000, 100))) for key in range(100)]
        assert (seen.value, mr.stats.retried_tasks) == (6000, 2)
        assert sorted(side.records().collect()) == list(range(6000))


def test_a_combiner_that_changes_its_totals_in_place_is_retried_rightly():
    def extend(a, b):
        a.extend(b)
        return a

    with mrmpi.local(1, buffer_bytes=48 << 10) as mr:
        pairs = mr.range(900, splits=3).map(failing_once([599])).map(lambda n: (0, [n]))
        assert sorted(pairs.reduce_by_key(extend).collect()[0][1]) == list(range(900))


@pytest.mark.parametrize("buffer_bytes", [12 << 10, 4 << 20])
@pytest.mark.parametrize("writer", ["write_text", "write_store", "write_parquet"])
def test_a_retried_reduce_task_writes_its_part_once(writer, buffer_bytes):
    with mrmpi.local(2, buffer_bytes=buffer_bytes) as mr:
        fragile, keys = failing_once([450, 451]), mr.counter("keys")

        def reducer(key, values):
            keys.add()
            yield fragile(key), sum(values)

        pairs = mr.range(2000).map(lambda n: (n % 500, 1)).reduce_groups(reducer)
        getattr(pairs, writer)("out")
        assert (keys.value, mr.stats.retried_tasks) == (500, 2)
        if writer == "write_text":
            got = [tuple(map(int, line.split())) for line in written("out").splitlines()]
        else:
            got = getattr(mr, writer.replace("write", "read"))("out").collect()
    assert sorted(got) == [(key, 4) for key in range(500)]
    assert os.listdir() == ["out"]


@pytest.mark.parametrize("attempts", [1, 3])
def test_attempts_are_bounded(attempts):
    calls = itertools.count()
    with mrmpi.local(2, attempts=attempts) as mr, pytest.raises(JobError, match="ZeroDivision"):
        mr.range(1).map(lambda _: next(calls) / 0).count()
    assert next(calls) == attempts


def test_a_failed_update_is_never_retried():
    with mrmpi.local(2) as mr:
        state, fragile = mr.state(lambda keys: np.zeros(len(keys))), failing_once([1])
        with pytest.raises(JobError, match="passing fault"):
            state.update(mr.from_items([(0, 1)]), lambda _, old: old + fragile(1))


def test_bad_records_are_skipped_and_listed():
    lines = [f"{n}" if n % 40 else f"bad {n}" for n in range(200)]
    with mrmpi.local(2, skip_bad_records=5) as mr:
        numbers = mr.from_items(lines).map(int).map(failing_once([180]))
        assert numbers.collect() == [n for n in range(200) if n % 40]
        skipped = sorted(mr.side_output("skipped records").records().collect())
        assert mr.counters == {"skipped records": 5}
    assert [record for record, _ in skipped] == sorted(lines[::40])
    assert skipped[0][1].startswith("ValueError: invalid literal")


@pytest.mark.parametrize("ranks", [1, 3])
def test_too_many_bad_records_fail_the_job(ranks):
    with mrmpi.local(ranks, skip_bad_records=2) as mr, pytest.raises(JobError, match="bad"):
        mr.from_items(["x", "y", "z"], splits=3).map(int).write_text("out")
    assert not os.listdir()


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("reduction", ["named", "groups"])
def test_a_blocked_task_gets_a_backup_and_counts_once(reduction, ranks):
    first, release = itertools.count(), threading.Event()
    with mrmpi.local(ranks, buffer_bytes=48 << 10, backups=True) as mr:
        seen = mr.counter("seen")

        def mapper(n):
            seen.add()
            if n == 2900 and not next(first):
                assert release.wait(100)
            return n % 7, 1

        pairs = mr.range(7000, splits=7).map(mapper)
        assert dict(REDUCTIONS[reduction](pairs).collect()) == dict.fromkeys(range(7), 1000)
        assert mr.stats.backup_tasks >= 1
        release.set()  # The loser wakes during another action.
        assert mr.range(50_000).map(abs).count() == 50_000
        assert seen.value == 7000


@pytest.mark.parametrize("backups", [None, False])
def test_a_slow_task_with_user_code_runs_once_unless_backups_are_chosen(backups):
    calls = Counter()

    def mapper(n):
        calls[n] += 1
        threading.Event().wait(1.5 * (n == 3))
        return n

    with mrmpi.local(2, backups=backups) as mr:
        assert mr.range(8, splits=8).map(mapper).collect() == list(range(8))
    assert calls == Counter(range(8))


def test_a_job_exits_although_an_attempt_is_blocked(mpi):
    Path("job.py").write_text("""
import os, time, mrmpi
def mapper(n):
    if n == 500 and not os.path.exists("blocked"):
        open("blocked", "w").close()
        time.sleep(3600)
    return n
with mrmpi.Context() as mr:
    mr.range(1000).map(mapper).write_text("out")
""")
    outcome = mpi(2, "-m", "mrmpi", "run", "--json", "--backups", "job.py")
    assert outcome.status == 0, outcome.err
    assert json.loads(outcome.out)["backup_tasks"] >= 1
    assert written("out").split() == [b"%d" % n for n in range(1000)]
    assert sorted(os.listdir()) == ["blocked", "job.py", "out"]


def test_a_streaming_command_is_retried_and_a_blocked_one_is_ended(command):
    Path("in").write_text("".join(f"{n}\n" for n in range(1000)))
    mapper = (
        "cat; echo reporter:counter:g,tasks,1 >&2; mkdir failed 2>/dev/null && kill -9 $$; "
        "mkdir ok 2>/dev/null || ! mkdir blocked 2>/dev/null || { echo $$ > pid; exec sleep 3600; }"
    )
    line = ["streaming", "in", "-o", "out", "--split-size", "1000", "--json", "--mapper", mapper]
    report = json.loads(command([*line, "--backups"]).out)
    assert (report["retried_tasks"], list(report["counters"].values())) == (1, [4])
    assert sorted(map(int, written("out").split())) == list(range(1000))
    assert_ends("pid")


def test_splits_go_to_the_hosts_that_hold_them():
    feed = Feed(6, iter, near=lambda split: ["ab"[split < 3]])
    hands = []
    for rank in range(2):
        dealer = Dealer(Splits([feed]), (), "ab", rank)
        hands.append([split for _ in range(3) for split in dealer.deal([0, 0])[0]])
    assert hands == [[3, 4, 5], [0, 1, 2]]
