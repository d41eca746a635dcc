"""The same jobs, tiny and large, through each way of launching them."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from shlex import split

from clusters import test_cluster
from timing import CORES, MPIEXEC, MRMPI, REPORT, RESULTS, measure

OUT = f"{RESULTS}/out"
MATRICES = ["--shape 64 64", "--shape 5000 5000 --range 1 9"]
# Each has its inputs, its command, and the same in Python.
JOBS = [
    (["--text 10kB", "--text 700MB"], "wordcount input", "wordcount(mr.read_text('input'))"),
    (
        ["--records 100", "--records 4000000"],
        "sort input",
        "mr.read_text('input', raw=True).sort()",
    ),
    (MATRICES, "matmul input input", "'plus-times'"),
    (MATRICES, "matmul input input --semiring min-plus", "'min-plus'"),
]
ON_RECORDS = """
import mrmpi
from mrmpi.apps.words import wordcount
with mrmpi.Context() as mr:
    {}.write_text({!r})
"""
ON_MATRICES = """
from mrmpi.matmul import multiply
multiply('input', 'input', {1!r}, {0})
"""


def launchers(repeats: int) -> None:
    print(f"  {'':58}mpiexec     -n   srun    API")
    with test_cluster(2) as cluster:
        for inputs, line, code in JOBS:
            words = [*split(line), "-o", OUT, *REPORT]
            script = (ON_MATRICES if inputs is MATRICES else ON_RECORDS).format(code, OUT)
            ways = (
                [*MRMPI, *words],
                [sys.executable, "-m", "mrmpi", *words, "-n", str(CORES)],
                cluster.master.line("srun", "--mpi=pmi2", "-N1", f"-n{CORES}", "mrmpi", *words),
                [*MPIEXEC, sys.executable, "-c", script],
            )
            for making in inputs:
                generate = "generate", *split(making), "-o", "input", "--quiet"
                subprocess.run([*MRMPI, *generate], check=True)
                turns = [[measure(way, 0).seconds for way in ways] for _ in range(repeats)]
                times = "".join(f"{min(own):7.2f}" for own in zip(*turns, strict=True))
                print(f"  {line:39}{making[:18]:19}{times} s", flush=True)
                shutil.rmtree("input")


CASES: dict[str, Callable[[int], None]] = {"launchers": launchers}
