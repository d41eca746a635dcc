"""Checkpoints: what resumes, what must not, and the supervisor."""

import json
import os
import signal
import subprocess
import sys
import time
from argparse import Namespace
from math import inf
from pathlib import Path

import numpy as np
import psutil
import pytest
from chaos import has_checkpoint
from conftest import eventually, written

import mrmpi
from mrmpi.cli.heartbeat import is_alive
from mrmpi.engine.recovery import Recovery, Wish
from mrmpi.engine.timer import CheckpointTimer
from mrmpi.errors import CheckpointError, OutputError, Stopped
from mrmpi.matmul import multiply

TESTS = Path(__file__).parent
# It dies once, in the task of line 60, as the file `fate` says. Each line that it maps is logged.
JOB = """
import os, signal, sys, time, mrmpi
def mapper(line):
    with open("mapped", "a") as log:
        print(line, file=log)
    time.sleep(0.01)
    if line == "60" and os.path.exists("fate"):
        number = int(open("fate").read())
        os.unlink("fate")
        os.kill(os.getpid(), number)
    return int(line) % 3, int(line)
with mrmpi.Context() as mr:
    lines = mr.read_text("in", split_bytes=12)
    lines.map(mapper).reduce_by_key("sum").sort().write_text("out")
"""
RUN = ["-m", "mrmpi", "run", "--checkpoint-every", "0.05", "--json"]
RESUME = [*RUN, "--resume"]


def prepare(fate=None):
    Path("job.py").write_text(JOB)
    Path("in").write_text("".join(f"{n}\n" for n in range(99)))
    if fate:
        Path("fate").write_text(str(int(fate)))


def assert_finished(outcome, *, resumed=True):
    assert outcome.status == 0, outcome.err
    assert written("out") == b"0\t1584\n1\t1617\n2\t1650\n"
    assert not list(Path().glob(".*"))
    assert ("resuming from" in outcome.err) == resumed
    # Most tasks that had finished are not run again.
    assert (len(Path("mapped").read_text().split()) < 99 + 60) == resumed


@pytest.mark.parametrize(
    ("kind", "seeds"), [("pipeline", 12), ("rounds", 2), ("product", 4), ("variant", 2)]
)
def test_jobs_that_are_killed_anywhere_resume_on_any_ranks(kind, seeds, python):
    outcome = python(TESTS / "crashes.py", kind, 0, seeds)
    assert outcome.status == 0, outcome.err
    assert int(outcome.out) > 0


def test_a_short_chaos_run(python):
    outcome = python(TESTS / "chaos.py", "--kills", 3, "--seed", 1)
    assert outcome.status == 0, outcome.err
    assert outcome.out.count("'SIGKILL': 1") == 3
    assert "SIGSTOP" in outcome.out


def test_the_same_command_resumes_on_other_ranks(mpi):
    prepare(signal.SIGKILL)
    killed = mpi(2, *RUN, "job.py")
    assert killed.status != 0
    assert killed.err.count("the same command with --resume resumes") == 1
    assert not os.path.exists("out")
    assert_finished(mpi(3, *RESUME, "job.py"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_to_one_rank_checkpoints_the_job(number, mpi):
    prepare(number)
    stopped = mpi(2, "-m", "mrmpi", "run", "job.py")
    assert stopped.status == 75
    assert stopped.err.count("stopped by a signal") == 1
    assert "Traceback" not in stopped.err
    assert_finished(mpi(2, "-m", "mrmpi", "run", "--resume", "job.py"))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP, signal.SIGSEGV])
def test_the_supervisor_launches_again(fate, ranks, python):
    prepare(fate)
    outcome = python(*RUN, "-n", ranks, "--frozen-after", 1, "job.py")
    assert_finished(outcome)
    assert outcome.err.count("launching again") == 1
    assert json.loads(outcome.out)["ranks"] == ranks


def test_json_is_not_mixed_with_what_a_dead_launch_printed(python):
    once = "os.path.exists('died') or print('noise', flush=True) or os.mkdir('died') or os.abort()"
    Path("job.py").write_text(f"import os, mrmpi\nmrmpi.Context().once(lambda: {once})")
    outcome = python(*RUN, "-n", 2, "job.py")
    assert json.loads(outcome.out)["ranks"] == 2
    assert "launching again" in outcome.err


def test_launches_are_bounded_and_errors_get_none(python):
    Path("job.py").write_text(
        "import os\nopen('launches', 'a').write('x')\nos.kill(os.getpid(), 9)"
    )
    python(*RUN, "-n", 1, "--restarts", 2, "job.py").assert_refused("--restarts 2")
    assert Path("launches").read_text() == "xxx"
    Path("job.py").write_text("1 / 0")
    outcome = python(*RUN, "-n", 2, "job.py")
    assert outcome.status == 1
    assert "launching again" not in outcome.err


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 75), (signal.SIGINT, 130), (signal.SIGKILL, -9)]
)
def test_no_process_outlives_the_supervisor(number, status, python, capfd):
    prepare()
    # A shell ignores SIGINT in a background job, and the supervisor would inherit that.
    line = ["env", "--default-signal=INT", sys.executable, *RUN, "-n", "2", "job.py"]
    with subprocess.Popen(line) as job:
        while not has_checkpoint():
            assert job.poll() is None
            time.sleep(0.01)
        started = psutil.Process(job.pid).children(recursive=True)
        job.send_signal(number)
        assert job.wait(60) == status
    _, alive = psutil.wait_procs(started, 5 * (number == signal.SIGKILL))
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert "MPI_Abort" not in capfd.readouterr().err
    assert_finished(python(*RESUME, "job.py"))


def test_ranks_that_wait_in_mpi_init_die_with_the_supervisor():
    prepare()
    Path("sitecustomize.py").write_text("""if True:
        import os, time
        while os.environ.get("PMI_RANK") == "1" and not os.path.exists("killed"):
            time.sleep(0.05)
    """)
    environment = os.environ | {"PYTHONPATH": os.getcwd(), "TMPDIR": os.getcwd()}
    with subprocess.Popen([sys.executable, *RUN, "-n", "2", "job.py"], env=environment) as job:
        eventually(lambda: list(Path().glob("mrmpi-*/0-*")))
        started = psutil.Process(job.pid).children(recursive=True)
        time.sleep(1)  # Rank 0 is then inside MPI_Init, where it has no heartbeat.
        job.kill()
    Path("killed").touch()
    eventually(lambda: not any(is_alive(process.pid) for process in started))


def test_a_signal_before_the_ranks_are_up_stops_the_job():
    prepare()
    with subprocess.Popen([sys.executable, *RUN, "-n", "2", "job.py"]) as job:
        while not psutil.Process(job.pid).children():
            time.sleep(0.001)
        job.terminate()
        assert job.wait(60) == 75
    assert not os.path.exists("out")


def flip_a_byte(pattern):
    for path in Path().glob(pattern):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda: os.utime("in"), "in has changed"),
        (lambda: Path("job.py").write_text(JOB + "# more\n"), "job.py has changed"),
        (lambda: flip_a_byte(".*/*/index-*"), "is damaged"),
        (lambda: [path.unlink() for path in Path().glob(".*/*/data-*")], "is missing"),
        (lambda: next(Path().glob(".*/mrmpi-job-0")).chmod(0o777), "another user"),
    ],
)
def test_a_checkpoint_that_cannot_be_trusted_is_not_used(change, reason, python):
    prepare(signal.SIGKILL)
    assert python(*RUN, "job.py").status == -signal.SIGKILL
    change()
    outcome = python(*RESUME, "job.py")
    assert_finished(outcome, resumed=False)
    assert reason in outcome.err


def test_damaged_data_in_a_checkpoint_leads_to_a_fresh_start(python):
    prepare(signal.SIGKILL)
    python(*RUN, "job.py")
    flip_a_byte(".*/*/data-*")
    outcome = python(*RESUME, "-n", 1, "job.py")
    assert (outcome.status, written("out")) == (0, b"0\t1584\n1\t1617\n2\t1650\n")
    assert "is damaged" in outcome.err


def test_other_options_do_not_resume_a_command(command, monkeypatch):
    Path("in").write_text("b\na\n")
    with monkeypatch.context() as patch:
        patch.setattr(Recovery, "wish", lambda _: Wish.STOP)
        assert command("sort in -o out").status == 75
    assert "other arguments" in command("sort in -o out --reverse").err
    assert written("out") == b"b\na\n"
    assert sorted(os.listdir()) == ["in", "out"]


def test_a_product_resumed_with_more_cores_rounds_alike(monkeypatch):
    a, b = np.random.default_rng(0).normal(size=(2, 1500, 1500))

    def product(threads, stop_after=inf):
        monkeypatch.setattr("mrmpi.engine.host.cores_per_rank", lambda *_: threads)
        monkeypatch.setattr(
            Recovery, "wish", lambda r: Wish.STOP * (r._worker.stats.rounds >= stop_after)
        )
        with mrmpi.local(checkpoint="saved") as mr:
            return multiply(a, b, block=500, context=mr), mr.stats.resumed_rounds

    want, _ = product(1)
    with pytest.raises(Stopped):
        product(1, stop_after=1)
    got, resumed_rounds = product(2)
    assert resumed_rounds
    assert got.tobytes() == want.tobytes()


def interrupted(items, factor, ranks=2):
    with mrmpi.local(ranks, checkpoint="saved") as mr:
        scaled = mr.from_items(items).map(lambda n: n * factor).checkpoint("scaled")
        raise KeyError(scaled.collect())


@pytest.mark.parametrize(("items", "factor"), [([1, 2], 3), ([1, 5], 2)])
def test_other_data_or_numbers_in_the_same_script_are_noticed(items, factor):
    for _ in range(2):
        with pytest.raises(KeyError, match=r"\[2, 4\]"):
            interrupted([1, 2], 2)
    with pytest.raises(CheckpointError, match="does not match"):
        interrupted(items, factor)
    with pytest.raises(KeyError) as raised:
        interrupted(items, factor)
    assert raised.value.args == ([item * factor for item in items],)


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, n):
        return n * self.factor


@pytest.mark.parametrize(
    "capture",
    [
        lambda v, a=None: (a := [v]) and (lambda n: n * a[0]),
        lambda v, a=None: (a := {"v": [np.array([v])]}) and (lambda n: n * a["v"][0][0]),
        lambda v: lambda n, *, a=str(v): n * int(a),
        lambda v: lambda n, a=v > 1: n * (1 + a),
        lambda v: lambda n, a=Namespace(v=v): n * a.v,  # noqa: B008
        Scale,
        lambda v: Scale(v).__call__,
    ],
)
def test_what_a_function_captures_is_compared(capture):
    def job(factor):
        with mrmpi.local(checkpoint="saved") as mr:
            raise KeyError(mr.range(2).map(capture(factor)).checkpoint("c").collect())

    for _ in range(2):
        with pytest.raises(KeyError, match="1"):
            job(1)
    with pytest.raises(CheckpointError):
        job(2)


DIES = """
import os, signal, mrmpi
def die_once(number=signal.SIGKILL):
    if not os.path.exists("died"):
        os.mkdir("died")
        os.kill(os.getpid(), number)
"""


@pytest.mark.parametrize("spoiled", [False, True])
def test_a_script_that_rewrites_its_input_never_does_so_twice(spoiled, python):
    with mrmpi.local() as mr:
        mr.from_items([0, 100]).write_store("totals")
    Path("job.py").write_text(f"""{DIES}
with mrmpi.Context() as mr:
    for _ in range(2):
        mr.read_store("totals").map(lambda n: n + 1).write_store("next", overwrite=True)
        mr.read_store("next").write_store("totals", overwrite=True)
        die_once()
""")
    assert python("-m", "mrmpi", "run", "job.py").status == -signal.SIGKILL
    if spoiled:
        flip_a_byte(".*/*/index-*")
        python("-m", "mrmpi", "run", "job.py").assert_refused("replaced its input", "totals")
    else:
        python("-m", "mrmpi", "run", "job.py").assert_refused("replaced its input", "--resume")
        assert python("-m", "mrmpi", "run", "--resume", "job.py").status == 0
    with mrmpi.local() as mr:
        assert mr.read_store("totals").collect() == ([1, 101] if spoiled else [2, 102])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_finished_context_is_not_run_again(number, python):
    Path("job.py").write_text(f"""{DIES}
with mrmpi.Context() as mr:
    mr.from_items([mr.once(lambda: os.urandom(8).hex())]).write_store("token")
    {"die_once(signal.SIGTERM)" * (number == signal.SIGTERM)}
with mrmpi.Context() as mr:
    mr.read_store("token").checkpoint("read").write_text("out")
    die_once()
""")
    assert python("-m", "mrmpi", "run", "job.py").status in (75, -signal.SIGKILL)
    with mrmpi.local() as mr:
        [token] = mr.read_store("token").collect()
    outcome = python("-m", "mrmpi", "run", "--resume", "-n", 2, "job.py")
    assert (outcome.status, written("out")) == (0, f"{token}\n".encode()), outcome.err
    assert not list(Path().glob(".*"))


def test_an_error_from_a_checkpoint_does_not_recur():
    def job():
        with mrmpi.local(checkpoint="saved") as mr:
            try:
                mr.range(2).write_text("missing/out")
            finally:
                mr.range(2).checkpoint("after")

    with pytest.raises(OutputError, match="no folder"):
        job()
    os.mkdir("missing")
    with pytest.raises(OutputError, match="being resumed"):
        job()
    job()
    assert written("missing/out") == b"0\n1\n"


def test_from_local_needs_the_same_ranks(capsys):
    for ranks in 2, 3:
        with pytest.raises(KeyError), mrmpi.local(ranks, checkpoint="saved") as mr:  # noqa: PT012
            assert mr.from_local([1, 2]).checkpoint("mine").collect() == [1, 2]
            raise KeyError
    assert "needs the same 2 ranks" in capsys.readouterr().err


def test_a_chosen_folder_keeps_the_users_files_and_serves_one_job():
    os.mkdir("saved")
    Path("saved/notes").touch()
    with mrmpi.local(checkpoint="saved") as mr:
        mr.range(3).checkpoint("three")
        with pytest.raises(OutputError, match="another job is using it"):
            mrmpi.local(checkpoint="saved")
    assert os.listdir("saved") == ["notes"]


def test_a_result_that_does_not_pickle_only_costs_the_checkpoints(capsys):
    with mrmpi.local(checkpoint="saved") as mr:
        assert mr.range(2).map(lambda n: lambda: n).checkpoint("functions").count() == 2
    assert "going on without" in capsys.readouterr().err


def test_a_short_job_takes_no_checkpoint(command):
    np.save("a", np.eye(50))
    assert json.loads(command("matmul a.npy a.npy -o c --json").out)["checkpoints"] == 0
    assert sorted(os.listdir()) == ["a.npy", "c"]


@pytest.mark.parametrize("cost", [0.01, 2, 30])
def test_the_interval_follows_the_cost(cost, monkeypatch):
    now, spent = 0.0, 0.0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    pace = CheckpointTimer(None)
    while (now := now + 0.5) < 20_000:
        if pace.is_due(1 << 30):
            now, spent = now + cost, spent + cost
            pace.note_checkpoint(cost, 1 << 30)
    assert min(0.012, cost / 6) < spent / now < 0.018
