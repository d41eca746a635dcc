"""The timed jobs that use mrmpi's Python API. `record_jobs.py NAME IN OUT` runs one."""

import itertools
import sys
import time
from statistics import median_low
from typing import Any

import mrmpi


def wordcount(mr: mrmpi.Context, source: str, target: str, add: Any = lambda a, b: a + b) -> None:
    pairs = mr.read_text(source).flat_map(lambda line: [(word, 1) for word in line.split()])
    pairs.reduce_by_key(add).write_text(target)


def wordcount_uncompiled(mr: mrmpi.Context, source: str, target: str) -> None:
    """mrmpi compiles `a + b`. It must call any other function for each value, as it does this."""
    wordcount(mr, source, target, lambda a, b: b + a)


def wordcount_blocked(mr: mrmpi.Context, source: str, target: str) -> None:
    lines = itertools.count()

    def words(line: str) -> list[tuple[str, int]]:
        if next(lines) == 10**6 and mr.rank == 0:
            time.sleep(3600)
        return [(word, 1) for word in line.split()]

    mr.read_text(source).flat_map(words).reduce_by_key("sum").write_text(target)


def median(mr: mrmpi.Context, source: str, target: str) -> None:
    pairs = mr.read_text(source).map(lambda line: (line[:4], line))
    pairs.reduce_groups(lambda key, lines: [(key, median_low(lines))]).write_text(target)


def sums(mr: mrmpi.Context, source: str, target: str) -> None:
    mr.read_parquet(source).reduce_by_key("sum").write_parquet(target)


def tuple_keys(mr: mrmpi.Context, source: str, target: str) -> None:
    pairs = mr.read_parquet(source).map_batches(lambda rows: (rows[:2], rows[2]))
    pairs.reduce_by_key("sum").map_batches(lambda sums: (*sums[0], sums[1])).write_parquet(target)


def array_values(mr: mrmpi.Context, source: str, target: str) -> None:
    """A step of k-means: each row is added to one of a thousand."""
    blocks = mr.read_blocks(source + ".npy", (8192, 64))
    rows = blocks.map_batches(lambda batch: (((x[:, 0] * 1000).astype(int), x) for x in batch[1]))
    rows.reduce_by_key("sum").write_store(target)


def csv(mr: mrmpi.Context, source: str, target: str) -> None:
    mr.read_csv(source, ["name", "value"]).reduce_by_key("sum").write_parquet(target)


def join(mr: mrmpi.Context, source: str, target: str) -> None:
    pairs = mr.read_parquet(source).join(mr.read_parquet(source + ".2"))
    pairs.map_batches(lambda rows: (rows[0], *rows[1])).write_parquet(target)


def tiny_rounds(mr: mrmpi.Context, rounds: str) -> None:
    state = mr.state(lambda keys: 0 * keys)
    for _ in range(int(rounds)):
        state.update(mr.range(8, splits=2).map_batches(lambda n: (n, n)), lambda _, old: old + 1)


def run_short_actions(mr: mrmpi.Context, captured_kind: str, is_captured: str) -> None:
    """100 actions. The object is built in either case, so that only its fingerprint differs."""
    import numpy as np

    table: Any = {
        "array": lambda: np.ones(125_000_000),
        "dict": lambda: {f"key {n}": n for n in range(10**6)},
        "nested": lambda: {f"key {n}": {"id": n, "tags": [n, "a"]} for n in range(10**6)},
    }[captured_kind]()
    captured = table if is_captured == "yes" else [0]
    for step in range(100):
        mr.range(8).map(lambda n, step=step: n + step + len(captured)).count()


if __name__ == "__main__":
    with mrmpi.Context() as context:
        globals()[sys.argv[1]](context, *sys.argv[2:])
