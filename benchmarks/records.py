"""The jobs on text and on keyed records."""

import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from timing import CORES, HERE, MRMPI, REPORT, RESULTS, Rival, compare, script

INPUT, OUTPUT = "input", f"{RESULTS}/out"
PAIRS = 100_000_000
peer = partial(script, "record_peers.py")


def generate(*options: object) -> list[Path]:
    subprocess.run([*MRMPI, "generate", *map(str, options), "-o", INPUT, "--quiet"], check=True)
    return sorted(Path(INPUT).glob("part-*"))


def command(*words: str) -> list[str]:
    return [*MRMPI, *words, INPUT, "-o", OUTPUT, *REPORT]


def job(name: str, arguments: tuple[str, ...] = (INPUT, OUTPUT)) -> list[str]:
    return [*MRMPI, "run", *REPORT, str(HERE / "record_jobs.py"), name, *arguments]


def library(name: str, work: str, target: float | None, *more: object) -> Rival:
    return Rival(name, peer(f"{name.lower()}_{work}", INPUT, OUTPUT, *more), target)


def shell(name: str, line: str, target: float | None = None) -> Rival:
    return Rival(name, ["sh", "-c", f"LC_ALL=C {line} {INPUT}/part-* > {OUTPUT}"], target)


def wordcount(repeats: int) -> None:
    rivals = [library("DuckDB", "wordcount", 2), library("Polars", "wordcount", None)]
    compare(command("wordcount"), rivals, generate("--text", "2GiB"), repeats)


def sort(repeats: int) -> None:
    rivals = [library("DuckDB", "sort", 2), library("Polars", "sort", 2)]
    rivals.append(shell("GNU sort", f"sort --parallel={CORES} -S 50%", 2))
    compare(command("sort"), rivals, generate("--records", 10**7), repeats)


def sort_beyond_memory(repeats: int) -> None:
    memory = 512 * CORES
    rivals = [
        library("DuckDB", "sort", 1, f"{memory}MiB"),
        shell("GNU sort", f"sort --parallel={CORES} -S {memory}M", 1),
    ]
    compare(command("sort", "--memory", "512MiB"), rivals, generate("--records", 10**8), repeats)


def python_wordcount(repeats: int) -> None:
    rivals = [library("PySpark", "wordcount", 3)]
    rivals.append(Rival("mrmpi, calling the lambda", job("wordcount_uncompiled")))
    compare(job("wordcount"), rivals, generate("--text", "256MiB"), repeats)


def python_median(repeats: int) -> None:
    compare(job("median"), [library("PySpark", "median", 4)], generate("--records", 10**7), repeats)


def grep(pattern: str, repeats: int) -> None:
    rivals = [shell("GNU grep", f"grep -hE '{pattern}'")]
    if shutil.which("rg"):
        rivals.append(shell("ripgrep", f"rg --no-filename --no-unicode '{pattern}'"))
    else:
        print("  (no ripgrep: install Debian's ripgrep)")
    compare(command("grep", pattern), rivals, generate("--text", "2GiB"), repeats)


def sums(keys: int, repeats: int) -> None:
    subprocess.run(peer("write_pairs", INPUT, PAIRS, keys), check=True)
    rivals = [library("DuckDB", "sums", None), library("Polars", "sums", None)]
    compare(job("sums"), rivals, [INPUT], repeats)


CASES: dict[str, Callable[[int], None]] = {
    "wordcount": wordcount,
    "sort": sort,
    "sort-10GB": sort_beyond_memory,
    "python-wordcount": python_wordcount,
    "python-median": python_median,
    "grep-literal": partial(grep, "mpir"),
    "grep-regex": partial(grep, "[a-e]{5}[x-z]+ [a-c]"),
    "sums-few-keys": partial(sums, 1000),
    "sums-many-keys": partial(sums, 10**7),
}
