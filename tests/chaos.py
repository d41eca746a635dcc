"""Kill a random rank at a random moment, again and again, and compare with an undisturbed run.

`make chaos` sends 200 SIGKILLs, over a product, a sort and an iterative script. Half go to jobs
under `-n`, which must finish by themselves. The rest go to jobs under plain `mpiexec`, which are
run again, on any number of ranks.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

MRMPI = [sys.executable, "-m", "mrmpi"]
MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))
OPTIONS = ["--checkpoint-every", "0.15", "--memory", "224MiB", "--restarts", "99"]
PAGERANK = str(Path(__file__).parents[1] / "examples/pagerank.py")
PATIENCE_SECONDS = 120


class Job(NamedTuple):
    command: str
    arguments: list[str]
    output: str

    def line(self, ranks, supervised):
        words = [*MRMPI, self.command, *OPTIONS, *["-n", str(ranks)] * supervised, *self.arguments]
        return words if supervised else [MPIEXEC, "-n", str(ranks), *words]

    def result(self):
        if self.command == "matmul":
            return Path(self.output).read_bytes()
        assert Path(self.output, "_SUCCESS").exists()
        data = b"".join(path.read_bytes() for path in sorted(Path(self.output).glob("part-*")))
        if self.command == "sort":
            return data
        return np.array(sorted(list(map(float, line.split())) for line in data.splitlines()))

    def require(self, expected):
        if isinstance(expected, bytes):
            assert self.result() == expected, f"{self.command} gave another result"
        else:
            np.testing.assert_allclose(self.result(), expected, rtol=1e-12)

    def clear(self):
        (shutil.rmtree if os.path.isdir(self.output) else os.unlink)(self.output)


JOBS = [
    Job("matmul", ["a.npy", "b.npy", "-o", "c.npy"], "c.npy"),
    Job("sort", ["lines", "-o", "sorted"], "sorted"),
    Job("run", ["--resume", PAGERANK, "links.txt", "ranks"], "ranks"),
]


def make_inputs(seed, scale):
    rng = np.random.default_rng(seed)
    for name in "ab":
        np.save(name, rng.normal(size=[int(2600 * scale ** (1 / 3))] * 2))
    np.savetxt("links.txt", rng.integers(0, int(1500 * scale), (int(6000 * scale), 2)), "%d")
    generate = f"generate --records {int(1.5e6 * scale)} --seed {seed} -o lines --quiet"
    subprocess.run([*MRMPI, *generate.split()], check=True)


def ranks_of(process):
    """The living ranks under a process, by number."""
    found = {}
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if (rank := child.environ().get("PMI_RANK")) and "python" in child.name():
                    found[int(rank)] = child
    return found


class Chaos:
    def __init__(self, job, first_ranks, rng, log):
        self.job, self.first_ranks, self.rng, self.log = job, first_ranks, rng, log
        self.counts = Counter()
        began = time.monotonic()
        assert self.finish(self.start(first_ranks, supervised=False)) == 0
        self.seconds, self.expected = time.monotonic() - began, job.result()
        job.clear()

    def start(self, ranks, supervised, *more):
        line = self.job.line(ranks, supervised)
        line[line.index(OPTIONS[0]) : line.index(OPTIONS[0])] = more
        return subprocess.Popen(line, stdout=self.log, stderr=self.log, stdin=subprocess.DEVNULL)

    def finish(self, process):
        ranks = ranks_of(process).values()
        status = process.wait(PATIENCE_SECONDS)
        _, alive = psutil.wait_procs(ranks, 10)
        assert all(rank.status() == psutil.STATUS_ZOMBIE for rank in alive), "a rank lives on"
        return status

    def strike(self, process, number, latest=1.0):
        """Returns whether the job was still running."""
        with suppress(subprocess.TimeoutExpired):
            process.wait(self.rng.uniform(0.1, latest * self.seconds))
        while process.poll() is None:
            if ranks := ranks_of(process):
                rank = self.rng.choice(sorted(ranks))
                with suppress(psutil.NoSuchProcess):
                    ranks[rank].send_signal(number)
                    self.counts.update([number.name, *["on rank 0"] * (rank == 0)])
                    return True
            time.sleep(0.01)
        return False

    def supervised(self, kills):
        process = self.start(self.first_ranks, True)
        for _ in range(kills):
            self.strike(process, signal.SIGKILL)
        assert self.finish(process) == 0
        self.conclude()

    def by_hand(self, kills):
        ranks = self.first_ranks
        while True:
            process = self.start(ranks, False)
            struck = (kills := kills - 1) >= 0 and self.strike(process, signal.SIGKILL)
            status = self.finish(process)
            assert status == 0 or struck
            if os.path.exists(self.job.output):
                self.job.require(self.expected)  # What has its name must be complete.
                if not list(Path().glob(".*.checkpoint*/*/outputs")):
                    return self.conclude()
            # Another number of ranks adds a product in another order, unless it resumes.
            resumes = has_checkpoint() and not os.path.exists(self.job.output)
            ranks = self.rng.choice([1, 2, 3, 4]) if resumes else self.first_ranks

    def frozen(self):
        process = self.start(self.first_ranks, True, "--frozen-after", "2")
        assert self.strike(process, signal.SIGSTOP, 0.5)
        assert self.finish(process) == 0
        self.conclude()

    def conclude(self):
        self.job.require(self.expected)
        self.job.clear()
        self.counts["jobs"] += 1
        for path in Path().glob(".*"):  # Only a kill after the job's end may leave anything.
            self.counts["leftovers"] += 1
            print(f"left behind: {path}", *path.rglob("*"), file=self.log, flush=True)
            (shutil.rmtree if path.is_dir() else os.unlink)(path)


def has_checkpoint():
    found = Counter(
        (name.split("-")[1], int(name.split("-")[-1]))
        for name in (path.name for path in Path().glob(".*.checkpoint*/*/index-*"))
    )
    return any(count == ranks for (_, ranks), count in found.items())


def run(kills, seed, log_path):
    rng = random.Random(seed)
    make_inputs(seed, scale=1 if kills >= 10 else 0.2)
    for number, job in enumerate(JOBS):
        with open(log_path, "a") as log:
            chaos = Chaos(job, rng.choice([2, 3]), rng, log)
            while (left := (kills + number) // len(JOBS) - chaos.counts["SIGKILL"]) > 0:
                trial = chaos.supervised if chaos.counts["jobs"] % 2 else chaos.by_hand
                print(f"== {job.command}, {trial.__name__}", file=log, flush=True)
                trial(min(left, rng.randint(1, 3)))
            if kills >= 10 or number == seed % len(JOBS):
                chaos.frozen()
        print(f"{job.command}: {dict(chaos.counts)}; every result was right", flush=True)
    print(f"{log_path.read_text().count('resuming from')} launches resumed from a checkpoint")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", type=Path, help="keep the jobs' messages in this file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="mrmpi-chaos-") as folder:
        log_path = (options.log or Path(folder, "log")).absolute()
        log_path.write_text("")
        os.environ["MRMPI_HISTORY"] = f"{folder}/history"
        try:
            with chdir(folder):
                run(options.kills, options.seed, log_path)
        except BaseException:
            print(log_path.read_text()[-3000:], file=sys.stderr)
            raise
