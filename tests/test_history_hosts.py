"""The history of a run on hosts whose clocks or directories differ."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

JOB = """
import os, time, mrmpi
from mrmpi.engine import host
rank = int(os.environ["PMI_RANK"])
host.this_seat = lambda: host.Seat(f"node{rank}", frozenset([0]))
true_time = time.time
time.time = lambda: true_time() + 1000 * rank
with mrmpi.Context() as mr:
    mr.range(100).map(lambda n: (n % 3, n)).reduce_by_key("sum").collect()
"""

pytestmark = pytest.mark.parametrize("launcher", ["mpich"], indirect=True)


@pytest.fixture(autouse=True)
def two_host_run(mpi, history):
    outcome = mpi(2, "-c", JOB)
    assert outcome.status == 0, outcome.err


def test_times_follow_the_clock_of_rank_0(command):
    assert command("history --sqlite runs.db").status == 0
    columns = {"stages": "stop", "attempts": "start", "memory": "time", "hosts": "time"}
    with closing(sqlite3.connect("runs.db")) as database:
        assert database.execute("SELECT count(DISTINCT host) FROM hosts").fetchone() == (2,)
        for table, column in columns.items():
            [(earliest, latest)] = database.execute(
                f"SELECT min({column}), max({column}) FROM {table}"
            )
            assert -5 < earliest <= latest < 100


def test_a_run_without_the_events_of_a_host_is_not_reported(command, history):
    next(history.glob("*/host-1.jsonl")).unlink()
    command("report last -o report.html").assert_refused("host-1.jsonl", "node1")
    assert not Path("report.html").exists()
    outcome = command("history --sqlite runs.db")
    assert "host-1.jsonl" in outcome.err
    assert "Loaded 0 runs" in outcome.err
    assert "done" in command("history").out
