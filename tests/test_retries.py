"""Retries and backups cannot change a result."""

import itertools
import json
import multiprocessing
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path

import pytest
from conftest import assert_ends, written

import mrmpi
from mrmpi.errors import JobError


def raise_error(error):
    raise error


@pytest.mark.parametrize(
    ("fail", "expected_calls"),
    [
        (lambda: int("oops"), 1),
        (lambda: raise_error(ConnectionResetError()), 4),
        (lambda: subprocess.run("exit 3", shell=True, check=True), 1),
        (lambda: subprocess.run("kill -9 $$", shell=True, check=True), 4),
    ],
)
def test_only_transient_errors_are_retried_by_default(fail, expected_calls):
    calls = itertools.count()
    with mrmpi.local(2) as mr, pytest.raises(JobError):
        mr.range(1).map(lambda _: (next(calls), fail())).count()
    assert next(calls) == expected_calls


@pytest.mark.parametrize(("ending", "expected_calls"), [("exit 3", 1), ("kill -9 $$", 4)])
def test_a_streaming_command_is_retried_only_if_it_was_killed(ending, expected_calls, command):
    Path("in").write_text("a\n")
    command(
        ["streaming", "in", "-o", "out", "--mapper", f"echo >> calls; {ending}"]
    ).assert_refused()
    assert Path("calls").read_text() == "\n" * expected_calls


@pytest.mark.parametrize(
    "hold",
    [lambda data: data, mrmpi.Dataset.cache, mrmpi.Dataset.shuffle, lambda data: data.sort(len)],
)
def test_each_attempt_gets_pristine_input(hold):
    with mrmpi.local(2, attempts=3) as mr, pytest.raises(JobError, match="oops"):  # noqa: PT012
        rows = hold(mr.from_items([(0, {"x": "1"}), (0, {"x": "oops"})], splits=1))
        rows.map(lambda row: int(row[1].pop("x", 0))).collect()


def test_skipping_a_bad_record_runs_nothing_twice_and_lists_it_unchanged():
    calls = itertools.count()
    with mrmpi.local(1, skip_bad_records=1) as mr:
        rows = mr.from_items([{"x": "1"}, {"x": "oops"}, {"x": "3"}], splits=1)
        assert rows.map(lambda row: (next(calls), int(row.pop("x")))[1]).collect() == [1, 3]
        [(record, _)] = mr.side_output("skipped records").records().collect()
    assert (record, next(calls)) == ({"x": "oops"}, 3)


def run_in_new_executor(function, _):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(function, range(10)))


def run_in_new_threads(function, _):
    threads = [threading.Thread(target=function, args=[index]) for index in range(10)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def run_in_new_thread_pool(function, _):
    with ThreadPool(2) as pool:
        pool.map(function, range(10))


def run_in_shared_pool(function, pool):
    list(pool.map(function, range(10)))


def count_pages(mr, run_in_threads, pool, has_failure=True):
    pages, side, failures = mr.counter("pages"), mr.side_output("side"), itertools.count()
    barrier = threading.Barrier(mr.size)

    def work(number):
        if number < mr.size and not barrier.broken:  # Every rank is then in an attempt.
            barrier.wait(10)
        run_in_threads(lambda index: (pages.add(), side.add(index)), pool)
        time.sleep(0.1 * (number < mr.size))
        barrier.abort()
        if has_failure and next(failures) < 2:
            raise OSError("transient")

    mr.range(6, splits=6).map(work).count()
    return pages.value, side.records().count(), mr.stats.retried_tasks


@pytest.mark.parametrize("rank_count", [1, 3])
@pytest.mark.parametrize(
    "run_in_threads",
    [run_in_new_executor, run_in_new_threads, run_in_new_thread_pool, run_in_shared_pool],
)
def test_counters_are_exact_when_a_retried_task_uses_threads(run_in_threads, rank_count):
    with mrmpi.local(rank_count) as mr, ThreadPoolExecutor(2) as pool:
        assert count_pages(mr, run_in_threads, pool) == (60, 60, 2)


def test_threads_of_unknown_origin_count_exactly_or_fail_the_action():
    with ThreadPool(2) as pool:
        with mrmpi.local(1) as mr:
            assert count_pages(mr, run_in_shared_pool, pool) == (60, 60, 2)
        with mrmpi.local(3) as mr:
            assert count_pages(mr, run_in_shared_pool, pool, has_failure=False) == (60, 60, 0)
        with mrmpi.local(3) as mr, pytest.raises(JobError, match="would not be exact"):
            count_pages(mr, run_in_shared_pool, pool)


def test_a_thread_that_a_failed_attempt_left_running_counts_nothing():
    with mrmpi.local(1) as mr:
        pages, failures = mr.counter("pages"), itertools.count()

        def work(_):
            (thread := threading.Timer(0.1, pages.add)).start()
            if not next(failures):
                raise OSError("transient")
            thread.join()

        mr.range(1).map(work).count()
        assert pages.value == 1


def test_counters_with_threads_and_child_processes_under_mpi(mpi):
    Path("job.py").write_text("""
import multiprocessing, mrmpi
from concurrent.futures import ThreadPoolExecutor
failed = []
def add(_):
    pages.add()
def work(_):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add, range(10)))
    if not failed:
        failed.append(1)
        raise OSError("transient")
def work_in_child(_):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(add, [0])
with mrmpi.Context() as mr:
    pages = mr.counter("pages")
    mr.range(4).map(work).count()
    assert (pages.value, mr.stats.retried_tasks) == (40, 2)
    mr.range(1).map(work_in_child).count()
""")
    outcome = mpi(2, "-W", "ignore", "job.py")
    assert "used in a child process" in outcome.err


def test_a_slow_external_program_runs_once_by_default(mpi):
    Path("job.py").write_text("""
import os, mrmpi
with mrmpi.Context() as mr:
    mr.range(8).map(lambda n: os.system(f"echo {n} >> calls; sleep {1.5 * (n == 7)}")).count()
""")
    assert json.loads(mpi(2, "-m", "mrmpi", "run", "--json", "job.py").out)["backup_tasks"] == 0
    assert sorted(Path("calls").read_text().split()) == list("01234567")


def test_a_slow_streaming_command_runs_once_by_default(command):
    Path("in").write_text("a\nb\nc\n")
    mapper = "read x; echo $x >> calls; echo $x; [ $x != c ] || sleep 1.5"
    command(["streaming", "in", "-o", "out", "--split-size", "2", "--mapper", mapper])
    assert written("out") == Path("calls").read_bytes() == b"a\nb\nc\n"


def test_a_slow_task_without_user_code_still_gets_a_backup(monkeypatch):
    calls, release, arange = itertools.count(), threading.Event(), mrmpi.context.np.arange

    class SlowNumPy:
        @staticmethod
        def arange(start, stop):
            if start == 7 and not next(calls):
                release.wait(100)
            return arange(start, stop)

    monkeypatch.setattr("mrmpi.context.np", SlowNumPy)
    with mrmpi.local(2) as mr:
        assert mr.range(8, splits=8).collect() == list(range(8))
        assert mr.stats.backup_tasks == 1
    release.set()


def start_through_multiprocessing(line):
    process = multiprocessing.get_context("fork").Process(target=os.system, args=[line])
    process.start()
    process.join()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "run_command",
    [
        lambda line: subprocess.run(line, shell=True),
        lambda line: os.system(line),
        start_through_multiprocessing,
    ],
)
def test_a_cancelled_attempt_loses_its_child_processes_and_starts_no_more(run_command):
    attempts, loser_ended = itertools.count(), threading.Event()

    def work(number):
        if number == 3 and not next(attempts):
            try:
                run_command("sleep 600 & echo $! > pid; wait")
                run_command("touch started")
            finally:
                loser_ended.set()
        return number

    with mrmpi.local(2, backups=True) as mr:
        assert mr.range(4, splits=4).map(work).collect() == [0, 1, 2, 3]
    assert loser_ended.wait(30)
    assert_ends("pid")
    assert not os.path.exists("started")
