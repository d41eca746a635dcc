"""Traffic against its lower bound, and predicted times against those of the test cluster."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from timing import CORES, HERE, MPIEXEC, REPORT, script

import mrmpi
from mrmpi.matmul.costs import least_words
from mrmpi.matmul.tiled import TiledProduct

SHAPES = {
    "square": (3072, 3072, 3072),
    "tall": (120_000, 320, 320),
    "long-inner": (320, 120_000, 320),
    "large": (6144, 6144, 6144),
    "outer": (8192, 512, 8192),
}
# With 216MiB, nearly all memory is the libraries', so there the bound is for the buffers alone.
TRAFFIC = [("square", "1200MB"), ("tall", "1200MB"), ("long-inner", "1200MB"), ("large", "216MiB")]


def generate(*names: str) -> None:
    for name in names:
        m, k, n = SHAPES[name]
        for role, shape in ("a", (m, k)), ("b", (k, n)):
            np.save(f"{name}-{role}", np.random.default_rng(0).random(shape))


def traffic(_: int) -> None:
    generate(*dict(TRAFFIC))
    for ranks in 4, 16, 60:
        subprocess.run([*MPIEXEC[:2], str(ranks), *script("clusters.py")], check=True)


def measure_traffic() -> None:
    """On each rank: the bytes of its system calls on files, and those that others sent to it."""

    def filed() -> int:
        return sum(map(int, Path("/proc/self/io").read_text().split()[1:4:2]))

    for number, (name, memory) in enumerate([TRAFFIC[0], *TRAFFIC]):
        with mrmpi.Context(memory=memory, history=False, backups=False) as mr:
            if name == "large" and mr.size > 8 * CORES:  # Its many small waves take minutes.
                continue
            operands = f"{name}-a.npy", f"{name}-b.npy"
            product = TiledProduct(mr, *operands, "c.npy", "plus-times", overwrite=True)
            before = filed()
            product.run()
            own = filed() - before, mr._team.lead.traffic.bytes_to[:]
            files, sent = map(np.array, zip(*mr.from_local([own]).collect(), strict=True))
        words = (files + sent.sum(0) - sent.diagonal()).max() / 8
        problem = product.plan.problem
        if memory == "216MiB":
            problem = problem._replace(fixed_bytes=8 * mr.limits.wave_bytes)
        if mr.rank == 0 and number:  # The first run also reads libraries.
            ratio = words / least_words(problem)
            print(
                f"  {mr.size:3} ranks, {name:11}{memory:8}{ratio:.2f} times the bound", flush=True
            )


def test_cluster(nodes: int, **options: Any) -> Any:
    sys.path.append(str(HERE.parent / "tests"))
    from cluster import Cluster

    return Cluster(nodes, **options)


def predictions(repeats: int) -> None:
    """A rank on each node. The doctor measures the processor and the disk; the rest is nominal."""
    generate(*(names := ("square", "large", "outer")))
    # Two cores cannot keep even 1 Gbit/s busy, so a slower network shows that part of the model.
    for rate in 100, 1000, 10_000:
        with test_cluster(CORES, networks={"mgmt": (1, 1000), "data": (2, rate)}) as cluster:

            def run(*words: str) -> dict:
                srun = "srun", "--mpi=pmi2", f"-N{CORES}", "mrmpi", *words, "--network=data"
                os.sync()
                return json.loads(subprocess.check_output(cluster.master.line(*srun, *REPORT)))

            print(" ", measured := run("doctor")["to plan"].split()[1])
            for name in names:
                line = "matmul", f"{name}-a.npy", f"{name}-b.npy", "-o", "c.npy", "--overwrite"
                line += (f"--cluster={measured},network={rate}Mbit",)
                predicted = run(*line, "--plan")["predicted_seconds"]["total"]
                seconds = min(run(*line)["seconds"] for _ in range(repeats))
                print(
                    f"  {name:8}{rate:6} Mbit/s{seconds:6.1f} s, predicted {predicted:.1f}",
                    flush=True,
                )


CASES: dict[str, Callable[[int], None]] = {"traffic": traffic, "predictions": predictions}

if __name__ == "__main__":
    measure_traffic()
