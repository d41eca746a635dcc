"""A column of Python objects that are kept serialized.

Its size is exact, the garbage collector does not traverse it, and every read gives new objects.
"""

import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from mrmpi.kernels.objects import PICKLE_PROTOCOL
from mrmpi.kernels.strings import Strings


class PickledValue(bytes):
    """The pickle of one value. Pickling and unpickling it gives that value, not the bytes."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (bytes(self),)


@dataclass(frozen=True)
class Pickles:
    data: Strings

    @classmethod
    def from_values(cls, values: Iterable[Any]) -> Pickles:
        pickles = [
            value if type(value) is PickledValue else pickle.dumps(value, PICKLE_PROTOCOL)
            for value in values
        ]
        return cls(Strings.of_bytes(pickles))

    @classmethod
    def concatenate(cls, columns: Sequence[Pickles]) -> Pickles:
        return cls(Strings.concatenate([column.data for column in columns]))

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, rows: Any) -> Pickles:
        return Pickles(self.data[rows])

    def tolist(self) -> list[Any]:
        packed, ends = self.data.as_lines().data, np.cumsum(self.data.sizes + 1)
        bounds = pairwise([0, *ends.tolist()])  # Unpickling ignores the byte after each pickle.
        return [pickle.loads(packed[start:stop]) for start, stop in bounds]
