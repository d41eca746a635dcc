"""Random text and sort records, which depend on the seed and not on the number of ranks."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from mrmpi.context import Context
from mrmpi.dataset import Dataset
from mrmpi.io.text import as_formatted_lines
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.strings import Strings, join, padded

VOCABULARY, SHORTEST_WORD, LONGEST_WORD, WORDS_PER_LINE = 1_000_000, 2, 12, 12
RECORD_BYTES = 100
_BLOCK_BYTES, _BLOCKS_PER_PART = 1_000_000, 256  # Each block has its own random stream.


def text(mr: Context, size_bytes: int, seed: int) -> Dataset:
    """Lines of lower-case words with Zipf's frequencies, at most `size_bytes` in all."""

    @cache
    def vocabulary() -> Strings:
        random = np.random.default_rng([seed])
        return _letters(random, random.integers(SHORTEST_WORD, LONGEST_WORD + 1, VOCABULARY))

    def lines(random: np.random.Generator, size: int) -> Strings:
        found, found_bytes = [], 0
        while found_bytes < size:
            # Even in its logarithm, so that the chance of rank r is close to 1 / r.
            ranks = (VOCABULARY + 1) ** random.random((WORDS_PER_LINE, 2048))
            found.append(join([vocabulary()[r] for r in ranks.astype(np.int64) - 1], ord(" ")))
            found_bytes += int(found[-1].sizes.sum()) + len(found[-1])
        block = Strings.concatenate(found)
        fitting: Strings = block[np.cumsum(block.sizes + 1) <= size]
        return fitting

    return _in_blocks(mr, size_bytes, seed, lines)


def records(mr: Context, count: int, seed: int) -> Dataset:
    """Lines of 99 random lower-case letters."""

    def lines(random: np.random.Generator, size: int) -> Strings:
        return _letters(random, np.full(size // RECORD_BYTES, RECORD_BYTES - 1))

    return _in_blocks(mr, count * RECORD_BYTES, seed, lines)


def _in_blocks(
    mr: Context, size_bytes: int, seed: int, lines: Callable[[np.random.Generator, int], Strings]
) -> Dataset:
    def make(numbers: Array) -> Iterator[Strings]:
        for number in numbers.tolist():
            size = min(_BLOCK_BYTES, size_bytes - number * _BLOCK_BYTES)
            yield as_formatted_lines(lines(np.random.default_rng([seed, 1, number]), size))

    blocks = -(-size_bytes // _BLOCK_BYTES)
    return mr.range(blocks, splits=-(-blocks // _BLOCKS_PER_PART)).map_batches(make)


def _letters(random: np.random.Generator, sizes: Array) -> Strings:
    buffer = padded(int(sizes.sum()) + len(sizes))
    buffer[:] = random.integers(ord("a"), ord("z") + 1, len(buffer), np.uint8)
    return Strings.end_to_end(buffer, sizes, text=True)
