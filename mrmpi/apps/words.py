"""Word count and inverted index. A word is a run of bytes between ASCII white space."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mrmpi.dataset import Dataset
from mrmpi.kernels.strings import Strings


def wordcount(lines: Dataset, partitions: int | None = None) -> Dataset:
    """Records `(word, count)`."""

    def ones(batch: Strings) -> Iterator[Any]:
        return ((words, np.ones(len(words), np.int64)) for words in batch.words())

    return lines.map_batches(ones).reduce_by_key("sum", partitions=partitions)


def index(sourced_lines: Dataset, partitions: int | None = None) -> Dataset:
    """Records `(word, files)`, with tabs between the names of the files, which are sorted."""

    def mentions(batch: Any) -> Iterator[Any]:
        (files, _), lines = batch  # A batch comes from one file.
        for words in lines.words():
            zeros = np.zeros(len(words), np.int64)
            yield (words, files[zeros]), zeros

    def postings(word: str, files: Iterator[str]) -> Iterator[tuple[str, str]]:
        yield word, "\t".join(sorted(files))

    distinct = sourced_lines.map_batches(mentions).reduce_by_key("sum")
    return distinct.map_batches(lambda batch: batch[0]).reduce_groups(
        postings, partitions=partitions
    )
