"""What mrmpi imports, and what it checks, before a job's work begins."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from conftest import execute, written

import mrmpi
from mrmpi.engine import scratch
from mrmpi.engine.settings import Settings

MRMPI = Path(sys.executable).with_name("mrmpi")
REPOSITORY = Path(mrmpi.__file__).parents[1]


@pytest.fixture
def shadowing_modules():
    """Files in the working directory that are named like modules that mrmpi imports."""
    for name in (
        "typing",
        "tokenize",
        "argparse",
        "signal",
        "json",
        "random",
        "numpy",
        "psutil",
        "mpi4py",
    ):
        Path(f"{name}.py").write_text("raise SystemExit('imported from the working directory')")


@pytest.mark.parametrize(
    "command",
    [
        f"{MRMPI} generate --shape 2 2 -o a.npy -n 2",
        f"{sys.executable} -m mrmpi generate --shape 2 2 -o a.npy",
        f"{sys.executable} -m mrmpi.matmul --random 4 -n 1",
        f"{MRMPI} doctor -n 1",
        f"{MRMPI} experiment laptop -o out --plan --part 1 1000 -n 1",
    ],
    ids=["-n", "-m mrmpi", "-m mrmpi.matmul", "doctor", "experiment"],
)
def test_nothing_is_imported_from_the_working_directory(command, shadowing_modules):
    outcome = execute(*command.split())
    assert outcome.status == 0, outcome.err


def test_a_script_imports_its_neighbors(shadowing_modules):
    os.mkdir("project")
    Path("project/helper.py").write_text("def double(n): return 2 * n")
    Path("project/job.py").write_text(
        "import helper, mrmpi\nmrmpi.Context().range(2).map(helper.double).write_text('out')"
    )
    outcome = execute(MRMPI, "run", "-n", 2, "project/job.py")
    assert outcome.status == 0, outcome.err
    assert written("out") == b"0\n2\n"


def test_ranks_use_the_package_that_started_them(python):
    os.symlink(REPOSITORY / "mrmpi", "mrmpi")
    os.mkdir("project")
    Path("project/job.py").write_text("import mrmpi\nprint(mrmpi.__file__)")
    outcome = python("-m", "mrmpi", "run", "-n", 1, "project/job.py")
    assert outcome.out == f"{Path.cwd()}/mrmpi/__init__.py\n", outcome.err


def test_spawned_ranks_import_the_modules_of_the_caller(shadowing_modules, python):
    os.mkdir("project")
    # mrmpi.matmul has a module of the same name, which must not be found instead.
    Path("project/costs.py").write_text("""
import numpy as np, mrmpi
def add(a, b):
    return a + b
SHORTEST = mrmpi.Semiring(np.minimum, add, zero=np.inf)
""")
    Path("project/job.py").write_text("""
import numpy as np, costs, mrmpi
a = np.array([[1.0, 5.0], [2.0, 9.0]])
print(mrmpi.matmul.multiply(a, a, semiring=costs.SHORTEST, ranks=2).tolist())
""")
    outcome = python("project/job.py")
    assert outcome.out == "[[2.0, 6.0], [3.0, 7.0]]\n", outcome.err


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("-n 64", "use at most -n 10"),
        ("-n 64 --memory 200MiB", "use at most -n 20"),
        ("-n 16", "use at most -n 10, or pass --memory 200MiB"),
        ("-n 4 --memory 100MiB", "the minimum is 200MiB"),
    ],
)
def test_too_little_memory_is_refused_before_any_rank_starts(options, remedy, command, monkeypatch):
    memory = SimpleNamespace(total=4 << 30, available=4 << 30)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr("mrmpi.engine.host._cgroup_numbers", lambda *_: [])
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("ranks were started"))
    command(f"matmul --random 4 {options}").assert_refused(remedy)


@pytest.fixture
def tmpfs_directory():
    if scratch.get_file_system_type(Path("/dev/shm")) != "tmpfs":
        pytest.skip("/dev/shm is not a tmpfs")
    if not scratch.is_writable_disk(Path()):
        pytest.skip("the test's own directory is not on a disk")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        yield directory


def test_the_default_scratch_directory_is_on_a_disk(tmpfs_directory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", os.getcwd())
    assert Settings.of_site().scratch is None  # which stands for the temporary directory
    monkeypatch.setattr(tempfile, "tempdir", tmpfs_directory)
    with mrmpi.local() as mr:
        assert scratch.get_file_system_type(mr.scratch) not in ("tmpfs", "unknown")
    with mrmpi.local(scratch=tmpfs_directory) as mr:
        assert mr.scratch == Path(tmpfs_directory)
    monkeypatch.setattr(scratch, "get_file_system_type", lambda _: "tmpfs")
    assert Settings.of_site().scratch is None


def test_a_slurm_directory_on_tmpfs_is_passed_over(tmpfs_directory, monkeypatch):
    os.symlink(tmpfs_directory, "link")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_TMPDIR", os.path.abspath("link"))
    monkeypatch.setenv("SLURM_SCRATCH", os.getcwd())
    assert Settings.of_site().scratch == Path.cwd()
