"""Text and records of kinds that nothing was tuned to, and the rest of the commands."""

import gzip
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from records import INPUT, command, generate, job, library, peer, shell
from timing import CORES, MPIEXEC, Rival, compare

PARTS, PART_BYTES = 8, 64 << 20
Maker = Callable[[np.random.Generator], bytes]


def letters(random: np.random.Generator, rows: int, size: int) -> np.ndarray:
    return random.integers(ord("a"), ord("z") + 1, (rows, size), np.uint8)


def as_text(words: np.ndarray, per_line: int) -> bytes:
    """The last byte of each row makes way for a space or a line's end."""
    words[:, -1] = ord(" ")
    words[per_line - 1 :: per_line, -1] = words[-1, -1] = ord("\n")
    return words.tobytes()


def distinct(random: np.random.Generator) -> bytes:
    return as_text(letters(random, PART_BYTES // 32, 16), 8)


def hot(random: np.random.Generator) -> bytes:
    words = letters(random, PART_BYTES // 5, 5)
    words[random.random(len(words)) < 0.95] = ord("a")
    return as_text(words, 12)


def long_lines(random: np.random.Generator) -> bytes:
    return as_text(letters(random, PART_BYTES // 4, 4), 50_000)


def shared_prefixes(random: np.random.Generator) -> bytes:
    lines = letters(random, PART_BYTES // 200, 200)
    lines[:, :180] = letters(np.random.default_rng(0), 4, 180)[random.integers(4, size=len(lines))]
    return as_text(lines, 1)


def other_scripts(random: np.random.Generator) -> bytes:
    vocabulary = np.random.default_rng(0).integers(0x4E00, 0x9FFF, (200_000, 7), np.uint32)
    words = vocabulary[random.zipf(1.2, PART_BYTES // 19) % len(vocabulary)]
    return as_text(words, 10).decode("utf-32-le").encode()


def parts(make: Maker) -> Iterator[bytes]:
    return (make(np.random.default_rng(seed)) for seed in range(1, PARTS + 1))


def small_files() -> Iterator[bytes]:
    random = np.random.default_rng(0)
    return (as_text(letters(random, 1000, 4), 10) for _ in range(10_000))


def gzipped() -> Iterator[bytes]:
    return (gzip.compress(text, 1) for text in parts(other_scripts))


def text(work: str, files: Callable[[], Iterator[bytes]], repeats: int) -> None:
    Path(INPUT).mkdir()
    for number, contents in enumerate(files()):
        Path(INPUT, f"part-{number:05}" + ".gz" * (files is gzipped)).write_bytes(contents)
    rivals = [library(name, work, None) for name in ("DuckDB", "Polars")]
    compare(command(work), rivals, sorted(Path(INPUT).iterdir())[:PARTS], repeats, 1)


def index(repeats: int) -> None:
    inputs = generate("--text", "512MiB")
    compare(command("index"), [library("DuckDB", "index", None)], inputs, repeats, 1)


def streaming(repeats: int) -> None:
    ours = command("streaming", "--mapper", "cut -c1-20", "--reducer", "uniq -c")
    ours += ["--partitions", str(CORES)]
    line = f"sh -c 'cut -c1-20 \"$@\" | sort --parallel={CORES} -S 25% | uniq -c' -"
    compare(ours, [shell("a pipe", line)], generate("--records", 5 * 10**6), repeats, 1)


def table(work: str, names: tuple[str, ...], repeats: int) -> None:
    subprocess.run(peer(f"write_{work}", INPUT), check=True)
    compare(job(work), [library(name, work, None) for name in names], [INPUT], repeats, 1)


def tiny_rounds(repeats: int) -> None:
    bare = Rival("mpi4py alone", [*MPIEXEC, *peer("mpi4py_rounds")])
    compare(job("tiny_rounds", ("1000",)), [bare], [], repeats, 0)


BOTH = "DuckDB", "Polars"
CASES: dict[str, Callable[[int], None]] = {
    "distinct-keys": partial(text, "wordcount", partial(parts, distinct)),
    "hot-key": partial(text, "wordcount", partial(parts, hot)),
    "long-lines": partial(text, "wordcount", partial(parts, long_lines)),
    "other-scripts": partial(text, "wordcount", partial(parts, other_scripts)),
    "gzip": partial(text, "wordcount", gzipped),
    "small-files": partial(text, "wordcount", small_files),
    "shared-prefixes": partial(text, "sort", partial(parts, shared_prefixes)),
    "index": index,
    "streaming": streaming,
    "tuple-keys": partial(table, "tuple_keys", BOTH),
    "array-values": partial(table, "array_values", ("SciPy",)),
    "csv": partial(table, "csv", BOTH),
    "join": partial(table, "join", BOTH),
    "tiny-rounds": tiny_rounds,
}
