"""Ranks that exit early, crash or block."""

import json
import signal
from pathlib import Path

import pytest

from mrmpi.cli import batch
from mrmpi.cli.crashes import find_crash
from mrmpi.engine import mpi as mpi_module
from mrmpi.errors import LaunchError
from mrmpi.slurm import allocation

EXIT_STATEMENTS = ["os._exit(0)", "ctypes.CDLL(None).exit(0)", "ctypes.CDLL(None)._exit(3)"]


def write_job(statement):
    """A job whose last task runs `statement`, on line 4. It logs each launch."""
    Path("job.py").write_text(f"""\
import ctypes, os, signal, sys, time, mrmpi
def mapper(index):
    if index == 3:
        {statement}
    return index
with mrmpi.Context(backups=False) as mr:
    if mr.rank == 0:
        with open("launches", "a") as log:
            log.write("x")
    mr.range(4, splits=4).map(mapper).write_text("out")
""")


def count_launches():
    return len(Path("launches").read_text())


@pytest.mark.parametrize(
    ("rank_count", "statement"),
    [(1, EXIT_STATEMENTS[0]), *((2, statement) for statement in EXIT_STATEMENTS)],
)
def test_an_early_exit_fails_a_supervised_job(rank_count, statement, python):
    write_job(statement)
    outcome = python("-m", "mrmpi", "run", "-n", rank_count, "job.py")
    outcome.assert_refused("exited", "before the job ended", "not relaunched")
    assert f"exited with status {statement[-2]}" in outcome.err
    assert count_launches() == 2
    assert not Path("out").exists()


@pytest.mark.parametrize(("rank_count", "prefix"), [(1, ""), (2, ""), (2, "-m mrmpi run")])
def test_an_early_exit_fails_under_mpiexec(rank_count, prefix, mpi):
    write_job("ctypes.CDLL(None)._exit(0)")
    assert mpi(rank_count, *prefix.split(), "job.py").status != 0
    assert not Path("out").exists()


@pytest.mark.parametrize("exiting_rank", [0, 1])
def test_a_rank_that_exits_between_contexts_fails_the_job(exiting_rank, mpi):
    code = f"""
import sys, mrmpi
for _ in range(2):
    with mrmpi.Context() as mr:
        mr.range(4).count()
    if mr.rank == {exiting_rank}:
        sys.exit(0)
"""
    outcome = mpi(3, "-c", code)
    assert outcome.status != 0
    assert outcome.err.count(f"rank {exiting_rank} has ended its script") == 1


def test_a_script_that_exits_before_its_context_on_one_rank_fails(python):
    Path("job.py").write_text("""
import os, sys, mrmpi
if os.environ["PMI_RANK"] == "1":
    sys.exit(0)
mrmpi.Context()
""")
    outcome = python("-m", "mrmpi", "run", "-n", 2, "job.py")
    outcome.assert_refused("rank 0 for opening a context")


def test_a_script_may_exit_at_once_after_mpi_finalize(mpi):
    code = """
import os, mrmpi
with mrmpi.Context() as mr:
    mr.range(4).count()
from mpi4py import MPI
MPI.Finalize()
os._exit(0)
"""
    assert mpi(2, "-c", code) == (0, "", "")


@pytest.mark.parametrize(
    ("rank_count", "statement", "name"),
    [
        (1, "ctypes.string_at(0)", "SIGSEGV"),
        (2, "ctypes.string_at(0)", "SIGSEGV"),
        (2, "os.abort()", "SIGABRT"),
        (1, "signal.raise_signal(signal.SIGFPE)", "SIGFPE"),
        (1, "signal.raise_signal(signal.SIGBUS)", "SIGBUS"),
    ],
)
def test_a_deterministic_crash_is_named_and_relaunched_once(rank_count, statement, name, python):
    write_job(statement)
    outcome = python("-m", "mrmpi", "run", "-n", rank_count, "job.py")
    outcome.assert_refused(name, "job.py, line 4", "not relaunched")
    assert 'job.py", line 4 in mapper' in outcome.err
    assert count_launches() == 2


@pytest.mark.parametrize("rank_count", [1, 2])
def test_sigkill_is_named_and_relaunched_up_to_the_limit(rank_count, python):
    write_job("signal.raise_signal(signal.SIGKILL)")
    outcome = python("-m", "mrmpi", "run", "-n", rank_count, "--restarts", 2, "job.py")
    outcome.assert_refused("SIGKILL", "--restarts 2")
    assert count_launches() == 3


def test_a_crash_names_the_line_without_a_supervisor(mpi, python):
    write_job("ctypes.string_at(0)")
    for outcome in mpi(2, "job.py"), python("-m", "mrmpi", "run", "job.py"):
        assert outcome.status != 0
        assert "Segmentation fault" in outcome.err
        assert 'job.py", line 4 in mapper' in outcome.err


def test_an_abort_inside_the_exchange_is_not_deterministic():
    frame = f'  File "{mpi_module.__file__}", line 1 in alltoallv\n'
    Path("crash.0").write_text(f"Fatal Python error: Aborted\n\n{frame}")
    assert not find_crash(Path()).may_be_deterministic


def test_a_rank_that_blocks_with_the_gil_is_not_frozen(python):
    write_job("ctypes.PyDLL(None).sleep(2)")
    outcome = python("-m", "mrmpi", "run", "-n", 2, "--frozen-after", 0.5, "job.py")
    assert (outcome.status, count_launches()) == (0, 1), outcome.err


def test_a_stopped_rank_is_frozen(python):
    write_job("signal.raise_signal(signal.SIGSTOP)")
    options = "-n", 2, "--frozen-after", 0.5, "--restarts", 0
    python("-m", "mrmpi", "run", *options, "job.py").assert_refused("frozen", "--frozen-after")


@pytest.mark.parametrize("rank_count", [1, 2])
def test_a_relaunch_never_reads_a_part_of_standard_input(rank_count, python):
    Path("in").write_text("a\nb\n")
    Path("job.py").write_text("""
import os, signal, sys, mrmpi
with mrmpi.Context() as mr:
    lines = mr.once(sys.stdin.readlines)
    if mr.rank == 0 and not os.path.exists("killed"):
        os.mkdir("killed")
        signal.raise_signal(signal.SIGKILL)
    mr.once(lambda: print(len(lines)))
""")
    command = "-m", "mrmpi", "run", "-n", rank_count, "job.py"
    outcome = python(*command, under=["sh", "-c", '"$@" < in', "sh"])
    assert (outcome.status, outcome.out) == (0, "2\n"), outcome.err
    Path("killed").rmdir()
    python(*command, under=["sh", "-c", 'cat in | "$@"', "sh"]).assert_refused("is a pipe")


def test_json_output_survives_a_line_like_the_notice_of_mpich(python):
    Path("job.py").write_text("print('=' * 83)")
    outcome = python("-m", "mrmpi", "run", "-n", 1, "--json", "job.py")
    assert json.loads(outcome.out.splitlines()[1])["ranks"] == 1


@pytest.fixture
def fake_allocation(monkeypatch):
    """A batch job whose srun is a single process."""
    monkeypatch.setattr(allocation, "is_allocated", lambda: True)
    monkeypatch.setattr(allocation, "workers", lambda: {"node": 1})
    monkeypatch.setattr(allocation, "about_job", lambda _: "UNLIMITED")
    monkeypatch.setattr(allocation, "srun_line", lambda _, words: batch.build_command(*words))
    monkeypatch.setattr(batch, "_PAUSES", (0, 0, 0))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for name in batch.INVOCATION, batch.AFTER_CRASH:  # so that they are removed afterwards
        monkeypatch.setenv(name, "1")


@pytest.mark.parametrize(
    ("statement", "message", "launch_count"),
    [
        ("os._exit(0)", "exited before the job ended", 2),
        ("ctypes.string_at(0)", "SIGSEGV at job.py, line 4", 2),
        ("signal.raise_signal(signal.SIGKILL)", "gives up after 3 launches", 3),
    ],
)
def test_a_batch_job_fails_when_its_ranks_die(statement, message, launch_count, fake_allocation):
    write_job(statement)
    with pytest.raises(LaunchError, match=message):
        batch.see_through(["run", "job.py"], is_job=True)
    assert count_launches() == launch_count
    assert not list(Path().glob(".mrmpi-verdict-*"))


def test_a_batch_job_may_run_a_command_without_ranks(fake_allocation):
    assert batch.see_through(["history"], is_job=False) == 0
