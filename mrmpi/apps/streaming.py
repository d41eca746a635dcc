"""Hadoop Streaming: mappers and reducers are commands that exchange `key<TAB>value` lines."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from mrmpi.apps.pipes import Shell
from mrmpi.dataset import Dataset
from mrmpi.kernels.arrays import Array
from mrmpi.kernels.keys import hash_partitioner
from mrmpi.kernels.strings import Strings, join

_TAB = b"\t"
_FILE_VARIABLES = ("mapreduce_map_input_file", "map_input_file")


@dataclass
class Streaming:
    shell: Shell
    mapper: str
    reducer: str | None = None  # None passes the sorted lines on.
    combiner: str | None = None
    partitions: int = 1  # 0 for a job with no shuffle
    key_fields: int = 1
    partition_fields: int | None = None  # how many of the key's fields pick its partition

    def run(self, sourced_lines: Dataset) -> Dataset:
        mapped = sourced_lines.map_partitions(self._map, batches=True)
        if not self.partitions:
            return mapped
        shuffled = mapped.map_batches(self._keyed).shuffle(
            combiner=self._combine if self.combiner else None,
            partitioner=self._partition if self.partition_fields else None,
            partitions=self.partitions,
        )
        return shuffled.map_partitions(self._reduce, batches=True)

    def _map(self, batches: Iterator[Any]) -> Iterator[Strings]:
        """A split may hold several files, and each gets a process of its own."""
        for file, of_file in groupby(batches, lambda batch: batch[0][0][0]):
            variables = dict.fromkeys(_FILE_VARIABLES, file)
            lines = (batch[1] for batch in of_file)
            yield from self.shell.pipe("mapper", self.mapper, lines, variables)

    def _combine(self, batches: Iterator[Any]) -> Iterator[Any]:
        assert self.combiner
        return map(
            self._keyed, self.shell.pipe("combiner", self.combiner, map(_lines, batches), {})
        )

    def _reduce(self, batches: Iterator[Any]) -> Iterator[Strings]:
        lines = map(_lines, batches)
        for batch in self.shell.pipe("reducer", self.reducer, lines, {}) if self.reducer else lines:
            only_key = batch.find(_TAB) == batch.sizes - 1
            yield batch.cut(np.where(only_key, batch.sizes - 1, -1))[0]

    def _keyed(self, lines: Strings) -> tuple[Strings, Strings]:
        return _cut_fields(lines, self.key_fields)

    def _partition(self, keys: Strings, partitions: int) -> Array:
        assert self.partition_fields
        return hash_partitioner(_cut_fields(keys, self.partition_fields)[0], partitions)


def _lines(batch: Any) -> Strings:
    return join(batch, ord(_TAB))


def _cut_fields(lines: Strings, count: int) -> tuple[Strings, Strings]:
    """The first `count` fields of each line, and the rest."""
    rest, end = lines, np.full(len(lines), -1)
    for _ in range(count):
        tabs = rest.find(_TAB)
        end = np.where(tabs < 0, lines.sizes, end + 1 + tabs)
        rest = rest.cut(tabs)[1]
    return lines.cut(end)
