import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from mrmpi.cli.heartbeat import is_alive
from mrmpi.cli.main import run

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=400, derandomize=False
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

LAUNCHERS = {
    "mpich": [str(Path(sys.executable).with_name("mpiexec"))],
    "openmpi": ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"],
}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def assert_refused(self, *phrases):
        """One line of ours, whatever a launcher adds to it."""
        ours = [line for line in self.err.splitlines() if line.startswith("mrmpi: error:")]
        assert self.status != 0
        assert len(ours) == 1, self.err
        assert "Traceback" not in self.err
        for phrase in phrases:
            assert phrase in ours[0]


def execute(*command, env=None, timeout=120):
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=timeout,
        stdin=subprocess.DEVNULL,
        env=os.environ | (env or {}),
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def eventually(holds, seconds=30, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (answer := holds()):
        assert time.monotonic() < deadline
        time.sleep(pause)
    return answer


def assert_ends(pid_file):
    """A killed process lives on until it is next scheduled."""
    eventually(lambda: not is_alive(int(Path(pid_file).read_text())))


def written(folder):
    """The bytes of a finished result's parts."""
    assert Path(folder, "_SUCCESS").exists()
    return b"".join(path.read_bytes() for path in sorted(Path(folder).glob("part-*")))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def history(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MRMPI_HISTORY", str(folder := tmp_path_factory.mktemp("history")))
    return folder


@pytest.fixture(autouse=True, scope="session")
def kernel_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def command(capsys):
    """Run `mrmpi ...` in this process."""

    def call(line):
        try:
            status = run(shlex.split(line) if isinstance(line, str) else line)
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return call


@pytest.fixture
def python():
    """Run `python ...` in a process of its own."""
    return lambda *arguments, env=None, under=(): execute(
        *under, sys.executable, *arguments, env=env
    )


@pytest.fixture(params=LAUNCHERS)
def launcher(request):
    launcher = LAUNCHERS[request.param]
    if not shutil.which(launcher[0]):
        pytest.skip(f"{launcher[0]} is not installed")
    return launcher


@pytest.fixture
def mpi(launcher, python):
    """Run `python ...` on some ranks, under each real MPI."""

    def launch(ranks, *arguments, env=None, own_mpi4py=False):
        # A script that imports mpi4py itself must steer it away from the mpich wheel itself.
        if own_mpi4py and launcher is LAUNCHERS["openmpi"]:
            env = {"MPI4PY_MPIABI": "openmpi", **(env or {})}
        return python(*arguments, env=env, under=[*launcher, "-n", ranks])

    return launch
