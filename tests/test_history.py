"""The record of a run, its database, and its page."""

import json
import os
import re
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from conftest import execute

import mrmpi
from mrmpi.errors import JobError
from mrmpi.history.database import loaded
from mrmpi.history.diagnosis import Profile, bottleneck
from mrmpi.history.runs import History

HOSTILE = "<script>document.title='x'</script><img src=x>'); DROP TABLE runs;-- $\\x{ \x1b[2J"


def query(sql, run="last"):
    with loaded([History().find(run)]) as database:
        return database.execute(sql).fetchall()


def sentence():
    with loaded([History().find("last")]) as database:
        return bottleneck(database, Profile.of(database))


def test_a_run_under_mpi_is_recorded_whole(mpi):
    Path("in").write_text("".join(f"{n:05}\n" for n in range(9000)))
    line = "-m mrmpi sort in -o out --split-size 9000 --memory 300MiB --json"
    report = json.loads(mpi(3, *line.split()).out)
    columns = "run", "ranks", "rounds", "shuffled_bytes"
    assert query(f"SELECT {', '.join(columns)} FROM runs") == [tuple(map(report.get, columns))]
    assert query("SELECT status, memory_bytes FROM runs") == [("done", 300 << 20)]
    assert ("split_size", "9000") in query("SELECT name, value FROM parameters")
    assert query("SELECT round, records FROM rounds") == [(1, 9000)]
    committed = "SELECT count(DISTINCT split) FROM attempts WHERE outcome = 'committed'"
    assert query(f"{committed} GROUP BY stage") == [(6,), (3,)]
    assert query("SELECT sum(bytes) FROM traffic WHERE sender != receiver") == [
        (report["shuffled_bytes"],)
    ]
    assert {"read", "partition", "sort", "write"} <= {
        p for (p,) in query("SELECT phase FROM phases")
    }
    assert query("SELECT DISTINCT rank FROM memory ORDER BY 1") == [(0,), (1,), (2,)]
    assert query("SELECT count(*) >= 2, max(cpu) <= 1 FROM hosts") == [(1, 1)]
    assert ("lo",) in query("SELECT interface FROM interfaces")
    # An attempt's phases fill its time.
    [(gap,)] = query(
        """SELECT max(abs(stop - start - spent)) FROM attempts JOIN (
        SELECT rank, attempt, sum(seconds) AS spent FROM phases GROUP BY 1, 2)
        USING (rank, attempt)"""
    )
    assert gap < 0.2


def test_history_survives_a_kill(python, history, command):
    job = """if True:
        import os, time, mrmpi
        mr = mrmpi.Context()
        mr.note(colour="red")
        mr.range(8, splits=2).count()
        mr.range(1).map(lambda _: time.sleep(2) or os.kill(os.getpid(), 9)).count()
    """
    assert python("-c", job).status == -signal.SIGKILL
    with next(history.glob("*/host-0.jsonl")).open("a") as file:
        file.write('[["began",0,')
    for path in history.glob("*/*"):
        os.utime(path, (time.time() - 60,) * 2)
    assert query("SELECT status FROM runs") == [("killed",)]
    assert query("SELECT value FROM parameters") == [("red",)]
    assert query("SELECT outcome FROM attempts") == [("committed",)] * 2 + [("unfinished",)]
    assert command("report").status == 0


def test_the_schema_is_the_documented_one(command):
    command("matmul --random 9 -m 4")
    for _ in range(2):
        assert command("history --sqlite runs.db").status == 0
    manual = (Path(__file__).parents[1] / "docs/history.md").read_text()
    documented = dict(re.findall(r"^\| `(\w+)` \| (`.*?) \|", manual, re.MULTILINE))
    with closing(sqlite3.connect("runs.db")) as database:
        assert database.execute("SELECT count(*) FROM runs").fetchall() == [(1,)]
        assert database.execute("SELECT count(*) FROM model").fetchall() == [(5,)]
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE sql NOT NULL"):
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            assert ["run", *re.findall(r"`(\w+)`", documented[table])] == columns


def test_a_run_of_format_1_still_loads(command):
    folder = Path(__file__).with_name("runs")
    with loaded(History(folder).runs) as database:
        assert database.execute("SELECT records FROM rounds").fetchall()[0] == (50,)
    assert command(f"report --history {folder}").status == 0


def test_other_files_are_not_written_over(command):
    command("matmul --random 9")
    Path("notes").write_text("mine, and long enough to be no empty database" * 9)
    with closing(sqlite3.connect("other.db")) as database:
        database.execute("CREATE TABLE runs (miles)")
    command("history --sqlite notes").assert_refused("not a database")
    command("history --sqlite other.db").assert_refused("another program")
    command("report -o notes").assert_refused("--overwrite")
    assert Path("notes").read_text().startswith("mine")


def test_listing_and_comparing(command):
    assert "no runs" in command("history").err
    for options in "--random 8", "--random 9 --semiring max-min", "--no-history", "--plan":
        command(f"matmul {options}")
    command("sort gone -o out")
    rows = [line.split() for line in command("history").out.splitlines()[1:]]
    assert [row[3] for row in rows] == ["done", "done", "failed"]
    compared = command(f"history last~2 {rows[1][0][-8:]}").out
    assert re.search(r"parameter semiring +plus-times +max-min", compared)
    assert "gone" in json.loads(command("history last --json").out)[0]["error"]
    command("history 20").assert_refused("3 runs match")
    command("report last~3").assert_refused("no run matches")


def test_only_the_default_folder_is_pruned(monkeypatch, history):
    monkeypatch.setattr("mrmpi.engine.events._KEPT_RUNS", 2)
    monkeypatch.setenv("XDG_STATE_HOME", os.getcwd())

    def three_runs():
        for _ in range(3):
            with mrmpi.local() as mr:
                yield mr.run

    assert list(three_runs()) == sorted(os.listdir(history))
    monkeypatch.delenv("MRMPI_HISTORY")
    assert list(three_runs())[1:] == sorted(os.listdir("mrmpi/history"))
    monkeypatch.setenv("XDG_STATE_HOME", "/proc/nowhere")
    assert list(three_runs()) == [None] * 3


@pytest.mark.parametrize(
    ("tasks", "seconds", "phrase"),
    [
        ([{"map": 6, "read": 3}] * 3, 10, "the map functions, which took 60%"),
        ([{"map": 4, "partition": 3, "network": 2}] * 3, 10, "the shuffle, which took 50%"),
        ([{"reduce": 9}, {}, {}], 10, "skew, since rank 0 worked 3.0 times"),
        ([{"map": 1}, {"map": 1}, None], 10, "a slow attempt at split 2, on rank 2"),
        ([{"sort": 9}] * 3, 40, "outside the tasks, 75%"),
    ],
)
def test_the_bottleneck_is_named(tasks, seconds, phrase, history):
    """For one stage of 10 s, with a task on each rank."""
    events = []
    for rank, phases in enumerate(tasks):
        events += [["stage", rank, 1, 0, "count", 0, False], ["began", rank, 0, 0, 1, rank, 1, 0]]
        if phases is not None:
            spent = {name: time * 10**9 for name, time in phases.items()}
            events.append(["ended", rank, 0, sum(phases.values()) * 10**6, None, spent])
        events.append(["staged", rank, 1, 10**7, 0, 0, 0, {}])
    (folder := history / "20270101-000000-00000000").mkdir()
    (folder / "host-0.jsonl").write_text(json.dumps(events))
    summary = {"format": 1, "started": 0, "command": [], "hosts": ["a"] * 3, "parameters": {}}
    (folder / "run.json").write_text(json.dumps(summary | {"status": "done", "seconds": seconds}))
    assert phrase in sentence()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_in_a_browser(command, monkeypatch):
    if not (browser := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    monkeypatch.setattr(
        mrmpi.engine.host, "this_seat", lambda: mrmpi.engine.host.Seat(HOSTILE, frozenset([0]))
    )
    with pytest.raises(JobError), mrmpi.local(3) as mr:  # noqa: PT012
        mr.note(**{HOSTILE: "caf\udce9"})
        mr.counter(HOSTILE).add(2**70)
        mr.range(30).map(lambda _: time.sleep(0.02)).count()
        mr.from_items([(HOSTILE, 1)]).reduce_groups(lambda *_: 1 / 0).count()
    assert "\x1b" not in command("history last").out
    assert command("report -o page.html").status == 0
    quiet = (
        "no-sandbox disable-gpu no-first-run disable-background-networking disable-component-update"
    )
    line = [browser, "--headless", *(f"--{flag}" for flag in quiet.split()), "--user-data-dir=data"]
    line += ["--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1000,2500"]
    address = Path("page.html").absolute().as_uri()
    page = Page(execute(*line, "--dump-dom", address).out)
    assert "script" not in page.tags
    assert [link[:19] for link in page.links] == ["data:image/svg+xml;"] * 6
    assert page.text.count(HOSTILE) >= 2
    assert "at key" in page.text
    assert sentence() in page.text
    execute(*line, "--screenshot=page.png", address)
    from matplotlib.image import imread

    pixels = np.round(255 * imread("page.png")[..., :3])
    assert (pixels == (0xE6, 0x9F, 0)).all(2).sum() > 1000  # the colour of "map", in two charts
