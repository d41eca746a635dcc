"""Time some rivals in turn, and print the ratios."""

import json
import mmap
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from mrmpi.history.database import loaded
from mrmpi.history.diagnosis import Profile
from mrmpi.history.runs import History

CORES = len(os.sched_getaffinity(0))
HERE = Path(__file__).parent.absolute()
MPIEXEC = [str(Path(sys.executable).with_name("mpiexec")), "-n", str(CORES)]
MRMPI = [*MPIEXEC, sys.executable, "-m", "mrmpi"]
REPORT = ["--json", "--quiet"]
RESULTS = "results"  # a folder that each run finds empty
# Some virtual machines take back free memory after a while, and are then slow to return it. The
# pause keeps a run from profiting by what the one before has just freed.
SETTLE_SECONDS = 4
MAP_LOCKED = 0x2000  # Linux's, which Python does not name


class Rival(NamedTuple):
    name: str
    command: list[str]
    target: float | None = None  # the least that its time, divided by ours, may be
    work: float = 1  # its work, as a share of ours


class Measure(NamedTuple):
    seconds: float
    peak_bytes: int = 0  # of the largest rank
    run: str | None = None  # its name in the history


class Result(NamedTuple):
    speed: float  # ours, against the best rival's
    rival: str
    seconds: float


results: list[Result] = []  # of each comparison so far


def script(name: str, *arguments: object) -> list[str]:
    return [sys.executable, str(HERE / name), *map(str, arguments)]


def measure(command: list[str], pause: float) -> Measure:
    shutil.rmtree(RESULTS, ignore_errors=True)
    os.mkdir(RESULTS)
    os.sync()  # No run pays for the writes of the one before.
    time.sleep(pause)
    start = time.perf_counter()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    whole_process = time.perf_counter() - start
    report = json.loads(output or "{}")
    if isinstance(report, float):
        return Measure(report)
    return Measure(whole_process, report.get("peak_memory_bytes", 0), report.get("run"))


def keep_cached(name: str | Path) -> mmap.mmap:
    """Hold a file in the page cache, which some virtual machines empty within a minute."""
    with open(name, "rb") as file:
        locked = MAP_LOCKED if os.geteuid() == 0 else 0
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE | locked
        return mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ)


def compare(
    ours: list[str],
    rivals: list[Rival],
    inputs: Iterable[str | Path],
    repeats: int,
    pause: float = SETTLE_SECONDS,
) -> None:
    commands = [ours, *(rival.command for rival in rivals)]
    with ExitStack() as pinned:
        for name in inputs:
            pinned.enter_context(keep_cached(name))
        runs = list(
            zip(*([measure(c, pause) for c in commands] for _ in range(repeats)), strict=True)
        )
    seconds, *others = (min(run).seconds for run in runs)
    peak = max(each.peak_bytes for each in runs[0])
    print(f"  {'mrmpi':26}{seconds:8.2f} s   {peak / 2**20:.0f} MiB on the largest rank")
    print(f"    {spending(min(runs[0]))}")
    speeds = [theirs / rival.work / seconds for rival, theirs in zip(rivals, others, strict=True)]
    results.extend(
        sorted(Result(s, r.name, seconds) for s, r in zip(speeds, rivals, strict=True))[:1]
    )
    for rival, theirs, speed in zip(rivals, others, speeds, strict=True):
        line = f"  {rival.name:26}{theirs:8.2f} s   mrmpi {describe(speed)}"
        if rival.target is not None:
            verdict = "met" if speed >= rival.target else "MISSED"
            line += f" (target: {describe(rival.target)}; {verdict})"
        print(line, flush=True)


def spending(measured: Measure) -> str:
    """Where a rank's seconds went. Those in brackets ran beside the rest, on the same core."""
    with loaded([History().find(measured.run)]) as database:
        profile = Profile.of(database)

    def listed(phases: dict[str, float]) -> str:
        noticed = (item for item in phases.items() if item[1] > measured.seconds / 200)
        return ", ".join(f"{name or 'waves'} {seconds:.2f}" for name, seconds in noticed)

    starting = {"starting and ending": measured.seconds - profile.seconds}
    return f"{listed(profile.phases | starting)} ({listed(profile.background)})"


def describe(speed: float) -> str:
    return f"is {speed:.2f}× as fast" if speed >= 1 else f"takes {1 / speed:.2f}× as long"
