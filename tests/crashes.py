"""Seeded jobs that are killed at random moments, and run again on other numbers of ranks.

`python crashes.py KIND FIRST LAST` runs some seeds. Each launch is a fork of this process, so it
starts at once. It kills itself at a random wave or file operation.
"""

import itertools
import os
import random
import re
import shutil
import signal
import sys
import traceback
from pathlib import Path

import numpy as np
import pipelines

import mrmpi
from mrmpi.engine.exchange import Exchange
from mrmpi.errors import Stopped
from mrmpi.io.store.reader import Store
from mrmpi.matmul import Variant, multiply

RESUMED, FRESH = 10, 11


def pipeline(mr, seed):
    pipelines.check(mr, seed)


def rounds(mr, seed):
    """State, a cache, counters, a side output and two outputs."""
    seen, odd = mr.counter("seen"), mr.side_output("odd")

    def noted(n):
        seen.add()
        if n % 50 == 1:
            odd.add(n)
        return n

    numbers = mr.range(400, splits=7).map(noted).cache()
    totals = mr.state(lambda keys: np.zeros(len(keys), int), partitions=5)
    for step in range(1, 4):
        records = numbers.map(lambda n, step=step: (n % 13, n * step))
        totals.update(records, lambda new, old: old + np.add.reduceat(new.values, new.starts))
        seen.add(1000)
        if step == 2:
            totals.items().write_store("halfway")
            numbers = numbers.checkpoint("numbers")
    totals.items().sort().write_text("totals")
    sums = [sum(range(key, 400, 13)) for key in range(13)]
    assert dict(mr.read_store("halfway").collect()) == {k: 3 * s for k, s in enumerate(sums)}
    lines = "".join(path.read_text() for path in sorted(Path("totals").glob("part-*")))
    assert lines == "".join(f"{key}\t{6 * total}\n" for key, total in enumerate(sums))
    assert sorted(odd.records().collect()) == list(range(1, 400, 50))
    assert seen.value == 3400, seen.value


def product(mr, seed):
    rng = np.random.default_rng(seed)
    m, k, n = [(40, 50, 30), (8, 300, 9), (90, 20, 70)][seed % 3]
    a, b = rng.integers(-9, 9, (m, k)), rng.integers(-9, 9, (k, n))
    name = ["c.npy", "c", "c.mtx", None][seed % 4]
    got = multiply(a, b, name, block=8, verify=seed % 5 == 0, context=mr)
    if name == "c":
        got = Store(name, Path(name)).read((slice(0, m), slice(0, n)))
    elif name:
        got = multiply(name, np.eye(n, dtype=int), context=mr)
    np.testing.assert_array_equal(got, a @ b)


def variant(mr, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(-9, 9, (2, 11, 11))
    name = rng.choice(["a", "b", "d", "e", "f", "d-prime"])
    chosen = Variant(str(name), 4, 5 * 11**2, bound=30, materialize=bool(seed % 2))
    multiply(a, b, "c.npy", variant=chosen, context=mr)
    np.testing.assert_array_equal(np.load("c.npy"), a @ b)


def die_at(moment, number):
    """Count waves and changes to files, and send a signal at one of them."""
    moments = itertools.count()

    def counting(function):
        def counted(*arguments, **keywords):
            if next(moments) == moment:
                os.kill(os.getpid(), number)
            return function(*arguments, **keywords)

        return counted

    Exchange.wave = counting(Exchange.wave)
    for name in "replace", "rename", "unlink", "mkdir", "rmdir", "fsync":
        setattr(os, name, counting(getattr(os, name)))


def launch(job, seed, ranks, moment, number):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        signal.alarm(60)
        os.dup2(os.open("../log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
        buffers = (
            {"buffer_bytes": 48 << 10} if job in (product, variant) else pipelines.settings(seed)
        )
        with mrmpi.local(ranks, checkpoint="saved", checkpoint_every=0.01, **buffers) as mr:
            die_at(moment, number)
            job(mr, seed)
            os._exit(RESUMED if mr.stats.resumed_rounds else FRESH)
    except Stopped as stop:
        os._exit(stop.code)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def survive(job, seed):
    """Returns whether the last launch used a checkpoint."""
    rng = random.Random(seed)
    os.mkdir(folder := f"seed-{seed}")
    os.chdir(folder)
    Path("../log").write_text("")
    for attempt in range(1, 100):
        ranks, number = (
            rng.choice([1, 2, 3, 5]),
            rng.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]),
        )
        status = launch(job, seed, ranks, rng.randrange(50 * ranks * attempt**2), number)
        log = Path("../log").read_text()
        assert status in (RESUMED, FRESH, Stopped.STATUS, -number), (seed, status, log)
        assert not re.search("not using|cannot", log), (seed, log)
        if status in (RESUMED, FRESH):
            os.chdir("..")
            shutil.rmtree(folder)
            return status == RESUMED
    raise AssertionError(f"seed {seed} never finished")


if __name__ == "__main__":
    job, seeds = globals()[sys.argv[1]], range(int(sys.argv[2]), int(sys.argv[3]))
    print(sum(survive(job, seed) for seed in seeds))
