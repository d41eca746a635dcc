"""A task's child processes inherit neither mrmpi's signal handlers nor the launcher's variables."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from conftest import written

SIGNALS_JOB = """
import multiprocessing, os, signal, subprocess, time
from pathlib import Path
import mrmpi

NUMBERS = signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP, signal.SIGSEGV

def assert_default_signals(status_text):
    fields = dict(line.split(":", 1) for line in status_text.splitlines())
    for field in "SigBlk", "SigIgn", "SigCgt":
        assert not [n for n in NUMBERS if int(fields[field], 16) >> (n - 1) & 1], field

def read_status(_):
    return Path("/proc/self/status").read_text()

def check_children(_):
    assert_default_signals(subprocess.check_output(["cat", "/proc/self/status"], text=True))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert_default_signals(pool.map(read_status, [0])[0])
    for number in NUMBERS[:3] * 10:  # The signal may arrive before the child has run at all.
        if not (pid := os.fork()):
            time.sleep(10)
            os._exit(0)
        os.kill(pid, number)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -number
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])

with mrmpi.Context(checkpoint="saved") as mr:
    assert mr.range(2).map(check_children).count() == 2
    check_children(None)
    assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
"""

VARIABLES_JOB = """
import multiprocessing, os, re, subprocess, sys
import numpy as np
import mrmpi

LAUNCHER = re.compile(r"(?m)^(PMIX?_|OMPI_COMM_|OMPI_MCA_(ess|orte)|MPI_LOCAL|HYDI_|SLURM_STEP)")
CHILD = "import mrmpi; from mpi4py import MPI; print(MPI.COMM_WORLD.size, mrmpi.Context().size)"

def count_alone(_):
    with mrmpi.Context() as child:
        return child.size, child.range(5).count()

def check_children(index):
    for environment in None, os.environ.copy(), os.environ | {}, os.environb:
        listing = subprocess.check_output("env", env=environment, text=True)
        assert not LAUNCHER.search(listing), listing
        assert "SLURM_JOB_ID=7" in listing
    if index == 0:
        assert subprocess.check_output([sys.executable, "-c", CHILD]) == b"1 1\\n"
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.map(count_alone, [0]) == [(1, 5)]
    else:
        assert mrmpi.matmul.multiply(np.eye(2), np.eye(2), ranks=2).trace() == 2

with mrmpi.Context() as mr:
    assert mr.range(2).map(check_children).count() == 2
with mrmpi.Context() as mr:
    assert (mr.size, mr.range(9).count()) == (2, 9)
    name = "PMI_RANK" if "PMI_RANK" in os.environ else "OMPI_COMM_WORLD_RANK"
    assert (os.environ[name], os.getenv("SLURM_JOB_ID")) == (str(mr.rank), "7")
    os.environ[name] = "set by the script"
    assert subprocess.check_output(["printenv", name]) == b"set by the script\\n"
    assert os.environ.copy()[name] == os.environ.pop(name) == "set by the script"
"""


@pytest.mark.parametrize("prefix", ["", "-m mrmpi run", "-m mrmpi run -n 2"])
def test_children_have_default_signal_handlers(prefix, python):
    Path("job.py").write_text(SIGNALS_JOB)
    outcome = python(*prefix.split(), "job.py")
    assert outcome.status == 0, outcome.err


def test_children_have_default_signal_handlers_under_mpi(mpi):
    Path("job.py").write_text(SIGNALS_JOB)
    outcome = mpi(2, "job.py")
    assert outcome.status == 0, outcome.err


def test_a_forked_child_keeps_the_handler_that_the_script_installed(python):
    Path("job.py").write_text("""
import os, signal, mrmpi
with mrmpi.Context() as mr:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
    if not (pid := os.fork()):
        signal.raise_signal(signal.SIGTERM)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
""")
    assert python("-m", "mrmpi", "run", "job.py").out == "7\n"


def test_children_get_no_launcher_variables_under_mpi(mpi):
    Path("job.py").write_text(VARIABLES_JOB)
    outcome = mpi(2, "job.py", env={"SLURM_JOB_ID": "7"})
    assert outcome.status == 0, outcome.err


def test_a_streaming_command_can_use_mpi(python):
    Path("in").write_text("a\n")
    Path("mapper.py").write_text("from mpi4py import MPI\nprint(MPI.COMM_WORLD.size)")
    mapper = f"{sys.executable} mapper.py && ! env | grep ^PMI"
    arguments = "streaming", "-n", 2, "-input", "in", "-output", "out", "-mapper", mapper
    outcome = python("-m", "mrmpi", *arguments)
    assert outcome.status == 0, outcome.err
    assert written("out").split() == [b"1"]


def test_a_child_of_a_single_task_step_does_not_see_the_step(python):
    step = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "1", "SLURM_JOB_ID": "7"}
    code = """
import json, os, mrmpi
with mrmpi.Context():
    print(json.dumps([os.environ["SLURM_STEP_ID"], os.popen("env | grep ^SLURM").read()]))
"""
    assert json.loads(python("-c", code, env=step).out) == ["0", "SLURM_JOB_ID=7\n"]


def write_sighup_job(target_pid):
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        pytest.skip("SIGHUP is ignored here, as under nohup")
    Path("job.py").write_text(f"""
import os, signal, time, mrmpi, psutil
with mrmpi.Context() as mr:
    mr.once(lambda: os.kill({target_pid}, signal.SIGHUP))
    mr.range(200, splits=200).map(lambda _: time.sleep(0.1)).write_text("out")
""")


def test_sighup_to_the_supervisor_interrupts_the_job(python):
    write_sighup_job(
        f"next(p.pid for p in psutil.Process().parents() if p.ppid() == {os.getpid()})"
    )
    outcome = python("-m", "mrmpi", "run", "--json", "-n", 2, "job.py")
    assert (outcome.status, outcome.out) == (130, ""), outcome.err
    assert "UCX" not in outcome.err
    assert not Path("out").exists()


def test_sighup_to_a_rank_interrupts_the_job(mpi):
    write_sighup_job("os.getpid()")
    outcome = mpi(2, "-m", "mrmpi", "run", "job.py")
    assert outcome.status != 0
    assert "UCX" not in outcome.out + outcome.err
    assert not Path("out").exists()
