"""Each command on some input, and on ten times the work, within the same memory."""

import json
import os
import resource
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from shlex import split

from timing import CORES, HERE, MRMPI, REPORT, RESULTS, Measure, measure

OUT = f"-o {RESULTS}/out"
SERIES = '[[sweep]]\nagainst = "side"\nvariant = "d"\nm = 256\nM = "2^22"\nside = {sides}'
# How to make an input of a size, the smaller size, the power of it that the work is, and commands.
GROUPS = [
    (
        "--text {0}MB -o input",
        100,
        1,
        [
            *(f"{name} input {OUT}" for name in ("wordcount", "index", "sort", "grep [a-f]{4}")),
            f"streaming input --mapper 'cut -c1-9' --reducer uniq --partitions 2 {OUT}",
            f"generate --text SIZEMB {OUT}",
        ],
    ),
    (
        "--shape {0} {0} -o input",
        4000,
        2,
        [
            f"generate --shape SIZE SIZE {OUT}.npy",
            f"convert input {OUT}.h5",
            "store check input",
            f"store info input --heat-map {RESULTS}/map.png",
        ],
    ),
    ("--shape {0} {0} -o input", 3000, 3, [f"matmul input input {OUT} --verify"]),
    ("--shape {0} {0} --range 1 9 -o input", 3000, 3, [f"apsp input {OUT}"]),
]


def growth(repeats: int) -> None:
    for making, small, power, lines in GROUPS:
        runs = {line: [] for line in lines}
        for size in small, round(small * 10 ** (1 / power)):
            subprocess.run([*MRMPI, "generate", *split(making.format(size)), "--quiet"], check=True)
            for line, found in runs.items():
                words = split(line.replace("SIZE", str(size)))
                command = [*MRMPI, *words, "--memory", "384MiB", *REPORT]
                found.append(min(measure(command, 0) for _ in range(repeats)))
            shutil.rmtree("input")
        for line, found in runs.items():
            show(line, found)


def upkeep(repeats: int) -> None:
    """The commands whose input is a damaged store, a long history or a long series."""
    runs = defaultdict[str, list[Measure]](list)

    def run(name: str, line: str, before: Callable[[], object] = tuple) -> None:
        command = [sys.executable, __file__, *split(line)]
        runs[name].append(min((before(), measure(command, 0))[1] for _ in range(repeats)))

    def lose_copies() -> None:
        for path in Path("input").glob("*-copy*"):
            path.unlink()

    for size in 1, 10:
        os.environ["MRMPI_HISTORY"] = str(history := Path(f"history-{size}").absolute())
        making = f"generate --shape {4000 * size} 4000 --copies 2 --overwrite -o input --quiet"
        subprocess.run([*MRMPI, *split(making)], check=True)
        run("store repair", f"store repair input -n {CORES}", lose_copies)
        making = "run", "--quiet", HERE / "record_jobs.py", "tiny_rounds", str(1000 * size)
        subprocess.run([*MRMPI, *making], check=True)
        run("report", f"report last {OUT}.html")
        run("history last", "history last")
        for number in range(100 * size):
            shutil.copytree(min(history.iterdir()), history / f"30000101-000000-{number:08}")
        run("history", f"history --last {100 * size}")
        run("history --sqlite", f"history --sqlite {RESULTS}/runs.db")
        Path("series.toml").write_text(SERIES.format(sides=list(range(64, 64 + 4 * size))))
        run("experiment", f"experiment series.toml {OUT}")
    for name, found in runs.items():
        show(name, found)


def show(line: str, found: list[Measure]) -> None:
    seconds = " -> ".join(f"{each.seconds:.1f}" for each in found)
    memory = " -> ".join(f"{each.peak_bytes / 2**20:.0f}" for each in found if each.peak_bytes)
    print(f"  {line[:24]:26}{seconds} s   {memory and memory + ' MiB'}", flush=True)


CASES: dict[str, Callable[[int], None]] = {"growth": growth, "growth-upkeep": upkeep}

if __name__ == "__main__":  # Run a command, and report the peak of its largest process.
    done = subprocess.run([sys.executable, "-m", "mrmpi", *sys.argv[1:]], capture_output=True)
    peak_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(json.dumps({"peak_memory_bytes": peak_kib << 10}))
    sys.exit(done.returncode and done.stderr.decode())
