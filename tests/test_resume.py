"""When a command resumes, and when it drops or protects a checkpoint."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from conftest import written

from mrmpi.engine.invocation import Invocation
from mrmpi.engine.recovery import Recovery, Wish

# The tasks read `version` through a subprocess, which no fingerprint can see.
SCRIPT = """
import os, subprocess, sys, mrmpi
for name in "first", "second":
    with mrmpi.Context() as mr:
        versions = mr.range(2).map(lambda _: subprocess.getoutput("cat version"))
        versions.write_text(name, overwrite=True)
sys.exit(not os.path.exists("succeed"))
"""


@pytest.fixture
def failed_run(command):
    """A script whose contexts finished with the version `old`. The next run succeeds."""
    Path("job.py").write_text(SCRIPT)
    Path("version").write_text("old")
    assert command("run job.py").status == 1
    Path("version").write_text("new")
    Path("succeed").touch()


@pytest.fixture
def protect_every_checkpoint(monkeypatch):
    monkeypatch.setattr("mrmpi.engine.resume.MIN_PROTECTED_WORK_SECONDS", 0)


def read_versions():
    return set((written("first") + written("second")).decode().split())


@pytest.mark.usefixtures("failed_run")
@pytest.mark.parametrize(
    ("option", "expected"), [("", "new"), ("--no-resume", "new"), ("--resume", "old")]
)
def test_a_new_invocation_resumes_only_on_request(option, expected, command):
    outcome = command(f"run {option} job.py")
    assert (outcome.status, read_versions()) == (0, {expected})
    assert "not using" not in outcome.err
    assert not list(Path().glob(".*"))


@pytest.mark.usefixtures("failed_run", "protect_every_checkpoint")
@pytest.mark.parametrize(("option", "expected"), [("--no-resume", "new"), ("--resume", "old")])
def test_a_checkpoint_with_much_work_stops_the_job_until_the_user_chooses(
    option, expected, command
):
    files = sorted(Path().glob(".*/*/index-*"))
    command("run job.py").assert_refused("--resume", "--no-resume")
    assert sorted(Path().glob(".*/*/index-*")) == files
    assert (command(f"run {option} job.py").status, read_versions()) == (0, {expected})


@pytest.mark.usefixtures("failed_run", "protect_every_checkpoint")
def test_a_checkpoint_with_much_work_that_does_not_match_stays_for_now(command):
    files = sorted(Path().glob(".*/*/index-*"))
    Path("job.py").write_text("import mrmpi\nwith mrmpi.Context():\n    raise SystemExit(3)")
    outcome = command("run job.py")
    assert outcome.status == 3
    assert "job.py has changed" in outcome.err
    assert sorted(Path().glob(".*/*/index-*")) == files


@pytest.mark.usefixtures("failed_run")
@pytest.mark.parametrize(
    "damage",
    [
        lambda: shutil.rmtree("first"),
        lambda: os.unlink("first/part-00001"),
        lambda: Path("first/part-00000").write_text("edited\n"),
        lambda: (shutil.rmtree("first"), shutil.copytree("second", "first")),
    ],
)
def test_an_output_that_has_changed_is_written_again(damage, command):
    damage()
    outcome = command("run --resume job.py")
    assert (outcome.status, read_versions()) == (0, {"new"})
    assert "has been changed or deleted" in outcome.err


def test_streaming_resumes_only_on_request_and_a_built_in_job_by_itself(command, monkeypatch):
    Path("in").write_text("b\na\n")
    for line, is_resumed in [
        ("streaming in -o out", False),
        ("streaming in -o out --resume", True),
        ("sort in -o out", True),
        ("sort in -o out --no-resume", False),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(Recovery, "wish", lambda _: Wish.STOP)
            stopped = command(line)
        assert stopped.status == 75
        outcome = command(line)
        assert ("resuming from" in outcome.err, written("out")) == (is_resumed, b"a\nb\n")
        shutil.rmtree("out")


@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        (Invocation(), Invocation(), False),
        (Invocation("a"), Invocation("a"), True),
        (Invocation("a"), Invocation("b"), False),
        (Invocation(None, "7"), Invocation(None, "7"), False),
        (Invocation("a", "7"), Invocation("b", "7", 1), True),
        (Invocation("a", "6"), Invocation("b", "7", 1), False),
    ],
)
def test_what_counts_as_a_relaunch(earlier, later, expected):
    assert later.is_relaunch_of(earlier) == expected


def test_a_requeued_job_resumes_by_itself(command, monkeypatch, request):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    request.getfixturevalue("failed_run")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert (command("run job.py").status, read_versions()) == (0, {"old"})


def test_a_relaunch_resumes_and_repeats_no_draw(python):
    Path("job.py").write_text("""
import os, random, signal, threading, time, types, numpy as np, mrmpi
with mrmpi.Context() as mr:
    seeded, unseeded, lock = np.random.default_rng(mr.rank), random.Random(), threading.Lock()
    now = time.time()
    start = mr.once(lambda: now)
    options = types.SimpleNamespace(delay=0.02, timings=[now])
    def draw(number):
        time.sleep(options.delay)
        if number == 50 and not os.path.exists("died"):
            os.mkdir("died")
            os.kill(os.getpid(), signal.SIGKILL)
        with lock:
            return int(seeded.integers(2**62)), unseeded.random(), start, os.getenv("PMI_FD")
    mr.range(60, splits=60).map(draw).write_text("out")
""")
    outcome = python("-m", "mrmpi", "run", "-n", 2, "--checkpoint-every", 0.05, "job.py")
    assert outcome.status == 0, outcome.err
    assert outcome.err.count("launching again") == outcome.err.count("resuming from") == 1
    assert len({line.split()[0] for line in written("out").splitlines()}) == 60


def test_a_file_that_only_another_rank_read_counts(mpi):
    Path("job.py").write_text("""
import sys, mrmpi
with mrmpi.Context() as mr:
    mr.from_local(["value"] * mr.rank).map(open).map(next).write_text("out", overwrite=True)
sys.exit(3)
""")
    for text in "old", "new":
        Path("value").write_text(text)
        assert mpi(2, "-m", "mrmpi", "run", "--resume", "job.py").status == 3
        assert written("out") == f"{text}\n".encode()


def test_an_input_that_a_later_context_replaced_is_not_used_twice(python):
    Path("job.py").write_text("""
import os, signal, mrmpi
for source, target in ("total", "next"), ("next", "total"):
    with mrmpi.Context() as mr:
        mr.read_text(source).map(lambda n: int(n) + 1).write_text(target, overwrite=True)
if not os.path.exists("died"):
    os.mkdir("died")
    os.kill(os.getpid(), signal.SIGKILL)
""")
    assert python("-c", "import mrmpi; mrmpi.Context().range(1).write_text('total')").status == 0
    assert python("-m", "mrmpi", "run", "job.py").status == -signal.SIGKILL
    python("-m", "mrmpi", "run", "job.py").assert_refused("replaced its input", "--resume")
    assert python("-m", "mrmpi", "run", "--resume", "job.py").status == 0
    assert written("total") == b"2\n"


def test_a_finished_context_notices_a_large_array_that_the_script_changed(command):
    Path("job.py").write_text("""
import subprocess, sys, numpy as np, mrmpi
table = np.zeros(5_000_000)
with mrmpi.Context() as mr:
    lookups = mr.range(1).map(lambda _: table[0])
    lookups.count()
    table[0] = subprocess.getoutput("cat value")
    status = int(lookups.collect()[0])
sys.exit(status)
""")
    statuses = []
    for value in "3", "3", "4", "4":
        Path("value").write_text(value)
        statuses.append(command("run --resume job.py").status)
    assert statuses == [3, 3, 75, 4]
