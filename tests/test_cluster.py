"""The batch scripts under a real SLURM. CLUSTER_NODES=16 runs them on the thesis's 60 ranks."""

import csv
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from cluster import JOBS, Cluster, lacking
from conftest import eventually, execute, written

FULL = "CLUSTER_NODES" in os.environ
NODES, TASKS = (int(os.environ["CLUSTER_NODES"]), 4) if FULL else (3, 2)
RANKS, SECONDS = (NODES - 1) * TASKS, 400 if FULL else 100
PLUGINS = ["pmi2", "pmix"]  # for MPICH's wheel, and for Debian's Open MPI
pytestmark = [pytest.mark.timeout(2 * SECONDS)]

# It stops at `wait` until the test lets it go, with a checkpoint behind it.
HELD_JOB = """
import os, time, mrmpi
from pathlib import Path

def wait(number):
    Path("waiting").touch()
    while not Path("go").exists():
        time.sleep(0.1)
    return number

with mrmpi.Context() as mr:
    mr.range(1).checkpoint("begun")
    mrmpi.matmul.multiply("A", "A", "square", context=mr)
    mr.range(1).checkpoint("squared")
    mr.range(1).map(wait).count()
    mrmpi.matmul.multiply("square", "A", "cube.npy", context=mr, verify=True)
"""


def started(size, patience=60):
    if reason := lacking():
        pytest.skip(reason)
    return Cluster(size, patience)


@pytest.fixture(scope="module")
def cluster():
    with started(NODES) as cluster:
        yield cluster


def on_master(cluster, *command, **variables):
    settings = {"MRMPI_PROFILE": JOBS / "thesis/profile.sh"} | variables
    line = cluster.master.line(*(f"{name}={value}" for name, value in settings.items()), *command)
    return execute(*line, timeout=SECONDS)


def require_plugin(cluster, plugin):
    """SLURM's pmix plugin loads libpmix.so, which Debian ships only in the -dev package."""
    if plugin == "pmix" and on_master(cluster, "srun", "--mpi=pmix", "-n1", "true").status:
        pytest.skip("srun cannot load its pmix plugin; install libpmix-dev")


@pytest.fixture(params=PLUGINS)
def plugin(request, cluster):
    require_plugin(cluster, request.param)
    return request.param


def submit(cluster, script, line, *options, **variables):
    size = f"--nodes={len(cluster.nodes)}", f"--ntasks-per-node={TASKS}", "--constraint=10gbe"
    words = "sbatch", "--parsable", *size, *options, JOBS / script, *line.split()
    outcome = on_master(cluster, *words, **variables)
    assert outcome.status == 0, outcome.err
    return outcome.out.strip()


def finish(cluster, job):
    """The job's last state, and its log."""

    def states():
        queue = on_master(cluster, "squeue", "-h", "--states=all", "-o%T", "-j", job).out.split()
        return set(queue) <= {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"} and set(queue)

    [state] = eventually(states, SECONDS, pause=0.5)
    return state, "".join(path.read_text() for path in Path().glob(f"*-{job}*.log"))


def completed(cluster, job):
    state, log = finish(cluster, job)
    assert state == "COMPLETED", log
    return log


def report_in(log):
    return json.loads(re.search(r"^\{.*", log, re.MULTILINE)[0])


def matrix(side):
    np.save("a", a := np.random.default_rng(0).integers(-9, 9, (side, side)).astype(float))
    return a


def test_sbatch_runs_a_product_with_the_thesiss_layout(cluster, plugin, history):
    a, before = matrix(3000 if FULL else 1200), cluster.sent_bytes()
    chosen = {"MRMPI_MPI": plugin} if plugin == "pmix" else {}  # The wheel's is the default.
    job = submit(cluster, "matmul.sbatch", "a.npy a.npy -o c.npy --verify --json", **chosen)
    report = report_in(completed(cluster, job))
    sent = {name: size - before[name] for name, size in cluster.sent_bytes().items()}
    print(sent, report)
    np.testing.assert_array_equal(np.load("c.npy"), a @ a)
    run = json.loads((history / report["run"] / "run.json").read_text())
    assert run["hosts"] == [name for name in list(cluster.nodes)[1:] for _ in range(TASKS)]
    assert (report["verified"], run["memory_bytes"]) == (True, 1200 * 10**6)
    assert sent["data"] > max(a.nbytes, 19 * sent["mgmt"])
    assert sent["data"] < report["shuffled_bytes"]  # The rest stayed inside nodes.
    assert sorted(os.listdir()) == ["a.npy", "c.npy", f"mrmpi-matmul-{job}.log"]


def test_plain_srun_finds_memory_and_scratch_and_pins_the_network(cluster, plugin):
    srun = "srun", f"--mpi={plugin}", f"-N{NODES - 1}", f"-n{RANKS}", sys.executable, "-m"
    network = "--network", {"pmi2": "data", "pmix": "192.168.2.0/24"}[plugin]
    a, before = matrix(3000 if FULL else 1200), cluster.sent_bytes()
    product = "mrmpi.matmul", "a.npy", "a.npy", "-o", "c.npy", "--verify"
    outcome = on_master(cluster, *srun, *product, *network)
    sent = {name: size - before[name] for name, size in cluster.sent_bytes().items()}
    print(sent, outcome.err)
    assert outcome.status == 0, outcome.err
    np.testing.assert_array_equal(np.load("c.npy"), a @ a)
    assert sent["data"] > max(a.nbytes, 19 * sent["mgmt"])

    doctor = json.loads(on_master(cluster, *srun, "mrmpi", "doctor", "--json", *network).out)
    assert doctor["MPI"].startswith({"pmi2": "MPICH", "pmix": "Open MPI"}[plugin])
    assert doctor["scratch"].startswith("/srv/scratch")
    assert doctor["memory"].endswith("of 1.5 GiB")
    assert re.search(r"over data \((9[5-9]|100)%\)$", doctor["all-to-all"])


def test_a_step_of_one_task_launches_ranks_within_its_memory(cluster, plugin, history):
    srun = "srun", f"--mpi={plugin}", "-n1", "-c2", "--mem-per-cpu=400"
    outcome = on_master(cluster, *srun, "mrmpi", "matmul", "--random", 64, "-n", 2, "--json")
    report = report_in(outcome.out)
    run = json.loads((history / report["run"] / "run.json").read_text())
    assert (report["ranks"], report["verified"]) == (2, True)
    assert run["memory_bytes"] <= 400 << 20


def test_scancel_of_the_script_takes_a_checkpoint(cluster):
    Path("job.py").write_text(HELD_JOB.replace('"A"', '"a.npy"'))
    matrix(8)
    job = submit(cluster, "mrmpi.sbatch", "run job.py")
    eventually(Path("waiting").exists, SECONDS)
    on_master(cluster, "scancel", "--batch", "--signal=TERM", job)
    _, log = finish(cluster, job)
    assert "stopped by a signal" in log
    assert "requeuing" not in log


def test_the_doctor_sees_a_shuffle_on_two_networks(cluster):
    require_plugin(cluster, "pmix")  # the MpiDefault of slurm.conf
    outcome = on_master(cluster, "srun", "-N2", "-n2", "mrmpi", "doctor")
    assert "spreads the shuffle" in outcome.out
    assert "Remedy: pass --network" in outcome.out


def test_separate_worlds_and_missing_networks_are_refused(cluster, plugin):
    srun = "srun", "-N2", "-weridano[10-11]", "mrmpi", "matmul", "-o", "c.npy"
    on_master(cluster, *srun, SLURM_MPI_TYPE="none").assert_refused("srun --mpi=pmi2")
    outcome = on_master(cluster, *srun, "--network", "192.168.2.10/32", SLURM_MPI_TYPE=plugin)
    outcome.assert_refused("eridano11 has no", "data (192.168.2.11)")
    assert not os.listdir()


def test_children_run_alone_and_an_early_exit_ends_the_step(cluster, plugin):
    Path("job.py").write_text("""
import os, subprocess, sys, mrmpi
child = "from mpi4py import MPI; import mrmpi; print(MPI.COMM_WORLD.size, mrmpi.Context().size)"
with mrmpi.Context() as mr:
    assert os.environ["SLURM_PROCID"] == str(mr.rank)
    mr.once(lambda: subprocess.run([sys.executable, "-c", child], check=True).returncode)
    if mr.rank == 1:
        os._exit(0)
    mr.range(4).count()
""")
    outcome = on_master(cluster, "srun", f"--mpi={plugin}", "-N2", "-n2", sys.executable, "job.py")
    assert outcome.status != 0
    assert outcome.out == "1 1\n", outcome.err


def test_a_batch_job_names_a_crash_and_ignores_modules_in_its_directory(cluster):
    Path("signal.py").write_text("raise SystemExit('imported from the working directory')")
    Path("job.py").write_text("import ctypes\nctypes.string_at(0)")
    state, log = finish(cluster, submit(cluster, "mrmpi.sbatch", "run job.py"))
    assert (state, log.count("launching again")) == ("FAILED", 1), log
    assert "mrmpi: error: a rank crashed with SIGSEGV at job.py, line 2" in log


def test_written_scripts_sort_and_do_not_repeat_an_error(cluster, command):
    assert command("slurm init 'my jobs'").status == 0
    lines = [b"%d\n" % n for n in np.random.default_rng(0).integers(0, 10**9, 100_000)]
    Path("in").write_bytes(b"".join(lines))
    script, settings = Path("my jobs/mrmpi.sbatch").absolute(), {"PATH": "/usr/bin:/bin"}
    settings |= {"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 1}  # as inside srun --pty
    settings |= {"MRMPI_MARGIN": 9999, "SQUEUE_PARTITION": "other"}
    completed(
        cluster, submit(cluster, script, "sort in -o out", "-t9", MRMPI_PROFILE="", **settings)
    )
    assert written("out") == b"".join(sorted(lines))
    state, log = finish(cluster, submit(cluster, script, "sort in -o out"))
    assert (state, log.count("mrmpi: error:"), "launching again" in log) == ("FAILED", 1, False)


def test_an_array_shares_out_a_series(cluster):
    Path("s.toml").write_text(
        f"side = 64\nm = 256\nagainst = 'nodes'\nnodes = [1, {NODES - 1}, 99]\nweak = true"
    )
    completed(cluster, submit(cluster, "series.sbatch", "s.toml -o out", "--array=0-1"))
    with open("out/results.csv", newline="") as file:
        one, all_nodes, too_many = csv.DictReader(file)
    assert (int(one["ranks"]), int(all_nodes["ranks"])) == (TASKS, RANKS)
    gain = (int(all_nodes["side"]) / 64) ** 3 * float(one["seconds"]) / float(all_nodes["seconds"])
    assert float(all_nodes["speed_up"]) == pytest.approx(gain, abs=1e-3)
    assert "do not fit" in too_many["skipped"]
    assert sorted(os.listdir("out")) == ["history", "points", "results.csv", "sweep-1.png"]


def test_a_job_outlives_its_time_limit_and_then_a_node():
    a = matrix(300)
    Path("job.py").write_text(HELD_JOB)
    with started(max(NODES, 4), patience=30 if FULL else 10) as cluster:
        copying = submit(cluster, "mrmpi.sbatch", "convert a.npy -o A --block 30 --copies 2")
        completed(cluster, copying)
        lost = json.loads(Path("A/manifest.json").read_text())["shards"][0]["copies"][0]["host"]
        job = submit(
            cluster,
            "mrmpi.sbatch",
            "run --copies 2 --json job.py",
            "--time=1",
            MRMPI_MARGIN=25 if FULL else 53,
        )
        log = Path(f"mrmpi-{job}.log")
        eventually(lambda: log.exists() and "requeuing" in log.read_text(), SECONDS)
        assert on_master(cluster, "scontrol", "update", f"job={job}", "timelimit=60").status == 0
        Path("waiting").unlink(missing_ok=True)
        eventually(Path("waiting").exists, SECONDS)
        cluster.crash(lost)
        Path("go").touch()
        text = completed(cluster, job)
    print(text)
    np.testing.assert_array_equal(np.load("cube.npy"), a @ a @ a)
    report = report_in(text)
    assert report["ranks"] == (len(cluster.nodes) - 2) * TASKS
    assert report["resumed_rounds"] > 0
    assert not cluster.folder.exists()
