"""Real processes, under each MPI that is installed."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
from conftest import LAUNCHERS

from mrmpi.engine import host

TESTS = Path(__file__).parent
THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"


def script(text):
    Path("job.py").write_text(f"import mrmpi, numpy as np\n{text}")
    return "job.py"


def report_of(outcome):
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


@pytest.mark.parametrize(
    ("launcher", "ranks"),
    [("mpich", 1), ("mpich", 2), ("mpich", 5), ("openmpi", 3), ("openmpi", 7)],
    indirect=["launcher"],
)
def test_products_match_the_oracle(ranks, mpi):
    outcome = mpi(ranks, TESTS / "products_under_mpi.py")
    assert (outcome.status, outcome.out) == (0, f"all right on {ranks}\n"), outcome.err


def test_the_main_job(mpi):
    a, b = np.random.default_rng(0).normal(size=(2, 700, 900))
    np.save("A", a)
    with h5py.File("B.h5", "w") as file:
        file["other"], file["b"] = a, b.T
    line = "-m mrmpi.matmul A.npy B.h5:/b -o C.h5 --memory 1GiB --verify --json"
    outcome = mpi(2, *line.split())
    report = report_of(outcome)
    assert report["ranks"] == 2
    assert report["shuffled_bytes"] > 0
    assert outcome.err.count("Wrote and verified") == 1
    with h5py.File("C.h5") as file:
        np.testing.assert_allclose(file["matrix"], a @ b.T, atol=1e-10)


def test_from_stores_to_a_store_as_planned(mpi, command):
    for seed, name in enumerate("ab"):
        command(f"generate --shape 512 512 --seed {seed} --block 64 -o {name}")
    line = "matmul a b -o c --block 64 --memory 1GiB --json"
    plan, report = (
        report_of(command(f"{line} --plan -n 4")),
        report_of(mpi(4, "-m", "mrmpi", *line.split())),
    )
    assert report["rounds"] == plan["multiply_rounds"] + plan["sum_rounds"]
    assert 2 * 512 * 512 * 8 <= plan["shuffled_bytes"] <= report["shuffled_bytes"]
    assert report["shuffled_bytes"] < 1.05 * plan["shuffled_bytes"]
    assert len(list(Path("c").glob("shard-*"))) == 4
    a, b, c = (h5py.File(f"{name}/matrix.h5")["matrix"][:] for name in "abc")
    np.testing.assert_allclose(c, a @ b)


def test_ranks_on_several_hosts_write_through_mpi_io(mpi):
    job = script("""
import os
from mpi4py import MPI
from mrmpi.engine import host
host.this_seat = lambda: host.Seat(f"node{MPI.COMM_WORLD.rank}", frozenset([0]))
a = np.arange(900.0).reshape(30, 30)
with mrmpi.Context() as mr:
    assert mr.hosts == 3
    mrmpi.matmul.multiply(a, a, "c.npy", block=4, context=mr)
assert (np.load("c.npy") == a @ a).all()
""")
    outcome = mpi(3, job, own_mpi4py=True)
    assert outcome.status == 0, outcome.err


def test_generate_does_not_depend_on_the_ranks(python):
    for ranks, options in (1, []), (3, ["--block", "100"]):
        line = f"-m mrmpi generate --shape 600 333 --seed 5 -o {ranks}.npy -n {ranks} --json"
        assert report_of(python(*line.split(), *options))["ranks"] == ranks
    assert Path("1.npy").read_bytes() == Path("3.npy").read_bytes()


def test_eight_ranks_compile_at_once_and_then_again(python, tmp_path):
    cold = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    for _ in range(2):
        line = "-m mrmpi.matmul --random 300 --semiring min-plus --block 32 -n 8 --json"
        assert report_of(python(*line.split(), env=cold))["verified"]


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("gone.npy a.npy -o c.npy", "gone.npy"),
        ("a.npy a.npy -o c --semiring min-plus --block 2", "nan"),
        ("a.npy a.npy -o c.npy --memory 2MiB", "minimum"),
        ("--no-such-option", "--no-such-option"),
    ],
)
def test_an_error_is_printed_once(line, phrase, mpi):
    np.save("a", np.diag([1, 2, 3, 4, 5, np.nan]))
    mpi(3, "-m", "mrmpi.matmul", *line.split()).assert_refused(phrase)
    assert os.listdir() == ["a.npy"]


@pytest.mark.parametrize("stage", ["reader", "mapper", "reducer", "script"])
def test_an_exception_on_one_rank_ends_all(stage, mpi):
    job = script(f"""
from mrmpi.io.matrix import ArrayMatrix
def fragile(stage, value):
    if stage == {stage!r} and mr.rank == 1:
        raise ValueError("only here")
    return value
class Source(ArrayMatrix):
    def read(self, region):
        return fragile("reader", super().read(region))
with mrmpi.Context() as mr:
    fragile("script", None)
    blocks = mr.read_blocks(Source("ones", np.ones((8, 8))), 1)
    blocks = blocks.map_batches(lambda batch: fragile("mapper", batch))
    blocks = blocks.reduce_batches(lambda groups: fragile("reducer", (groups.keys, groups.values)))
    blocks.write_blocks("out", (8, 8), float, 1)
""")
    outcome = mpi(3, job)
    assert outcome.status != 0
    assert outcome.err.count('raise ValueError("only here")') == 1
    assert outcome.err.count("rank 1 on") == 1
    assert os.listdir() == [job]


def test_an_exception_outside_a_with_block_ends_all(mpi):
    outcome = mpi(3, script("mr = mrmpi.Context()\n1 / (mr.rank - 1)\nmr.range(9).count()"))
    assert outcome.status != 0
    assert "ZeroDivisionError" in outcome.err


def test_ranks_that_ask_for_different_things_are_told(mpi):
    job = script("""
with mrmpi.Context() as mr:
    if mr.rank == 0:
        mr.range(9).collect()
""")
    outcome = mpi(2, job)
    assert outcome.status != 0
    assert outcome.err.count("the ranks asked for different things") == 1


def test_keys_group_alike_under_any_hash_seed_and_on_a_communicator(mpi):
    job = script("""
from mpi4py import MPI
half = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank % 2)
with mrmpi.Context(half) as mr:
    pairs = mr.from_local([("foo", 1), (None, 1), ((None, 1), 1)] * 50)
    got = pairs.reduce_batches(lambda groups: [(k, len(v)) for k, v in groups]).collect()
assert dict(got) == {"foo": 100, None: 100, (None, 1): 100} and len(got) == 3
""")
    outcome = mpi(4, job, env={"PYTHONHASHSEED": "random"}, own_mpi4py=True)
    assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("launcher", ["mpich"], indirect=True)  # Open MPI turns it into SIGTERM.
def test_an_interrupted_job_leaves_no_file_and_no_process(launcher):
    line = "-m mrmpi.matmul --random 20000 --memory 224MiB --dtype float32 -o c.npy"
    with subprocess.Popen([*launcher, "-n", "2", sys.executable, *line.split()]) as job:
        while not list(Path().glob(".c.npy.partial*")):
            assert job.poll() is None
            time.sleep(0.05)
        time.sleep(0.5)
        ranks = psutil.Process(job.pid).children(recursive=True)
        job.send_signal(signal.SIGINT)
        job.wait(60)
    psutil.wait_procs(ranks, 10)
    assert not [r for r in ranks if r.is_running() and r.status() != psutil.STATUS_ZOMBIE]
    assert not os.listdir()


def test_separate_worlds_stop_before_writing(python):
    step = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    python("-m", "mrmpi.matmul", "-o", "c.npy", env=step).assert_refused("srun --mpi")
    assert not os.listdir()


def test_a_separate_world_is_refused_without_a_launched_size(python):
    outcome = python("-m", "mrmpi.matmul", "-o", "c.npy", env={"PALS_RANKID": "1"})
    outcome.assert_refused("several processes", "alone in its MPI world")
    assert not os.listdir()


def test_one_process_in_a_larger_allocation_runs(python):
    batch_script = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
    assert report_of(python("-m", "mrmpi.matmul", "--json", env=batch_script))["ranks"] == 1


@pytest.mark.parametrize("chosen", [None, 2])
def test_a_rank_on_each_core_has_one_thread_unless_the_user_chose(chosen, mpi, monkeypatch):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("it needs two cores")
    for name in THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    job = script(f"""
import os, threadpoolctl
os.sched_setaffinity(0, {cores[:2]})
with mrmpi.Context() as mr:
    mrmpi.matmul.multiply(np.ones((2000, 2)), np.ones((2, 2000)), context=mr)
    pools = {{pool["num_threads"] for pool in threadpoolctl.threadpool_info()}}
    assert pools == {{mr.threads}} == {{int(os.environ["NUMBA_NUM_THREADS"])}} == {{{chosen or 1}}}
""")
    outcome = mpi(2, job, env={"OMP_NUM_THREADS": str(chosen)} if chosen else {})
    assert outcome.status == 0, outcome.err


def test_spare_cores_become_threads(monkeypatch):
    monkeypatch.setattr(host, "_cgroup_cores", list)
    shared = [host.Seat("a", frozenset(range(8)))] * 2 + [host.Seat("b", frozenset([0]))] * 2
    assert [host.cores_per_rank(shared, rank) for rank in (0, 2)] == [4, 0.5]


def test_mpi_io_takes_any_name_and_any_size(mpi):
    (folder := Path("12:30", "long" * 60)).mkdir(parents=True)
    (path := folder / "result").touch()
    job = script(f"""
from pathlib import Path
from mrmpi.engine import mpi
mpi._MOST_BYTES = 3
mpi.connect().write_shared(Path("{path}"), [(1, memoryview(b"abcdefg"))])
""")
    assert mpi(1, job).status == 0
    assert path.read_bytes() == b"\0abcdefg"


def test_a_rank_does_not_wait_for_ever_for_one_that_never_starts(python):
    job = script("""
import os
from mrmpi.cli import main, session
session._START_SECONDS = 1
if os.environ["PMI_RANK"] == "0":
    main.main(["matmul"])
""")
    outcome = python(job, under=[*LAUNCHERS["mpich"], "-n", 2])
    assert outcome.status != 0
    assert "Timeout" in outcome.err
