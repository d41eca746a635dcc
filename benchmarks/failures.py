"""What it costs to keep history, to be ready for a failure, and to meet one.

`python failures.py SECONDS COMMAND...` runs a command, and kills one of its ranks after that time.
"""

import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import products
import psutil
import records
from timing import CORES, HERE, REPORT, RESULTS, SETTLE_SECONDS, keep_cached, measure, script

# Given the best time so far of the first run, it gives a command.
Run = tuple[str, Callable[[float], list[str]], float | None]
# Anything under the recorder, and the clocks of phases and stages themselves.
HISTORY_FRAMES = re.compile(r"engine/events\.py|(phases\.py|_recorded_stage )[^;]*$")


def supervised(command: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", "mrmpi", command, "-n", str(CORES), *REPORT, *arguments]


def killed_halfway(command: list[str]) -> Callable[[float], list[str]]:
    return lambda seconds: script("failures.py", seconds / 2, *command)


def compare(
    runs: list[Run], inputs: Iterable[str | Path], repeats: int, pause: float = SETTLE_SECONDS
) -> None:
    """Each run comes with the most that its time, divided by the first one's, may be."""
    times: list[list[float]] = [[] for _ in runs]
    with ExitStack() as pinned:
        for name in inputs:
            pinned.enter_context(keep_cached(name))
        for _ in range(repeats):
            for (_, command, _), own in zip(runs, times, strict=True):
                own.append(measure(command(min(times[0], default=0)), pause).seconds)
    for (name, _, target), own in zip(runs, times, strict=True):
        ratio = min(own) / min(times[0])
        verdict = f" (target: {target}; {'met' if ratio <= target else 'MISSED'})" if target else ""
        print(f"  {name:26}{min(own):8.2f} s   {ratio:.2f}×{verdict}; worst {max(own):.2f} s")


def google_sorts(repeats: int) -> None:
    job = supervised("sort", records.INPUT, "-o", records.OUTPUT, "--memory", "512MiB")
    runs: list[Run] = [
        ("normal", lambda _: job, None),
        ("no backups", lambda _: [*job, "--no-backups"], None),
        ("a rank killed halfway", killed_halfway(job), 1.25),
    ]
    compare(runs, records.generate("--records", 10**8), repeats)


def checkpoints(repeats: int) -> None:
    products.generate(16384)
    job = supervised("matmul", *products.OPERANDS, "-o", products.RESULT, "--memory", "1GiB")
    runs: list[Run] = [
        ("no checkpoints", lambda _: [*job, "--checkpoint-every", "inf"], None),
        ("checkpoints", lambda _: job, 1.05),
        ("a rank killed halfway", killed_halfway(job), 1.25),
    ]
    compare(runs, products.OPERANDS, repeats)


def blocked_mapper(repeats: int) -> None:
    def job(name: str) -> list[str]:
        words = str(HERE / "record_jobs.py"), name, records.INPUT, records.OUTPUT
        return supervised("run", "--backups", "--checkpoint", f"{RESULTS}/saved", *words)

    runs: list[Run] = [
        ("normal", lambda _: job("wordcount"), None),
        ("blocked for an hour", lambda _: job("wordcount_blocked"), 1.5),
    ]
    compare(runs, records.generate("--text", "256MiB"), repeats)


def measure_fingerprint(repeats: int) -> None:
    """The time that 100 short actions lose by capturing a large object. The target is 2 s."""
    for kind in "array", "dict", "nested":
        job = supervised("run", str(HERE / "record_jobs.py"), "run_short_actions", kind)
        runs = [
            [measure([*job, flag], 1).seconds for flag in ("no", "yes")] for _ in range(repeats)
        ]
        without, captured = map(min, zip(*runs, strict=True))
        print(f"  {kind:26}{captured:8.2f} s   {captured - without:.2f} s more than uncaptured")


def history(repeats: int) -> None:
    """Times drift by far more than history costs, so this takes its share of the ranks' time."""
    products.generate(4096)
    os.mkdir(RESULTS)
    product = supervised("matmul", *products.OPERANDS, "-o", products.RESULT, "--overwrite")
    rounds = supervised("run", str(HERE / "record_jobs.py"), "tiny_rounds", "1000")
    spy = [Path(sys.executable).with_name("py-spy"), "record", "-sifraw", "-r200", "-ostacks", "--"]
    for name, job in ("product", product), ("1000 rounds", rounds):
        samples = Counter[str]()
        for _ in range(repeats):
            subprocess.run([*spy, *job], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            for line in Path("stacks").read_text().splitlines():
                stack, _, count = line.rpartition(" ")
                is_asleep = "Condition.wait" in stack and "_keep_up" in stack
                samples["history"] += int(count) * bool(
                    HISTORY_FRAMES.search(stack) and not is_asleep
                )
                samples["ranks"] += int(count) * ("_run_command" in stack)  # their main threads
        share = samples["history"] / samples["ranks"]
        print(f"  {name}: {share:.2%} of {samples['ranks']} samples (target: 2%)", flush=True)


CASES: dict[str, Callable[[int], None]] = {
    "google-sorts": google_sorts,
    "checkpoints": checkpoints,
    "blocked-mapper": blocked_mapper,
    "fingerprint": measure_fingerprint,
    "history": history,
}

if __name__ == "__main__":
    with subprocess.Popen(sys.argv[2:]) as launched:
        time.sleep(float(sys.argv[1]))
        family = psutil.Process(launched.pid).children(recursive=True)
        next(process for process in family if process.environ().get("PMI_RANK") == "0").kill()
    sys.exit(launched.returncode)
